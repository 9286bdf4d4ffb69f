"""`module.training`: what `train()` and `eval()` leave in a module and in all that it holds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torchlint._engine.events import Enter, Store
from torchlint._engine.guards import ALWAYS, NEVER, Guard
from torchlint._engine.machine import Machine
from torchlint._engine.values import TRUE, Obj, Value
from torchlint._models.events import SetMode
from torchlint._models.tables import MODULE
from torchlint._syntax import ir

#: The question whether a model was in train mode before any switch in sight.
STARTS_TRAINING = "starts in train mode"
SWITCHES = ("mode switches",)
PRESET = ("preset mode",)
VALIDATION = "validation"
MAX_NESTING = 12


class TrainingFlags:
    def __init__(self, machine: Machine) -> None:
        self.m = machine

    def switch(self, module: Obj, training: Guard, node: ir.Node) -> None:
        m = self.m
        event = m.emit(SetMode(module, training), node)
        switches = module.attrs.get(SWITCHES)
        earlier = switches.events if isinstance(switches, _Switches) else ()
        m.put(module.attrs, SWITCHES, _Switches((*earlier, event)))

    @contextmanager
    def validating(self, module: Obj, node: ir.Node) -> Iterator[None]:
        """A framework switches to eval mode, and afterwards puts back each mode that it found."""
        m, before = self.m, module.attrs.get(SWITCHES) or _Switches(())
        entered = m.emit(Enter(m.adopt(Obj(VALIDATION), node), ALWAYS), node)
        m.contexts += (entered,)
        self.switch(module, NEVER, node)
        yield
        m.put(module.attrs, SWITCHES, before)
        m.contexts = tuple(context for context in m.contexts if context is not entered)

    def preset(self, module: Obj, flag: Value, node: ir.Node) -> None:
        """A constructor's `self.training = flag`, which lasts only until the next `train()` or `eval()`."""
        m = self.m
        m.statements.record(Store("attribute", module, "training", flag, m.flatten([flag], node)), node)
        m.put(module.attrs, PRESET, m.overlay(module.attrs.get(PRESET, TRUE), flag, module.birth, node))

    def read(self, module: Obj, node: ir.Node) -> Value:
        lineage = [module]
        while len(lineage) < MAX_NESTING and (parent := _parent(lineage[-1])) is not None and parent not in lineage:
            lineage.append(parent)
        training = self.m.conditions.unknown(STARTS_TRAINING, lineage[-1])
        if PRESET in module.attrs:
            training &= self.m.conditions.truth(module.attrs[PRESET])
        found = (member.attrs.get(SWITCHES) for member in lineage)
        switches = [event for kept in found if isinstance(kept, _Switches) for event in kept.events]
        for switch in sorted(switches, key=lambda event: event.time):
            training = (training - switch.guard) | (switch.guard & switch.training)
        training = self.m.conditions.bounded(training)
        if training is ALWAYS:
            self.m.frame.pruned = True  # it has yet to be seen in eval mode
        return self.m.expressions.outcome(training, node)


class _Switches(Value):
    __slots__ = ("events",)

    def __init__(self, events: tuple[SetMode, ...]) -> None:
        self.events = events


def _parent(module: Obj) -> Obj | None:
    holders = [holder for holder, _, _ in module.holders] + ([module.owner] if module.owner else [])
    return next((holder for holder in holders if MODULE in holder.roles), None)
