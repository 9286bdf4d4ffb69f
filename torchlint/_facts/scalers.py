"""Gradient scalers: which gradients are scaled, what unscales them, and when the scaler is updated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.events import Event
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.values import Obj, Value, candidates, constant, objects
from torchlint._facts.answers import Answer
from torchlint._facts.conditions import is_about_results, is_periodic, period_of
from torchlint._facts.graph import sources
from torchlint._facts.refusals import done_by_a_refused_call
from torchlint._models.events import Backward, Scaling, Step, Write, ZeroGrad
from torchlint._models.modules import option
from torchlint._models.tables import GRADIENT
from torchlint._models.tensors import root

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace


class RepeatedUse(NamedTuple):
    """On `path`, a scaler unscales or steps one optimizer twice. `updates` are those that other paths make."""

    scaler: Obj
    first: Event
    second: Event
    path: Guard
    updates: list[Scaling]
    is_updated: Answer


class Scalers:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def enabled(self, scaler: Obj) -> Guard:
        """The paths on which a scaler is switched on."""
        known = [scaling.enabled for scaling in self._trace.of(Scaling) if scaling.scaler is scaler]
        return known[0] if known else NEVER if constant(option(scaler, None, "enabled")) is False else scaler.birth

    def scaled(self, backward: Backward) -> Guard:
        """The paths on which the loss of a backward pass went through a scaler that is switched on."""
        scalings = [s for s in self._trace.between(Scaling, 0, backward.time) if self._scales(s)]
        nodes = {node.event.result: node.guard for node in self._trace.graph.nodes(backward)} if scalings else {}
        return any_of(nodes.get(loss, NEVER) & s.enabled for s in scalings for loss in candidates([s.subject]))

    def scaled_before(self, event: Event, step: Step) -> Iterator[tuple[Guard, Backward]]:
        """The scaled backward passes, latest first, whose gradients wait for `step` at an event, and on which paths."""
        trace, start = self._trace, step.optimizer.time if step.optimizer.origin else 0
        for backward in reversed(trace.gradients.applied(step)):
            if start < backward.time < event.time and (scaled := self.scaled(backward)):
                clears = trace.between(ZeroGrad, backward.time, event.time)
                waiting = scaled - any_of(clear.guard for clear in clears if trace.gradients.empties(clear, step))
                if waiting and (step.scaler or step.by or trace.training.applies(step, backward)):
                    yield waiting, backward

    def _scales(self, scaling: Scaling) -> bool:
        """Whether it is a scaler's `scale`. Other things have a method of that name too."""
        scaler, trace = scaling.scaler, self._trace
        return scaling.action == "scale" and (
            scaler.kind is not None
            or any(other.scaler is scaler and other.action != "scale" for other in trace.of(Scaling))
            or any(step.scaler is scaler for step in trace.of(Step))
        )

    def is_scaled(self, backward: Backward) -> Answer:
        """Whether a loss is scaled in any way: by a scaler, by hand, or before it came into sight."""
        nodes = [node.event for node in self._trace.graph.nodes(backward)]
        is_given = any(loss.origin is None for loss in candidates(backward.operands))
        if is_given or any(event.name == "scale" for event in nodes) or self.reads_the_scale(backward.operands):
            return Answer(ALWAYS)
        start = min((event.time for event in nodes if event.loop is backward.loop), default=backward.time)
        return done_by_a_refused_call(self._trace, ["scale"], start - 1, backward.time)

    @staticmethod
    def reads_the_scale(values: Iterable[Value | None]) -> bool:
        """Whether some of the values were computed from `scaler.get_scale()`."""
        behind = sources(value for value in values if value is not None)
        return any(obj.origin is not None and obj.origin.name.endswith("get_scale") for obj in behind)

    def applied(self, step: Step) -> list[tuple[Guard, Backward]]:
        """The user's own backward passes whose gradients a step applies, and on which paths."""
        trace = self._trace
        recent = trace.gradients.applied(step) or trace.between(Backward, 0, step.time)[-1:]
        return [
            ((b.guard & step.guard) - any_of(clear.guard for clear in trace.between(ZeroGrad, b.time, step.time)), b)
            for b in recent
            if not b.by_launcher and trace.training.applies(step, b)
        ]

    def has_a_scaled_twin(self, backward: Backward, step: Step) -> bool:
        """Whether the same loop also takes a plain step's optimizer through a scaler."""
        later = self._trace.between(Step, backward.time)
        return any(other.scaler and other.optimizer is step.optimizer and other.loop is step.loop for other in later)

    def are_unscaled(self, backward: Backward, until: Event, step: Step) -> Answer:
        """Whether the gradients for `step` are unscaled, or rewritten by hand, between a backward pass and an event."""
        trace, stepped = self._trace, {other.optimizer for other in self._trace.of(Step)} - {step.optimizer}
        seen: list[Event] = [
            write
            for write in trace.of(Write)
            if GRADIENT in root(write.target).roles and not write.name.startswith("cl")
        ]
        for scaling in trace.between(Scaling, backward.time, until.time):
            given = {*candidates([scaling.subject])}
            is_for_another = bool(given) and given <= stepped
            if (
                scaling.action == "unscale_"
                and not is_for_another
                and not self._is_occasional(scaling, backward, until)
            ):
                seen.append(scaling)
        return trace.happens(seen, [step.optimizer], backward, until, ["unscale_", "grad"])

    def _is_occasional(self, unscale: Scaling, backward: Backward, until: Event) -> bool:
        """Whether it runs on every n-th pass, and the event after it on all."""
        is_on_all = all(period_of(unknown) is None for unknown in until.guard.unknowns())
        return is_on_all and is_periodic(unscale.guard.given(self.scaled(backward) & until.guard))

    def repeated_uses(self) -> Iterator[RepeatedUse]:
        """For each scaler and optimizer, the first use that can follow another with no update in between."""
        uses: dict[tuple[Obj, Obj], dict[Event, Guard]] = {}
        for event in sorted([*self._trace.of(Step), *self._trace.of(Scaling)], key=lambda event: event.time):
            if isinstance(event, Step) and event.scaler is not None:
                uses.setdefault((event.scaler, event.optimizer), {})[event] = event.guard
            elif isinstance(event, Scaling) and event.action == "unscale_":
                for when, optimizer in objects(event.subject, event.guard):
                    own = uses.setdefault((event.scaler, optimizer), {})
                    own[event] = own.get(event, NEVER) | when
        for (scaler, _), own in uses.items():
            yield from filter(None, [next(self._without_update(scaler, own), None)])

    def _without_update(self, scaler: Obj, uses: dict[Event, Guard]) -> Iterator[RepeatedUse]:
        trace, events = self._trace, [*uses]
        for position, first in enumerate(events):
            for second in events[position + 1 :]:
                between = trace.between(Scaling, first.time, second.time)
                updates = [scaling for scaling in between if scaling.action == "update" and scaling.scaler is scaler]
                if uses[first].implies(any_of(update.guard for update in updates)):
                    break
                # Two counts or flags that guard the use and the update may mean the same. A test of a tensor cannot.
                tests = (unknown for update in updates for unknown in update.guard.given(first.guard).unknowns())
                is_in_order = isinstance(first, Scaling) and isinstance(second, Step)
                if not is_in_order and (not updates or any(map(is_about_results, tests))):
                    is_updated = trace.happens(updates, [scaler], first, second, ["update"])
                    path = uses[first] & uses[second] & self.enabled(scaler) & is_updated.no
                    if trace.possible(path):
                        yield RepeatedUse(scaler, first, second, path, updates, is_updated)
