"""Gradient flow for each term of a loss: which terms reach no weight, and where they were cut from the graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.containers import Truncated, flatten
from torchlint._engine.events import Call, Computation, Operation, passes
from torchlint._engine.guards import NEVER, Guard
from torchlint._engine.limits import LIMITS
from torchlint._engine.values import Counter, Dict, Obj, Seq, Value, candidates, objects
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.conditions import asks_for_a_graph, asks_for_the_type
from torchlint._facts.graph import function_of, is_differentiable, is_forward, is_index, sources, weights_used
from torchlint._models import tables
from torchlint._models.contexts import grad_enabled
from torchlint._models.events import Backward, Forward
from torchlint._models.tables import LEAF, MODULE
from torchlint._models.tensors import View, is_weight, root

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

SUMS = frozenset({"add", "sub", "neg"})
SCALINGS = frozenset({"mul", "truediv", "div", "scale"})
AGGREGATES = frozenset({"sum", "mean", "stack", "cat"})
DETACHES = frozenset({"detach", "data"})
COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})


class Cut(NamedTuple):
    """`term` of a loss has no graph, because of `event`. `is_whole` if no other term has one."""

    term: Obj
    event: Computation
    is_whole: bool
    under_no_grad: bool
    #: Never yes. It is unknown where the term takes in a list whose members are not all known.
    reaches_a_weight: Answer


def severed_terms(trace: Trace, backward: Backward) -> Iterator[Cut]:
    """The terms of a loss that reach no weight."""
    if backward.has_unseen_loss or asks_for_a_graph(backward.guard):
        return
    if any(LEAF in wanted.roles | root(wanted).roles for wanted in candidates(backward.inputs or ())):
        return  # it asks for the gradient of a tensor that is made for that
    search = _Search(trace, backward)
    losses = [loss for when, loss in objects(backward.operands, backward.guard) if trace.possible(when)]
    terms = [*dict.fromkeys(term for loss in losses for term in search.terms(loss, False))]
    cuts = {term: search.cuts(term) for term, _ in terms}
    is_whole = all(found is not None for found in cuts.values()) and not any(scaled for _, scaled in terms)
    live = [term for term, found in cuts.items() if found is None]
    for term, scaled in terms:
        for event in cuts[term] or ():
            under_no_grad = not grad_enabled(event) & event.guard & backward.guard
            if event.name in DETACHES and not is_whole and (scaled or search.is_also_live(event)):
                continue
            if under_no_grad and _is_a_coefficient(event, backward, live):
                continue
            if search.carried_a_graph(event, is_whole):
                yield Cut(term, event, is_whole, under_no_grad, Answer(doubts=tuple(search.doubts[term])))
                break


def _is_a_coefficient(cut: Computation, backward: Backward, live: list[Obj]) -> bool:
    """Whether it is fixed before the loop and takes part in a live term too, as a Lagrange multiplier does."""
    current = backward.loop
    return current is not None and cut.time < current.loop.time and cut.result in sources(live, cut.time)


class _Search:
    def __init__(self, trace: Trace, backward: Backward) -> None:
        self._trace, self._backward, self._guard = trace, backward, backward.guard
        self._split: set[tuple[Obj, bool]] = set()
        self.doubts: dict[Obj, list[Doubt]] = {}

    def _is_written(self, tensor: Obj) -> bool:
        return any(write.operands and write.name != "add_" for write in self._trace.flow.writes(tensor))

    def _given(self, values: list[Value] | tuple[Value, ...], guard: Guard) -> list[Obj]:
        found = objects(tuple(values), guard & self._guard)
        return [obj for when, obj in found if not isinstance(obj, Seq | Dict) and self._trace.possible(when)]

    def _is_filtered(self, total: Computation) -> bool:
        """`sum(losses[k] for k in losses if k in weights)` leaves out those that are only for the logs."""
        guards = (when.given(total.guard) for when, _ in objects(total.operands, total.guard))
        return any(unknown.question == "in" for when in guards for unknown in when.unknowns())

    def terms(self, loss: Obj, scaled: bool) -> Iterator[tuple[Obj, bool]]:
        """What is added up, each with whether it is multiplied by something that is out of sight."""
        origin = loss.origin
        if (loss, scaled) in self._split:
            return
        self._split.add((loss, scaled))
        if isinstance(origin, Operation) and grad_enabled(origin) & self._guard:
            given = self._given(origin.operands, origin.guard)
            if origin.name in SUMS or (
                origin.name in AGGREGATES and _gathers_terms(origin) and not self._is_filtered(origin)
            ):
                for term in given:
                    yield from self.terms(term, scaled)
                return
            factors = [factor for factor in given if not _is_setting(factor)]
            values = [v for v in origin.arguments.positional if not set(factors).isdisjoint(candidates([v]))]
            if origin.name in SCALINGS and len(values) == 1:
                unseen = any(
                    factor.origin is None and not isinstance(factor, Counter) for factor in set(given) - set(factors)
                )
                for factor in factors:
                    yield from self.terms(factor, scaled or (unseen and origin.name == "mul"))
                return
        yield loss, scaled

    def cuts(self, term: Obj) -> list[Computation] | None:
        """Where the ways back from a term end, or None if one of them may reach something that is trained."""
        found: list[Computation] = []
        seen, pending, doubts = {term}, [term], self.doubts.setdefault(term, [])
        while pending:
            obj = pending.pop()
            origin = obj.origin
            if len(seen) > LIMITS.followed_values or self._may_be_trained(obj) or self._is_written(obj):
                return None
            if is_index(obj) and (whole := obj.base if isinstance(obj, View) else obj.owner) and whole.origin:
                found.append(whole.origin)
                continue
            if origin is None:
                if obj.name in tables.METADATA_ATTRIBUTES or isinstance(obj, Counter) or self._is_data(obj):
                    continue
                if obj.owner is None or obj.owner.origin is None or obj.owner.cls is not None:
                    return None
                inputs = [obj.owner]
            elif not origin.guard & self._guard:
                return None
            elif _cuts(origin) or not grad_enabled(origin) & origin.guard & self._guard:
                found.append(origin)
                continue
            elif isinstance(origin, Call) or any(self._is_live(origin)):
                return None
            elif isinstance(obj, View):
                inputs = [obj.base]
            elif function_of(origin) in tables.LOSSES:
                targets = self._given(origin.arguments.positional[1:], origin.guard)
                inputs = [o for o in self._given(origin.operands, origin.guard) if o not in targets or _is_computed(o)]
            else:
                inputs = self._given(origin.operands, origin.guard)
                doubts += [Doubt(origin.guard, None)] if _has_unlisted_operands(origin) else []
            pending += [source for source in inputs if source not in seen]
            seen.update(inputs)
        return sorted(found, key=lambda event: -event.time)

    def _is_live(self, origin: Computation) -> Iterator[bool]:
        for use in weights_used(origin):
            yield not use.is_tensor or self._may_be_trained(use.weights)

    def _may_be_trained(self, obj: Obj) -> bool:
        """A tensor that is only told to need a gradient, so that backward stops raising, is not."""
        if MODULE in obj.roles:
            return True
        if LEAF in obj.roles and obj.origin is not None:
            escapes = any(isinstance(reader, Call) for reader in self._trace.flow.readers(obj))
            return (
                escapes or ("part", "grad") in obj.attrs or self._trace.training.is_optimized(obj) or bool(obj.holders)
            )
        return not isinstance(obj, View) and is_weight(obj)

    def _is_data(self, obj: Obj) -> bool:
        """Whether it is, or is part of, what a loop around the backward pass takes from its iterable."""
        batches = {member for current in passes(self._backward.loop) for member in current.members()}
        holder: Obj | None = obj
        while holder is not None and holder not in batches:
            holder = holder.owner
        return holder is not None and holder.cls is None

    def is_also_live(self, event: Computation) -> bool:
        """`x - x.detach()` and the like shape a gradient on purpose."""
        live = {node.event for node in self._trace.graph.nodes(self._backward)}
        return any(root(tensor).origin in live for tensor in candidates(event.arguments.positional[:1]))

    def carried_a_graph(self, event: Computation, is_whole: bool) -> bool:
        """Whether what went into a cut came from weights that are trained here."""
        trace, seen, pending = self._trace, {event}, [event]
        live = {use.event for use in trace.graph.uses(self._backward) if use.seen}
        while pending and len(seen) <= LIMITS.followed_values:
            current = pending.pop()
            if current is not event and current in live:
                return True
            if current is not event and current.name in COMPARISONS and not grad_enabled(current) & current.guard:
                continue  # a statistic that could have had no gradient anyway
            if not isinstance(current, Operation) or current is event or is_differentiable(current):
                for use in weights_used(current, self._guard):
                    if trace.training.trainable(use) is not NEVER and (is_whole or self._is_stepped(use.weights)):
                        return True
            inputs = [current.result.base] if isinstance(current.result, View) else [*candidates(current.operands)]
            origins = {_origin(source) for source in inputs}
            pending += [o for o in origins if o is not None and o not in seen and self._is_recent(o)]
            seen.update(o for o in origins if o is not None)
        return False

    def _is_recent(self, origin: Computation) -> bool:
        """What was computed before the previous backward pass is a constant on purpose."""
        earlier = self._trace.between(Backward, origin.time, self._backward.time)
        return not any(other.accumulates and other.guard & self._guard for other in earlier)

    def _is_stepped(self, weights: Obj) -> bool:
        trace = self._trace
        return any(trace.containment.may_overlap(weights, use.weights) for use in trace.graph.uses(self._backward)) or (
            trace.training.is_optimized(weights)
        )


def _origin(obj: Obj) -> Computation | None:
    while obj.origin is None and obj.owner is not None and obj.name not in tables.METADATA_ATTRIBUTES:
        obj = obj.owner
    return obj.origin


def _has_unlisted_operands(origin: Computation) -> bool:
    containers = (obj for obj in candidates(origin.operands) if isinstance(obj, Seq | Dict))
    return isinstance(origin.operands, Truncated) or any(container.open for container in containers)


def _is_computed(target: Obj) -> bool:
    """It may be a named result of a call, as `output.vertices` is, or any of a model's, as `features[-1]` is."""
    whole = root(target)
    if whole.origin is None and isinstance(call := _origin(whole), Call):
        return whole.name is not None or is_forward(call)
    return whole.origin is not None or isinstance(_origin(whole), Forward)


