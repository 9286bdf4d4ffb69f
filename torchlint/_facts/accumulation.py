"""What grows with each pass of a loop: a running sum, or a container that is filled."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.events import Call, Event, Pass, Remove, Store, passes, self_of
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.losses import LossKind
from torchlint._engine.values import BOUNDED, Count, Counter, Dict, Obj, Seq, candidates, constant, objects
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.backpropagation import ARITHMETIC, addends, done_past_a_limit
from torchlint._facts.graph import is_detached, sources
from torchlint._facts.places import (
    Located,
    dotted_name,
    given,
    is_call,
    is_inside_forward,
    pass_of,
    seen_from,
    site,
)
from torchlint._models.contexts import grad_enabled
from torchlint._models.events import Backward, Step, Write
from torchlint._models.lightning import LIGHTNING_MODULE
from torchlint._models.modules import kinds
from torchlint._models.tables import MODULE
from torchlint._models.tensors import is_tensor, is_weight, root

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

REMOVING = frozenset({"clear", "pop", "popleft", "popitem", "remove"})
COUNTING = ("arange", "randperm", "permutation")
#: A loop of at most so many passes is short.
FEW_PASSES = 4
MICRO_BATCHES = re.compile("accum|micro_?(batches|steps)", re.IGNORECASE)


class Accumulation(NamedTuple):
    """In the pass `current`, `event` adds a new `tensor` to what the earlier passes have left."""

    event: Store | Write
    current: Pass
    tensor: Obj
    guard: Guard
    is_a_sum: bool


def accumulations(trace: Trace, is_wanted: Callable[[Pass], bool] = lambda _: True) -> Iterator[Accumulation]:
    """Those in the wanted passes, the innermost first. An exception's handler is a fallback, and is left out."""

    @cache
    def repeating(innermost: Pass, into_a_variable: bool) -> list[Pass]:
        """A variable can only grow as a sum, which takes a later pass to show."""
        counts = (Count.LATER,) if into_a_variable else (Count.FIRST, Count.LATER)
        return [each for each in passes(innermost) if each.stands_for in counts and each.goes_on and is_wanted(each)]

    for store in trace.of(Store):
        for current in repeating(store.loop, store.holder is None) if store.loop and store.contents else ():
            summing = _summing_paths(trace, store, current)
            if (summing or _collects(store, current)) and not _is_in_a_handler(store):
                for when, tensor in objects(store.contents, (summing or store.guard) - _copies_values(store)):
                    if tensor.time > current.loop.time and not (is_weight(tensor) or isinstance(tensor, Seq | Dict)):
                        yield Accumulation(store, current, tensor, when, bool(summing))
    for write in trace.of(Write):
        total, around = write.target, write.loop
        if write.name == "add_" and is_call(write) and around and 0 < root(total).time < around.loop.time:
            for when, tensor in objects(write.operands, write.guard & grad_enabled(write)):
                if not is_weight(total) and not is_detached(total) and is_wanted(around):
                    yield Accumulation(write, around, tensor, when, True)


def _copies_values(store: Store) -> Guard:
    """Where gradients are off, and an item is set in what may be a tensor."""
    return ~grad_enabled(store) if store.into == "item" and not isinstance(store.holder, Seq | Dict) else NEVER


def _is_arithmetic(store: Store) -> bool:
    return any(obj.origin is not None and obj.origin.name in ARITHMETIC for obj in candidates([store.value]))


def _is_in_a_handler(store: Store) -> bool:
    return any(unknown.question == "except" for unknown in store.guard.unknowns())


def _summing_paths(trace: Trace, store: Store, current: Pass) -> Guard:
    """Where the value is arithmetic on what the same variable or slot held in an earlier pass."""
    if current.stands_for is not Count.LATER or store.into == "append" or not _is_arithmetic(store):
        return NEVER
    same_slot = trace.shared(_slots)[store.holder or store.frame, store.slot]
    earlier = [each for each in same_slot if pass_of(each, current.loop) not in (None, current)]
    old = {*candidates(value for each in earlier for value in each.contents)} - {*candidates([store.value])}
    # Paths are costly, and most arithmetic is on the values of its own pass.
    if not old or old.isdisjoint(addends([store.value], None)):
        return NEVER
    reached = addends([store.value], store.guard)
    held = (entry for each in earlier for entry in objects(each.contents, each.guard))
    return any_of(when & reached[obj] for when, obj in held if obj in old and obj in reached)


def _slots(trace: Trace) -> dict[tuple[object, object], list[Store]]:
    found: dict[tuple[object, object], list[Store]] = {}
    for store in trace.of(Store):
        if store.loop is not None:
            found.setdefault((store.holder or store.frame, store.slot), []).append(store)
    return found


def _collects(store: Store, current: Pass) -> bool:
    """Whether it gives one more member to a container from before the loop."""
    holder = store.holder
    if holder is None or BOUNDED in holder.roles or store.into not in ("append", "item"):
        return False
    if holder.owner is None and holder.time >= current.loop.time:
        return False
    made, members = holder, current.members()
    while made.owner is not None and made not in members:
        made = made.owner
    if made.time >= current.loop.time or (made in members and made.cls is None):
        return False
    return store.into == "append" or not sources(filter(None, [store.key]), current.loop.time).isdisjoint(members)


