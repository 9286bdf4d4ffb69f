"""The views of weights that a trace keeps, and what the searches share."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torchlint.api import (
    Backward,
    BuildOptimizer,
    Call,
    Change,
    Event,
    Gap,
    Guard,
    Located,
    Note,
    Obj,
    Pass,
    Rebind,
    Step,
    Store,
    Trace,
    View,
    Write,
    ZeroGrad,
    callee,
    dotted_name,
    extent,
    objects,
    part_of,
    pass_of,
    passes,
    root,
    row,
    seen_from,
    tables,
    views,
)

from ...wording import change_note, told

#: These have a `state_dict` too, of plain numbers.
PLAIN_STATE = re.compile("sched|scaler", re.IGNORECASE)
TRAINING = re.compile(r"train|fit|step|learn|epoch|tune|optimi|adapt|update", re.IGNORECASE)

Outcome = Literal["compared", "restored", "recorded", "read"]


@dataclass(frozen=True)
class StaleAlias:
    alias: Obj
    #: Where it is made, as seen from the code that keeps it.
    place: Located
    store: Store | None
    change: Change | None
    read: Event | None
    outcome: Outcome
    #: What it rests on, beyond the write.
    assumption: str | None

    @property
    def doubts(self) -> int:
        return bool(self.assumption) + (self.change is None or self.change.evidence != "seen")

    def story(self) -> list[Note]:
        story = [Note(self.place, "shares storage with the weights", "alias")]
        if self.store is not None and row(self.store) != row(self.place):
            story.append(Note(self.store, "is kept here", "keep"))
        if self.change is not None and not isinstance(self.change.event, Gap):
            story += told(change_note(self.change), self.place)
        if self.read is not None:
            story += told(Note(self.read, "reads the new values, not the kept ones", "read"), self.place)
        return story


class Entry(NamedTuple):
    guard: Guard
    alias: Obj
    store: Store


class Kept:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.storage = trace, trace.storage
        self.entries = [Entry(*entry) for entry in trace.storage.kept if self.is_model_state(entry[1])]
        given = (tensor for built in trace.of(BuildOptimizer) for _, tensor in objects(built.parameters))
        self.optimized = {view for tensor in given for view in views(tensor)}
        #: Views that are written through, or trained, are live handles.
        self.handles: set[Obj] = {*self.optimized}
        if self.entries:
            self.handles.update(view for write in trace.of(Write) for view in views(write.target))
            self.handles.update(view for rebind in trace.of(Rebind) for view in views(rebind.target))
            self.handles.update(v for entry in self.entries for v in views(entry.alias) if tables.LEAF in v.roles)

    def is_model_state(self, alias: Obj) -> bool:
        owner = extent(alias)
        if tables.GRADIENT in root(alias).roles and self._is_unset(alias):
            return False
        if not from_state_dict(alias) or tables.MODULE in owner.roles:
            return True
        if tables.OPTIMIZER in owner.roles:  # its state is empty before the first step
            return any(step.optimizer is owner for step in self.trace.between(Step, 0, alias.time))
        return owner.kind is None and not PLAIN_STATE.search(owner.name or "")

    def _is_unset(self, gradient: Obj) -> bool:
        """Whether it is taken where `zero_grad` has just left `None`."""
        trace, taken, weights = self.trace, [gradient, *views(gradient)][-1].time, root(gradient).owner
        clear = next(reversed(trace.between(ZeroGrad, 0, taken)), None)
        if weights is None or clear is None or clear.in_place or not trace.training.clears(clear, weights):
            return False
        return not trace.between(Backward, clear.time, taken) and not trace.interrupted(clear.time, taken)

    def overwrite(self, alias: Obj, guard: Guard, after: int, before: float = math.inf) -> Change | None:
        """The first write between two times, or else the first chance of one."""
        changes = self.storage.overwrites(alias, guard, after, before, hidden=True)
        return next((c for c in changes if c.evidence != "possible" or _may_train(c.event, root(alias))), None)

    def stale(
        self, alias: Obj, change: Change | None, read: Event | None, outcome: Outcome, assumption: str | None = None
    ) -> StaleAlias:
        until = change.event.time if change else math.inf
        alias = next((view for view in views(alias) if view.time < until), root(alias))
        stores = [store for _, store in self.storage.stores(alias) if store.time < until]
        store = min(reversed(stores), key=lambda store: store.frame.depth, default=None)
        made: Located = alias if isinstance(alias, View) or store is None else store
        place = made if store is None or made.frame.is_generator else seen_from(made, store)
        return StaleAlias(alias, place, store, change, read, outcome, assumption)


def from_state_dict(alias: Obj) -> bool:
    return any(view.operation == "state_dict" for view in views(alias))


def same_storage(one: Obj, other: Obj) -> bool:
    return root(one) is root(other) and part_of(one) == part_of(other)


def outlives(holder: Obj | None, current: Pass | None) -> bool:
    """Whether an object was made before a pass of a loop began."""
    return holder is not None and current is not None and current not in passes(holder.loop)


def polls(alias: Obj, write: Event, read: Event) -> bool:
    """Whether a view made once is read after each write of a loop, as a live handle is."""
    return any(current.loop.time > alias.time and pass_of(read, current.loop) for current in passes(write.loop))


def _may_train(call: Event, weights: Obj) -> bool:
    """Whether code that is out of sight looks like training, and not like setting up or converting."""
    if not isinstance(call, Call):
        return weights.origin is None or tables.LEAF not in weights.roles  # no optimizer has a computed tensor
    if any(tables.OPTIMIZER in obj.roles for _, obj in objects(call.operands)):
        return True
    sets_mode = call.name == "train" and not call.arguments.values()
    return not sets_mode and bool(TRAINING.search(call.name or dotted_name(callee(call)) or ""))
