"""Weights that two stepped optimizers both own, and how the two stand to each other."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchlint._engine.events import Call, Pass, Store, passes
from torchlint._engine.guards import ALWAYS, Guard
from torchlint._engine.values import Obj, candidates, constant
from torchlint._facts.answers import Answer
from torchlint._facts.containment import Weights, extent
from torchlint._facts.graph import Use, sources
from torchlint._facts.places import in_one_pass, is_inside_forward, pass_of, route, shared_loops, site
from torchlint._models import tables
from torchlint._models.events import Backward, BuildOptimizer, Forward, Step, Write, ZeroGrad
from torchlint._models.tables import UNSEEN
from torchlint._models.tensors import root

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace


@dataclass(frozen=True)
class Stepped:
    """An optimizer with its steps. Where its construction is out of sight, it stands for that itself."""

    build: BuildOptimizer | Obj
    steps: list[Step]

    @property
    def is_made_in_the_trace(self) -> bool:
        """False for one that was there at import time."""
        return self.build.time > 0

    @property
    def exists_since(self) -> int:
        """An entry or an attribute of an unseen object is as old as that object, whenever the code first names it."""
        made = self.build
        while isinstance(made, Obj) and made.owner is not None and (made.name or constant(made.key) is not None):
            made = made.owner
        return made.time


@dataclass(frozen=True)
class Overlap:
    """Weights that two optimizers have in common."""

    trace: Trace
    #: In the order in which they were built.
    first: Stepped
    second: Stepped
    #: The one that takes in what the other was given. It is the second where `is_exact`.
    wider: Stepped
    is_exact: bool
    weights: Obj
    guard: Guard
    #: Whether the parameters of the first are out of sight, and only its gradients show that it has these.
    is_presumed: bool = False

    def updated_by(self, step: Step) -> Guard:
        if self.is_presumed and step in self.first.steps:
            return step.guard & self.guard
        return self.trace.training.updates(step, (ALWAYS, self.weights))[0] & self.guard

    def lacks_gradients(self, step: Step) -> Answer:
        """Whether a step finds no gradient on the weights."""
        pendings = self.trace.gradients.pending(step, (ALWAYS, self.weights))
        answers = (self.trace.gradients.are_withheld(pending, step) for pending in pendings)
        return next((answer for answer in answers if answer.no.meets(self.guard)), Answer(ALWAYS))

    def take_turns(self) -> bool:
        """Whether one takes the other's place: at the same step, under the same name, or in another branch."""
        earlier, later = self.first.steps, self.second.steps
        if not {*map(route, earlier)}.isdisjoint(map(route, later)):
            return True
        if any(in_one_pass(a, b) and not a.guard.meets(b.guard) for a in earlier for b in later):
            return True
        built = later[0].optimizer
        built_alike = (o for o in self.trace.optimizers.steps if site(o) == site(built) and route(o) == route(built))
        replaced = candidates(store.previous for each in built_alike for store in self.trace.flow.stores(each))
        return earlier[0].optimizer in replaced and earlier[-1].time < later[0].time

    def nestings(self) -> Iterator[tuple[list[Step], Answer]]:
        """For each loop of the first in which the second is built and stepped: the first's steps in it, and whether
        the weights are restored before a later pass trains."""
        trace, inner = self.trace, self.second.steps[0]
        for current in passes(self.second.build.loop):
            outer = [step for step in self.first.steps if pass_of(step, current.loop) is not None]
            if outer and self.first.exists_since < current.loop.time and pass_of(inner, current.loop) is current:
                later = (e for e in (*outer, *trace.of(BuildOptimizer)) if e.time > inner.time)
                end = min((e.time for e in later if pass_of(e, current.loop) not in (None, current)), default=math.inf)
                yield outer, trace.optimizers.are_restored(self.weights, inner.time, end)
        for step in self._steps_around_the_loop():
            yield [step], trace.optimizers.are_restored(self.weights, inner.time, step.time)

    def _steps_around_the_loop(self) -> Iterator[Step]:
        """The steps of the first that one call takes after the loop of the second, having cleared before it."""
        build, trace = self.second.build, self.trace
        if isinstance(build, BuildOptimizer) and build.loop is not None:
            loop, optimizer = build.loop.loop, self.first.steps[0].optimizer
            clears = [clear for clear in trace.of(ZeroGrad) if clear.holder is optimizer]
            for step in (step for step in self.first.steps if step.time > build.time and step.loop is loop.outer):
                last = max((clear for clear in clears if clear.time < step.time), key=lambda c: c.time, default=None)
                yield from [step] if last and last.time < loop.time and last.loop is loop.outer else []

    def consecutive_steps(self) -> Iterator[tuple[Step, Step]]:
        """Each step of one that a step of the other follows."""
        steps = sorted([*self.first.steps, *self.second.steps], key=lambda step: step.time)
        return ((one, other) for one, other in itertools.pairwise(steps) if one.optimizer is not other.optimizer)

    def side_by_side(self) -> Iterator[tuple[Step, Step]]:
        """A step of the wider one and a step of the other, in one pass of a loop that both were built before."""
        narrower = self.first if self.wider is self.second else self.second
        for one, other in itertools.product(self.wider.steps, narrower.steps):
            if any(a is b and a.loop.time > self.second.build.time for a, b in shared_loops(one, other)):
                yield one, other

    def is_a_trunk(self, step: Step) -> bool:
        """Whether the weights are a module that comes before all else that a step trains, as an encoder does."""
        trace, within = self.trace, self.trace.containment.within
        uses = [use for backward in trace.gradients.applied(step)[-1:] for use in trace.graph.uses(backward)]
        shared = [use for use in uses if within(use.weights, self.weights)]
        before = (
            u.weights for u in trace.purposes.upstream_of(shared) if u.seen and not within(u.weights, self.weights)
        )
        is_first = not any(within(weights, owned.weights) for weights in before for owned in trace.training.owned(step))
        return tables.MODULE in extent(self.weights).roles and bool(shared) and is_first

    def is_in_an_unknown_argument(self, step: Step) -> bool:
        """Whether a step has the weights only through `parameters()` of something passed in, which may be no module."""
        owned = (extent(each.weights) for each in self.trace.training.owned(step))
        wholes = [whole for whole in owned if self.trace.containment.within(self.weights, whole)]
        return bool(wholes) and not any(whole.origin or whole.cls or whole.kind or whole.declared for whole in wholes)

    def runs(self) -> Iterator[Pass]:
        """The passes of a `for` loop that build the first and train with it in a loop, as the next does the second."""
        first, second, inner = self.first.build, self.second.build, self.first.steps[0].loop
        if isinstance(first, BuildOptimizer) and isinstance(second, BuildOptimizer) and route(first) == route(second):
            for current, following in shared_loops(first, second) if inner and inner.loop.time > first.time else ():
                if current is not following and current.loop.iterable is not None:
                    yield current

    def has_data_of_its_own(self, run: Pass) -> bool:
        """Whether the weights are trained on data that comes from the loop's variable."""
        trace = self.trace
        uses = (
            u for b in trace.between(Backward, run.loop.time, self.first.steps[0].time) for u in trace.graph.uses(b)
        )
        own = (u.event for u in uses if trace.containment.may_overlap(u.weights, self.weights))
        data = sources(value for event in own if isinstance(event, Forward | Call) for value in event.operands[:1])
        return not run.members().isdisjoint(data.union(holder for obj in data for holder, _, _ in obj.holders))

    def results(self, run: Pass) -> list[Store]:
        """Where a run puts something in a collection that outlasts it."""
        stores = (s for s in self.trace.between(Store, run.loop.time) if s.into in ("append", "item"))
        return [s for s in stores if s.holder and s.holder.time < run.loop.time and pass_of(s, run.loop) is run]

    def compares_runs(self, run: Pass) -> bool:
        """Whether the loop goes over folds, makes a table of the optimizer's settings, or has its runs averaged.

        Calls of a model's `forward` are meant to be independent too.
        """
        if is_inside_forward(self.first.build):
            return True
        makers = {obj.origin.name for obj in sources(filter(None, [run.loop.iterable])) if obj.origin}
        if any(name.endswith(("KFold", "ShuffleSplit")) for name in makers):
            return True
        built, results = self.first.steps[0].optimizer.origin, self.results(run)
        is_a_table = "itertools.product" in makers or any(store.key is run.element for store in results)
        if is_a_table and built and not run.members().isdisjoint(sources(built.arguments.values())):
            return True
        kept = {*candidates(value for store in results if store.into == "append" for value in store.contents)}
        loads = (w for w in self.trace.between(Write, self.second.steps[-1].time) if w.name == "load_state_dict")
        return any(not kept.isdisjoint(sources(load.operands)) for load in loads if pass_of(load, run.loop) is None)


