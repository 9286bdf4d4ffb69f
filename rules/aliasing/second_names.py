"""Models that have two names, as after `best = model`. TL102 and TL103 judge what the code does with them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.api import (
    Guard,
    Obj,
    Store,
    Trace,
    Write,
    dotted_name,
    extent,
    objects,
    root,
    sources,
    subject,
    tables,
    views,
)

#: The stores whose names a model was reached through.
Names = tuple[Store, ...]
COPYING = ("load_state_dict", "copy_", "add_", "lerp_")
#: How far back, in the trace's time, the values of one blending statement are looked for.
NEARBY = 40


@dataclass(frozen=True)
class SelfCopy:
    """Weights are copied onto themselves, from one name of a model to another."""

    write: Write
    #: The store that made the two names one, and whether its name is the one written to.
    store: Store
    into_second_name: bool


def stored_modules(trace: Trace) -> list[tuple[Guard, Obj, Store]]:
    return [
        (guard & store.guard, obj, store)
        for store in trace.of(Store)
        for guard, obj in objects(store.contents)
        if tables.MODULE in obj.roles
    ]


def second_names(trace: Trace) -> dict[Store, Obj]:
    """The stores that give a model another name in the scope or the object where it has one.

    `net = self.net` is no such store: it is only a shorthand. Nor is `target = copy if wanted else net`,
    where sharing is one of the options, and so is meant.
    """
    names: dict[tuple[object, Obj], set[object]] = {}
    slots: dict[tuple[object, object], list[Store]] = {}
    found = {}
    for _, module, store in trace.shared(stored_modules):
        if store.into == "append" or not any(obj is module for _, obj in objects(store.value)):
            continue
        scope = store.holder or store.frame
        slots.setdefault((scope, store.slot), []).append(store)
        known = names.setdefault((scope, module), set())
        if store.holder is None:
            known.update(n for n, value in store.frame.arguments.items() if any(o is module for _, o in objects(value)))
        elif module.owner is store.holder:
            known.add(module.name)
        if known - {store.slot} and len(list(objects(store.value))) == 1:
            found[store] = module
        known.add(store.slot)
    return {
        store: module
        for store, module in found.items()
        if all(rival.guard & store.guard for rival in slots[store.holder or store.frame, store.slot])
    }


def deciding_store(trace: Trace, first: Names, second: Names) -> Store | None:
    """The second name that one of two routes to a model goes through, and the other does not."""
    for store in sorted(set(first) ^ set(second), key=lambda store: -store.time):
        other = second if store in first else first
        if store in trace.shared(second_names) and all(name.slot != store.slot for name in other):
            return store
    return None


def _names(trace: Trace, tensor: Obj) -> Names | None:
    chain = list(views(tensor))
    return trace.names_used(chain[-1].origin) if chain and chain[-1].origin is not None else None


def _held_elsewhere(trace: Trace, write: Write, written: Names, read: Names) -> Store | None:
    """An object holds the very model that it is later given to copy from."""
    if tables.MODULE not in extent(write.target).roles:
        return None
    for store in (store for store in written if store.frame not in set(write.frame.stack())):
        alternatives = [other for other in trace.of(Store) if (other.holder, other.slot) == (store.holder, store.slot)]
        if (
            store not in read
            and store.into == "attribute"
            and not trace.interrupted(store.time, write.time)
            and len(alternatives) == len(list(objects(store.value))) == 1
        ):
            return store
    return None


def _live_sources(trace: Trace, write: Write) -> Iterator[Obj]:
    """The views of the written weights that go into a write. One that was put aside earlier is another bug."""
    mixed = sorted(sources(write.operands, write.time - NEARBY), key=lambda obj: obj.time)
    for source in mixed:
        if root(source) is root(write.target) and not any(store.holder for _, store in trace.storage.stores(source)):
            changes = trace.storage.changes(source)
            if not any(source.time < change.event.time < write.time for change in changes):
                yield source


def _is_a_round_trip(trace: Trace, source: Obj, write: Write) -> bool:
    """A state that is taken through one name and put back through the same, or in a later call."""
    taken = list(views(source))[-1:]
    name = dotted_name(subject(write))
    same_name = any(view.frame is write.frame and name and dotted_name(subject(view)) == name for view in taken)
    return same_name or trace.interrupted(source.time, write.time)


def self_copies(trace: Trace) -> Iterator[SelfCopy]:
    for write in trace.of(Write):
        if tables.PARAMETER not in root(write.target).roles or write.name not in COPYING:
            continue
        written = trace.names_used(write) if write.name == "load_state_dict" else _names(trace, write.target)
        for source in _live_sources(trace, write):
            read = _names(trace, source)
            if written is None or read is None or _is_a_round_trip(trace, source, write):
                continue
            if store := deciding_store(trace, written, read) or _held_elsewhere(trace, write, written, read):
                yield SelfCopy(write, store, store in written)
                break
