"""Train and eval mode: which one a module is in at an event, and which call put it there."""

from __future__ import annotations

from functools import cached_property

from torchlint._engine.events import Call, Event, Gap, Store
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.values import Obj
from torchlint._facts.containment import Containment
from torchlint._facts.timeline import Timeline
from torchlint._facts.training import Training
from torchlint._models.events import SetMode
from torchlint._models.tables import MODULE
from torchlint._models.training_flags import STARTS_TRAINING, VALIDATION

SWITCH_NAMES = frozenset({"train", "eval", "training"})


def from_train_mode(guard: Guard) -> Guard:
    """The guard as it is if each model starts in train mode, as a new one does."""
    return _starting(guard, training=True)


def from_eval_mode(guard: Guard) -> Guard:
    """The guard as it is if each model starts in eval mode."""
    return _starting(guard, training=False)


def _starting(guard: Guard, training: bool) -> Guard:
    for unknown in guard.unknowns():
        if unknown.question == STARTS_TRAINING:
            guard = guard.given(unknown.node(NEVER, ALWAYS) if training else unknown.node(ALWAYS, NEVER))
    return guard


class Switches:
    def __init__(self, timeline: Timeline, containment: Containment, training: Training) -> None:
        self._timeline, self._containment, self._training = timeline, containment, training

    @cached_property
    def _all(self) -> list[SetMode]:
        """`model.train()` is an unknown call until later use shows `model` to be a module."""
        found = list(self._timeline.of(SetMode))
        for call in self._timeline.of(Call):
            if call.name == "train" and call.receiver and MODULE in call.receiver.roles and not call.arguments.values():
                switch = SetMode(call.receiver, ALWAYS)
                switch.time, switch.guard, switch.node = call.time, call.guard, call.node
                switch.frame, switch.loop, switch.contexts = call.frame, call.loop, call.contexts
                found.append(switch)
        return sorted(found, key=lambda switch: switch.time)

    def before(self, module: Obj, event: Event) -> list[SetMode]:
        """The switches that reach `module`, in order, that can come before an event and still count at it."""
        return [
            switch
            for switch in self._all
            if switch.time < event.time
            and switch.guard & event.guard & self._containment.within(module, switch.module)
            and all(entered in event.contexts for entered in switch.contexts if entered.manager.kind == VALIDATION)
        ]

    def evaluating(self, module: Obj, event: Event) -> Guard:
        """The paths on which a switch in sight has left `module` in eval mode."""
        evaluating = NEVER
        for switch in self.before(module, event):
            when = switch.guard & self._containment.within(module, switch.module)
            evaluating = (evaluating - when) | (when - switch.training)
        return evaluating

    def unseen(self, module: Obj, after: int, before: int) -> Guard:
        """The paths on which something other than a switch in sight may change a module's mode between two times."""
        events: list[Event] = [*self._timeline.between(Gap, after, before)]
        for call, exposed in self._training.exposures:
            if after < call.time < before and call.name != "train" and call.may_mention(SWITCH_NAMES):
                events += [call for obj in exposed if obj in self._containment.ever_held_by(module)]
        events += [s for s in self._timeline.between(Store, after, before) if s.slot == "training" and s.holder]
        events += [
            switch
            for switch in self._all
            if after < switch.time < before
            and not self._containment.within(module, switch.module)
            and (_is_anonymous(switch.module) or self._containment.within(switch.module, module))
        ]
        return any_of(event.guard for event in events)


def _is_anonymous(module: Obj) -> bool:
    """A member of a collection that is out of sight may be any module."""
    return module.owner is not None and (module.name is None or module.name.startswith("*"))
