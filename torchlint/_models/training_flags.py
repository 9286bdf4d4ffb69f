"""`module.training`: what `train()` and `eval()` leave in a module and in all that it holds."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torchlint._engine.events import Enter, Store
from torchlint._engine.guards import ALWAYS, NEVER, Guard
from torchlint._engine.machine import Machine
from torchlint._engine.values import Obj, Value, constant
from torchlint._models.events import SetMode
from torchlint._models.tables import MODULE
from torchlint._syntax import ir

#: The question whether a model was in train mode before any switch in sight.
STARTS_TRAINING = "starts in train mode"
SWITCHES = ("mode switches",)
#: The slot of the assignments to `training`, which reach no layer of the module.
ASSIGNMENTS = ("mode assignments",)
VALIDATION = "validation"
MAX_NESTING = 12


class TrainingFlags:
    def __init__(self, machine: Machine) -> None:
        self.m = machine

    def switch(self, module: Obj, training: Guard, node: ir.Node) -> None:
        self.m.emit(SetMode(module, training), node)
        self._keep(module, SWITCHES, training)

    def assign(self, module: Obj, value: Value, node: ir.Node) -> None:
        """`module.training = value`, which holds only until the next switch."""
        m = self.m
        m.statements.record(Store("attribute", module, "training", value, m.flatten([value], node)), node)
        if m.frame.name == "__init__" and constant(value) is True and ASSIGNMENTS not in module.attrs:
            return  # each module starts so, and an `eval()` out of sight undoes it
        self._keep(module, ASSIGNMENTS, m.conditions.truth(value))

    def _keep(self, module: Obj, slot: Hashable, training: Guard) -> None:
        m = self.m
        m.put(module.attrs, slot, _Switches((*_switches_in(module, slot), _Switch(m.time, m.guard, training))))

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

    def read(self, module: Obj, node: ir.Node) -> Value:
        lineage = [module]
        while len(lineage) < MAX_NESTING and (parent := _parent(lineage[-1])) is not None and parent not in lineage:
            lineage.append(parent)
        training = self.m.conditions.unknown(STARTS_TRAINING, lineage[-1])
        switches = [switch for member in lineage for switch in _switches_in(member, SWITCHES)]
        for switch in sorted([*switches, *_switches_in(module, ASSIGNMENTS)], key=lambda switch: switch.time):
            training = (training - switch.guard) | (switch.guard & switch.training)
        training = self.m.conditions.bounded(training)
        if training is ALWAYS:
            self.m.frame.pruned = True  # it has yet to be seen in eval mode
        return self.m.expressions.outcome(training, node)


class _Switch(NamedTuple):
    time: int
    guard: Guard
    training: Guard


class _Switches(Value):
    __slots__ = ("made",)

    def __init__(self, made: tuple[_Switch, ...]) -> None:
        self.made = made


def _switches_in(module: Obj, slot: Hashable) -> tuple[_Switch, ...]:
    return kept.made if isinstance(kept := module.attrs.get(slot), _Switches) else ()


def _parent(module: Obj) -> Obj | None:
    holders = [holder for holder, _, _ in module.holders] + ([module.owner] if module.owner else [])
    return next((holder for holder in holders if MODULE in holder.roles), None)
