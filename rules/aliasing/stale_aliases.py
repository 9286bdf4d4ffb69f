"""Finds views of weights that are kept as if they were copies. TL101 and TL102 word the results.

A view that is kept across a write is often meant as a live handle. So each search below needs some
sign that the code takes it for the old value.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from torchlint.api import (
    REPRESENTATIVE,
    BuildOptimizer,
    Call,
    Change,
    Count,
    Counter,
    Dict,
    Event,
    Gap,
    Guard,
    Located,
    Note,
    Obj,
    Operation,
    Pass,
    Read,
    Rebind,
    Remove,
    Save,
    Seq,
    Step,
    Store,
    Trace,
    Value,
    View,
    Write,
    any_of,
    callee,
    dotted_name,
    extent,
    is_detached,
    is_weight,
    objects,
    part_of,
    pass_of,
    passes,
    root,
    row,
    seen_from,
    shared_loops,
    site,
    tables,
    views,
)

from ..wording import change_note, told

COMPARING = frozenset(
    "sub sub_ eq ne equal allclose isclose dist mse_loss l1_loss cosine_similarity assert_close "
    "torch.nn.MSELoss torch.nn.L1Loss numpy.allclose numpy.array_equal numpy.subtract".split()
)
MIXING = frozenset("add add_ lerp lerp_".split())
RESTORING = frozenset("copy_ load_state_dict setitem".split())
SCALING = frozenset("mul truediv div neg".split())
TRAINING = re.compile(r"train|fit|step|learn|epoch|tune|optimi|adapt|update", re.IGNORECASE)
EARLIER = re.compile(r"old|prev|init|before|best|backup|orig|snapshot|last|start|saved|anchor", re.IGNORECASE)

Use = Literal["compared", "restored", "recorded", "read"]


@dataclass(frozen=True)
class StaleAlias:
    alias: Obj
    #: Where it is made, as seen from the code that keeps it.
    place: Located
    store: Store | None
    change: Change | None
    read: Event | None
    use: Use
    #: What it rests on, beyond the write.
    assumption: str | None = None

    @property
    def is_checkpoint(self) -> bool:
        return _from_state_dict(self.alias)


_found: WeakKeyDictionary[Trace, list[StaleAlias]] = WeakKeyDictionary()


def stale_aliases(trace: Trace) -> list[StaleAlias]:
    """The best supported account of each."""
    if trace not in _found:
        search, best = _Search(trace), {}
        for stale in (*search.met_by_live_value(), *search.recorded(), *search.read_late()):
            if trace.storage.device_condition(stale.alias)[0] != "copies":
                doubts = bool(stale.assumption) + (stale.change is None or stale.change.evidence != "seen")
                best.setdefault(site(_first_view(stale.alias) or stale.place), []).append((doubts, stale))
        _found[trace] = [min(accounts, key=lambda account: account[0])[1] for accounts in best.values()]
    return _found[trace]


def device_caveat(trace: Trace, alias: Obj) -> tuple[str, str | None]:
    """A remark on the move that a view went through, and the condition under which it copies nothing."""
    condition, device = trace.storage.device_condition(alias)
    if device is None:
        return "", None
    where = {"cpu": "on the CPU", "cuda": "on CUDA"}.get(device, "already on that device")
    if condition == "shares":
        return f" (`.{device}()` copies nothing {where})", None
    copies = " (on CUDA, `.cpu()` copies)" if device == "cpu" else ""
    return "", f"the weights are {where}{copies}"


def story_of(stale: StaleAlias) -> list[Note]:
    story = [Note(stale.place, "shares storage with the weights", "alias")]
    if stale.store is not None and row(stale.store) != row(stale.place):
        story.append(Note(stale.store, "is kept here", "keep"))
    if stale.change is not None and not isinstance(stale.change.event, Gap):
        story += told(change_note(stale.change), stale.place)
    if stale.read is not None:
        story += told(Note(stale.read, "reads the new values, not the kept ones", "read"), stale.place)
    return story


def chosen_by_comparison(store: Store) -> bool:
    """Whether a store inside a loop waits for a test such as `loss < best`."""
    if store.loop is None:
        return False
    settled = set(store.loop.guard.unknowns())
    tests = (unknown for unknown in store.guard.unknowns() if unknown not in settled)
    return any(test.question == "lt" and not any(isinstance(v, Counter) for v in test.values) for test in tests)


def outlives(holder: Obj | None, current: Pass | None) -> bool:
    """Whether a container was made before a pass of a loop began."""
    return holder is not None and current is not None and current not in passes(holder.loop)


def _first_view(alias: Obj) -> View | None:
    """The view that all further ones were taken from, if it is more than the parameter itself."""
    return next(
        (view for view in reversed(list(views(alias))) if view.operation not in ("parameters", "buffers")), None
    )


def _from_state_dict(alias: Obj) -> bool:
    return any(view.operation == "state_dict" for view in views(alias))


def _same_storage(one: Obj, other: Obj) -> bool:
    return root(one) is root(other) and part_of(one) == part_of(other)


@dataclass(frozen=True)
class _Side:
    """A view whose values reach an operand, and the event that reads them."""

    guard: Guard
    alias: Obj
    read: Event


class _Search:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.storage = trace, trace.storage
        kept = ((when, obj, store) for store in trace.of(Store) for when, obj in objects(store.contents, store.guard))
        self.kept = [(when, obj, store) for when, obj, store in kept if is_weight(obj) and self._is_model_state(obj)]
        targets = [event.target for event in (*trace.of(Write), *trace.of(Rebind))] if self.kept else []
        targets += [tensor for built in trace.of(BuildOptimizer) for _, tensor in objects(built.parameters)]
        #: Views that are written through, or optimized, are live handles.
        self.handles: set[Obj] = {view for target in targets for view in views(target)}
        self.handles |= {view for _, obj, _ in self.kept for view in views(obj) if tables.LEAF in view.roles}

    def _is_model_state(self, alias: Obj) -> bool:
        """Schedulers and scalers have a `state_dict` too, of plain numbers."""
        owner = extent(alias)
        if not _from_state_dict(alias) or tables.MODULE in owner.roles:
            return True
        if tables.OPTIMIZER in owner.roles:  # its state is empty before the first step
            return any(step.optimizer is owner for step in self.trace.between(Step, 0, alias.time))
        return owner.kind is None and not re.search("sched|scaler", owner.name or "", re.IGNORECASE)

    def _stale(
        self, alias: Obj, change: Change | None, read: Event | None, use: Use, assumption: str | None = None
    ) -> StaleAlias:
        until = change.event.time if change else float("inf")
        alias = next((view for view in views(alias) if view.time < until), root(alias))
        stores = [store for _, store in self.storage.stores(alias) if store.time < until]
        store = min(reversed(stores), key=lambda store: store.frame.depth, default=None)
        made: Located = alias if isinstance(alias, View) or store is None else store
        return StaleAlias(alias, seen_from(made, store) if store else made, store, change, read, use, assumption)

    def _overwrite(self, alias: Obj, since: int, until: float, guard: Guard) -> Change | None:
        """The first write, or else the first chance of one, between two times."""
        return next(self.storage.overwrites(alias, guard, since, until, hidden=True), None)

    # The kept view meets the live weight: it is compared with itself, or restored onto itself.

    def met_by_live_value(self) -> Iterator[StaleAlias]:
        for event in self.trace.of(Read) if self.kept else ():
            name = "copy_" if isinstance(event, Rebind) else getattr(event, "name", "")
            if name not in COMPARING and name not in MIXING and name not in RESTORING:
                continue
            operands = (event.target, *event.operands) if isinstance(event, Write | Rebind) else event.operands
            through = tables.COPIES if name in RESTORING else tables.COPIES | SCALING
            sides = [list(self._sides(operand, event.guard, event, through)) for operand in operands[:6]]
            for left, right in itertools.combinations(sides, 2):
                for one, other in itertools.product(left, right):
                    if _same_storage(one.alias, other.alias) and (stale := self._meeting(one, other, event, name)):
                        yield stale

    def _sides(
        self, value: Value, guard: Guard, read: Event, through: frozenset[str], depth: int = 4
    ) -> Iterator[_Side]:
        for when, tensor in objects(value, guard):
            origin = root(tensor).origin
            if is_weight(tensor):
                yield _Side(when, tensor, read)
            elif depth and isinstance(origin, Operation) and origin.name in through:
                for operand in origin.operands[:4]:
                    yield from self._sides(operand, when, origin, through, depth - 1)

    def _meeting(self, one: _Side, other: _Side, event: Event, name: str) -> StaleAlias | None:
        guard = one.guard & other.guard
        first, last = sorted((one.read.time, other.read.time))
        if not guard or (first < last and self._overwrite(one.alias, first, last, guard)):
            return None
        accounts = []
        for kept, live in ((one, other), (other, one)):
            shared = set(views(live.alias))
            own = [view for view in views(kept.alias) if view not in shared]
            since = own[-1].time if own else self._first_kept(kept.alias, live.alias, name)
            stored = since is not None and (not own or self.storage.stores(own[-1]))
            if stored and since is not None and self._is_model_state(kept.alias):
                change = self._overwrite(own[-1] if own else kept.alias, since, first, guard)
                if change is not None and not (
                    isinstance(change.event, Call) and (name in MIXING or not _may_train(change.event))
                ):
                    accounts.append((change.evidence == "seen", since, kept.alias, change))
        if not accounts:
            return None
        _, _, alias, change = max(accounts, key=lambda account: account[:2])
        return self._stale(alias, change, event, "restored" if name in RESTORING else "compared")

    def _first_kept(self, weight: Obj, live: Obj, name: str) -> int | None:
        """When a parameter itself, and no view of it, was given a second name."""
        if name in COMPARING and weight is live and not isinstance(weight, View):
            stores = [store for _, store in self.storage.stores(weight)]
            return next((store.time for store in stores[weight.origin is not None :]), None)
        return None

    # The same storage is added to a record again and again.

    def recorded(self) -> Iterator[StaleAlias]:
        records: dict[tuple[Obj, Obj, object], list[tuple[Guard, Obj, Store]]] = {}
        for when, alias, store in self.kept:
            if store.holder is not None and store.into in ("append", "item") and alias not in self.handles:
                records.setdefault((store.holder, root(alias), part_of(alias)), []).append((when, alias, store))
        for entries in records.values():
            for position, (when, alias, store) in enumerate(entries[:4]):
                later = [e for e in entries[position + 1 :] if store.into == "append" or e[2].slot != store.slot]
                stale = self._repeated(when, alias, store, later) or self._left_in_record(when, alias, store)
                if stale is not None:
                    yield stale

    def _repeated(
        self, when: Guard, alias: Obj, store: Store, later: list[tuple[Guard, Obj, Store]]
    ) -> StaleAlias | None:
        for also, _, again in later:
            guard = (when & also) - self._emptied(store, again.time)
            change = self._overwrite(alias, store.time, again.time, guard) if guard else None
            if change is None or (
                change.evidence == "possible" and not (is_detached(alias) and site(again) == site(store))
            ):
                continue
            read = next((r for g, r in self.storage.reads(alias) if r.time > again.time and g & change.guard), None)
            if is_detached(alias) or (isinstance(read, Operation | Save) and site(again) == site(store)):
                return self._stale(alias, change, read, "recorded")
        return None

    def _emptied(self, store: Store, until: float) -> Guard:
        return any_of(r.guard for r in self.trace.between(Remove, store.time, until) if r.holder is store.holder)

    def _left_in_record(self, when: Guard, alias: Obj, store: Store) -> StaleAlias | None:
        """One weight is appended to a record that lives on, and the write or the read is out of sight."""
        if (
            store.into != "append"
            or store.holder is None
            or not is_detached(alias)
            or not self._is_one_entry(alias, store)
        ):
            return None
        holder = store.holder
        change = self._overwrite(alias, store.time, float("inf"), when)
        if change is not None and change.evidence != "possible":
            consumed = any(store.time < r.time < change.event.time for _, r in self.storage.reads(alias))
            read = next(
                (r for g, r in self.storage.reads(alias) if r.time > change.event.time and g & change.guard), None
            )
            if (consumed and read is None) or not change.guard - self._emptied(store, change.event.time):
                return None
            if store.frame.name == "__init__" or (read is not None and _polls(alias, change.event, read)):
                return None
            if read is None and not (
                outlives(holder, change.event.loop)
                or holder.frame.depth <= 1
                or holder.origin is None
                and not isinstance(holder, Seq)
            ):
                return None
            return self._stale(alias, change, read, "recorded", "its entries are meant as earlier values")
        from_outside = not isinstance(holder, Seq) or holder.time < 0 or outlives(holder, store.loop)
        uncalled = self.trace.kind != "script" and not self.trace.has_caller
        if change is None and uncalled and from_outside and store.frame.name != "__init__":
            looked_after = (
                self.trace.of(Rebind)
                or self.trace.training.frozen(alias, store.time)
                or any(not step.by for step in self.trace.of(Step))
            )
            if not looked_after and not (isinstance(holder, Seq) and holder.time > 0 and self.trace.kind == "function"):
                return self._stale(alias, None, None, "recorded", "the weights are trained while the record is kept")
        if (
            change is not None
            and store.loop is not None
            and isinstance(change.event, Gap)
            and from_outside
            and uncalled
        ):
            if not self._emptied(store, float("inf")) and not self.trace.of(Rebind):
                return self._stale(alias, change, None, "recorded")
        return None

    def _is_one_entry(self, alias: Obj, store: Store) -> bool:
        """False where a loop over layers or parameters fills one container with an entry for each."""
        holders = self.trace.containment.ancestors(root(alias))
        for current in passes(store.loop):
            if store.holder is not None and outlives(store.holder, current) and current.loop.iterable is not None:
                keys = {key for holder in holders for _, key in objects(holder.key)}
                if current.stands_for is Count.EACH or not current.members().isdisjoint(keys.union(holders)):
                    return store.holder.key is not None or any(isinstance(h, Dict) for h, _, _ in store.holder.holders)
        direct = any(obj is alias for _, obj in objects(store.value))
        return not (direct and REPRESENTATIVE in root(alias).roles and not part_of(alias))

    # The kept view is read after the write, or waits to be.

    def read_late(self) -> Iterator[StaleAlias]:
        seen = set()
        for when, alias, store in self.kept:
            chosen = chosen_by_comparison(store)
            if (alias, chosen) in seen or not is_detached(alias) or alias in self.handles:
                continue
            seen.add((alias, chosen))
            stale = self._first_late_read(when, alias, store, chosen) or (
                self._unread_best(when, alias, store) if chosen else None
            )
            if stale is not None:
                yield stale

    def _first_late_read(self, when: Guard, alias: Obj, store: Store, chosen: bool) -> StaleAlias | None:
        for also, read in self.storage.reads(alias):
            change = self._overwrite(alias, store.time, read.time, when & also) if read.time > store.time else None
            if change is None or self._is_placeholder(alias, store, read):
                continue
            if chosen:
                return self._stale(alias, change, read, "read")
            retaken = any(one is not other and one.loop.time < alias.time for one, other in shared_loops(store, read))
            if change.evidence == "possible":
                if retaken and tables.GRADIENT in root(alias).roles:
                    return self._stale(alias, change, read, "read")
            elif retaken and store.into != "append":
                return self._stale(alias, change, read, "read")
            elif _polls(alias, change.event, read):
                continue
            elif _from_state_dict(alias):
                if self._trains(change):
                    return self._stale(alias, change, read, "read")
            elif self._is_taken_again(alias, store, change):
                return self._stale(alias, change, read, "read", "it is meant as the earlier value")
            elif any(isinstance(s.slot, str) and EARLIER.search(s.slot) for _, s in self.storage.stores(alias)):
                return self._stale(alias, change, read, "read", "it is meant as the earlier value, as its name says")
        return None

    def _trains(self, change: Change) -> bool:
        """Editing one weight of a model whose state dict is at hand is a way to edit that dict."""
        event = change.event
        return not isinstance(event, Write) or REPRESENTATIVE in root(event.target).roles or event.loop is not None

    def _is_placeholder(self, alias: Obj, store: Store, read: Event) -> bool:
        """`best = model.state_dict()` before a loop that replaces it with real copies."""
        return store.into in ("variable", "attribute") and any(
            later.slot == store.slot
            and later.holder is store.holder
            and (store.holder is not None or later.frame is store.frame)
            and later.loop is not store.loop
            and not any(is_weight(obj) for _, obj in objects(later.contents))
            for later in self.trace.between(Store, store.time, read.time)
        )

    def _is_taken_again(self, alias: Obj, store: Store, change: Change) -> bool:
        """Code that fetches the weight anew does not think of its first view as live."""
        return any(
            again.time > change.event.time
            and other.time > change.event.time
            and again.slot != store.slot
            and site(other) != site(alias)
            and is_detached(other)
            and _same_storage(other, alias)
            and other not in self.handles
            for _, other, again in self.kept
        ) or any(
            read.time > change.event.time
            and other.time > change.event.time
            and is_detached(other)
            and _same_storage(other, alias)
            and alias not in views(other)
            for _, read in self.storage.reads(alias)
            if not isinstance(read, Write | Rebind)
            for _, other in objects(read.operands)
        )

    def _unread_best(self, when: Guard, alias: Obj, store: Store) -> StaleAlias | None:
        if store.holder is None or not outlives(store.holder, store.loop):
            return None
        change = self._overwrite(alias, store.time, float("inf"), when)
        if change is None and self.trace.kind == "method" and not self.trace.has_caller:
            return self._stale(alias, None, None, "read", "training goes on afterwards")
        return None if change is None else self._stale(alias, change, None, "read", "it is used later")


def _may_train(call: Call) -> bool:
    """Whether a call that is out of sight looks like training, and not like setting up or converting."""
    given_optimizer = any(tables.OPTIMIZER in obj.roles for _, obj in objects(call.operands))
    sets_mode = call.name == "train" and not call.arguments.values()
    return given_optimizer or (not sets_mode and bool(TRAINING.search(call.name or dotted_name(callee(call)) or "")))


def _polls(alias: Obj, write: Event, read: Event) -> bool:
    """Whether a view made once is read after each write of a loop, as a live handle is."""
    return any(
        pass_of(read, current.loop) is not None and current.loop.time > alias.time for current in passes(write.loop)
    )
