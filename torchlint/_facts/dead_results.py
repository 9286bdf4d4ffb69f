"""The results of layers that nothing reads, in the methods of modules.

A trace lacks the reads of branches that did not run, and of tests. So a result is followed through the text, where
every mention counts as a read, unless the trace shows that it only goes into another result.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torchlint._engine.events import Call, Computation, Event, Frame, Operation, self_of
from torchlint._engine.method_order import CONSTRUCTORS
from torchlint._engine.values import Obj
from torchlint._facts.graph import function_of
from torchlint._facts.layers import has_weights, layers_in
from torchlint._facts.module_calls import module_methods
from torchlint._facts.places import Place, called_name
from torchlint._models import tables
from torchlint._models.contexts import grad_enabled
from torchlint._models.events import Forward
from torchlint._models.tensors import View
from torchlint._syntax import ir
from torchlint._syntax.liveness import Body, Lifetime
from torchlint._syntax.walk import walk

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

HOOKS = frozenset({"register_forward_hook", "register_forward_pre_hook"})


@dataclass
class DeadResult:
    """The result of `layer` at `call`, with the ends of all that is computed from it."""

    call: Place
    layer: Obj
    #: The assignments that replace it, the variables that it is left in, and the statements that drop it.
    overwritten: list[Place] = field(default_factory=list)
    left: list[Place] = field(default_factory=list)
    dropped: list[Place] = field(default_factory=list)
    #: Whether the result of another call of the same layer may be read, so that the layer still trains.
    is_a_spare_call: bool = False

    @property
    def has_a_reader_commented_out(self) -> bool:
        """Whether a commented-out assignment between the call and an overwrite takes the overwritten variable."""
        source = self.call.frame.module.source
        for frame, node in self.overwritten:
            if frame is self.call.frame and isinstance(node, ir.Assign) and isinstance(node.targets[0], ir.Name):
                rows = range(*(source.span(each.id)[0].row for each in (self.call.node, node)))
                reader = re.compile(rf"#\s*[\w., ]+[-+*]?=.*\b{node.targets[0].name}\b")
                if any(reader.match(source.comments.get(row, "")) for row in rows):
                    return True
        return False


def dead_results(trace: Trace) -> Iterator[DeadResult]:
    """Each call of a layer with weights, in a module's method, whose result is read on no path."""
    return _Results(trace).dead()


def _keeps_state(module: Obj) -> bool:
    """Whether a call of one of the project's modules may leave something in it, or in what it is given."""
    methods = module.cls.methods if module.cls is not None else {}
    summaries = (method.summary for name, method in methods.items() if name not in CONSTRUCTORS)
    if any(summary.self_writes or summary.self_fills for summary in summaries):
        return True
    return "forward" in methods and _changes_an_argument(methods["forward"])


def _changes_an_argument(method: ir.FunctionDef) -> bool:
    """Whether a statement assigns into a parameter, or calls one of its methods, as in `cache.append(keys)`."""
    changed: list[ir.Node] = []
    for node in walk(method.body):
        if isinstance(node, ir.Assign):
            changed += (target.value for target in node.targets if isinstance(target, ir.Attribute | ir.Subscript))
        elif isinstance(node, ir.Evaluate) and isinstance(node.value, ir.Call):
            changed.append(node.value.function)
    parameters = {parameter.name for parameter in method.positional[1:] + method.keyword_only}
    return any(isinstance(node, ir.Name) and node.name in parameters for node in walk(changed))


def _may_be_hooked(frame: Frame) -> bool:
    trees = {each.module.source.module for each in frame.stack()}
    summaries = [tree.summary for tree in trees] + [function.summary for tree in trees for function in tree.functions]
    return any(not HOOKS.isdisjoint(summary.names) for summary in summaries)


def _is_in_a_method(place: Place) -> bool:
    methods = module_methods(place)
    return bool(methods) and all(method.name not in CONSTRUCTORS for method in methods)


