"""`nn.Module`: layers, containers, parameters and state dicts.

A module's parameters are not listed. One representative stands for each of them in turn, so that two
loops over `model.parameters()` talk about the same tensor, whether the model is in sight or not.
"""

from __future__ import annotations

from torchlint._engine.conditions import shape
from torchlint._engine.events import Enter, Operation
from torchlint._engine.guards import ALWAYS, NEVER, Guard
from torchlint._engine.machine import Machine
from torchlint._engine.values import (
    FALSE,
    NAMED,
    NONE,
    REPRESENTATIVE,
    TRUE,
    Arguments,
    Const,
    Count,
    Dict,
    Item,
    Obj,
    Seq,
    Value,
    constant,
    objects,
    only,
)
from torchlint._models import tables
from torchlint._models.clearing import clears_in_place
from torchlint._models.events import Collective, Forward, Freeze, Move, Rebind, Recur, ZeroGrad
from torchlint._models.recurrent import in_a_source_loop
from torchlint._models.signatures import bind, bind_forward
from torchlint._models.tables import BUFFER, MODULE, OPTIMIZER, PARAMETER, TENSOR, UNSEEN
from torchlint._models.tensors import Tensors, View, itself
from torchlint._models.training_flags import TrainingFlags
from torchlint._models.views import destination
from torchlint._syntax import ir

MEMBERS = "*members"
STATE_DICT = "state_dict"
#: The slot of a sharded module that tells whether a call of it has to gather its weights.
GATHERS = "*gathers"
#: Inside this context every rank has the whole weights.
SUMMONED = f"{tables.FSDP}.summon_full_params"
#: With a weight's name, the slot that tells whether a parametrization computes it.
COMPUTES = "*computes "
#: The role of a module that stands for its scripted twin too. They share their weights, and have a mode each.
SCRIPTED = "scripted"
MOVES = frozenset("to cuda cpu half float double bfloat16".split())
COLLECTIONS = {"parameters": PARAMETER, "buffers": BUFFER, "modules": MODULE, "children": MODULE}
HARMLESS_METHODS = frozenset("flatten_parameters share_memory register_forward_hook register_forward_pre_hook".split())
#: They return one layer of a model of Hugging Face or timm.
LAYER_GETTERS = frozenset({"get_input_embeddings", "get_output_embeddings", "get_classifier"})


def representative(m: Machine, module: Obj, role: str, node: ir.Node) -> Obj:
    member = m.representative(module, f"*{role}", node)
    member.add_role(role)
    return member


def shows_its_parameters(obj: Obj) -> bool:
    """Whether the code lists, saves or loads them."""
    return ("part", f"*{PARAMETER}") in obj.attrs


def kinds(obj: Obj) -> frozenset[str]:
    """The modelled types that it is an instance of."""
    return obj.cls.externals if obj.cls is not None else frozenset({obj.kind or ""})


def layer_of(module: Obj) -> tables.Layer | None:
    if module.cls is None:
        return tables.LAYERS.get(module.kind or "")
    return next((tables.LAYERS[kind] for kind in sorted(kinds(module)) if kind in tables.LAYERS), None)


def option(layer: Obj, position: int | None, name: str) -> Value | None:
    """An argument that a layer was built with."""
    while layer.origin is not None and layer.origin.name in ("deepcopy", "copy"):
        layer = next(objects(layer.origin.operands))[1]
    return layer.origin.arguments.get(position, name) if layer.origin is not None else None


def gathering(m: Machine, module: Obj) -> Guard:
    """The paths on which the ranks have to bring a module's weights together before they can use them."""
    if GATHERS not in module.attrs or any(entered.manager.kind == SUMMONED for entered in m.contexts):
        return NEVER
    return m.conditions.truth(module.attrs[GATHERS])


