from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from torchlint.api import (
    ALWAYS,
    Backward,
    Call,
    Computation,
    Note,
    Read,
    Rebind,
    Report,
    Return,
    Step,
    Trace,
    Write,
    callee,
    either,
    root,
    seen_from,
    site,
    text,
)
from torchlint.provisional import (
    REPRESENTATIVE,
    Change,
    Use,
    candidates,
    escapes_the_version_check,
    has_no_gradient,
    in_one_pass,
    is_forward,
    is_frozen,
    is_made_after,
    returned_losses,
    runs_through,
    saves_weight,
    uses_before_an_update,
)

from ...base import BuiltInRule
from ...wording import assumption, change_note

IDEMPOTENT = frozenset({"mul_", "clamp_", "masked_fill_", "clip_", "setitem", "renorm_"})


class MutationBeforeBackward(BuiltInRule):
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
    Writes to what a graph does not save, such as a bias or an embedding table, are left alone. So are a mask or a
    clamp that is applied again through `.data`, and wrong gradients that no step applies. Loading or stepping a whole
    model is `likely` where its layers are out of sight, or where it is one `Linear` that happens to survive.

    ## Preview
    The forward pass is a call out of sight that is only presumed to run the model, such as one of its other methods.
    That is reported by default where a state is loaded, and the loss has no other way to those weights.
    """

    code = "TL201"
    name = "mutation-before-backward"
    probe = ".probe:SavedWeightProbe"
    needs = (Computation, Backward | Return, Step | Write | Rebind)

    def check(self, trace: Trace) -> Iterator[Report]:
        for end in (*trace.of(Backward), *returned_losses(trace)):
            for use in uses_before_an_update(trace, end):
                if _runs_the_weights(trace, use, end):
                    reports = (_report(trace, use, change, end) for change in _changes(trace, use, end))
                    yield from islice(filter(None, reports), 1)  # the first write breaks the graph


def _runs_the_weights(trace: Trace, use: Use, end: Read) -> bool:
    if use.weights.origin is None and len({holder for holder, _, _ in use.weights.holders}) > 1:
        return False  # a layer that is handed to several models, and is out of sight, is usually an activation
    if isinstance(end, Return) and trace.switches.evaluating(use.weights, use.event):
        return False
    is_given_data = any(given.origin or not given.name for given in candidates(use.event.operands))
    is_setup = use.event.loop is None and end.loop is not None
    return use.seen or (is_given_data and not is_setup and in_one_pass(use.event, end))


def _changes(trace: Trace, use: Use, end: Read) -> Iterator[Change]:
    for change in trace.storage.overwrites(use.weights, use.guard, use.event.time, end.time):
        event = change.event
        if isinstance(event, Write) and is_made_after(root(event.target), use.event.time):
            continue
        if isinstance(event, Write) or (isinstance(event, Step) and _is_its_step(trace, event, change, end)):
            yield change
    for rebind in trace.between(Rebind, use.event.time, end.time) if use.layer and use.layer.follows_rebinding else ():
        # A layer does not read a parameter that was only registered on it, as the vectors of a spectral norm are.
        tensor, weights = root(rebind.target), candidates([use.weights.attrs.get("weight")])
        if REPRESENTATIVE in tensor.roles or tensor.name == "weight" or tensor in weights:
            yield Change(rebind, trace.containment.overlap((use.guard, use.weights), (rebind.guard, tensor)), "seen")


def _is_its_step(trace: Trace, step: Step, change: Change, end: Read) -> bool:
    """An object's optimizer that is out of sight may have only a part of the model, unless no other one steps."""
    if change.evidence == "seen" or not step.optimizer.owner:
        return True
    later = trace.between(Step, end.time)
    return len(trace.optimizers.steps) == 1 and any(in_one_pass(end, again) for again in later)


def _is_only_presumed(trace: Trace, use: Use, change: Change, end: Read) -> bool:
    """Whether a call may not run the model. It must, where the loss has no other way to the weights that are loaded."""
    if use.seen or not isinstance(use.event, Call) or (use.weights is use.event.callee and is_forward(use.event)):
        return False
    write = change.event
    if not isinstance(write, Write) or write.name != "load_state_dict":
        return True
    later = (other for other in trace.graph.uses(end) if other.event.time > write.time)
    return any(trace.containment.may_overlap(other.weights, write.target) for other in later)


def _is_a_whole_linear_model(trace: Trace, use: Use, change: Change) -> bool:
    is_whole = isinstance(change.event, Step) or getattr(change.event, "name", "") == "load_state_dict"
    is_linear = use.layer is not None and use.layer.saves == "for the input"
    return is_whole and is_linear and all(not u.layer or u.weights is use.weights for u in trace.graph.all_uses)


def _is_harmless(trace: Trace, use: Use, change: Change) -> bool:
    """Whether a silent write repeats one from before the forward pass, or spoils no gradient that is applied."""
    write, steps = change.event, trace.of(Step)
    if isinstance(write, Write) and write.name in IDEMPOTENT:
        earlier = (each for each in trace.between(Write, 0, use.event.time) if site(each) == site(write))
        if any(root(each.target) is root(write.target) and in_one_pass(each, use.event) for each in earlier):
            return True
    spoiled = [use, *trace.graph.uses_up_to(use.event, use.guard)]
    return bool(steps) and not any(trace.training.updates(s, (ALWAYS, u.weights))[0] for u in spoiled for s in steps)


def _report(trace: Trace, use: Use, change: Change, end: Read) -> Report | None:
    write, is_silent = change.event, escapes_the_version_check(trace, change.event)
    path = (change.guard & use.guard) - trace.graph.freed(use.event, end)  # entering a freed graph is TL205
    if not path:
        return None
    saves = saves_weight(trace, use, root(write.target) if isinstance(write, Write | Rebind) else None)
    if saves == "no" and not _is_a_whole_linear_model(trace, use, change):
        return None
    absent = [] if trace.training.needs_gradient(use.event.operands, use) else [is_frozen(trace, use)]
    absent += [has_no_gradient(trace, write, use.weights)] if isinstance(write, Step) else []
    path -= either(absent).yes
    if not path or not runs_through(trace, end, use.event) or (is_silent and _is_harmless(trace, use, change)):
        return None
    last = Note(end, "needs the weights as they were", "backward")
    condition = {
        "no": "the model has more than this one `Linear`",
        "unknown": f"the backward pass of `{text(callee(use.event))}` needs its weights, as that of most models does",
    }.get(saves)
    if isinstance(end, Return):
        absent.append(trace.happens(trace.of(Backward), candidates(end.operands), use.event, end, ["backward"]))
        last = Note(end, "returns a loss whose graph is now broken", "return")
        condition = "the caller backpropagates the result"
    # The order of the two is decided in the function that both happen in.
    at, forward = seen_from(write, use.event), seen_from(use.event, write)
    outcome = "the gradients will be silently wrong" if is_silent else "backward will raise"
    return Report(
        Note(at, change_note(change).message),
        f"`{text(at)}` overwrites weights that `{text(forward)}` saved for its backward pass, so {outcome}",
        "run backward before the write, or compute the loss again after it",
        [Note(use.event, "saves the weights in the graph", "forward"), change_note(change), last],
        path=path,
        about=[use.weights, *(() if use.seen else candidates(end.operands))],
        absent=absent,
        assumes=[assumption(change) or condition],
        preview=_is_only_presumed(trace, use, change, end),
    )
