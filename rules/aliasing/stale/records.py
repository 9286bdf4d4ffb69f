"""The same storage is added to a record again and again."""

from __future__ import annotations

import math
from collections.abc import Iterator

from torchlint.api import (
    REPRESENTATIVE,
    Change,
    Count,
    Dict,
    Gap,
    Guard,
    Obj,
    Operation,
    Read,
    Rebind,
    Remove,
    Return,
    Save,
    Seq,
    Step,
    Store,
    Trace,
    any_of,
    candidates,
    is_detached,
    objects,
    part_of,
    passes,
    root,
    site,
    tables,
)

from .kept import Entry, Kept, StaleAlias, outlives, polls


def records(kept: Kept) -> Iterator[StaleAlias]:
    found: dict[tuple[Obj, Obj, object], list[Entry]] = {}
    for entry in kept.entries:
        _, alias, store = entry
        if store.holder is not None and store.into in ("append", "item") and alias not in kept.handles:
            found.setdefault((store.holder, root(alias), part_of(alias)), []).append(entry)
    for (holder, _, _), entries in found.items():
        for position, entry in enumerate(entries[:4]):
            later = [e for e in entries[position + 1 :] if e.store.into == "append" or e.store.slot != entry.store.slot]
            stale = _repeated(kept, entry, later) or _left_in_record(kept, entry, holder)
            if stale is not None:
                yield stale


def _emptied(kept: Kept, store: Store, until: float = math.inf) -> Guard:
    return any_of(
        event.guard for event in kept.trace.between(Remove, store.time, until) if event.holder is store.holder
    )


def _read_after(kept: Kept, alias: Obj, time: int, guard: Guard) -> Read | None:
    return next((read for when, read in kept.storage.reads(alias) if read.time > time and when & guard), None)


def _repeated(kept: Kept, entry: Entry, later: list[Entry]) -> StaleAlias | None:
    when, alias, store = entry
    for also, _, again in later:
        guard = (when & also) - _emptied(kept, store, again.time)
        change = kept.overwrite(alias, guard, store.time, again.time) if guard else None
        same_site = site(again) == site(store)
        if change is None or (change.evidence == "possible" and not (is_detached(alias) and same_site)):
            continue
        read = _read_after(kept, alias, again.time, change.guard)
        if is_detached(alias) or (isinstance(read, Operation | Save) and same_site):
            return kept.stale(alias, change, read, "recorded")
    return None


def _left_in_record(kept: Kept, entry: Entry, holder: Obj) -> StaleAlias | None:
    """One weight is appended to a record that lives on, and the write or the read is out of sight."""
    trace, (when, alias, store) = kept.trace, entry
    if store.into != "append" or store.frame.name == "__init__" or not is_detached(alias):
        return None
    if not _is_one_entry(kept, entry, holder):
        return None
    change = kept.overwrite(alias, when, store.time)
    if change is not None and change.evidence != "possible":
        return _before_a_write(kept, entry, holder, change)
    is_kept = trace.kind != "function" and (bool(holder.holders) or holder.frame not in store.frame.stack())
    if any(isinstance(outer, Dict) and _is_local(trace, outer) for outer in trace.containment.ancestors(holder)):
        return None
    from_outside = not isinstance(holder, Seq) or holder.time < 0 or (is_kept and outlives(holder, store.loop))
    if trace.kind == "script" or trace.has_caller or not from_outside or trace.of(Rebind) or _emptied(kept, store):
        return None
    if change is not None:
        return kept.stale(alias, change, None, "recorded") if isinstance(change.event, Gap) and store.loop else None
    if tables.GRADIENT in root(alias).roles and alias not in candidates([store.value]):
        return None  # a queue of gradients, each with where it is to go
    if trace.training.frozen(alias, store.time) or any(step.by is None for step in trace.of(Step)):
        return None
    return kept.stale(alias, None, None, "recorded", "the weights are trained while the record is kept")


def _is_local(trace: Trace, mapping: Obj) -> bool:
    """Whether it is made in a call, and neither kept on an object nor returned."""
    is_returned = any(mapping in candidates([returned.value]) for returned in trace.of(Return))
    return mapping.time > 0 and mapping.frame.function is not None and not mapping.holders and not is_returned


def _before_a_write(kept: Kept, entry: Entry, holder: Obj, change: Change) -> StaleAlias | None:
    _, alias, store = entry
    write = change.event
    if not change.guard - _emptied(kept, store, write.time):
        return None
    read = _read_after(kept, alias, write.time, change.guard)
    if read is None:
        consumed = any(store.time < earlier.time < write.time for _, earlier in kept.storage.reads(alias))
        lives_on = not isinstance(holder, Seq) or holder.frame.depth <= 1 or outlives(holder, write.loop)
        if consumed or not lives_on:
            return None
    elif polls(alias, write, read):
        return None
    return kept.stale(alias, change, read, "recorded", "its entries are meant as earlier values")


def _is_one_entry(kept: Kept, entry: Entry, holder: Obj) -> bool:
    """False where a loop over layers or parameters fills one container with an entry for each."""
    _, alias, store = entry
    owners = kept.trace.containment.ancestors(root(alias))
    selectors = {key for owner in owners for _, key in objects(owner.key)}.union(owners)
    for current in passes(store.loop):
        over_layers = current.stands_for is Count.EACH or not current.members().isdisjoint(selectors)
        if over_layers and outlives(holder, current) and current.loop.iterable is not None:
            # `history[name].append(...)` keeps a record for each.
            return holder.key is not None or any(isinstance(outer, Dict) for outer, _, _ in holder.holders)
    direct = any(obj is alias for _, obj in objects(store.value))
    return not (direct and REPRESENTATIVE in root(alias).roles and not part_of(alias))
