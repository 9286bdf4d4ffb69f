"""Tensors: which results share storage, and which calls write."""

from __future__ import annotations

from torchlint._engine.conditions import shape
from torchlint._engine.events import Operation
from torchlint._engine.guards import ALWAYS, NEVER
from torchlint._engine.machine import Machine
from torchlint._engine.values import (
    FALSE,
    NONE,
    REPRESENTATIVE,
    TRUE,
    Arguments,
    Const,
    Count,
    Counter,
    Dict,
    Obj,
    Seq,
    Value,
    candidates,
    constant,
    objects,
    only,
)
from torchlint._models import tables
from torchlint._models.contexts import switched_off_by_a_models_caller
from torchlint._models.events import Backward, Freeze, Rebind, Share, Write, ZeroGrad
from torchlint._models.signatures import bind, bind_operation
from torchlint._models.tables import BUFFER, GRADIENT, LEAF, MODULE, PARAMETER, TENSOR, WEIGHT_ROLES
from torchlint._models.views import View as View
from torchlint._models.views import destination, dtype_named, has_to_copy, is_array, picks_a_number
from torchlint._models.views import root as root
from torchlint._models.views import views as views
from torchlint._syntax import ir

#: The "views" that are the very same tensor, seen at one moment.
HANDLES = frozenset({"parameters", "buffers"})
#: The name of the write that a layer or a function with `inplace=True` makes.
INPLACE = "inplace"
#: They change which memory a tensor shows, and none of the values in it.
REPOINTING = frozenset({"set_", "resize_", "resize_as_", "as_strided_"})
#: What the functions of torch and numpy call the tensor that they work on.
FIRST_NAMES = ("input", "tensor", "data", "a", "obj")


def itself(tensor: Obj) -> Obj:
    """The parameter behind a member of `parameters()`. Any other tensor is returned as it is."""
    while type(tensor) is View and tensor.operation in HANDLES:
        tensor = tensor.base
    return tensor


def is_weight(tensor: Obj) -> bool:
    """Whether its storage is that of a parameter, a buffer, a trained tensor or a gradient."""
    return not WEIGHT_ROLES.isdisjoint(root(tensor).roles)


def is_tensor(obj: Obj) -> bool:
    if obj.cls is not None or obj.kind is not None or MODULE in obj.roles:
        return False
    return type(obj) is View or TENSOR in obj.roles or not WEIGHT_ROLES.isdisjoint(obj.roles)


def _is_packed(obj: Obj) -> bool:
    """Whether it is a `PackedSequence`, which a recurrent layer also gives where it gets one."""
    while isinstance(obj, View) and obj.operation in tables.CONVERSIONS:
        obj = obj.base
    if obj.origin is not None:
        return obj.origin.name in tables.PACKING
    call = obj.owner.origin if obj.owner is not None and constant(obj.key) == 0 else None
    return call is not None and any(map(_is_packed, candidates([call.arguments.get(0, "input")])))


def _is_plain_index(key: Value | None) -> bool:
    key = only(key)
    if isinstance(key, Seq):
        return key.kind == "slice" or (key.kind == "tuple" and all(_is_plain_index(item.value) for item in key.items))
    return isinstance(key, (Const, Counter))