class _Results:
    def __init__(self, trace: Trace) -> None:
        self._bodies: dict[ir.FunctionDef, Body] = {}
        #: At each call: the modules that it runs, what else it computes, and the helpers that it enters.
        self._layers: dict[Place, list[Obj]] = {}
        self._others: dict[Place, list[Computation]] = {}
        self._helpers: dict[Place, list[Frame]] = {}
        self._without_a_graph: set[Place] = set()
        #: The calls of layers whose result was found to be read.
        self._read: set[Place] = set()
        entered: set[Frame] = set()
        for event in trace.of(Event):
            if event.frame not in entered:
                self._note_frames(event, entered)
            if isinstance(event, Computation) and event.frame.function is not None:
                self._note_computation(event)

    def _note_frames(self, event: Event, entered: set[Frame]) -> None:
        for frame in event.frame.stack():
            if frame in entered:
                return
            entered.add(frame)
            if frame.caller is not None and frame.call is not None:
                place, module = Place(frame.caller, frame.call), self_of(frame)
                if frame.name == "forward" and module is not None:
                    self._note_layer(place, module, event)
                else:
                    self._helpers.setdefault(place, []).append(frame)

    def _note_computation(self, event: Computation) -> None:
        place = Place(event.frame, event.node)
        if isinstance(event, Forward):
            self._note_layer(place, event.module, event)
        elif isinstance(event, Call) and event.skipped and event.name == "forward" and event.receiver is not None:
            self._note_layer(place, event.receiver, event)
        else:
            self._others.setdefault(place, []).append(event)

    def _note_layer(self, place: Place, module: Obj, event: Event) -> None:
        self._layers.setdefault(place, []).append(module)
        if event.contexts and not grad_enabled(event):
            self._without_a_graph.add(place)

    def dead(self) -> Iterator[DeadResult]:
        asked: set[ir.Node] = set()
        for place, layers in reversed(self._layers.items()):  # most results go into a later one
            if place.node in asked or not isinstance(place.node, ir.Call) or not _is_in_a_method(place):
                continue
            asked.add(place.node)
            result = self._follow(place)
            if result is None:
                self._read.add(place)
            elif any(map(has_weights, layers)) and not self._is_for_its_effect(result):
                result.is_a_spare_call = self._is_read_elsewhere(result)
                yield result

    def _is_read_elsewhere(self, result: DeadResult) -> bool:
        others = (place for place, layers in self._layers.items() if result.layer in layers)
        return any(place.node is not result.call.node and self._follow(place) is None for place in others)

    def _is_for_its_effect(self, result: DeadResult) -> bool:
        """Whether the call may be there to feed a hook or a cache, to size a lazy layer, or to gather statistics."""
        kinds = {layer.kind or "" for each in self._layers[result.call] for layer in layers_in(each)}
        if not self._only_computes(result.call) or result.call in self._without_a_graph:
            return True
        is_lazy = any(kind.startswith("torch.nn.Lazy") for kind in kinds)
        return is_lazy or _may_be_hooked(result.call.frame)

    def _only_computes(self, call: Place) -> bool:
        """Whether all that was seen of a call is that it gives a tensor, and keeps nothing."""
        layers, others = self._layers.get(call, ()), self._others.get(call, ())
        return (
            bool(layers or others)
            and call not in self._helpers
            and all((layer.kind or layer.cls) and not _keeps_state(layer) for layer in layers)
            and all(_is_a_tensor_operation(event) for event in others)
        )

    def _is_a_plain_layer(self, call: Place) -> bool:
        """Whether a call runs torch's own layers or activations, none of which gathers statistics."""
        kinds = [layer.kind for layer in self._layers.get(call, ())]
        others = [function_of(event) for event in self._others.get(call, ())]
        is_plain = all(kind and kind not in tables.BATCH_NORMS | tables.SEQUENCES for kind in kinds)
        return bool(kinds or others) and is_plain and tables.ELEMENTWISE.issuperset(others)

    def _body(self, function: ir.FunctionDef) -> Body:
        if function not in self._bodies:
            self._bodies[function] = Body(function)
        return self._bodies[function]

    def _follow(self, call: Place) -> DeadResult | None:
        """None if the result may be read."""
        result, seen, pending = DeadResult(call, self._layers[call][0]), {call}, [call]
        while pending:
            place = pending.pop()
            onward = None if place in self._read else self._goes_into(place, result)
            if onward is None:
                return None
            pending += (each for each in onward if each not in seen)
            seen.update(onward)
        return result if result.overwritten or result.left or result.dropped else None

    def _goes_into(self, place: Place, result: DeadResult) -> list[Place] | None:
        """The expressions that the value of one goes into. None if it may go anywhere else."""
        frame, node = place
        if frame.function is None or frame.is_generator:
            return None
        parents = self._body(frame.function.node).parents
        parent = parents.get(node)
        if isinstance(parent, ir.Operator | ir.Display) or (isinstance(parent, ir.Subscript) and parent.value is node):
            return [Place(frame, parent)]
        if isinstance(parent, ir.Attribute):
            call = parents[parent]
            is_called = isinstance(call, ir.Call) and call.function is parent
            return [Place(frame, call)] if is_called and self._only_computes(Place(frame, call)) else None
        if isinstance(parent, ir.Call) and "out" not in dict(parent.keywords):
            taking = Place(frame, parent)
            return [taking] if self._only_computes(taking) else self._into_helpers(taking, parent, node, result)
        if isinstance(parent, ir.Assign) and parent.value is node and len(parent.targets) == 1:
            target = parent.targets[0]
            return self._into_variable(frame, target.name, parent, result) if isinstance(target, ir.Name) else None
        if isinstance(parent, ir.AugAssign) and parent.target is node and isinstance(node, ir.Name):
            return []  # it stays in its variable
        if isinstance(parent, ir.Evaluate) and self._is_a_plain_layer(place):
            result.dropped.append(place)
            return []
        if isinstance(parent, ir.Return) and frame.caller is not None and isinstance(frame.call, ir.Call):
            back = Place(frame.caller, frame.call)
            return [back] if _is_called_by_name(frame) and frame.name != "forward" and _is_in_a_method(back) else None
        return None

    def _into_variable(
        self, frame: Frame, name: str, definition: ir.Assign | None, result: DeadResult
    ) -> list[Place] | None:
        body = self._body(frame.function.node) if frame.function is not None else None
        if body is None or name.startswith("_") or not body.is_private(name):
            return None
        lifetime = Lifetime(body, name, definition)
        is_the_end = all(isinstance(body.parents[read], ir.AugAssign) for read in lifetime.reads)
        overwrites = [each for each in lifetime.overwrites if each is not definition]
        if is_the_end and overwrites:
            result.overwritten += (Place(frame, each) for each in overwrites)
        elif is_the_end and definition is not None:
            result.left.append(Place(frame, definition))
        elif is_the_end:
            return None  # a helper that ignores its parameter is no slip of its caller's
        return [Place(frame, read) for read in lifetime.reads]

    def _into_helpers(self, place: Place, call: ir.Call, argument: ir.Node, result: DeadResult) -> list[Place] | None:
        if place not in self._helpers or place in self._layers or place in self._others:
            return None
        onward = []
        for frame in self._helpers[place]:
            name = _parameter_for(frame, call, argument)
            reads = self._into_variable(frame, name, None, result) if name is not None else None
            if reads is None:
                return None
            onward += reads
        return onward


def _is_a_tensor_operation(event: Computation) -> bool:
    gives_a_tensor = tables.TENSOR in event.result.roles or isinstance(event.result, View)
    return type(event) is Operation and gives_a_tensor and not event.name.startswith("register_")


def _is_called_by_name(frame: Frame) -> bool:
    """Whether the call gives and gets what the function does, with no wrapper, `partial` or `map` in between."""
    return frame.call is not None and called_name(Place(frame, frame.call)) == frame.name


def _parameter_for(frame: Frame, call: ir.Call, argument: ir.Node) -> str | None:
    """The parameter that an argument is bound to."""
    if frame.function is None or not _is_called_by_name(frame):
        return None
    names = [parameter.name for parameter in frame.function.node.positional]
    receiver = call.function.value if isinstance(call.function, ir.Attribute) else None
    if frame.function.owner is not None:
        if self_of(frame) is None or not (isinstance(receiver, ir.Name) and [receiver.name] == names[:1]):
            return None
        names = names[1:]
    if any(isinstance(each, ir.Starred) for each in call.positional):
        return None
    bound = [*zip(names, call.positional, strict=False), *call.keywords]
    return next((name for name, given in bound if given is argument and name in names), None)
