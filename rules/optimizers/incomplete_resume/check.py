from __future__ import annotations

from collections.abc import Iterator

from torchlint.api import (
    ALWAYS,
    Answer,
    BuildScheduler,
    Note,
    Obj,
    Report,
    Step,
    Trace,
    callee,
    constant,
    option,
    root,
    tables,
    text,
)
from torchlint.provisional import (
    REPRESENTATIVE,
    Resumption,
    counts_its_steps,
    has_state,
    in_order,
    is_optimizer_restored,
    is_rate_mended,
    is_restore_commented_out,
    is_saved,
    is_schedule_restored,
    keeps_a_wrong_rate,
    overwrites_the_rate,
    pass_of,
    resumptions,
    scheduler_name,
    state_loads,
)

from ...base import BuiltInRule

NO_CALLER = "no caller restores it"


class IncompleteResume(BuiltInRule):
    """Training goes on from a checkpoint, but the scheduler or the optimizer starts afresh.

    ## Why it matters
    A new scheduler counts from zero, so after a resume the warm-up runs again and each decay comes late, or never. A
    new Adam has no moments, so its first steps are as large as those of a fresh run. Building a `LambdaLR` or the
    like overwrites the rate, also one that was just loaded. Nothing fails: the resumed run just differs from one that
    was never interrupted.

    ## Example
    ```python
    import io
    import torch

    file = io.BytesIO()
    torch.save({"epoch": 3}, file)
    file.seek(0)

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [4])
    checkpoint = torch.load(file)
    for epoch in range(checkpoint["epoch"], 6):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).sum().backward()
        optimizer.step()
        scheduler.step()
    assert optimizer.param_groups[0]["lr"] < 0.1
    ```

    ## Use instead
    ```python
    import io
    import torch

    file = io.BytesIO()
    torch.save({"epoch": 3, "scheduler": {"last_epoch": 3}}, file)
    file.seek(0)

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [4])
    checkpoint = torch.load(file)
    scheduler.load_state_dict(checkpoint["scheduler"])
    for epoch in range(checkpoint["epoch"], 6):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).sum().backward()
        optimizer.step()
        scheduler.step()
    assert optimizer.param_groups[0]["lr"] < 0.1
    ```

    ## Limits
    A resume is a `range` or a `while` that starts at an entry of what `torch.load` returned. A start from a flag or
    from a file's name is not seen, and neither are schedulers and optimizers of the project's own classes. One resume
    gives one finding, for the first thing that it leaves out. These are left alone:

    - Weights that are loaded to fine-tune, plain SGD, and `ReduceLROnPlateau`.
    - A restore under a flag of its own, or by a framework.
    - `last_epoch=`, a fast-forward, a step that is given the epoch, a rate that is set by hand, and a schedule that is
      computed from the checkpoint.
    - `ExponentialLR` and `StepLR(1)` with a restored optimizer.
    - A scheduler that is built late and overwrites the rate for one batch of many.

    It does not check whose weights the checkpoint holds. So it is wrong about a new stage that trains another model,
    and takes only its first epoch's number from the checkpoint.

    ## Preview
    - SGD that loses only its momentum.
    - A restore that is commented out.
    - An optimizer that only some settings build, or that trains a single tensor, while another one is restored. It is
      often an extra, or a reset.
    - A loop whose end moves with its start, as in `range(start, start + 200)`. It is often meant as a further run.
    - A periodic schedule, which only shifts its phase: `CosineAnnealingWarmRestarts` and `CyclicLR`.
    - A `StepLR` with a restored optimizer, if its `gamma` is 0.8 or more, or its `step_size` is not known.
    - A scheduler that is built late, and is stepped with each update of a single loop.
    """

    code = "TL311"
    name = "incomplete-resume"
    probe = ".probe:IncompleteResumeProbe"
    needs = (Step,)

    def check(self, trace: Trace) -> Iterator[Report]:
        for build in trace.of(BuildScheduler):
            if counts_its_steps(build.scheduler) and (updates := trace.schedules.updates(build)):
                yield from _built_too_late(trace, build, updates)
                for update, resumption in _resumed(trace, build.scheduler, updates):
                    yield from _schedule_starts_over(trace, build, resumption, update)
        for optimizer, updates in trace.optimizers.steps.items():
            for update, resumption in _resumed(trace, optimizer, updates) if has_state(optimizer) else ():
                yield from _optimizer_starts_over(trace, optimizer, resumption, update)


def _resumed(trace: Trace, holder: Obj, updates: list[Step]) -> Iterator[tuple[Step, Resumption]]:
    """The first update of each resumed loop that began after an optimizer or a scheduler was built."""
    seen = set()
    for update in updates:
        if update.loop is not None and (update.node, update.loop.loop.node) not in seen and not update.by:
            seen.add((update.node, update.loop.loop.node))
            yield from ((update, each) for each in resumptions(trace, update) if in_order(holder, each.start))


