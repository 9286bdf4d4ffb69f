"""Learning-rate schedulers that were built in sight: what steps them, and when."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Literal

from torchlint._engine.calls import variables_around
from torchlint._engine.conditions import shape
from torchlint._engine.events import Event, Pass, Store, passes, self_of
from torchlint._engine.guards import ALWAYS, any_of
from torchlint._engine.reach import held_by
from torchlint._engine.values import Count, Counter, Dict, Function, Obj, Seq, Value, candidates, constant, only
from torchlint._facts.answers import Answer
from torchlint._facts.containment import extent
from torchlint._facts.graph import sources
from torchlint._facts.places import in_one_pass, pass_of, route
from torchlint._models.events import BuildScheduler, RestoreScheduler, SchedulerStep, Step, Write
from torchlint._models.modules import option
from torchlint._models.schedulers import DECAYING, FACTORS, PERIODIC, PLATEAU, scheduler_name

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

#: In a schedule whose periods are all shorter than this, a shift by one step shows.
SHORT = 20
#: One decay by this factor or more, taken late, hardly changes a run.
GENTLE_DECAY = 0.8
STEP_IN_A_COMMENT = re.compile(r"(\w+)\.step\(")


def _outlasts_its_call(store: Store) -> bool:
    """False for a local variable, and for a list or a dict that the call has built and put on no object."""
    holder = store.holder
    is_its_own = isinstance(holder, Seq | Dict) and holder.frame is store.frame and not holder.holders
    return holder is not None and not is_its_own


def _settings(build: BuildScheduler) -> list[Value]:
    """What its constructor is given, with what the functions among that can read."""
    scheduler = build.scheduler
    given = scheduler.origin.arguments.values() if scheduler.origin else []
    for frame in build.frame.stack():
        if self_of(frame) is scheduler:
            given = [*frame.arguments.values()][1:]
    functions = [value for value in held_by(given, frozenset()) if isinstance(value, Function)]
    return [*given, *(value for each in functions for value in (*variables_around(each), *each.defaults.values()))]


class Schedules:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def updates(self, build: BuildScheduler) -> list[Step]:
        """The steps of its optimizer."""
        optimizers = {*candidates([build.optimizer])}
        return [step for step in self._trace.of(Step) if step.optimizer in optimizers and step.guard & build.guard]

    def steps(self, build: BuildScheduler) -> list[SchedulerStep]:
        return [step for step in self._trace.of(SchedulerStep) if step.scheduler is build.scheduler]

    def shares_its_optimizer(self, build: BuildScheduler) -> bool:
        """Whether another scheduler, such as a warm-up, sets the same rates on one of its paths."""
        others = (other for other in self._trace.of(BuildScheduler) if other.node is not build.node)
        return any(other.optimizer is build.optimizer and other.guard.meets(build.guard) for other in others)

    def stepped_beside(self, build: BuildScheduler) -> list[BuildScheduler]:
        """The schedulers of its optimizer that are built on all of its paths, and are stepped."""
        others = (other for other in self._trace.of(BuildScheduler) if build.guard.implies(other.guard))
        return [other for other in others if other.optimizer is build.optimizer and self.steps(other)]

    def _has_a_stepped_rival(self, build: BuildScheduler) -> bool:
        """Whether another scheduler of its optimizer is stepped in its place. An earlier one may be its warm-up."""
        stepped = self.stepped_beside(build)
        return any(other.time > build.time or scheduler_name(other.scheduler) in DECAYING for other in stepped)

    def loops_around(self, event: Event, since: Event) -> int:
        """The number of loops of the source, or of a framework, that hold an event and began after another."""
        around = (current for current in passes(event.loop) if current.loop.time > since.time)
        return sum(not self._trace.is_repeated_by_the_caller(current) for current in around)

    def is_stepped_indirectly(self, build: BuildScheduler) -> Answer:
        """Whether it is stepped as a part of another scheduler, under a name that was lost, or out of sight."""
        trace, scheduler = self._trace, build.scheduler
        seen: list[Event] = [step for step in trace.of(SchedulerStep) if step.scheduler.origin is None]
        origins = (other.scheduler.origin for other in trace.between(BuildScheduler, build.time))
        seen += [e for e in origins if e is not None and scheduler in held_by(e.arguments.values(), frozenset())]
        return trace.happens(seen, [scheduler], build, None, ["step"])

    def is_resumed(self, build: BuildScheduler, before: Event | None = None) -> Answer:
        """Whether its place in the schedule is set: by `last_epoch`, or by a write to its state before an event."""
        trace, scheduler = self._trace, build.scheduler
        if self.is_built_in_place(scheduler):
            return Answer(ALWAYS)
        writes: list[Event] = [store for store in trace.between(Store, build.time) if store.holder is scheduler]
        writes += [write for write in trace.between(Write, build.time) if extent(write.target) is scheduler]
        writes += [restore for restore in trace.of(RestoreScheduler) if restore.scheduler is scheduler]
        return Answer(any_of(write.guard for write in writes if before is None or write.time < before.time))

    def is_superseded(self, build: BuildScheduler) -> Answer:
        """Whether something else is put in its place, or sets the rate by hand in a loop."""
        stores, own = self._trace.between(Store, build.time), self._trace.flow.stores(build.scheduler)
        if any(constant(store.key) == "lr" and store.loop for store in stores):
            return Answer(ALWAYS)
        places = {(store.holder or store.frame, store.slot): store.time for store in own if store.into != "append"}
        later = (
            s for s in stores if in_one_pass(s, build) and s.time > places.get((s.holder or s.frame, s.slot), s.time)
        )
        return Answer(any_of(store.guard for store in later))

    def is_offered_by_a_base(self, build: BuildScheduler) -> bool:
        """Whether a framework gets it from an inherited hook, which a subclass need not make use of."""
        owner, instance = build.frame.function and build.frame.function.owner, self_of(build.frame)
        is_inherited = owner and instance and instance.cls and owner.node is not instance.cls.node
        return self._trace.kind == "hooks" and bool(is_inherited)

    def looks_switched_off(self, build: BuildScheduler, update: Step) -> bool:
        """Whether its step is commented out, or it is dropped: left in a helper, named `_`, or has a rival."""
        stores, training = self._trace.flow.stores(build.scheduler), {*update.frame.stack()}
        is_kept = any(store.slot != "_" and (store.frame in training or _outlasts_its_call(store)) for store in stores)
        if (not is_kept and not build.scheduler.holders) or self._has_a_stepped_rival(build):
            return True
        comments = (comment for at in (build, update) for comment in at.frame.module.source.comments.values())
        stepped = {name for comment in comments for name in STEP_IN_A_COMMENT.findall(comment)}
        return any(store.slot in stepped for store in stores)

    def leads_its_loop(self, step: SchedulerStep, update: Step) -> bool:
        """Whether a scheduler's step comes before an update in one pass of a loop, whenever that update happens."""
        is_in_one_pass = step.loop is not None and pass_of(update, step.loop.loop) is step.loop
        return is_in_one_pass and step.time < update.time and (update.guard & step.scheduler.birth).implies(step.guard)

    def is_updated_unseen(self, step: SchedulerStep, update: Step) -> Answer:
        """Whether code out of sight steps the optimizer in the loop, before the scheduler's step."""
        start = step.loop.loop.time + 1 if step.loop else 0
        return Answer(doubts=self._trace.losses.doubts([update.optimizer], start, step.time, frozenset({"step"})))

    def weight_of_one_step(
        self, build: BuildScheduler, step: SchedulerStep, update: Step
    ) -> Literal["large", "unknown", "small"]:
        """How much a shift by one step matters: much in a short or exponential schedule, little for a batch of many."""
        origin = build.scheduler.origin
        settings = [only(value) for value in origin.arguments.values()[1:]] if origin else []
        milestones = [item.value for each in settings if isinstance(each, Seq) for item in each.items]
        given = [constant(value) for value in (*settings, *milestones) if not isinstance(value, Seq)]
        periods = [number for number in given if type(number) is int and number > 0]
        is_short = bool(periods) and max(periods) < SHORT and all(isinstance(n, int | float) for n in given)
        is_for_an_epoch = self.loops_around(update, since=step) > 0
        if is_short or (is_for_an_epoch and self.is_memoryless(build.scheduler)):
            return "large"
        return "small" if not is_for_an_epoch and self.loops_around(update, since=build) > 1 else "unknown"

    def rebuilding_pass(self, build: BuildScheduler) -> Pass | None:
        """The pass that builds it anew for an older optimizer, trains that, and steps the scheduler just once."""
        current, steps, updates = build.loop, self.steps(build), self.updates(build)
        if current is None or current.stands_for is Count.ONE or len({route(step) for step in steps}) != 1:
            return None
        if self._trace.has_caller and self._trace.is_repeated_by_the_caller(current):
            return None  # the caller's own trace shows whether it repeats
        optimizer = updates[0].optimizer
        is_older = (optimizer.owner or optimizer).time < current.loop.time and optimizer not in current.members()
        trains = any(
            pass_of(update, current.loop) is current and update.guard.implies(build.guard) for update in updates
        )
        return current if is_older and trains and all(step.loop is current for step in steps) else None

    def is_built_for_its_pass(self, build: BuildScheduler) -> bool:
        """Whether it is given something that changes as training goes on, and so may know its place in the schedule."""
        start = max((optimizer.time for optimizer in candidates([build.optimizer])), default=0)
        twins = [other for other in self._trace.of(BuildScheduler) if route(other) == route(build)]
        repeats = (current for twin in twins for current in passes(twin.loop) if current.loop.time > start)
        counts = {member for current in repeats for member in current.members()}
        plain = ([v for v in _settings(twin) if not isinstance(only(v), Function | Seq | Dict)] for twin in twins)
        if len({tuple(map(shape, settings)) for settings in plain}) > 1:
            return True
        return any(obj in counts or isinstance(obj, Counter) for obj in sources(_settings(build), start))

    @staticmethod
    def is_built_in_place(scheduler: Obj) -> bool:
        """Whether it is built with a `last_epoch`, and so somewhere along its schedule."""
        start = option(scheduler, None, "last_epoch")
        return start is not None and constant(start) != -1

    @staticmethod
    def is_told_the_epoch(step: SchedulerStep) -> bool:
        return step.has_argument and scheduler_name(step.scheduler) != PLATEAU

    @staticmethod
    def is_periodic(scheduler: Obj) -> bool:
        return scheduler_name(scheduler) in PERIODIC

    @staticmethod
    def decays_gently(scheduler: Obj) -> bool:
        """Whether it is a `StepLR` with small decays. From the same rate, a new one is at most one of them behind."""
        factor = constant(option(scheduler, 2, "gamma"))
        return scheduler_name(scheduler) == "StepLR" and isinstance(factor, float) and factor >= GENTLE_DECAY

    @staticmethod
    def keeps_the_rate(scheduler: Obj) -> bool:
        """Whether its steps would change nothing, as those of a stand-in for "no schedule" do."""
        name = scheduler_name(scheduler)
        if name in FACTORS:
            return constant(option(scheduler, *FACTORS[name])) == 1
        return name == "get_constant_schedule"

    @staticmethod
    def is_memoryless(scheduler: Obj) -> bool:
        """Whether each step multiplies the current rate by one factor, so that a new one goes on like the old."""
        name = scheduler_name(scheduler)
        return name == "ExponentialLR" or (name == "StepLR" and constant(option(scheduler, 1, "step_size")) == 1)
