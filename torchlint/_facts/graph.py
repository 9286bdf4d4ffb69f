"""Dataflow: what a value was computed from, and which weights its autograd graph runs through."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torchlint._engine.events import Call, Computation, Operation, Read, self_of
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.values import Choice, Dict, Obj, Seq, Value, candidates, constant, objects
from torchlint._facts.timeline import Timeline
from torchlint._models import tables
from torchlint._models.contexts import grad_enabled
from torchlint._models.datasets import whole_dataset
from torchlint._models.events import Backward, Forward, Write
from torchlint._models.modules import layer_of, option, shows_its_parameters
from torchlint._models.tables import LEAF, MODULE, WEIGHT_ROLES, Layer
from torchlint._models.tensors import View, is_weight, root, views

#: A function that was not followed and mentions one of these may cut the graph.
CUTTING_NAMES = frozenset({"detach", "no_grad", "inference_mode"})


@dataclass(frozen=True)
class Use:
    """A computation with weights: a module's, or one tensor. `seen` is false if that is only presumed."""

    event: Computation
    weights: Obj
    guard: Guard
    seen: bool

    @property
    def is_tensor(self) -> bool:
        return is_weight(self.weights) or isinstance(self.weights, View)

    @property
    def layer(self) -> Layer | None:
        return layer_of(self.weights)


def is_detached(tensor: Obj) -> bool:
    """Whether a view has left the gradient history of its storage's owner."""
    return any(view.operation in tables.DETACHING for view in views(tensor))


def _trained(tensor: Obj) -> Obj | None:
    """The leaf that gradients for `tensor` end up in, if it is one or a view of one."""
    if type(tensor) is not View:
        return None if WEIGHT_ROLES.isdisjoint(tensor.roles) else tensor
    for view in views(tensor):
        if LEAF in view.roles:
            return view
        if view.operation in tables.DETACHING:
            return None
    return root(tensor) if is_weight(tensor) else None


def weights_used(event: Computation, guard: Guard = ALWAYS, seen: bool = True) -> Iterator[Use]:
    """The weights that a computation runs through."""
    guard &= event.guard
    if isinstance(event, Forward):
        if event.module.kind is None or event.module.kind in tables.LAYERS or event.module.kind in tables.SEQUENCES:
            yield Use(event, event.module, guard, seen)
    elif isinstance(event, Call) and event.callee is not None:
        yield Use(event, event.callee, guard, seen and is_forward(event))
    for when, operand in objects((*filter(_may_be_weights, event.operands),), guard):
        if (leaf := _trained(operand)) is not None:
            yield Use(event, leaf, when, seen and not isinstance(event, Call))
        elif isinstance(event, Call) and MODULE in operand.roles:
            yield Use(event, operand, when, False)


def _may_be_weights(value: Value) -> bool:
    """Whether gradients may end in it. `may_have_a_role` goes by storage, and misses a view of a detached leaf."""
    if isinstance(value, Choice):
        return any(_may_be_weights(each) for _, each in value.options)
    return isinstance(value, Obj) and (MODULE in value.roles or _trained(value) is not None)


def is_forward(call: Call) -> bool:
    """Whether an unknown call is that of a model or a loss, which keeps the graph, and not any other function."""
    if call.callee is None:
        return False
    if call.skipped is not None and call.skipped.node.name != "forward" and call.may_mention(CUTTING_NAMES):
        return False
    if not call.arguments.values() and MODULE not in call.callee.roles and call.skipped is None:
        return False  # it is given no data, as a function that makes a loader is
    if MODULE not in call.callee.roles and _helps_to_construct(call):
        return False
    if call.receiver is None or MODULE in call.callee.roles or call.receiver.cls is not None:
        return True
    if shows_its_parameters(call.callee):  # of all that do, only a module is called
        return True
    return isinstance(call.receiver.origin, Forward | Operation) and MODULE not in call.receiver.roles


def _helps_to_construct(call: Call) -> bool:
    """Whether an object calls its own method while it is built, as for a table or a mask."""
    constructors = (frame for frame in call.frame.stack() if frame.name == "__init__")
    return call.receiver is not None and call.receiver in map(self_of, constructors)


class Node(NamedTuple):
    """A computation in a graph. `seen` is false where the way to it leads through code that is out of sight."""

    event: Computation
    guard: Guard
    seen: bool


def function_of(event: Computation) -> str:
    """What a computation does, in the names of `torch.nn.functional`: "relu" for a call of an `nn.ReLU` too."""
    return tables.LAYER_FUNCTIONS.get(event.name, event.name) if isinstance(event, (Forward, Operation)) else ""


def is_index(tensor: Obj) -> bool:
    """Whether it is the positions that `max`, `topk` or the like return."""
    whole = tensor.base if isinstance(tensor, View) else tensor.owner
    if whole is None or whole.origin is None or whole.origin.name not in tables.WITH_INDICES:
        return False
    return tensor.name == "indices" or constant(tensor.key) in (1, -1)