def _story(resumption: Resumption, built: Note) -> tuple[Note, list[Note]]:
    cause, load = Note(resumption.entry, "resumes here", "load"), Note(resumption.load, "reads the checkpoint")
    return cause, [built, load, cause, Note(resumption.first_count, "starts the loop there", "start")]


def _help(trace: Trace, holder: Obj, what: str) -> str:
    if is_saved(trace, holder):
        return f"the {what}'s state is saved: restore it with `load_state_dict`"
    return f"save the {what}'s `state_dict()` too, and restore it with `load_state_dict`"


def _may_be_meant(trace: Trace, holder: Obj, resumption: Resumption) -> bool:
    return resumption.is_a_further_run or is_restore_commented_out(trace, holder, resumption)


def _schedule_starts_over(
    trace: Trace, build: BuildScheduler, resumption: Resumption, update: Step
) -> Iterator[Report]:
    scheduler = build.scheduler
    step = next((s for s in trace.schedules.steps(build) if pass_of(s, resumption.loop) is not None), None)
    is_restored = is_schedule_restored(trace, build, resumption, update).assuming(NO_CALLER)
    if step is None or is_restored.yes is ALWAYS:
        return
    has_its_rate = is_optimizer_restored(trace, update.optimizer, update)
    may_have_its_rate = has_its_rate.yes or has_its_rate.unknown
    is_memoryless = trace.schedules.is_memoryless(scheduler)
    may_be_memoryless = scheduler_name(scheduler) == "StepLR" and constant(option(scheduler, 1, "step_size")) is None
    stays_close = may_have_its_rate and (may_be_memoryless or trace.schedules.decays_gently(scheduler))
    is_only_shifted = bool(stays_close) or trace.schedules.is_periodic(scheduler)
    cause, story = _story(resumption, Note(build, "counts from zero", "scheduler"))
    yield Report(
        cause,
        f"training resumes at `{text(resumption.entry)}`, but `{text(callee(build))}` is not restored, "
        "so its schedule starts over",
        _help(trace, scheduler, "scheduler"),
        story,
        path=resumption.guard & build.guard & step.guard,
        about=[scheduler],
        absent=[is_restored, has_its_rate if is_memoryless else Answer()],
        assumes=["its `step_size` is not 1" if may_be_memoryless and may_have_its_rate else None],
        preview=is_only_shifted or _may_be_meant(trace, scheduler, resumption),
    )


def _optimizer_starts_over(trace: Trace, optimizer: Obj, resumption: Resumption, update: Step) -> Iterator[Report]:
    is_restored = is_optimizer_restored(trace, optimizer, update).assuming(NO_CALLER)
    if is_restored.yes is ALWAYS:
        return
    is_optional = trace.possible(resumption.load.guard - optimizer.birth)
    weights = {root(owned.weights) for owned in trace.training.owned(update)}
    has_one_tensor = len(weights) == 1 and REPRESENTATIVE not in weights.pop().roles
    is_an_extra = (is_optional or has_one_tensor) and any(state_loads(trace, other) for other in trace.optimizers.steps)
    has_only_momentum = optimizer.kind in tables.STATELESS_OPTIMIZERS
    cause, story = _story(resumption, Note(optimizer, "starts with no state", "optimizer"))
    yield Report(
        cause,
        f"training resumes at `{text(resumption.entry)}`, but `{text(callee(optimizer))}` is not restored, "
        f"so it has lost its {'momentum' if has_only_momentum else 'running averages'}",
        _help(trace, optimizer, "optimizer"),
        story,
        path=resumption.guard & optimizer.birth,
        about=[optimizer],
        absent=[is_restored],
        preview=has_only_momentum or is_an_extra or _may_be_meant(trace, optimizer, resumption),
    )


def _built_too_late(trace: Trace, build: BuildScheduler, updates: list[Step]) -> Iterator[Report]:
    scheduler, schedules = build.scheduler, trace.schedules
    update = next((update for update in updates if in_order(build, update)), None)
    steps = schedules.steps(build)
    if update is None or not steps or not overwrites_the_rate(scheduler) or schedules.is_built_in_place(scheduler):
        return
    loops = schedules.loops_around(update, since=build)
    lasts = keeps_a_wrong_rate(scheduler) or loops > schedules.loops_around(steps[0], since=build)
    if not lasts and loops > 1:
        return
    is_mended = is_rate_mended(trace, build, update).assuming("no caller sets the rate")
    # A scheduler that is left at its start is a new schedule, or else the other form of this bug.
    goes_on = schedules.is_resumed(build, update).yes
    for load in state_loads(trace, update.optimizer):
        if in_order(load, build):
            cause = Note(build, "overwrites it with the schedule's first", "late scheduler")
            yield Report(
                cause,
                f"`{text(callee(build))}` is built after the optimizer's state was loaded, "
                "so training resumes at the wrong rate",
                "build the scheduler first, and then load both states",
                [Note(load, "restores the rate", "load"), cause, Note(update, "uses that one")],
                path=load.guard & build.guard & update.guard & goes_on & is_mended.no,
                about=[scheduler, update.optimizer],
                absent=[is_mended],
                preview=not lasts,
            )