def overlaps(trace: Trace) -> Iterator[Overlap]:
    """Every overlap that is in sight. An optimizer that is made from another is its wrapper, and no second one."""
    for first, second in itertools.combinations(_stepped(trace), 2):
        wrapper = second.steps[0].optimizer
        if isinstance(wrapper.origin, Call) and first.steps[0].optimizer in sources([wrapper]):
            continue
        for one, other, guard in _in_common(trace, first.steps[-1], second.steps[-1]):
            wider, weights = (second, one) if trace.containment.within(one, other) else (first, other)
            for each in (first, second):  # a filter on `requires_grad` leaves out what was frozen at the time
                guard -= trace.training.frozen(weights, each.build.time)
            yield Overlap(trace, first, second, wider, extent(one) is extent(other), weights, guard)
        for guard, weights in _all_that_is_left(trace, first, second):
            yield Overlap(trace, first, second, second, True, weights, guard, is_presumed=True)


def _all_that_is_left(trace: Trace, first: Stepped, second: Stepped) -> Iterator[Weights]:
    """The weights of the second, where the first's are out of sight and its gradients reach no other model."""
    own, inner = trace.training.owned(first.steps[-1]), second.steps[0]
    if second.build.loop is None or any(UNSEEN not in root(owned.weights).roles for owned in own if owned.seen):
        return
    step = next((step for step in first.steps if step.time > inner.time), None)
    if step is None:
        return
    may_overlap = trace.containment.may_overlap
    last = max(each.time for each in trace.between(Step, 0, step.time))
    uses = [use for backward in trace.between(Backward, last, step.time) for use in trace.graph.uses(backward)]
    reached = [use.weights for use in uses if not _is_a_criterion(use)]
    reached += [clear.holder for clear in trace.between(ZeroGrad, inner.time, step.time) if clear.assigns]
    for guard, weights, seen in trace.training.owned(inner):
        if seen and reached and not guard.selective and all(may_overlap(each, weights) for each in reached):
            yield guard, weights