class Graph:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._uses: dict[Read, list[Use]] = {}
        self._nodes: dict[Read, list[Node]] = {}
        self._histories: dict[Value | None, bool] = {}

    def nodes(self, event: Read) -> list[Node]:
        """The computations that gradients from the event's operands flow back through, latest first."""
        if event not in self._nodes:
            self._nodes[event] = self.nodes_behind(event.operands, event.guard, event.time)
        return self._nodes[event]

    def uses(self, event: Read) -> list[Use]:
        """The uses of weights that gradients from the event's operands flow back through, latest first."""
        if event not in self._uses:
            self._uses[event] = _uses_in(self.nodes(event))
        return self._uses[event]

    def uses_behind(self, values: tuple[Value, ...], guard: Guard, time: int) -> list[Use]:
        return _uses_in(self.nodes_behind(values, guard, time))

    def uses_up_to(self, event: Computation, guard: Guard) -> list[Use]:
        """The uses of weights in the graph of a computation's result, its own among them."""
        return self.uses_behind((event.result,), guard, event.result.time + 1)

    def backwards_through(self, event: Computation, before: Read | None = None) -> list[tuple[Backward, Node]]:
        """The backward passes whose graphs hold a computation, in order."""
        return [entry for entry in self._entries.get(event, ()) if before is None or entry[0].time < before.time]

    def freed(self, event: Computation, before: Read) -> Guard:
        """The paths on which an earlier backward pass has freed what a computation saved."""
        return any_of(backward.guard - backward.retains for backward, _ in self.backwards_through(event, before))

    @cached_property
    def _entries(self) -> dict[Computation, list[tuple[Backward, Node]]]:
        found: dict[Computation, list[tuple[Backward, Node]]] = {}
        for backward in self._timeline.of(Backward):
            for node in self.nodes(backward):
                found.setdefault(node.event, []).append((backward, node))
        return found

    def nodes_behind(
        self, values: tuple[Value, ...], guard: Guard, time: int, may_cut: Callable[[Computation], bool] | None = None
    ) -> list[Node]:
        """As `nodes`, for any values. What lies behind a computation that `may_cut` the graph is not `seen`."""
        reached: dict[tuple[Obj, bool], Guard] = {}
        pending: list[tuple[int, int, Obj, bool]] = []

        def reach(value: Value | None, when: Guard, seen: bool, reader: Computation | None = None) -> None:
            if isinstance(value, Choice):
                for also, each in value.options:
                    if self._has_a_history(each) and (both := when & also):
                        reach(each, both, seen, reader)
            elif isinstance(value, Obj) and self._has_a_history(value):
                if reader is not None and value in self._detached_members:
                    when -= any_of(cut.guard for cut in self._detached_members[value] if cut.time < reader.time)
                known = reached.get((value, seen), NEVER)
                if (grown := known | when) is not known:
                    reached[value, seen] = grown
                    heapq.heappush(pending, (-value.time, id(value) + seen, value, seen))

        for value in values:
            reach(value, guard, True)
        found: dict[tuple[Computation, bool], Guard] = {}
        while pending:
            entry = heapq.heappop(pending)
            if pending and pending[0] == entry:
                continue
            _, _, obj, seen = entry
            when, origin = reached[obj, seen], obj.origin
            for write in self._writes.get(obj, ()):
                for source in filter(self._has_a_history, write.operands) if write.time < time else ():
                    reach(source, when & _recording(write), seen)
            if origin is None:
                for whole in _wholes(obj):
                    reach(whole, when, seen)
            elif isinstance(obj, View):
                if obj.operation not in tables.DETACHING:
                    reach(obj.base, when & grad_enabled(origin), seen, origin)
            elif is_differentiable(origin) and (when := when & _recording(origin)):
                found[origin, seen] = when
                through = seen and (not isinstance(origin, Call) or is_forward(origin))
                through = through and not (may_cut and may_cut(origin))
                for operand in origin.operands:
                    reach(operand, when, through, origin)
                if isinstance(origin, Call):
                    reach(origin.receiver, when, through)
        nodes = (Node(origin, when, seen) for (origin, seen), when in found.items())
        return sorted(nodes, key=lambda node: (-node.event.time, not node.seen))

    def _has_a_history(self, value: Value | None) -> bool:
        """False where no path leads back to a computation. Working out paths is most of the cost of a graph."""
        if value not in self._histories:
            self._histories[value] = self._finds_a_history(value)
        return self._histories[value]

    def _finds_a_history(self, value: Value | None) -> bool:
        if not isinstance(value, Obj):
            return isinstance(value, Choice) and any(self._has_a_history(each) for _, each in value.options)
        if _trained(value) is not None or MODULE in value.roles or isinstance(value, Seq | Dict) or is_index(value):
            return False
        if value in self._writes:
            return True
        if value.origin is None:
            return any(map(self._has_a_history, _wholes(value)))
        if grad_enabled(value.origin) is NEVER:
            return False
        if isinstance(value, View):
            return value.operation not in tables.DETACHING and self._has_a_history(value.base)
        return is_differentiable(value.origin)

    @cached_property
    def all_uses(self) -> list[Use]:
        """Every use of weights in order, whether or not it records a graph."""
        return [
            use for event in self._timeline.of(Computation) if is_differentiable(event) for use in weights_used(event)
        ]

    @cached_property
    def _detached_members(self) -> dict[Obj, list[Operation]]:
        """The `detach_()` of each member of a result. It counts for the tuple too, where that is passed on whole."""
        found: dict[Obj, list[Operation]] = {}
        for cut in (each for each in self._timeline.of(Operation) if each.name == "detach_"):
            member = cut.arguments.get(0)
            for tensor in candidates([member, member.owner] if isinstance(member, Obj) else []):
                found.setdefault(tensor, []).append(cut)
        return found

    @cached_property
    def _writes(self) -> dict[Obj, list[Write]]:
        found: dict[Obj, list[Write]] = {}
        for write in self._timeline.of(Write):
            if not is_detached(write.target):
                found.setdefault(root(write.target), []).append(write)
        return found