def is_emptied(trace: Trace, kept: Accumulation) -> Answer:
    """Whether the container is cleared, trimmed or replaced anywhere in the loop."""
    holder, loop = kept.event.holder if isinstance(kept.event, Store) else None, kept.current.loop
    if holder is None or kept.is_a_sum:
        return Answer()
    containers = {holder, *(outer for outer, _, _ in holder.holders if isinstance(outer, Seq | Dict))}
    removals: list[Event] = [event for event in trace.of(Remove) if event.holder is holder]
    removals += [call for call in trace.flow.readers(holder) if isinstance(call, Call) and call.name in REMOVING]
    removals += [store for each in containers for store in trace.shared(_replacements).get(each, ())]
    if any(pass_of(event, loop) is not None for event in removals):
        return Answer(ALWAYS)
    doubts = done_past_a_limit(trace, [holder], None, loop.time).doubts
    return Answer(doubts=tuple(d for d in doubts if d.loss and loop.frame in d.loss.frame.stack() and d.loss.call))


def _replacements(trace: Trace) -> dict[Obj, list[Store]]:
    found: dict[Obj, list[Store]] = {}
    for store in trace.of(Store):
        for previous in candidates([store.previous]) if store.previous and store.loop else ():
            found.setdefault(previous, []).append(store)
    return found


def may_be_summed_unseen(trace: Trace, kept: Accumulation) -> Answer:
    """Whether the tensor comes out of an inner loop whose later passes, which would show a sum, were skipped."""
    skips = [loss for loss in trace.losses.all if loss.kind is LossKind.SKIPPED_PASSES]
    inner = {term.loop.loop.node for term in addends([kept.tensor], None) if term.loop} if skips else set()
    inner -= {around.loop.node for around in passes(kept.event.loop)}
    return Answer(doubts=tuple(Doubt(loss.guard, loss) for loss in skips if loss.node in inner))


def is_short(current: Pass) -> bool:
    """Whether the loop counts to a small constant, or counts the micro-batches of one step."""
    origin = next((iterable.origin for iterable in candidates([current.loop.iterable])), None)
    bounds = [*map(constant, origin.arguments.positional)] if origin and origin.name == "range" else []
    if origin is not None and bounds and MICRO_BATCHES.search(dotted_name(given(origin, 0)) or ""):
        return True
    return bool(bounds) and all(isinstance(bound, int) and abs(bound) <= FEW_PASSES for bound in bounds)


def is_an_epoch(current: Pass, backward: Event) -> bool:
    """Whether a backward pass lies in an inner loop that goes through data, and does not merely count."""
    inner = takewhile(lambda each: each is not current, passes(backward.loop))
    iterables = [obj for each in inner for obj in candidates([each.loop.iterable])]
    return isinstance(backward, Backward) and any(obj.kind not in ("range", "list", "tuple") for obj in iterables)


def is_picked_by(trace: Trace, obj: Obj, current: Pass) -> bool:
    """Whether each pass has another such object, as in a loop over agents or discriminators."""
    holders = trace.containment.ever_held_by(obj)
    if not current.members().isdisjoint([*holders, *candidates(holder.key for holder in holders)]):
        return True
    listed = (store for store in trace.flow.stores(obj) if store.into == "append")
    return any(store.loop is not None and store.time < current.loop.time for store in listed)


def is_within_one_step(trace: Trace, current: Pass) -> bool:
    """Whether the loop counts, or goes over parts of the batch, and is done before the step of an outer pass."""
    loop, iterable = current.loop, current.loop.iterable
    inner = any_of(step.guard for step in trace.of(Step) if pass_of(step, loop) is not None)
    stepping = {step.loop for step in trace.of(Step) if not step.guard.meets(inner)}
    around = next(filter(stepping.__contains__, passes(loop.outer)), None)
    if around is None or iterable is None:
        return False
    made_of = sources([iterable], around.loop.time)
    counts = any(obj.kind == "range" or (obj.origin and obj.origin.name.endswith(COUNTING)) for obj in made_of)
    return counts or not made_of.isdisjoint(around.members())


def is_within_one_batch(current: Pass) -> bool:
    """Whether the loop goes over a list or a tensor that an outer pass has made of its own data."""
    around = current.loop.outer
    if around is None:
        return False
    parts = (obj for obj in candidates([current.loop.iterable]) if obj.kind in ("list", "tuple") or is_tensor(obj))
    made_of = sources((obj for obj in parts if obj.time > around.loop.time), around.loop.time)
    return any(not isinstance(member, Counter) for member in made_of & around.members())


def is_within_one_hook(current: Pass) -> bool:
    """Whether the loop runs in a method of a Lightning module, which leaves the loop over batches to the Trainer."""
    instances = filter(None, map(self_of, current.loop.frame.stack()))
    return any(LIGHTNING_MODULE in kinds(instance) for instance in instances)


def is_within_one_run(trace: Trace, current: Pass) -> bool:
    """Whether the loop is part of a model's `forward`, or of another of its methods that a backward pass follows."""
    loop = current.loop
    instance = self_of(loop.frame)
    if instance is None or MODULE not in instance.roles or loop.frame.loop is None:
        return is_inside_forward(loop)
    later = (backward for backward in trace.between(Backward, loop.time) if loop.frame not in backward.frame.stack())
    return is_inside_forward(loop) or any(backward.loop is loop.frame.loop for backward in later)


def handed_in_at(trace: Trace, store: Store, tensor: Obj) -> Located:
    """The call that hands a tensor to a function that keeps it in another argument, like a meter. Else the store."""
    call = seen_from(store, tensor)
    holders = trace.losses.holders(store.holder) if store.holder is not None else set()
    is_a_meter = not holders.isdisjoint(candidates(store.frame.arguments.values()))
    is_handed_in = is_a_meter and store.frame not in tensor.frame.stack()
    return call if is_handed_in and site(call) != site(seen_from(tensor, store)) else store
