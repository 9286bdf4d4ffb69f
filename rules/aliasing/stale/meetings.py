"""The kept view meets the live weight: it is compared with itself, or restored onto itself."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from torchlint.api import (
    Call,
    Computation,
    Event,
    Guard,
    Obj,
    Operation,
    Read,
    Rebind,
    Value,
    View,
    Write,
    is_weight,
    objects,
    root,
    tables,
    views,
)

from .kept import Kept, StaleAlias, same_storage

COMPARING = frozenset(
    "sub sub_ eq ne equal allclose isclose dist mse_loss l1_loss cosine_similarity assert_close "
    "torch.nn.MSELoss torch.nn.L1Loss numpy.allclose numpy.array_equal numpy.subtract".split()
)
MIXING = frozenset("add add_ lerp lerp_".split())
RESTORING = frozenset("copy_ load_state_dict setitem".split())
SCALING = frozenset("mul truediv div neg".split())


class _Side(NamedTuple):
    """A view whose values reach an operand, and the event that reads them."""

    guard: Guard
    alias: Obj
    read: Event


def meetings(kept: Kept) -> Iterator[StaleAlias]:
    for event in kept.trace.of(Read):
        name = event.name if isinstance(event, Computation | Write) else "copy_" if isinstance(event, Rebind) else ""
        if name not in COMPARING and name not in MIXING and name not in RESTORING:
            continue
        operands = (event.target, *event.operands) if isinstance(event, Write | Rebind) else event.operands
        through = tables.COPIES if name in RESTORING else tables.COPIES | SCALING
        sides = [list(_sides(operand, event.guard, event, through)) for operand in operands[:6]]
        for left, right in itertools.combinations(sides, 2):
            for one, other in itertools.product(left, right):
                if same_storage(one.alias, other.alias) and (stale := _meeting(kept, one, other, event, name)):
                    yield stale


def _sides(value: Value, guard: Guard, read: Event, through: frozenset[str], depth: int = 4) -> Iterator[_Side]:
    for when, tensor in objects(value, guard):
        origin = root(tensor).origin
        if is_weight(tensor):
            yield _Side(when, tensor, read)
        elif depth and isinstance(origin, Operation) and origin.name in through:
            for operand in origin.operands[:4]:
                yield from _sides(operand, when, origin, through, depth - 1)


def _meeting(kept: Kept, one: _Side, other: _Side, event: Event, name: str) -> StaleAlias | None:
    guard = one.guard & other.guard
    first, last = sorted((one.read.time, other.read.time))
    if not guard or (first < last and kept.overwrite(one.alias, guard, first, last)):
        return None  # one side was copied in time
    accounts = []
    for old, live in ((one.alias, other.alias), (other.alias, one.alias)):
        taken = _taken(kept, old, live, name)
        change = kept.overwrite(taken[0], guard, taken[1], first) if taken and kept.is_model_state(old) else None
        if taken and change and not (isinstance(change.event, Call) and name in MIXING):
            accounts.append((change.evidence == "seen", taken[1], old, change))
    if not accounts:
        return None
    _, _, alias, change = max(accounts, key=lambda account: account[:2])
    return kept.stale(alias, change, event, "restored" if name in RESTORING else "compared")


def _taken(kept: Kept, old: Obj, live: Obj, name: str) -> tuple[Obj, int] | None:
    """The view at which `old` branches off from `live`, and the time when it was put aside."""
    shared = set(views(live))
    own = [view for view in views(old) if view not in shared]
    if own:
        return (own[-1], own[-1].time) if kept.storage.stores(own[-1]) and own[-1] not in kept.optimized else None
    if name in COMPARING and old is live and not isinstance(old, View):
        second_names = kept.storage.stores(old)[old.origin is not None :]
        return (old, second_names[0][1].time) if second_names else None
    return None