def _recording(event: Read) -> Guard:
    """The paths on which an event happens and records a graph."""
    return event.guard & grad_enabled(event)


def _wholes(part: Obj) -> Iterator[Value]:
    """What an object that no computation made has its graph from."""
    if (batched := _batched_from(part)) is not None:
        yield batched
    if part.owner is not None and part.name not in tables.METADATA_ATTRIBUTES and not _is_fed(part):
        yield part.owner


def _batched_from(part: Obj) -> Value | None:
    """The tensor of a `TensorDataset` that a member of a loader's batch is cut from."""
    loader, column = part.owner and part.owner.owner, constant(part.key)
    if loader is None or loader.kind != tables.DATA_LOADER or not isinstance(column, int):
        return None
    dataset = whole_dataset(loader.attrs.get("dataset"))
    made = dataset.origin if dataset is not None and option(loader, 6, "collate_fn") is None else None
    return made.arguments.get(column) if made is not None and made.name == "TensorDataset" and column >= 0 else None


def _is_fed(part: Obj) -> bool:
    """Whether it is drawn from a source that code out of sight has made, such as a loader or an environment."""
    maker = part.owner.origin if part.owner is not None else None
    return part.name is None and part.key is None and isinstance(maker, Call) and not is_forward(maker)


def _uses_in(nodes: list[Node]) -> list[Use]:
    uses = [use for node in nodes for use in weights_used(*node)]
    return sorted(uses, key=lambda use: (-use.event.time, not use.seen))


def sources(values: Iterable[Value], since: int = 0) -> set[Obj]:
    """The objects that values were computed from in any way, themselves included, back to a time."""
    pending = [*candidates(values)]
    found = set(pending)
    while pending:
        obj = pending.pop()
        inputs: list[Value | None] = [obj.owner, obj.key]
        if obj.time < since:
            inputs = [obj.owner]
        elif isinstance(obj, Seq):
            inputs += [item.value for item in obj.items]
        elif isinstance(obj, View):
            inputs.append(obj.base)
        if obj.origin is not None and obj.time >= since:
            inputs += obj.origin.operands
            inputs.append(obj.origin.receiver if isinstance(obj.origin, Call) else None)
        for source in candidates(inputs):
            if source not in found:
                found.add(source)
                pending.append(source)
    return found


def trace_back(
    start: Iterable[tuple[Guard, Obj]], inputs: Callable[[Obj, Guard], Iterable[tuple[Guard, Obj]]]
) -> dict[Obj, Guard]:
    """The objects that `inputs` leads back to, and on which paths. The latest come first, so each is entered once."""
    reached: dict[Obj, Guard] = {}
    pending: list[tuple[int, int, Obj]] = []
    found = start
    while True:
        for when, obj in found:
            if obj not in reached:
                heapq.heappush(pending, (-obj.time, len(reached), obj))
            reached[obj] = reached.get(obj, NEVER) | when
        if not pending:
            return reached
        obj = heapq.heappop(pending)[2]
        found = inputs(obj, reached[obj])


def is_differentiable(origin: Computation) -> bool:
    """Whether gradients flow back through a computation."""
    if not isinstance(origin, Operation) or (origin.name == "float" and isinstance(origin.result, View)):
        return True  # `x.float()` has the name of `float(x)`
    return origin.name not in tables.NOT_DIFFERENTIABLE and not origin.name.startswith("numpy.")