class Modules:
    def __init__(self, machine: Machine, tensors: Tensors) -> None:
        self.m = machine
        self._tensors = tensors
        self._modes = TrainingFlags(machine)

    def build(self, kind: str, arguments: Arguments, node: ir.Node) -> Obj:
        module = self.m.compute(Operation((), kind, arguments), node, Obj(kind))
        module.add_role(MODULE)
        self.initialize(module, arguments, node)
        for _, data in objects(arguments.get(None, "_weight")):  # of an embedding
            self._tensors.share(self._weight(module, "weight", node), data, node)
        return module

    def set_flag(self, module: Obj, slot: str, value: Value, node: ir.Node) -> None:
        """Sets one of the models' own flags on the current paths. It starts as False."""
        self.m.put(module.attrs, slot, self.m.overlay(module.attrs.get(slot, FALSE), value, module.birth, node))

    def parametrize(self, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        """`weight_norm` and its kin, or what takes them off again."""
        given, weight = arguments.get(0), constant(arguments.get(1) or Const("weight"))
        for when, module in objects(given, self.m.guard):
            with self.m.only_if(when):
                self.set_flag(module, f"{COMPUTES}{weight}", TRUE if name in tables.PARAMETRIZING else FALSE, node)
        return given

    def script(self, given: Value) -> Value:
        for _, module in objects(given):
            if NAMED in module.roles:  # or else only the twin is left
                module.add_role(SCRIPTED)
        return given

    def initialize(self, module: Obj, arguments: Arguments, node: ir.Node) -> None:
        m, first = self.m, arguments.get(0, "module") or arguments.get(None, "modules")
        if kinds(module) & tables.WRAPPERS and first is not None:
            m.put(module.attrs, "module", first)
            m.attributes.hold(module, first)
            for _, inner in objects(first):
                inner.add_role(MODULE)
        elif kinds(module) & tables.MAPPINGS:
            mapping = module.attrs[MEMBERS] = m.adopt(Dict(), node)
            if first is not None:
                m.containers.update(mapping, first, node)
            self._adopt_members(module, node)
        elif kinds(module) & tables.SEQUENCES:
            named = only(first)
            if isinstance(named, Dict):
                items = [item for _, item in named.entries.values()]
            elif "torch.nn.Sequential" in kinds(module):
                items = [Item(ALWAYS, layer) for layer in arguments.positional]
                items += [item for spread in arguments.spread for item in m.loops.items(spread, node)]
            else:
                items = m.loops.items(first, node) if first is not None and first is not NONE else []
            module.attrs[MEMBERS] = m.adopt(Seq("list", tuple(items)), node)
            self._adopt_members(module, node, named if isinstance(named, Dict) else None)

    def _adopt_members(self, module: Obj, node: ir.Node, named: Dict | None = None) -> None:
        m, members = self.m, module.attrs[MEMBERS]
        for when, member in objects(m.flatten([members], node), m.guard):
            if not any(holder is module for holder, _, _ in member.holders):
                with m.only_if(when):
                    m.attributes.hold(module, member)
        mapping = members if isinstance(members, Dict) else named
        for key, item in mapping.entries.values() if mapping is not None else ():
            if isinstance(name := constant(key), str):
                m.put(module.attrs, name, item.value)

    def copied(self, original: Obj, duplicate: Obj, deep: bool, node: ir.Node) -> None:
        if MEMBERS in duplicate.attrs:
            self._adopt_members(duplicate, node)
        if not deep and MODULE in original.roles:
            own, shared = (representative(self.m, module, PARAMETER, node) for module in (duplicate, original))
            self._tensors.share(own, shared, node)

    def call(self, module: Obj, arguments: Arguments, node: ir.Node) -> Value:
        m = self.m
        if module.kind != tables.FSDP:  # a hook does it, which a call of `forward` would go around
            self._gather(module, node)
        if "forward" in module.attrs or (module.cls is not None and module.cls.lookup("forward")):
            return m.calls.method(module, "forward", arguments, node)
        return self.forward(module, arguments, node)

    def _gather(self, module: Obj, node: ir.Node) -> None:
        if (when := gathering(self.m, module)) is not NEVER and self.m.guard & when:
            with self.m.only_if(when):
                self.m.compute(Collective((), "forward", Arguments([module])), node)

    def forward(self, module: Obj, arguments: Arguments, node: ir.Node) -> Value:
        m = self.m
        if kinds(module) & tables.WRAPPERS and "module" in module.attrs:
            return self._run_wrapped(module, arguments, node)
        members = module.attrs.get(MEMBERS)
        if "torch.nn.Sequential" in kinds(module) and isinstance(members, Seq):
            if not m.budget.spent:
                return self._run_sequence(members, arguments, node)
            m.budget.refusals += 1  # it runs as one layer, as a model that is out of sight does
        module.add_role(MODULE)
        arguments = arguments if module.kind is None else bind_forward(module.kind, arguments)
        if module.kind in ("torch.nn.Embedding", "torch.nn.EmbeddingBag"):
            limit = option(module, None, "max_norm")
            if limit is not None and constant(limit, ...) is not None:
                with m.only_if(~m.conditions.compare("is", limit, NONE)):
                    self._tensors.write(self._weight(module, "weight", node), "max_norm", (), node)
        forward = Forward(self.m.flatten(arguments.values(), node), module.kind or "forward", arguments, module)
        result = m.compute(forward, node)
        if module.kind in tables.INPLACE_POSITIONS:
            flag = option(module, tables.INPLACE_POSITIONS[module.kind], "inplace")
            if module.kind not in tables.DROPOUT_LAYERS or constant(option(module, 0, "p"), True):
                self._tensors.overwrite_input(flag, arguments, node)
        layer = layer_of(module)
        if layer is not None and layer.recurrent:
            state = arguments.get(1, "hx")
            if state is None and in_a_source_loop(m.loop) and not arguments.spread and not arguments.spread_keywords:
                state = NONE
            if state is not None:
                new_state = result if layer.recurrent == "cell" else m.containers.load(result, Const(1), node)
                m.emit(Recur(forward, state, new_state), node)
        elif module.kind is not None:
            result.add_role(TENSOR)
        return result

    def _run_wrapped(self, wrapper: Obj, arguments: Arguments, node: ir.Node) -> Value:
        """The wrapper counts as a context of all that its model does in the call."""
        m = self.m
        self._gather(wrapper, node)
        entered = m.emit(Enter(wrapper, ALWAYS), node)
        m.contexts += (entered,)
        result = m.calls.call(m.narrow(wrapper.attrs["module"]), arguments, node)
        m.contexts = tuple(context for context in m.contexts if context is not entered)
        return result

    def _run_sequence(self, members: Seq, arguments: Arguments, node: ir.Node) -> Value:
        m = self.m
        value = arguments.get(0, "input") or m.unknown(node)
        for item in m.loops.items(members, node):
            guard = m.guard & item.guard
            if guard is not NEVER:
                m.budget.steps += 1
                with m.only_if(guard):
                    output = m.calls.call(item.value, Arguments([value]), node)
                value = output if guard is m.guard else m.merge(((m.guard - guard, value), (guard, output)), node)
        return value

    def _weight(self, module: Obj, name: str, node: ir.Node) -> Obj:
        module.add_role(MODULE)
        weight = self.m.part(module, name, node)
        weight.add_role(BUFFER if name in tables.BUFFER_NAMES else PARAMETER)
        return weight

    def _weight_as_read(self, module: Obj, name: str, node: ir.Node) -> Value:
        m, weight, flag = self.m, self._weight(module, name, node), module.attrs.get(f"{COMPUTES}{name}")
        is_computed = NEVER if flag is None else m.guard & m.conditions.truth(flag)
        if is_computed is NEVER:
            return weight
        computed = self._tensors.operate("parametrized", Arguments([weight]), node)
        return m.merge(((m.guard - is_computed, weight), (is_computed, computed)), node)

    def attribute(self, obj: Obj, name: str, node: ir.Node) -> Value | None:
        may_be_module = MODULE in obj.roles or (obj.cls is None and obj.kind is None)
        if may_be_module and (name in tables.PARAMETER_NAMES or name in tables.BUFFER_NAMES):
            return self._weight_as_read(obj, name, node)
        return self._modes.read(obj, node) if name == "training" and may_be_module else None

    def store_attribute(self, module: Obj, name: str, value: Value, node: ir.Node) -> bool:
        if name == "training" and MODULE in module.roles and not (module.cls and module.cls.lookup(name)):
            self._modes.assign(module, value, node)
            return True
        members, old = module.attrs.get(MEMBERS), module.attrs.get(name)
        if isinstance(members, Seq) and old is not None:
            self.m.set(members, "items", tuple(i._replace(value=value) if i.value is old else i for i in members.items))
        return False

    def method(self, module: Obj, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        """The methods whose names reveal a module, whatever the receiver is known to be."""
        m = self.m
        if name.removeprefix("named_") in COLLECTIONS and len(arguments.values()) <= 2:
            return self._collection(module, name, arguments, node)
        if name == "state_dict":
            return self.state_dict(module, node)
        if name == "load_state_dict":
            self._load(module, arguments, node)
            return m.unknown(node)
        if name == "forward":
            return self.forward(module, arguments, node)
        if name in ("get_submodule", "get_parameter") and (path := arguments.get(0, "target")) is not None:
            return self._by_path(module, path, MODULE if name == "get_submodule" else PARAMETER, node)
        if name in LAYER_GETTERS and module.cls is None and not arguments.values():
            return m.part(module, f"*{name}", node)
        if name == "train" and isinstance(constant(arguments.get(0, "mode")), bool) and module.cls is None:
            module.add_role(MODULE)
        if name == "eval" and not arguments.values():
            module.add_role(MODULE)
        return self._known_module_method(module, name, arguments, node) if MODULE in module.roles else None

    def _by_path(self, module: Obj, path: Value, role: str, node: ir.Node) -> Value | None:
        """The part that a path such as "encoder.0.weight" names, if the source spells that out."""
        m, dotted = self.m, constant(path)
        if not isinstance(dotted, str):
            return None
        module.add_role(MODULE)
        part: Value = module
        for name in filter(None, dotted.split(".")):
            if name.isdecimal():
                part = m.containers.load(part, Const(int(name)), node)
            else:
                part = m.attributes.load(part, name, node)
        for _, obj in objects(part):
            obj.add_role(role)
        return part

    def member_at(self, each: Obj, position: int, node: ir.Node) -> Obj | None:
        """One of the layers or parameters that a representative stands for."""
        member = itself(each)
        if member.owner is None or REPRESENTATIVE not in member.roles or UNSEEN in member.roles:
            return None
        one = self.m.part(member.owner, (member.name, position), node)
        one.name, one.roles = f"*{position}", one.roles | (member.roles - {REPRESENTATIVE})
        return one

    def _known_module_method(self, module: Obj, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        m = self.m
        if name == "__init__":
            self.initialize(module, arguments, node)
            if any(not kind.startswith(("torch.", "lightning.")) for kind in kinds(module)):
                m.calls.unknown(name, arguments, node)
        elif name in ("train", "eval"):
            mode = FALSE if name == "eval" else arguments.get(0, "mode") or TRUE
            if SCRIPTED in module.roles and mode is not TRUE:  # there is no telling which of the two it is
                m.calls.unknown(name, Arguments([mode]), node, None, module)
            else:
                self._modes.switch(module, m.conditions.truth(mode), node)
        elif name in MOVES:
            m.emit(Move(module, destination(name, arguments)), node)
        elif name == "zero_grad":
            in_place = clears_in_place(m, arguments)
            m.emit(ZeroGrad(module, (representative(m, module, PARAMETER, node),), in_place), node)
        elif name == "requires_grad_":
            frozen = ~m.conditions.truth(arguments.get(0, "requires_grad") or TRUE)
            m.emit(Freeze(representative(m, module, PARAMETER, node), frozen), node)
        elif name in ("add_module", "register_module", "register_parameter", "register_buffer"):
            self._register(module, name, arguments, node)
        elif name == "reset_parameters":
            self._tensors.write(representative(m, module, PARAMETER, node), name, (), node)
        elif name == "__call__":
            return self.call(module, arguments, node)
        elif name not in HARMLESS_METHODS:
            return self._container_method(module, name, arguments, node)
        return module

    def _container_method(self, module: Obj, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        members = module.attrs.get(MEMBERS)
        result = (
            self.m.container_methods.call(members, name, arguments, node) if isinstance(members, (Seq, Dict)) else None
        )
        if result is NONE:
            self._adopt_members(module, node)
        return result

    def _register(self, module: Obj, method: str, arguments: Arguments, node: ir.Node) -> None:
        m, arguments = self.m, bind(f"torch.nn.Module.{method}", arguments)
        name, value = arguments.get(0) or NONE, arguments.get(1) or NONE
        if method == "register_buffer":
            value = self._tensors.buffer(value, node)
        members = module.attrs.get(MEMBERS)
        if isinstance(members, Seq) and method != "register_buffer":
            m.container_methods.add(members, value, node)
        m.builtins.call("builtins.setattr", Arguments([module, name, value]), node)

    def _collection(self, module: Obj, method: str, arguments: Arguments, node: ir.Node) -> Value:
        m, name = self.m, method.removeprefix("named_")
        module.add_role(MODULE)
        members = module.attrs.get(MEMBERS)
        if method == "children" and isinstance(members, Seq):
            return m.adopt(Seq("generator", members.items, members.open), node)
        member = representative(m, module, COLLECTIONS[name], node)
        value: Value = member if MODULE in member.roles else self._tensors.view(member, name, node)
        if method != name:
            value = m.containers.sequence("tuple", (m.part(member, "*name", node), value), node)
        listed, recurse = ALWAYS, arguments.get(int(method != name), "recurse")
        has_only_its_own = REPRESENTATIVE in module.roles or layer_of(module) is not None
        if MODULE not in member.roles and constant(recurse) is False and not has_only_its_own:
            listed = m.conditions.unknown("is its own", member)
        each = Seq("generator", (Item(listed, value, Count.EACH),))
        return m.compute(Operation((), method, Arguments([module])), node, each)

    def state_dict(self, owner: Obj, node: ir.Node, copies: bool = False) -> Dict:
        m = self.m
        member = representative(m, owner, PARAMETER, node)
        key, view = m.part(member, "*name", node), self._tensors.view(member, STATE_DICT, node)
        entry = self._tensors.operate("clone", Arguments([view]), node) if copies else view
        state = m.adopt(Dict(STATE_DICT), node)
        state.entries[shape(key)] = (key, Item(ALWAYS, entry, Count.EACH))
        return state

    def _load(self, owner: Obj, arguments: Arguments, node: ir.Node) -> None:
        m = self.m
        target = representative(m, owner, PARAMETER, node)
        sources = m.flatten([arguments.get(0, "state_dict") or NONE], node)
        assigns = NEVER if OPTIMIZER in owner.roles else m.conditions.truth(arguments.get(2, "assign") or FALSE)
        if m.guard - assigns:
            with m.only_if(~assigns):
                self._tensors.write(target, "load_state_dict", sources, node)
        if m.guard & assigns:
            with m.only_if(assigns):
                m.emit(Rebind(sources, target, replaces=True), node)
                for when, source in objects(sources, m.guard):
                    if isinstance(source, View) or TENSOR in source.roles:
                        with m.only_if(when):
                            self._tensors.share(target, source, node)

    def from_pretrained(self, kind: str, arguments: Arguments, node: ir.Node) -> Obj:
        m = self.m
        named = dict(zip(arguments.names, arguments.positional, strict=False)) | arguments.keywords
        layer = self.build(kind, Arguments(keywords=named), node)
        weight = self._weight(layer, "weight", node)
        self._tensors.share(weight, arguments.get(0, "embeddings") or NONE, node)
        m.emit(Freeze(weight, m.conditions.truth(arguments.get(1, "freeze") or TRUE)), node)
        return layer

    def vector_to_parameters(self, arguments: Arguments, node: ir.Node) -> Value:
        m, vector = self.m, arguments.get(0, "vec") or NONE
        for item in m.loops.items(arguments.get(1, "parameters") or NONE, node):
            for when, parameter in objects(item.value, m.guard & item.guard):
                with m.only_if(when):
                    self._tensors.rebind(parameter, vector, node)
        return NONE