def _cuts(origin: Computation) -> bool:
    if isinstance(origin.result, View):
        return origin.name in tables.DETACHING and origin.name != "Variable"
    if origin.name == "tensor" and asks_for_the_type(origin.guard, origin.arguments.positional[:1]):
        return False  # it wraps what is a plain number already, so any cut lies further back
    return isinstance(origin, Operation) and not is_differentiable(origin)


def _gathers_terms(origin: Computation) -> bool:
    """`sum(losses)` and `stack(losses).mean()` add terms up. The mean of one tensor is a term of its own."""
    first = next(candidates(origin.arguments.positional[:1]), None)
    if isinstance(first, Seq):
        return True
    return first is not None and first.origin is not None and first.origin.name == "stack"


def _is_setting(factor: Obj) -> bool:
    """Whether a factor is made of plain numbers and options, and of no result of a model."""
    seen, pending = {factor}, [factor]
    while pending:
        obj = pending.pop()
        if isinstance(obj.origin, Operation) and not isinstance(obj, View) and not is_weight(obj):
            given = {*candidates(obj.origin.operands)}
            pending += given - seen
            seen |= given
        elif obj.origin or is_weight(obj) or isinstance(_origin(obj), Forward) or (_origin(obj) and not obj.name):
            return False
        elif isinstance(obj.owner, Seq | Dict) and not all(map(_is_plain, candidates(flatten([obj.owner])))):
            return False  # a member that is not listed is like those that are
    return True


def _is_plain(member: Obj) -> bool:
    return isinstance(member, Seq | Dict) or (_origin(member) is None and not is_weight(member))
