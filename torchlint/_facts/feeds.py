"""Which loader and dataset feed a loop, and whether its batches train a model or are scored."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.events import Call, Computation, Discard, Draw, Event, Iterate, Loop, Operation, passes
from torchlint._engine.guards import ALWAYS, Guard
from torchlint._engine.values import Dict, Generator, Obj, Seq, Value, candidates, constant, objects, only
from torchlint._facts.graph import sources
from torchlint._facts.places import is_inside_forward
from torchlint._models.contexts import grad_enabled
from torchlint._models.events import Backward, Forward, SetMode, Step
from torchlint._models.loaders import has_hidden_settings, is_loader, setting
from torchlint._models.tables import MODULE
from torchlint._models.tensors import View

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace


@dataclass(eq=False)
class Feed:
    """A loop over the batches of a loader, which may be out of sight."""

    loop: Loop
    #: Each object that the loader may be, with the paths on which it is.
    loaders: dict[Obj, Guard]
    #: What happens in its passes, in order.
    events: list[Event] = field(default_factory=list)


class Part(NamedTuple):
    """What `Subset` or `random_split` took from `whole`. Each result of the latter has its own `position`."""

    split: Computation
    position: int | None
    #: Each object that the dataset may be.
    whole: frozenset[Obj]


def loaders_in(iterable: Value | None, guard: Guard = ALWAYS) -> Iterator[tuple[Guard, Obj]]:
    """The objects that an iterable goes through, behind `enumerate`. No list or other container counts."""
    for when, obj in objects(iterable, guard):
        if obj.origin is not None and obj.origin.name == "enumerate":
            yield from loaders_in(obj.origin.arguments.get(0, "iterable"), when)
        elif not isinstance(obj, Seq | Dict):
            yield when, obj


def dataset_of(loader: Obj) -> Obj | None:
    """The one dataset that a loader was built on."""
    dataset = only(setting(loader, "dataset"))
    return dataset if isinstance(dataset, Obj) else None


def datasets_of(loader: Obj) -> frozenset[Obj]:
    """Each dataset that a loader may have been built on."""
    return frozenset(candidates([setting(loader, "dataset")]))


def has_a_sampler(loader: Obj) -> bool:
    """Whether anything but `shuffle` may choose its samples."""
    given = filter(None, (setting(loader, "sampler"), setting(loader, "batch_sampler")))
    return has_hidden_settings(loader) or any(constant(sampler, ...) is not None for sampler in given)


def batches_several(built: Obj) -> bool:
    """Whether a loader or a batch sampler is given a batch size other than 1."""
    size = setting(built, "batch_size")
    return size is not None and constant(size, ...) not in (1, None)


def as_part(dataset: Obj | None) -> Part | None:
    """None unless it is a `Subset`, or one result of `random_split`."""
    position = None
    if isinstance(dataset, View) and isinstance(index := constant(dataset.key), int):
        dataset, position = dataset.base, index
    split = dataset.origin if dataset is not None and dataset.cls is None else None
    if not isinstance(split, Operation) or split.name != ("Subset" if position is None else "random_split"):
        return None
    return Part(split, position, frozenset(candidates([split.arguments.get(0, "dataset")])))


def ingredients(values: Iterable[Value | None]) -> set[Obj]:
    """The objects that values were built from. Unlike `sources`, it enters the arguments of constructors and views."""
    found, pending = set[Obj](), [*values]
    while pending:
        inputs: list[Value | None] = []
        for obj in set(candidates(pending)) - found:
            found.add(obj)
            inputs += (obj.owner, obj.key)
            if isinstance(obj, Seq):
                inputs += (item.value for item in obj.items)
            if obj.origin is not None:
                inputs += (*obj.origin.arguments.values(), *obj.origin.operands)
                inputs.append(obj.origin.receiver if isinstance(obj.origin, Call) else None)
        pending = inputs
    return found


def runs_a_model(event: Event) -> bool:
    """Whether it is a layer, a step of a `forward`, or the call of an object that may be a model."""
    if isinstance(event, Call) and event.callee is not None:
        return event.receiver is None or MODULE in event.receiver.roles | event.callee.roles
    return isinstance(event, Forward) or (isinstance(event, Computation) and is_inside_forward(event))


class Feeds:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def built(self) -> list[Obj]:
        """The loaders that were built in sight: in this root, or before it if it reads them."""
        made = (event.result for event in self._trace.of(Computation))
        read = candidates(read.iterable for read in self._trace.of(Iterate))
        return [*dict.fromkeys(filter(is_loader, (*made, *read)))]

    @cached_property
    def _by_loop(self) -> dict[Loop, Feed]:
        found: dict[Loop, Feed] = {}
        for event in self._trace.of(Event):
            for current in passes(event.loop):
                if (loop := current.loop) not in found:
                    found[loop] = Feed(loop, {obj: when for when, obj in loaders_in(loop.iterable, loop.guard)})
                found[loop].events.append(event)
        return {loop: feed for loop, feed in found.items() if feed.loaders}

    def of(self, loader: Obj) -> list[Feed]:
        """The loops over a loader, in order."""
        return [feed for feed in self._by_loop.values() if loader in feed.loaders]

    def around(self, moment: Event | Obj) -> list[Feed]:
        """The loops over loaders that something happens in, innermost first."""
        return [self._by_loop[current.loop] for current in passes(moment.loop) if current.loop in self._by_loop]

    def runs_to_its_end(self, feed: Feed) -> bool:
        """Whether no `break`, `return` or `islice` cuts it short, in the loop or in what consumes its generator."""
        loop, frames = feed.loop, {*feed.loop.frame.stack()}
        for read in self._trace.between(Iterate, 0, loop.time + 1):
            if read.may_stop and isinstance(read.iterable, Generator):
                if loop.frame.is_generator and read.frame in frames:
                    return False
            elif read.may_stop and any(obj in feed.loaders for _, obj in loaders_in(read.iterable)):
                return False
        return True

    @cached_property
    def sources_of_losses(self) -> set[Obj]:
        """All that the backpropagated losses were computed from."""
        return sources(loss for backward in self._trace.of(Backward) for loss in backward.operands)

    def training_on(self, loader: Obj) -> Loop | Draw | None:
        """The first loop or `next` that takes batches from a loader to train on."""
        for feed in self.of(loader):
            has_a_backward = any(isinstance(event, Backward | Step) for event in feed.events)
            if has_a_backward and loader in self.sources_of_losses:
                return feed.loop
        draws = (draw for draw in self._trace.of(Draw) if draw.member in self.sources_of_losses)
        return next((draw for draw in draws if loader in sources([draw.source])), None)

    def may_train(self, loader: Obj) -> bool:
        """Whether its batches were seen to reach a loss, or a loop that backpropagates or steps."""
        updates = (event for feed in self.of(loader) for event in feed.events if isinstance(event, Backward | Step))
        return any(updates) or loader in self.sources_of_losses or self.training_on(loader) is not None

    def scoring(self, feed: Feed) -> Computation | None:
        """A run of a model on the loop's batches, without gradients or after `eval()`, whose result is used."""
        if any(isinstance(event, Backward | Step) for event in feed.events):
            return None
        runs = [event for event in feed.events if isinstance(event, Computation) and runs_a_model(event)]
        if not runs:
            return None
        dropped = sources(_dropped_outputs(feed.events), feed.loop.time)
        last = next((run for run in reversed(runs) if run.result not in dropped), None)
        if last is None or feed.loaders.keys().isdisjoint(sources([run.result for run in runs], feed.loop.time)):
            return None
        switches = [switch for switch in self._trace.between(SetMode, 0, last.time) if switch.guard & last.guard]
        follows_an_eval = bool(switches) and not switches[-1].training
        return last if follows_an_eval or not grad_enabled(last).meets(last.guard) else None


def _dropped_outputs(events: list[Event]) -> Iterator[Obj]:
    """Those of a pass that only updates statistics, or fires hooks."""
    dropped = candidates(event.value for event in events if isinstance(event, Discard))
    return (obj for obj in dropped if obj.origin is not None and runs_a_model(obj.origin))
