"""Models that have two names, as after `best = model`. TL102 and TL103 judge what the code does with them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.api import Guard, Obj, Store, Trace, Write, objects, root, sources, tables, views


@dataclass(frozen=True)
class SelfCopy:
    """Weights are copied onto themselves, from one name of a model to another."""

    write: Write
    #: The store that made the two names one, and whether its name is the one written to.
    store: Store
    into_second_name: bool


def stored_modules(trace: Trace) -> Iterator[tuple[Guard, Obj, Store]]:
    for store in trace.of(Store):
        for guard, obj in objects(store.contents, store.guard):
            if tables.MODULE in obj.roles:
                yield guard, obj, store


def deciding_store(trace: Trace, first: tuple[Store, ...], second: tuple[Store, ...]) -> Store | None:
    """The store that makes two routes to a model differ, by giving it a second name in one scope or object.

    `net = self.net` is no such store: it is only a shorthand.
    """
    for store in sorted(set(first) ^ set(second), key=lambda store: -store.time):
        other = second if store in first else first
        if all(name.slot != store.slot for name in other) and _named_beside(trace, store):
            return None if has_separate_alternative(trace, store) else store
    return None


def has_separate_alternative(trace: Trace, store: Store) -> bool:
    """`target = deepcopy(net) if use_target else net`: sharing is one of the options, and so is meant."""
    stored = {obj for _, obj in objects(store.value)}
    rivals = [
        s for s in trace.of(Store) if s.slot == store.slot and s.holder is store.holder and s.frame is store.frame
    ]
    return len(stored) > 1 or any(not rival.guard & store.guard for rival in rivals)


def _names(trace: Trace, tensor: Obj) -> tuple[Store, ...] | None:
    chain = list(views(tensor))
    return trace.names_used(chain[-1].origin) if chain and chain[-1].origin is not None else None


def self_copies(trace: Trace) -> Iterator[SelfCopy]:
    for write in trace.of(Write):
        if tables.PARAMETER not in root(write.target).roles or write.name not in (
            "load_state_dict",
            "copy_",
            "add_",
            "lerp_",
        ):
            continue
        written = trace.names_used(write) if write.name == "load_state_dict" else _names(trace, write.target)
        for source in sorted(sources(write.operands, write.time - 40), key=lambda obj: obj.time):
            read = _names(trace, source) if root(source) is root(write.target) else None
            store = deciding_store(trace, written, read) if written is not None and read is not None else None
            if store is not None and written is not None:
                yield SelfCopy(write, store, store in written)
                break


def _named_beside(trace: Trace, store: Store) -> bool:
    stored = {obj for _, obj in objects(store.value)}
    if store.holder is not None:
        beside = [value for slot, value in store.holder.attrs.items() if slot not in (store.slot, ("part", store.slot))]
        beside += [
            s.value for s in trace.between(Store, 0, store.time) if s.holder is store.holder and s.slot != store.slot
        ]
    else:
        beside = [value for name, value in store.frame.arguments.items() if name != store.slot]
        beside += [
            s.value
            for s in trace.between(Store, 0, store.time)
            if s.frame is store.frame and s.holder is None and s.slot != store.slot
        ]
    return any(obj in stored for _, obj in objects(tuple(beside)))
