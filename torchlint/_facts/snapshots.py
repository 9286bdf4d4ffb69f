"""The views of weights that code keeps, and the signs of whether it takes them for live handles or for copies."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.events import ONE_OF, Call, Event, Operation, Read, Store, passes
from torchlint._engine.guards import Guard
from torchlint._engine.values import REPRESENTATIVE, Count, Dict, Obj, Value, candidates, objects
from torchlint._facts.containment import FOREVER, extent
from torchlint._facts.graph import is_detached, sources
from torchlint._facts.keeping import outlives
from torchlint._facts.places import Located, dotted_name, pass_of, seen_from, shared_loops, site, subject
from torchlint._facts.storage import Change, part_of
from torchlint._models.events import Backward, BuildOptimizer, Rebind, Save, Step, Write, ZeroGrad
from torchlint._models.tables import GRADIENT, LEAF, MODULE, OPTIMIZER
from torchlint._models.tensors import View, is_weight, root, views

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

#: Their `state_dict` has plain numbers, or nothing before a step. Of an unseen one, only the name tells.
_NOT_A_MODEL = re.compile("sched|scaler|optim", re.IGNORECASE)


class KeptView(NamedTuple):
    """A view that is kept beyond its statement."""

    guard: Guard
    alias: Obj
    store: Store


class Ingredient(NamedTuple):
    """A view of weights whose values reach an operand, and the event that reads them."""

    guard: Guard
    alias: Obj
    read: Event


def from_state_dict(alias: Obj) -> bool:
    """Whether an alias was taken through `state_dict()`."""
    return any(view.operation == "state_dict" for view in views(alias))


def same_storage(one: Obj, other: Obj) -> bool:
    """Whether two tensors lie in the same memory."""
    return root(one) is root(other) and part_of(one) == part_of(other)


def _is_cut_off(read: Read) -> bool:
    return isinstance(read, Call) and (read.name == ONE_OF or read.skipped is not None)


class Snapshots:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._storage = trace, trace.storage

    @cached_property
    def kept(self) -> list[KeptView]:
        """Each store of a view that holds tensors."""
        return [KeptView(*entry) for entry in self._storage.kept if self.holds_tensors(entry[1])]

    def holds_tensors(self, alias: Obj) -> bool:
        """False for a gradient that is None, and for a state dict that is empty or has only numbers."""
        owner = extent(alias)
        if GRADIENT in root(alias).roles:
            return not self._is_unset(alias)
        if not from_state_dict(alias) or MODULE in owner.roles:
            return True
        if OPTIMIZER in owner.roles:
            return any(step.optimizer is owner for step in self._trace.between(Step, 0, alias.time))
        name = owner.name or dotted_name(subject(list(views(alias))[-1])) or ""
        return owner.kind is None and not _NOT_A_MODEL.search(name)

    def _is_unset(self, gradient: Obj) -> bool:
        trace, taken, weights = self._trace, [gradient, *views(gradient)][-1].time, root(gradient).owner
        clear = next(reversed(trace.between(ZeroGrad, 0, taken)), None)
        if weights is None or clear is None or clear.in_place or not trace.training.clears(clear, weights):
            return False
        return not trace.between(Backward, clear.time, taken) and not trace.interrupted(clear.time, taken)

    @cached_property
    def optimized(self) -> set[View]:
        """The views that an optimizer is given."""
        given = (tensor for built in self._trace.of(BuildOptimizer) for tensor in candidates(built.parameters))
        return {view for tensor in given for view in views(tensor)}

    @cached_property
    def live_handles(self) -> set[View]:
        """The views that are written through, or trained."""
        writes: list[Write | Rebind] = [*self._trace.of(Write), *self._trace.of(Rebind)]
        leaves = {view for kept in self.kept for view in views(kept.alias) if LEAF in view.roles}
        return self.optimized | leaves | {view for write in writes for view in views(write.target)}

    def as_kept(self, alias: Obj, change: Change | None) -> tuple[Obj, Located, Store | None]:
        """The last view before a write, where the code that keeps it makes it, and the outermost store of it."""
        until = change.event.time if change else FOREVER
        alias = next((view for view in views(alias) if view.time < until), root(alias))
        stores = [store for _, store in self._storage.stores(alias) if store.time < until]
        store = min(reversed(stores), key=lambda store: store.frame.depth, default=None)
        made: Located = alias if isinstance(alias, View) or store is None else store
        return alias, made if store is None or made.frame.is_generator else seen_from(made, store), store

    def ingredients(self, value: Value, read: Event, through: Collection[str]) -> Iterator[Ingredient]:
        """The weights that an operand is, or was made from by the operations `through` alone."""
        seen, pending = set(), [(value, read.guard, read)]
        while pending:
            value, guard, read = pending.pop()
            for when, tensor in objects(value, guard):
                origin = root(tensor).origin
                if is_weight(tensor):
                    yield Ingredient(when, tensor, read)
                elif isinstance(origin, Operation) and origin.name in through and origin not in seen:
                    seen.add(origin)
                    pending += ((operand, when, origin) for operand in origin.operands)

    def reads_between(self, alias: Obj, after: Event, before: Event | None = None) -> list[tuple[Guard, Read]]:
        end = before.time if before else FOREVER
        reads = ((when, read) for when, read in self._storage.reads(alias) if after.time < read.time < end)
        return [(when, read) for when, read in reads if not _is_cut_off(read)]

    def is_lost_from_sight(self, alias: Obj) -> bool:
        """Whether a limit hides its later reads: it became one of many alternatives, or went to a refused call."""
        return any(_is_cut_off(read) for _, read in self._storage.reads(alias))

    def next_read(self, alias: Obj, after: Event, guard: Guard) -> Read | None:
        return next((read for when, read in self.reads_between(alias, after) if when.meets(guard)), None)

    def is_saved_in_time(self, kept: KeptView, change: Change) -> bool:
        """Whether it goes to a file before the weights change. A limit may hide that in a call or behind a stand-in."""
        reads = [read for _, read in self._storage.reads(kept.alias) if read.time < change.event.time]
        stand_ins = {read.result for read in reads if isinstance(read, Call) and _is_cut_off(read)}
        saves = self._trace.between(Save, kept.alias.time, change.event.time) if stand_ins else []
        is_hidden = any(not stand_ins.isdisjoint(sources(save.operands, kept.alias.time)) for save in saves)
        return is_hidden or any(map(self._may_save, reads))

    def _may_save(self, read: Read) -> bool:
        if isinstance(read, Call):
            return read.skipped is not None and self._trace.losses.may_mention(read, frozenset({"save"}))
        return isinstance(read, Save)

    def is_frozen(self, kept: KeptView) -> bool:
        return bool(self._trace.training.frozen(kept.alias, kept.store.time))

    def is_polled(self, alias: Obj, write: Event, read: Event) -> bool:
        """Whether a view that is made once is read after each write of a loop."""
        return any(current.loop.time > alias.time and pass_of(read, current.loop) for current in passes(write.loop))

    def follows_the_steps(self, kept: KeptView, read: Event) -> bool:
        """Whether a training loop polls it, whatever wrote to the weights before that loop."""
        changes = self._storage.overwrites(kept.alias, kept.guard & read.guard, kept.store.time, read.time)
        return any(isinstance(c.event, Step) and self.is_polled(kept.alias, c.event, read) for c in changes)

    def is_carried_over(self, kept: KeptView, read: Event) -> bool:
        """Whether each pass of a loop takes the view anew, and a later pass reads it."""
        loops = shared_loops(kept.store, read)
        return any(one is not other and one.loop.time < kept.alias.time for one, other in loops)

    def is_taken_again(self, kept: KeptView, change: Change) -> bool:
        """Whether the same view is made anew after a write, and kept under another name or read beside the first."""
        alias = kept.alias
        reads = (read for _, read in self._storage.reads(alias) if not isinstance(read, Write | Rebind))
        others = [other for read in reads for other in candidates(read.operands)]
        others += (again.alias for again in self.kept if again.store.slot != kept.store.slot)
        return any(
            is_detached(other) and alias not in set(views(other)) and other not in self.live_handles
            for other in others
            if other.time > change.event.time and same_storage(other, alias) and site(other) != site(alias)
        )

    def fills_slots(self, kept: KeptView) -> bool:
        """Whether a loop puts a view from before it into a container, as `[state for _ in clients]` does."""
        current = kept.store.loop
        return current is not None and kept.alias.time < current.loop.time

    def is_one_of_all_weights(self, kept: KeptView) -> bool:
        """Whether its container gets an entry for each layer or parameter, and not a series of entries for one."""
        _, alias, store = kept
        owners = self._trace.containment.ancestors(root(alias))
        selectors = {*candidates(owner.key for owner in owners), *owners}
        for current in passes(store.loop):
            over_layers = current.stands_for is Count.EACH or not current.members().isdisjoint(selectors)
            if over_layers and store.holder and outlives(store.holder, current) and current.loop.iterable is not None:
                # `history[name].append(...)` keeps a record for each.
                return store.holder.key is None and not any(isinstance(h, Dict) for h, _, _ in store.holder.holders)
        return alias in candidates([store.value]) and REPRESENTATIVE in root(alias).roles and not part_of(alias)
