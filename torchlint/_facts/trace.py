"""What a rule is given: the events of one root, and the facts that follow from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from torchlint._engine.events import Computation, Event, Operation
from torchlint._engine.guards import ALWAYS, any_of
from torchlint._engine.roots import Run
from torchlint._engine.values import Obj
from torchlint._facts.answers import Answer
from torchlint._facts.cast_cache import CastCache
from torchlint._facts.clips import Clips
from torchlint._facts.collectives import Collectives
from torchlint._facts.containment import Containment
from torchlint._facts.feeds import Feeds
from torchlint._facts.flow import Flow
from torchlint._facts.gradients import Gradients
from torchlint._facts.graph import Graph
from torchlint._facts.keeping import Keeping
from torchlint._facts.losses import Losses
from torchlint._facts.model_names import ModelNames
from torchlint._facts.optimizers import Optimizers
from torchlint._facts.purposes import Purposes
from torchlint._facts.samplers import Samplers
from torchlint._facts.scalers import Scalers
from torchlint._facts.schedules import Schedules
from torchlint._facts.shapes import Shapes
from torchlint._facts.sharing import Sharing
from torchlint._facts.snapshots import Snapshots
from torchlint._facts.storage import Storage
from torchlint._facts.switches import Switches
from torchlint._facts.timeline import Timeline
from torchlint._facts.training import Training
from torchlint._facts.wrappers import Wrappers
from torchlint._models.events import Forward
from torchlint._models.tables import LAYER_FUNCTIONS

T = TypeVar("T")
Moment = TypeVar("Moment", bound=Event | Obj)


class Trace(Timeline):
    """Facts are worked out when first asked for, and shared among the rules."""

    cast_cache = cached_property(CastCache)
    clips = cached_property(Clips)
    collectives = cached_property(Collectives)
    feeds = cached_property(Feeds)
    flow = cached_property(Flow)
    gradients = cached_property(Gradients)
    graph = cached_property(Graph)
    keeping = cached_property(Keeping)
    model_names = cached_property(ModelNames)
    optimizers = cached_property(Optimizers)
    purposes = cached_property(Purposes)
    samplers = cached_property(Samplers)
    scalers = cached_property(Scalers)
    schedules = cached_property(Schedules)
    shapes = cached_property(Shapes)
    sharing = cached_property(Sharing)
    snapshots = cached_property(Snapshots)
    storage = cached_property(Storage)
    switches = cached_property(Switches)
    training = cached_property(Training)
    wrappers = cached_property(Wrappers)

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        #: Which classes the settings are taken to pick, where a name may pick several.
        self.assumption = run.assumption
        self._losses = run.losses
        self._shared: dict[Callable[[Trace], Any], Any] = {}

    @cached_property
    def containment(self) -> Containment:
        return Containment()

    @cached_property
    def losses(self) -> Losses:
        return Losses(self, self._losses, lambda call: call in self.training.forwards)

    def happens(
        self,
        seen: Iterable[Event],
        to: Iterable[Obj],
        after: Event | Obj | None = None,
        before: Event | None = None,
        by: Iterable[str] | None = None,
    ) -> Answer:
        """Whether something is done to some objects between two moments, which by default are the start and the end.

        `seen` are the events that do it. Unseen code may do it too, if it gets at the objects and can reach one of the
        words `by`.
        """
        start, end = after.time if after else -(10**18), before.time if before else math.inf
        yes = any_of(event.guard for event in seen if start < event.time < end)
        question = (frozenset(to), start, end, None if by is None else frozenset(by))
        # Where alternatives were merged, it is in doubt on all paths, and the costly search of unrun code adds nothing.
        merges = self.losses.doubts_of_identity(*question) if question[0] else ()
        return Answer(yes, merges if any(doubt.guard is ALWAYS for doubt in merges) else self.losses.doubts(*question))

    def in_order(self, moments: Iterable[Moment]) -> list[Moment]:
        """Events, or the making of objects, from the earliest to the latest."""
        return sorted(moments, key=lambda moment: moment.time)

    def computing(self, functions: Iterable[str]) -> list[Computation]:
        """The computations, in order, whose `function_of` is one of these."""
        found = [event for function in functions for event in self._by_function.get(function, ())]
        return sorted(found, key=lambda event: event.time)

    @cached_property
    def _by_function(self) -> dict[str, list[Computation]]:
        found: dict[str, list[Computation]] = {}
        for event in (*self.of(Operation), *self.of(Forward)):
            found.setdefault(LAYER_FUNCTIONS.get(event.name, event.name), []).append(event)
        return found

    def shared(self, analysis: Callable[[Trace], T]) -> T:
        """The result of `analysis(trace)`, worked out once for all the rules that ask."""
        if analysis not in self._shared:
            self._shared[analysis] = analysis(self)
        result: T = self._shared[analysis]
        return result


def take_apart(trace: Trace) -> None:
    """Cuts the cycles among a trace and its facts, which would keep all its events for the garbage collector."""
    for name in vars(trace).keys() & vars(Trace).keys():  # the facts that were asked for
        getattr(getattr(trace, name), "__dict__", {}).clear()
    vars(trace).clear()
