from __future__ import annotations

from collections.abc import Iterator

from torchlint.api import BuildScheduler, Note, Report, SchedulerStep, Step, Trace, callee, text
from torchlint.provisional import running_torch

from ...base import BuiltInRule


class SchedulerMisuse(BuiltInRule):
    """A scheduler is stepped before its optimizer, never stepped, or built anew on each pass.

    ## Why it matters
    A scheduler changes the rate only when it is stepped. Stepped first, it skips the first value of the schedule
    and runs one ahead from then on. Never stepped, or rebuilt each time, it leaves the rate at its first value,
    which under a warm-up is close to zero.

    ## Example
    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    for batch in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    assert optimizer.param_groups[0]["lr"] < 0.1
    ```

    ## Use instead
    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    for batch in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        scheduler.step()
    assert optimizer.param_groups[0]["lr"] < 0.1
    ```

    ## Limits
    The scheduler's construction must be in sight. These are left alone:

    - A schedule that keeps the rate as it is, such as `ConstantLR` with a factor of 1.
    - Stepped first: a step that is given the epoch, a resumed schedule, a scheduler class of the project's own, and a
      step for each batch of many epochs, where a shift by one is of no account. Before torch 1.1 that order was the
      right one, so it is not reported for such a [target](../settings.md#the-version-of-torch), which `loss.data[0]`
      can show too.
    - Never stepped: one that is handed to other code, or kept on an object whose other methods may step it; one that
      is replaced; one that a Lightning base class offers; a rate that is set by hand.
    - Rebuilt: `ExponentialLR` and `StepLR(1)`, which go on from the current rate; one that is given something that
      changes from pass to pass, such as the iteration.

    ## Preview
    - A step that comes first in a schedule that may be long, or where another scheduler sets the same rates. The main
      form is one with a period under 20, or one that lowers the rate in every epoch.
    - A scheduler that is never stepped around a single loop, where an unseen caller could step it after each call.
    - One that looks switched off: its step is commented out, it is assigned to `_`, a helper builds and drops it, or
      another scheduler of the same optimizer, other than an earlier warm-up, is stepped in its place.
    """

    code = "TL309"
    name = "scheduler-misuse"
    probe = ".probe:SchedulerMisuseProbe"
    needs = (BuildScheduler, Step)

    def check(self, trace: Trace) -> Iterator[Report]:
        for build in trace.of(BuildScheduler):
            steps, updates = trace.schedules.steps(build), trace.schedules.updates(build)
            if not updates or trace.schedules.keeps_the_rate(build.scheduler):
                continue
            if steps:
                yield from [*_rebuilt(trace, build, steps[0])] or _stepped_first(trace, build, steps[0], updates[0])
            elif build.scheduler.cls is None:
                yield from _never_stepped(trace, build, updates)


def _stepped_first(trace: Trace, build: BuildScheduler, step: SchedulerStep, update: Step) -> Iterator[Report]:
    schedules = trace.schedules
    if running_torch(trace, step).steps_scheduler_first:
        return
    if step.has_argument or step.by or step.scheduler.cls is not None or not schedules.leads_its_loop(step, update):
        return
    if (weight := schedules.weight_of_one_step(build, step, update)) == "small":
        return
    cause, is_resumed = Note(step, "moves on to the second rate", "scheduler step"), schedules.is_resumed(build, step)
    yield Report(
        cause,
        f"`{text(step)}` comes before the optimizer's first step, so the whole schedule runs one step early",
        "step the scheduler after the optimizer",
        [cause, Note(update, "never uses the first", "optimizer step")],
        path=step.guard & update.guard & is_resumed.no,
        about=[build.scheduler],
        absent=[is_resumed, schedules.is_updated_unseen(step, update)],
        preview=weight == "unknown" or schedules.shares_its_optimizer(build),
    )


def _rebuilt(trace: Trace, build: BuildScheduler, step: SchedulerStep) -> Iterator[Report]:
    schedules = trace.schedules
    current = schedules.rebuilding_pass(build)
    if current is None or schedules.is_told_the_epoch(step) or schedules.is_memoryless(build.scheduler):
        return
    if schedules.is_built_for_its_pass(build):
        return
    again = "the caller repeats this for each epoch, and does not step it"
    cause = Note(build.scheduler, "starts the schedule again", "build")
    yield Report(
        cause,
        f"`{text(callee(build.scheduler))}` is built anew on each pass, so it never gets past its first step",
        "build the scheduler once, before the loop",
        [cause, Note(step, "is its only step", "scheduler step")],
        absent=[schedules.is_resumed(build), schedules.is_stepped_indirectly(build).assuming(again)],
        assumes=[again if trace.is_repeated_by_the_caller(current) else None],
    )


def _never_stepped(trace: Trace, build: BuildScheduler, updates: list[Step]) -> Iterator[Report]:
    schedules = trace.schedules
    update = max(updates, key=lambda update: schedules.loops_around(update, since=build))
    loops = schedules.loops_around(update, since=build)
    if not loops or update.by or schedules.is_offered_by_a_base(build):
        return
    is_stepped = schedules.is_stepped_indirectly(build).assuming("no caller steps it")
    is_superseded = schedules.is_superseded(build)
    consequence, note = "the learning rate keeps its first value", "always uses that rate"
    if schedules.stepped_beside(build):
        consequence, note = "its schedule is never applied", "gets its rates from another scheduler alone"
    yield Report(
        Note(build, "is never stepped", "build"),
        f"`{text(callee(build))}` is never stepped, so {consequence}",
        "call its `step()` after the optimizer's",
        [Note(update, note, "optimizer step")],
        path=build.guard & update.guard & is_superseded.no,
        about=[build.scheduler],
        absent=[is_stepped, is_superseded],
        preview=(loops == 1 and bool(is_stepped.assumptions)) or schedules.looks_switched_off(build, update),
    )
