"""TL303, TL307, TL308 and TL402: the order of clearing, clipping, unscaling and stepping."""

from __future__ import annotations

from torchlint.api import (
    Backward,
    Event,
    Obj,
    Scaling,
    Step,
    Trace,
    Value,
    ZeroGrad,
    file_mentions,
    frame_mentions,
    in_one_pass,
    seen_from,
    site,
)
from torchlint.fixes import Code, Fix, code_at, insert_after, insert_before, move_before, wrap

from .naming import is_plain, is_rebound_between

CHANGING_GRADIENTS: tuple[type[Event], ...] = (Backward, ZeroGrad)


def _optimizer_of(step: Step) -> Code | None:
    """None for a step with a closure, which does its own clearing, and for one that is taken out of sight."""
    call = code_at(step)
    if step.by or call.kind != "Call" or call.name != "step" or len(call.parts("args")) != (step.scaler is not None):
        return None
    optimizer = call.argument(0, "optimizer") if step.scaler else call.receiver
    return optimizer if is_plain(optimizer) else None


def _shares_its_conditions(inner: Code, statement: Code) -> bool:
    """Whether `inner` lies in the same block as `statement`, at any depth."""
    return any(around == statement.parent for around in inner.around())


def clear_gradients(trace: Trace, step: Step) -> Fix | None:
    optimizer, backwards = _optimizer_of(step), trace.gradients.applied(step)
    if optimizer is None or not backwards:
        return None
    backward, place = backwards[-1], seen_from(backwards[-1], step)
    since = max((other.time for other in trace.between(Step, 0, step.time)), default=0)
    own = [each for each in backwards if each.time > since]
    has_one_backward = len(own) == 1 and backward.loop is step.loop and backward.guard.implies(step.guard)
    if has_one_backward and place.frame is step.frame and not is_rebound_between(trace, optimizer, backward, step):
        statement = code_at(place).statement
        if _shares_its_conditions(statement, code_at(step).statement):
            return Fix(
                "call `zero_grad()` before the backward pass", insert_before(statement, optimizer, ".zero_grad()")
            )
    # Gradients add up over several passes here. Clearing after the step is right unless something else needs them.
    if {other.optimizer for other in trace.of(Step)} != {step.optimizer} or file_mentions(step, "grad"):
        return None
    return Fix("call `zero_grad()` after the step", insert_after(step, optimizer, ".zero_grad()"))


def keep_in_a_list(iterator: Value, first: Event, second: Event) -> Fix | None:
    """A list has no `next`."""
    if not isinstance(iterator, Obj) or any(frame_mentions(at.frame, "next") for at in (iterator, first, second)):
        return None
    code = code_at(iterator)
    return Fix("wrap it in `list`", wrap(code, "list")) if code.kind in ("Call", "GeneratorExp") else None


def _with_its_conditions(statement: Code, other: Code) -> Code:
    """A statement, with the `if`s and `for`s that hold nothing else."""
    while (around := statement.parent) is not None and around.kind in ("If", "For"):
        if around.parts("body") != [statement] or around.part("orelse") or around in other.around():
            break
        statement = around
    return statement


def move_clip(trace: Trace, clip: Event) -> Fix | None:
    steps = [s for s in trace.of(Step) if s.frame is clip.frame and in_one_pass(s, clip) and s.guard & clip.guard]
    # With a scaler, the gradients would need unscaling too.
    if len(set(map(site, steps))) != 1 or _optimizer_of(steps[0]) is None or trace.of(Scaling):
        return None
    step, statement = steps[0], code_at(clip).statement
    target = code_at(step).statement
    moved = _with_its_conditions(statement, target)
    first, last = sorted((clip, step), key=lambda event: event.time)
    result_is_used = statement.kind != "Expr" and first is clip
    if result_is_used or not _shares_its_conditions(target, moved) or is_rebound_between(trace, moved, first, last):
        return None
    if statement.kind != "Expr" and not step.guard.implies(clip.guard):
        return None
    return Fix("clip just before the step", move_before(moved, target))


def unscale_first(trace: Trace, backward: Backward, clip: Event, step: Step) -> Fix | None:
    """A second `unscale_` before one step raises, so it must run once for each."""
    optimizer, scaler = _optimizer_of(step), code_at(step).receiver
    if step.scaler is None or optimizer is None or scaler is None or not is_plain(scaler):
        return None
    if clip.frame is not step.frame or clip.loop is not step.loop or not clip.guard.implies(step.guard):
        return None
    if any(backward.time < other.event.time < clip.time for other in trace.gradients.clippings):
        return None
    if any(trace.between(kind, clip.time, step.time) for kind in CHANGING_GRADIENTS):
        return None
    if any(is_rebound_between(trace, code, clip, step) for code in (optimizer, scaler)):
        return None
    late = [each for each in trace.between(Scaling, clip.time, step.time) if each.action == "unscale_"]
    if not late:
        return _insert_unscale(code_at(clip), code_at(step).statement, scaler, optimizer)
    if (
        len(late) == 1
        and _shares_its_conditions(code_at(clip), code_at(late[0]).statement)
        and late[0].guard is clip.guard
        and late[0].frame is clip.frame
        and late[0].loop is clip.loop
    ):
        return Fix("move `unscale_` before the clipping", move_before(late[0], clip))
    return None


def _insert_unscale(clip: Code, step: Code, scaler: Code, optimizer: Code) -> Fix | None:
    """It must run just when the step does: another caller may have no scaler."""
    header, branch = None, step.parent
    if not _shares_its_conditions(clip, step):
        if branch is None or branch.kind != "If" or step not in branch.parts("body"):
            return None
        test = branch.parts("test")[0].text
        if test not in (scaler.text, f"{scaler.text} is not None") or not _shares_its_conditions(clip, branch):
            return None
        header = f"if {test}:"
    return Fix(
        "call `unscale_` before clipping", insert_before(clip, scaler, ".unscale_(", optimizer, ")", under=header)
    )
