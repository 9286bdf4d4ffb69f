from __future__ import annotations

from collections.abc import Iterator

from torchlint.api import (
    ALWAYS,
    REPRESENTATIVE,
    Backward,
    Call,
    Change,
    Event,
    Forward,
    Guard,
    Note,
    Operation,
    Read,
    Rebind,
    Report,
    Return,
    Rule,
    Step,
    Trace,
    Use,
    Write,
    ZeroGrad,
    any_of,
    callee,
    in_one_pass,
    objects,
    root,
    seen_from,
    site,
    tables,
    text,
    views,
)

from ..wording import assumption, change_note, qualified, told


class MutationBeforeBackward(Rule):
    """Weights are written between a forward pass and its backward pass.

    ## Why it matters
    A graph saves the weights that it used. After `step()`, `load_state_dict` or `copy_` has overwritten them,
    `backward` raises "one of the variables needed for gradient computation has been modified by an inplace
    operation", far from the cause. A write through `.data` escapes that check, and the gradients are
    silently wrong.

    ## Example
    ```python
    import copy

    import torch

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    saved = copy.deepcopy(model.state_dict())
    loss = model(torch.randn(8, 4)).square().mean()
    model.load_state_dict(saved)
    loss.backward()
    ```

    ## Use instead
    ```python
    import copy

    import torch

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    saved = copy.deepcopy(model.state_dict())
    loss = model(torch.randn(8, 4)).square().mean()
    loss.backward()
    model.load_state_dict(saved)
    ```

    ## Limits
    Writes to what a graph does not save, such as a bias or an embedding table, are left alone. Loading or
    stepping a whole model is `likely` where its layers are out of sight, or where it is one `Linear` that
    happens to survive.
    """

    code = "TL201"
    name = "mutation-before-backward"

    def check(self, trace: Trace) -> Iterator[Report]:
        if not (trace.of(Write) or trace.of(Step) or trace.of(Rebind)):
            return
        freed: dict[Event, Guard] = {}
        for backward in trace.of(Backward):
            uses = trace.graph.uses(backward)
            yield from _check_graph(trace, backward, [use for use in uses if _is_needed(trace, backward, use)], freed)
            for use in uses:  # entering a freed graph is another bug
                freed[use.event] = freed.get(use.event, ~ALWAYS) | (backward.guard - backward.retains)
        if trace.kind in ("function", "method") and not trace.has_caller:
            for returned in trace.of(Return):
                uses = trace.graph.uses(returned) if _is_loss(returned) else []
                pending = [use for use in uses if not trace.between(Backward, use.event.time, returned.time)]
                yield from _check_graph(
                    trace, returned, [u for u in pending if not trace.storage.in_eval_mode(u.weights, u.event)], {}
                )


def _is_loss(returned: Return) -> bool:
    for _, value in objects(returned.operands):
        origin = value.origin
        if isinstance(origin, Operation | Forward) and (
            origin.name in tables.REDUCTIONS or origin.name.lower().endswith(("loss", "entropy"))
        ):
            return True
        if (
            isinstance(origin, Call | Forward)
            and len(origin.operands) > 1
            and any(o.origin for _, o in objects(origin.operands[0]))
        ):
            return True
    return False


def _is_needed(trace: Trace, backward: Backward, use: Use) -> bool:
    """With `inputs=`, backward visits only what lies between the loss and those inputs."""
    if backward.inputs is None:
        return True
    behind = [use, *trace.graph.uses_behind(use.event.operands, use.guard, use.event.time)]
    return any(
        trace.containment.may_overlap(u.weights, wanted) for u in behind for _, wanted in objects(backward.inputs)
    )


def _check_graph(trace: Trace, end: Read, uses: list[Use], freed: dict[Event, Guard]) -> Iterator[Report]:
    for use in uses:
        start = use.event.time
        if not any(trace.between(kind, start, end.time) for kind in (Step, Write, Rebind)) or trace.interrupted(
            start, end.time
        ):
            continue
        if not use.seen and not in_one_pass(use.event, end):
            continue
        for change in _writes(trace, use, end):
            guard = (change.guard & use.guard) - freed.get(use.event, ~ALWAYS)
            doubt = _doubt(trace, use, change) if guard else False
            if doubt is not False and _has_effect(trace, use, change, guard) and trace.possible(guard):
                yield _report(use, change, end, doubt or None)