class Tensors:
    def __init__(self, machine: Machine) -> None:
        self.m = machine

    def view(self, base: Obj, operation: str, node: ir.Node, arguments: Arguments | None = None) -> View:
        view = View()
        view.base, view.operation, view.part = base, operation, None
        arguments = arguments or Arguments()
        if operation in tables.PARTIAL_VIEWS or operation == "index":
            view.part = tuple(shape(argument) for argument in arguments.values())
        self.m.compute(Operation((), operation, arguments.after(base)), node, view)
        return view

    def operate(self, name: str, arguments: Arguments, node: ir.Node) -> Obj:
        m, arguments = self.m, bind_operation(name, arguments)
        if name in tables.BLIND_TO_THE_RECEIVER:
            read = arguments.values()[tables.BLIND_TO_THE_RECEIVER[name]]
            result = m.compute(Operation(m.flatten(read, node), name, arguments), node)
        else:
            result = m.operate(name, arguments, node)
        result.add_role(TENSOR)
        if not arguments.keywords and "inplace" not in arguments.names:
            return result
        self.overwrite_input(arguments.get(None, "inplace"), arguments, node)
        for _, out in objects(arguments.keywords.get("out")):
            self.write(out, name, self.m.flatten(arguments.positional, node), node)
        if "requires_grad" in arguments.keywords and m.conditions.truth(arguments.keywords["requires_grad"]):
            result.add_role(LEAF)
        return result

    def overwrite_input(self, flag: Value | None, arguments: Arguments, node: ir.Node) -> None:
        """What `inplace=True` does."""
        if flag is not None and constant(flag) is True:
            for when, tensor in objects(arguments.get(0, "input"), self.m.guard):
                with self.m.only_if(when):
                    self.m.emit(Write((), tensor, INPLACE), node)

    def write(self, target: Obj, name: str, sources: tuple[Value, ...], node: ir.Node) -> None:
        origin = target.origin
        if origin is not None and origin.name == "index" and not isinstance(target, View):
            # Code that writes to `weight[i]` takes it for a view, and so `i` for a number.
            indexed, key = origin.arguments.positional
            if isinstance(indexed, Obj) and not any(is_tensor(index) for _, index in objects(key)):
                target = self.index(indexed, key, node)
        self.m.emit(Write(sources, target, name), node)
        self.m.changes += is_weight(target)

    def method(self, tensor: Obj, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        if name in tables.VIEWS:
            return self._view_method(tensor, name, arguments, node)
        if name == "backward":
            self.backward(tensor, arguments, node)
            return NONE
        if name == "requires_grad_":
            self._set_requires_grad(tensor, arguments.get(0, "requires_grad") or TRUE, node)
        elif name == "set_" and arguments.positional:
            self.rebind(tensor, arguments.positional[0], node)
        elif name in REPOINTING and isinstance(tensor, View) and tensor.operation == "data":
            return tensor  # each `.data` is a new tensor, and only that one changes
        elif name == "detach_":
            if is_weight(tensor):
                self._set_requires_grad(tensor, FALSE, node)
            elif tensor.origin is None and tensor.owner is not None:  # a member of a result, with that one's graph
                self.m.compute(Operation((), name, arguments.after(tensor)), node)
            else:
                self.m.set(tensor, "origin", None)
        elif name == "zero_" and GRADIENT in root(tensor).roles and (owner := root(tensor).owner) is not None:
            self.m.emit(ZeroGrad(owner, (owner,), ALWAYS), node)
        elif name in tables.RESHAPING_IN_PLACE:
            self.m.compute(Operation((), name, arguments.after(tensor)), node)
        elif name in tables.ARRAY_WRITES and is_array(tensor):
            self.write(tensor, name, self.m.flatten(arguments.values(), node), node)
            return NONE
        elif name.endswith("_") and not name.endswith("__"):
            if name not in tables.NOT_WRITING:
                self.write(tensor, name, self.m.flatten(arguments.values(), node), node)
        elif name in tables.PLAIN_METHODS or name in tables.METADATA_METHODS or is_tensor(tensor):
            return self.operate(name, arguments.after(tensor), node)
        else:
            return None
        return tensor

    def _view_method(self, tensor: Obj, name: str, arguments: Arguments, node: ir.Node) -> Value:
        if has_to_copy(tensor, name, arguments):
            is_integral = destination(name, arguments) in tables.INTEGER_DTYPES  # and so has no gradient
            return self.operate("long" if is_integral else "clone", arguments.after(tensor), node)
        return self.view(tensor, name, node, bind_operation(name, arguments.after(tensor)).without_first())

    def backward(self, loss: Value, arguments: Arguments, node: ir.Node, inputs: Value | None = None) -> Backward:
        """`arguments` are those of `Tensor.backward`, unless they are bound to another signature."""
        m, arguments = self.m, arguments if arguments.names else bind("torch.Tensor.backward", arguments)
        accumulates, inputs = inputs is None, inputs or arguments.get(None, "inputs")
        flags = (arguments.get(None, name) or NONE for name in ("retain_graph", "create_graph", "retain_variables"))
        retains = m.conditions.truth(next((flag for flag in flags if constant(flag, ...) is not None), NONE))
        if arguments.spread_keywords:
            retains = m.conditions.unknown("retain", *arguments.spread_keywords)
        limited = None if inputs is None or constant(inputs, ...) is None else self.m.flatten([inputs], node)
        seeds = m.flatten([arguments.get(None, "gradient") or arguments.get(None, "grad_tensors") or NONE], node)
        for when, made in objects(loss, m.guard) if m.picks.assumption else ():
            if made.origin is not None:  # it raises there, so the settings pick another model for that caller
                m.raised.append(when & switched_off_by_a_models_caller(made.origin))
        return m.emit(Backward(m.flatten([loss], node), limited, retains, accumulates, seeds=seeds), node)

    def _set_requires_grad(self, tensor: Obj, flag: Value, node: ir.Node) -> None:
        m, tensor = self.m, itself(tensor)
        wanted = m.conditions.truth(flag)
        if wanted and PARAMETER not in tensor.roles and (is_tensor(tensor) or tensor.origin is not None):
            tensor.add_role(LEAF)
        m.emit(Freeze(tensor, ~wanted), node)

    def parameter(self, arguments: Arguments, node: ir.Node) -> Obj:
        m = self.m
        parameter = m.compute(Operation((), "Parameter", arguments), node)
        parameter.add_role(PARAMETER)
        self.share(parameter, arguments.get(0, "data") or NONE, node)
        trainable = m.conditions.truth(arguments.get(1, "requires_grad") or TRUE)
        if trainable is not ALWAYS:
            m.emit(Freeze(parameter, ~trainable), node)
        return parameter

    def buffer(self, data: Value, node: ir.Node) -> Value:
        """A module's buffer, on the storage of `data`."""
        tensors = [*candidates([data])]
        if not tensors:
            return data
        buffer = self.m.compute(Operation((), "Buffer", Arguments([tensors[-1]])), node)
        buffer.add_role(BUFFER)
        self.share(buffer, data, node)
        return buffer

    def share(self, target: Obj, source: Value, node: ir.Node) -> None:
        m = self.m
        for when, tensor in objects(source, m.guard):
            if not isinstance(tensor, (Seq, Dict)) and root(tensor) is not root(target):
                with m.only_if(when):
                    m.emit(Share(target, tensor), node)

    def rebind(self, tensor: Obj, value: Value, node: ir.Node) -> None:
        self.m.emit(Rebind(self.m.flatten([value], node), tensor), node)
        self.share(itself(tensor), value, node)

    def attribute(self, obj: Obj, name: str, node: ir.Node) -> Value | None:
        m = self.m
        if name == "data" and _is_packed(obj):
            return self.index(obj, Const(0), node)
        if name in ("data", "T", "mT"):
            return self.view(obj, name, node)
        tensor = itself(obj)
        if name == "grad":
            if not is_weight(tensor) or isinstance(tensor, View):
                tensor.add_role(LEAF)
            gradient = m.part(tensor, name, node)
            gradient.add_role(GRADIENT)
            return self.view(gradient, name, node)
        if name == "requires_grad" and PARAMETER in tensor.roles and REPRESENTATIVE in tensor.roles:
            return TRUE  # it stands for the trainable ones; which are frozen is known from the events
        return None if tensor is obj else m.attributes.load(tensor, name, node)

    def store_attribute(self, obj: Obj, name: str, value: Value, node: ir.Node) -> bool:
        m, tensor = self.m, itself(obj)
        if name == "data":
            self.rebind(obj, value, node)
        elif name in ("grad", "_grad"):
            m.emit(ZeroGrad(tensor, (tensor,), NEVER, constant(value, ...) is not None), node)
            m.operate("grad", Arguments([value]), node)
        elif name == "requires_grad" and MODULE not in obj.roles:
            self._set_requires_grad(obj, value, node)
        elif tensor is not obj:
            m.attributes.store(tensor, name, value, node)
        else:
            return False
        return True

    def subscript(self, obj: Obj, key: Value, node: ir.Node) -> Value | None:
        if isinstance(obj, Dict):
            return self._state_entry(obj, key, node)
        if not is_tensor(obj):
            return None
        if not _is_plain_index(key) or (is_array(obj) and picks_a_number(obj, key)):
            return self.operate("index", Arguments([obj, key]), node)
        return self.index(obj, key, node)

    def index(self, tensor: Obj, key: Value, node: ir.Node) -> View:
        view = self.view(tensor, "index", node, Arguments([key]))
        view.key = key
        bounds = [constant(item.value, 0) for item in key.items] if isinstance(key, Seq) else [constant(key)]
        if bounds in ([None] * 3, [...]):
            view.part = None
        return view

    def _state_entry(self, mapping: Dict, key: Value, node: ir.Node) -> Value | None:
        """`state["fc.weight"]`: a named part of what one entry stands for."""
        if isinstance(constant(key), str) and shape(key) not in mapping.entries:
            for _, item in mapping.entries.values():
                if item.stands_for is Count.EACH and isinstance(item.value, View) and is_weight(item.value):
                    return self.view(item.value, "index", node, Arguments([key]))
        return None

    def function(self, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        """A function of torch or numpy that has no model of its own."""
        m, first = self.m, arguments.get(0) or next(filter(None, map(arguments.keywords.get, FIRST_NAMES)), None)
        package, _, short = name.rpartition(".")
        rest = arguments.without_first()
        if not arguments.positional:
            rest.keywords = {key: value for key, value in rest.keywords.items() if value is not first}
        if first is not None and name in tables.VIEW_FUNCTIONS:
            return m.distribute(first, node, lambda value: self._wrap(name, value, arguments, node))
        if first is not None and short.startswith("_foreach_") and short.endswith("_"):
            for when, tensor in objects(m.flatten([first], node), m.guard):
                if not isinstance(tensor, Seq):
                    with m.only_if(when):
                        self.write(tensor, short.removeprefix("_foreach_"), m.flatten(rest.values(), node), node)
            return NONE
        if package == "torch.nn.init" and short != "calculate_gain" and not short.startswith("_"):
            short = f"{short.rstrip('_')}_"  # the old names write in place too
        is_a_view = short in tables.VIEWS if package == "torch" else package == "numpy" and _is_arrays_own(short, first)
        if first is not None and (short.endswith("_") or is_a_view):
            return m.distribute(
                first, node, lambda v: self.method(v, short, rest, node) if isinstance(v, Obj) else None
            )
        if any(MODULE in obj.roles for obj in candidates(arguments.values())):
            return None
        return self.operate(name if package.startswith("numpy") else short, arguments, node)

    def _wrap(self, name: str, value: Value, arguments: Arguments, node: ir.Node) -> Obj:
        # `torch.Tensor(n)` takes a size.
        if not isinstance(value, Obj) or isinstance(value, Seq) or (name.endswith("Tensor") and _may_be_a_size(value)):
            return self.operate("tensor", arguments, node)
        dtype = dtype_named(arguments.get(1 if name.startswith("numpy.as") else None, "dtype"))
        if is_weight(value) and (dtype in tables.OTHER_DTYPES or constant(arguments.keywords.get("copy")) is True):
            copy_name = name if name.startswith("numpy.") else "clone"
            return self.operate(copy_name, Arguments([value]), node)
        view = self.view(value, tables.VIEW_FUNCTIONS[name], node)
        if constant(arguments.keywords.get("requires_grad")):
            view.add_role(LEAF)
        return view


def _is_arrays_own(function: str, first: Value | None) -> bool:
    """Whether a function of numpy calls the method of its name on an array that is a view of a tensor."""
    return function in tables.ARRAY_FUNCTIONS and isinstance(array := only(first), Obj) and is_array(array)


def _may_be_a_size(value: Obj) -> bool:
    made = root(value).origin
    return not is_tensor(value) or (made is not None and made.name in ("size", "numel", "nelement", "dim"))
