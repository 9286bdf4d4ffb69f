"""`DistributedDataParallel`: the forward passes that go around a wrapper, and what else may average the gradients."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from torchlint._engine.events import Call, Enter, Recall, self_of
from torchlint._engine.guards import ALWAYS, Guard
from torchlint._engine.values import Obj, candidates, objects
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.graph import Use
from torchlint._facts.places import Located, call_chain, in_one_pass, site
from torchlint._facts.refusals import done_by_a_refused_call
from torchlint._models.accelerate import UNWRAPPED
from torchlint._models.contexts import grad_enabled
from torchlint._models.events import Backward, Collective, Step
from torchlint._models.tables import COLLECTIVES, DDP

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

DDP_NAMES = frozenset({"DistributedDataParallel", "DDP"})


class Bypass(NamedTuple):
    """On `path`, `call` runs the bare `model`. `wrapping` is what shows that the model has a wrapper."""

    call: Located
    model: Obj
    path: Guard
    wrapping: Located
    evidence: Literal["constructor", "unwrap_model", "module attribute"]
    #: Whether the wrapper is called for the same step too, which is all that it needs.
    is_also_wrapped: Answer


class Wrappers:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def step_after(self, backward: Backward) -> Step | None:
        """The first step that can apply the gradients of a backward pass."""
        later = self._trace.between(Step, backward.time) if backward.accumulates else []
        return next((step for step in later if step.guard & backward.guard), None)

    def bypasses(self, backward: Backward, step: Step) -> Iterator[Bypass]:
        """The calls of bare models whose weights get gradients from a backward pass, and are then stepped."""
        trace = self._trace
        steps = [other for other in trace.between(Step, step.time - 1) if other.loop is step.loop]

        def is_trained(use: Use) -> bool:
            is_stepped = not use.is_tensor and any(trace.gradients.may_update(other, use.weights) for other in steps)
            return is_stepped and not use.guard.implies(trace.training.frozen(use.weights, use.event.time))

        uses = [*filter(is_trained, trace.graph.uses(backward))]
        for built in trace.computing([DDP]):
            yield from self._around(built.result, uses, backward, step)
        yield from self._around_unseen(uses)

    def are_reduced_by_hand(self, model: Obj, backward: Backward, step: Step) -> Answer:
        """Whether a collective call comes between a backward pass and its step."""
        trace = self._trace
        seen = trace.happens(trace.of(Collective), [model, step.optimizer], backward, step, COLLECTIVES)
        return seen | done_by_a_refused_call(trace, COLLECTIVES, backward.time, step.time)

    def _around(self, wrapper: Obj, uses: list[Use], backward: Backward, step: Step) -> Iterator[Bypass]:
        trace, within = self._trace, self._trace.containment.within
        for when, model in objects(wrapper.attrs.get("module"), wrapper.birth):
            own = (use for use in uses if use.event.time > wrapper.time and within(use.weights, model))
            use = next((use for use in own if use.guard & when), None)
            if use is None:
                continue
            call, entries = _call_of(use, model), trace.between(Enter, wrapper.time, step.time)
            through = [entry for entry in entries if entry.manager.kind == DDP and self._wraps(entry.manager, model)]
            if any(site(entry) == site(call) for entry in through):
                continue  # a flag picks one of several wrappers
            recent = (entry for entry in through if entry.time > backward.time or in_one_pass(entry, backward))
            is_wrapped = any(grad_enabled(entry) & entry.guard & when & backward.guard for entry in recent)
            wrapped = Answer(ALWAYS) if is_wrapped else self._is_called_unseen(wrapper, backward)
            yield Bypass(call, model, use.guard & when, wrapper, "constructor", wrapped)

    def _wraps(self, wrapper: Obj, model: Obj) -> bool:
        """A model remembers only its last few holders, so the wrapper is asked too."""
        wrapped = (inner for _, inner in objects(wrapper.attrs.get("module")))
        return any(self._trace.containment.within(model, outer) for outer in (wrapper, *wrapped))

    def _is_called_unseen(self, wrapper: Obj, backward: Backward) -> Answer:
        """Whether code out of sight gets the wrapper, and has a part in the loss."""
        losses, holders = self._trace.losses, self._trace.losses.holders(wrapper)
        calls = (node.event for node in self._trace.graph.nodes(backward) if isinstance(node.event, Call))
        given = (call for call in calls if not holders.isdisjoint([*losses.exposed_to(call), call.receiver]))
        return Answer(doubts=tuple(Doubt(call.guard, None) for call in given))

    def _around_unseen(self, uses: list[Use]) -> Iterator[Bypass]:
        """Wrappers that are out of sight: accelerate's, and what has a `.module` in a file that knows of DDP."""
        trace, found = self._trace, dict[Obj, list[Bypass]]()
        unwrappings = {(r.frame, r.node): r.store for r in trace.of(Recall) if r.store.slot == UNWRAPPED}
        for use in uses:
            if place := next((place for place in call_chain(use.event) if place in unwrappings), None):
                for model in candidates([unwrappings[place].value]):
                    bypass = Bypass(place, model, use.guard, unwrappings[place], "unwrap_model", Answer())
                    found.setdefault(model, []).append(bypass)
            elif use.event.frame.module.mentions(DDP_NAMES):
                inner = next((obj for obj in trace.containment.ancestors(use.weights) if obj.name == "module"), None)
                if inner is not None and inner.owner is not None:
                    bypass = Bypass(use.event, inner.owner, use.guard, inner, "module attribute", Answer())
                    found.setdefault(inner.owner, []).append(bypass)
        for model, bypasses in found.items():
            is_wrapped = sum(bool(trace.containment.within(use.weights, model)) for use in uses) > len(bypasses)
            yield bypasses[0]._replace(is_also_wrapped=Answer(ALWAYS) if is_wrapped else Answer())


def _call_of(use: Use, model: Obj) -> Located:
    """The outermost call of one of the model's methods on the way to a use."""
    callers = zip(use.event.frame.stack(), list(call_chain(use.event))[1:], strict=False)
    inside = [place for frame, place in callers if self_of(frame) is model]
    return inside[-1] if inside else use.event