def _writes(trace: Trace, use: Use, end: Read) -> Iterator[Change]:
    start = use.event.time
    for change in trace.storage.changes(use.weights, use.guard):
        if start < change.event.time < end.time and isinstance(change.event, Step | Write):
            yield change._replace(guard=change.guard - trace.storage.rebound(use.weights, start, change.event.time))
    if use.layer is not None and use.layer.follows_rebinding:
        for rebind in trace.between(Rebind, start, end.time):
            yield Change(
                rebind, trace.containment.overlap((use.guard, use.weights), (rebind.guard, rebind.target)), "seen"
            )


def _doubt(trace: Trace, use: Use, change: Change) -> str | bool:
    """False if the graph did not save what is written. Otherwise what that rests on, if anything."""
    event, layer = change.event, use.layer
    target = None if isinstance(event, Step) else root(getattr(event, "target"))
    whole = target is None or (isinstance(event, Write) and event.name == "load_state_dict")
    if target is not None and (target.name == "bias" or (tables.BUFFER in target.roles and target is not use.weights)):
        return False
    if isinstance(use.event, Operation):
        others = tuple(
            v for v in use.event.operands if all(use.weights not in (root(o), *views(o)) for _, o in objects(v))
        )
        by_itself = len(use.event.operands) - len(others) > 1
        saved = use.event.name in tables.SAVES_ALWAYS or (
            use.event.name in tables.SAVES_FOR_OTHERS and (by_itself or trace.training.needs_gradient(others, use))
        )
        return "" if saved else False
    if layer is not None and layer.saves == "never":
        return False
    fed_by_graph = trace.training.needs_gradient(use.event.operands, use)
    if not fed_by_graph and not use.guard - trace.training.frozen(use.weights, use.event.time):
        return False
    if layer is not None and (layer.saves == "always" or fed_by_graph):
        return ""
    if layer is not None:
        alone = not any(
            u.event is not use.event and u.layer and u.weights is not use.weights for u in trace.graph.all_uses
        )
        return "the model has more than this one `Linear`" if whole and alone else False
    if not whole and not fed_by_graph and target is not None and REPRESENTATIVE not in target.roles and not use.seen:
        return False
    return f"`{text(callee(use.event))}` saves its weights for backward, as most models do"


def _is_silent(event: Event) -> bool:
    if isinstance(event, Step):
        return False
    return isinstance(event, Rebind) or any(
        view.operation in tables.UNTRACKED for view in views(getattr(event, "target"))
    )


def _has_effect(trace: Trace, use: Use, change: Change, guard: Guard) -> bool:
    event = change.event
    if isinstance(event, Step):
        # A step with no gradient writes nothing.
        last = max((b.time for b in trace.between(Backward, 0, event.time)), default=0)
        clears = trace.between(ZeroGrad, last, event.time)
        return bool(guard - any_of(trace.training.clears(clear, use.weights) - clear.in_place for clear in clears))
    if not _is_silent(event):
        return True
    # A mask or a clamp that is applied again writes the same values.
    if isinstance(event, Write) and event.name in ("mul_", "clamp_", "masked_fill_", "clip_", "setitem", "renorm_"):
        if any(
            site(w) == site(event) and root(w.target) is root(event.target) and in_one_pass(w, use.event)
            for w in trace.between(Write, 0, use.event.time)
        ):
            return False
    behind = [use, *trace.graph.uses_behind(use.event.operands, use.guard, use.event.time)]
    steps = trace.of(Step)
    return not steps or any(trace.training.updates(step, (ALWAYS, u.weights))[0] for u in behind for step in steps)


def _report(use: Use, change: Change, end: Read, doubt: str | bool | None) -> Report:
    event = change.event
    at = (
        seen_from(event, end)
        if seen_from(event, end).frame is seen_from(end, event).frame
        and seen_from(event, use.event).frame is not event.frame
        else event
    )
    cause = Note(at, change_note(change).message)
    outcome = "the gradients will be silently wrong" if _is_silent(event) else "backward will raise"
    message = f"`{text(at)}` overwrites weights that `{text(seen_from(use.event, event))}` saved for its backward pass, so {outcome}"
    unseen_caller = "the caller backpropagates the result" if isinstance(end, Return) else None
    message, confidence = qualified(
        message, assumption(change) or unseen_caller or (doubt if isinstance(doubt, str) else None)
    )
    last = "returns a loss whose graph is now broken" if isinstance(end, Return) else "needs the weights as they were"
    story = [
        *told(Note(use.event, "saves the weights in the graph", "forward"), at),
        cause,
        change_note(change),
        *told(Note(end, last, "return" if isinstance(end, Return) else "backward"), at),
    ]
    return Report(
        cause, message, "run backward before the write, or compute the loss again after it", story, confidence
    )
