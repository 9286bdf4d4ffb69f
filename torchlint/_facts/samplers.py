"""`DistributedSampler`s that were built in sight: which loops read them again, and what tells them the epoch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.events import Call, Computation, Event, Gap, Iterate, Pass, Store, passes
from torchlint._engine.guards import ALWAYS, Guard
from torchlint._engine.losses import LossKind
from torchlint._engine.values import Count, Dict, Obj, candidates, constant, objects
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.places import called_name, callee, dotted_name, is_comprehension, pass_of
from torchlint._models.contexts import grad_enabled
from torchlint._models.events import Backward, Prepare, SetMode
from torchlint._models.modules import option
from torchlint._models.tables import DISTRIBUTED_SAMPLER

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace


#: Code that starts or joins several processes has one of these.
SEVERAL_PROCESSES = frozenset(
    "init_process_group DistributedDataParallel FullyShardedDataParallel fully_shard distributed Accelerator Fabric "
    "deepspeed".split()
)


class Reread(NamedTuple):
    """On `path`, each of the `epochs` goes through a `loader` that an older, shuffling `sampler` orders."""

    sampler: Obj
    loader: Obj
    read: Iterate
    epochs: Pass
    path: Guard


class Samplers:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def rereads(self) -> Iterator[Reread]:
        for read in self._trace.of(Iterate) if self._trace.computing([DISTRIBUTED_SAMPLER]) else ():
            repeats = [current for current in passes(read.loop) if _may_be_an_epoch(current)]
            for when, loader in objects(read.iterable, read.guard):
                for path, sampler in _samplers_of(loader, when):
                    epochs = next((current for current in repeats if current.loop.time > sampler.time), None)
                    if epochs is not None and _shuffles(sampler) and not self._is_for_other_scripts(sampler):
                        yield Reread(sampler, loader, read, epochs, path)

    def _is_for_other_scripts(self, sampler: Obj) -> bool:
        """Whether a helper builds it only under a condition, for a script that shows no sign of several processes.

        Unless it is told their number, it raises without a process group.
        """
        trace, frame = self._trace, sampler.frame
        is_optional = frame.call is not None and frame.scope is not None and sampler.birth is not frame.scope.birth
        if trace.kind != "script" or not is_optional or option(sampler, 1, "num_replicas") is not None:
            return False
        return not any(map(_starts_processes, trace.of(Computation)))

    def is_told_the_epoch(self, reread: Reread) -> Answer:
        """Whether its epoch ever changes: by `set_epoch` in a loop, by a write, by a framework, or out of sight."""
        trace, sampler = self._trace, reread.sampler
        calls = [call for call in trace.of(Call) if call.name == "set_epoch"]
        own = [call for call in calls if call.receiver is sampler]
        epochs = {constant(call.arguments.get(0, "epoch"), call) for call in own}
        is_always_the_same = len(own) > 1 and len(epochs) == 1
        seen: list[Event] = [call for call in own if call.loop is not None and not is_always_the_same]
        seen += [call for call in calls if call.receiver is None or call.receiver.kind is None]
        seen += [store for store in trace.of(Store) if store.holder is sampler]
        holders = trace.losses.holders(sampler)
        seen += [event for event in trace.of(Prepare) if not holders.isdisjoint(candidates(event.prepared))]
        if seen:
            return Answer(ALWAYS)  # the flag that guards it is taken to mean the same as the sampler's own
        has_gaps = any(pass_of(gap, reread.epochs.loop) for gap in trace.of(Gap))

        def counts(doubt: Doubt) -> bool:
            loss = doubt.loss
            return loss is None or (loss.call not in calls and (has_gaps or loss.kind is not LossKind.UNSEEN_CALLER))

        doubts = [*filter(counts, trace.happens([], [sampler], sampler, None, ["set_epoch"]).doubts)]
        # A runner's refused method may call its hooks by name, and no word of theirs shows in its source.
        refused = (call for call in trace.of(Call) if call.skipped is not None and call.receiver in holders)
        doubts += [Doubt(call.guard, None) for call in refused if call.may_mention(frozenset({"getattr"}))]
        return Answer(doubts=tuple(doubts))

    def trains(self, reread: Reread) -> bool:
        """Whether a loss that is backpropagated is computed from its batches.

        Batches that `next` draws cannot be followed. They are taken to train unless they are drawn for an evaluation.
        """
        trace, read = self._trace, reread.read
        if not trace.of(Backward) or not grad_enabled(read).meets(reread.path):
            return False
        if not read.frame.is_generator and dotted_name(callee(read)) != "iter":
            return reread.loader in trace.feeds.sources_of_losses
        training = {frame for backward in trace.of(Backward) for frame in backward.frame.stack()}
        evaluating = {frame for switch in trace.of(SetMode) if not switch.training for frame in switch.frame.stack()}
        return (evaluating - training).isdisjoint(read.frame.stack())

    def may_train_unseen(self, reread: Reread) -> bool:
        """Whether it is read with gradients on, in code that shows neither a backward pass nor an `eval()`."""
        evaluates = any(not switch.training for switch in self._trace.of(SetMode))
        return not self._trace.of(Backward) and not evaluates and grad_enabled(reread.read).meets(reread.path)


def _starts_processes(event: Computation) -> bool:
    is_refused = isinstance(event, Call) and event.skipped is not None and event.may_mention(SEVERAL_PROCESSES)
    return is_refused or any(word in event.name for word in SEVERAL_PROCESSES)


def _may_be_an_epoch(current: Pass) -> bool:
    """A loop over a mapping's entries is none, nor is a comprehension that does not count."""
    iterables = [*candidates([current.loop.iterable])]
    if any(isinstance(obj, Dict) or called_name(obj) in ("keys", "values", "items") for obj in iterables):
        return False
    is_a_lookup = is_comprehension(current.loop) and all(obj.kind != "range" for obj in iterables)
    return current.stands_for in (Count.FIRST, Count.LATER) and not is_a_lookup


def _samplers_of(loader: Obj, guard: Guard) -> Iterator[tuple[Guard, Obj]]:
    if loader.kind == DISTRIBUTED_SAMPLER:
        yield guard, loader
    elif loader.kind is not None and loader.kind.startswith("torch.utils.data."):
        given = tuple(loader.attrs[name] for name in ("sampler", "batch_sampler") if name in loader.attrs)
        for when, inner in objects(given, guard):
            yield from _samplers_of(inner, when)


def _shuffles(sampler: Obj) -> bool:
    setting = option(sampler, 3, "shuffle")
    is_spread = sampler.origin is not None and bool(sampler.origin.arguments.spread_keywords)
    return not is_spread and (setting is None or constant(setting) is True)