def _is_a_criterion(use: Use) -> bool:
    """Whether it is an unknown call, of no model, on a model's result and something else."""
    call = use.event
    if not isinstance(call, Call) or use.is_tensor or tables.MODULE in use.weights.roles or len(call.operands) < 2:
        return False
    given = sources(call.operands[:1], call.loop.loop.time if call.loop else 0)
    return any(isinstance(obj.origin, Call | Forward) and obj.loop is call.loop for obj in given)


def _stepped(trace: Trace) -> list[Stepped]:
    """Of those that one place builds and one place steps, later ones only repeat what the first two show."""
    found, count = [], Counter[object]()
    for optimizer, steps in trace.optimizers.steps.items():
        build = next(iter(trace.optimizers.builds(optimizer)), optimizer)
        given = frozenset(map(extent, candidates(steps[-1].parameters)))
        count[key := (route(build), route(steps[0]), given)] += 1
        found += [Stepped(build, steps)] if count[key] <= 2 else []
    return sorted(found, key=lambda stepped: stepped.exists_since)


def _in_common(trace: Trace, first: Step, second: Step) -> Iterator[tuple[Obj, Obj, Guard]]:
    within = trace.containment.within
    for one, other in itertools.product(trace.training.owned(first), trace.training.owned(second)):
        if not (one.seen and other.seen):
            continue
        if guard := trace.containment.overlap(one[:2], other[:2]):
            yield one.weights, other.weights, guard
        elif not (one.guard.selective or other.guard.selective):
            for part in trace.shared(_held_twice):
                if guard := within(part, one.weights) & within(part, other.weights) & one.guard & other.guard:
                    yield part, part, guard


def _held_twice(trace: Trace) -> list[Obj]:
    """The layers and parameters that are part of several models."""
    stored = dict.fromkeys(candidates(store.value for store in trace.of(Store) if store.into == "attribute"))
    return [obj for obj in stored if len(obj.holders) > 1 and _is_registered_when_stored(obj)]


def _is_registered_when_stored(obj: Obj) -> bool:
    if obj.cls is not None:  # a base that is out of sight may be a module
        return tables.MODULE in obj.roles or bool(obj.cls.externals and obj.cls.lookup("forward"))
    return obj.kind in tables.LAYERS or tables.PARAMETER in obj.roles
