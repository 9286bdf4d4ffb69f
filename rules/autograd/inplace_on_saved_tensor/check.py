from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.api import (
    Backward,
    Computation,
    Event,
    Forward,
    Guard,
    Note,
    Obj,
    Read,
    Report,
    Return,
    Trace,
    Write,
    callee,
    constant,
    objects,
    root,
    saved_by,
    tables,
    text,
)
from torchlint.provisional import (
    Saved,
    Use,
    asks_for_a_graph,
    candidates,
    defaults_of,
    escapes_the_version_check,
    from_train_mode,
    is_augmented,
    is_detached,
    is_frozen,
    is_sure_tensor,
    is_weight,
    needs_a_flag_from_the_caller,
    rate_of_dropping,
    returned_by_forward,
    views,
    weights_used,
)

from ...base import BuiltInRule
from .fix import out_of_place

AUGMENTED = frozenset({"add", "sub", "mul", "truediv", "pow"})
#: Views that are copies on some devices or for some layouts.
MAY_COPY = tables.CONVERSIONS | tables.VIEWS_IF_CONTIGUOUS - {"flatten"}
TRAINED = frozenset({tables.MODULE, tables.PARAMETER, tables.LEAF})
Overwrites = dict[Obj, list[tuple[Guard, Event, Obj]]]


class InplaceOnSavedTensor(BuiltInRule):
    """An activation that the backward pass needs is overwritten in place.

    ## Why it matters
    Many operations keep their input or their result for backward. `+=`, a method such as `mul_`, or `inplace=True`
    on that tensor makes backward raise, far from the line at fault. Through `.data` it gives wrong gradients with
    no error.

    ## Example
    ```python
    import torch

    layer = torch.nn.Linear(4, 4)
    features = torch.randn(8, 4)
    out = torch.relu(layer(features))
    out += features
    out.sum().backward()
    ```

    ## Use instead
    ```python
    import torch

    layer = torch.nn.Linear(4, 4)
    features = torch.randn(8, 4)
    out = torch.relu(layer(features))
    out = out + features
    out.sum().backward()
    ```

    ## Limits
    Only operations whose saved tensors are known count, so the inside of a model that is out of sight does not. Nor
    does a view that may be a copy, or a backward pass with `inputs=`, or a write under a test such as
    `torch.is_grad_enabled()`. In a `forward` whose caller is out of sight, the finding is `likely`. So it is for
    a dropout whose rate may be 0.

    ## Preview
    Such a `forward` writes only if one of its arguments is true, as `inplace` is for inference.
    """

    code = "TL202"
    name = "inplace-on-saved-tensor"
    probe = ".probe:InplaceOnSavedTensorProbe"
    scope = "torch"
    needs = (Computation, Backward | Return)

    def check(self, trace: Trace) -> Iterator[Report]:
        overwrites = _overwrites(trace)
        savers = _savers(trace, overwrites)
        backwards = (backward for backward in trace.of(Backward) if backward.inputs is None)
        for end in (*backwards, *returned_by_forward(trace)) if savers else ():
            for saver, guard, seen in trace.graph.nodes(end):
                for saved in saved_by(saver) if seen and saver in savers else ():
                    for when, tensor in objects(saved.tensor, guard):
                        for also, write, target in overwrites.get(root(tensor), ()):
                            if saver.time < write.time < end.time and _is_its_storage(saver, tensor):
                                for use in _trained_uses(trace, saver, saved, when & also):
                                    yield _report(trace, use, saver, tensor, write, target, end)


def _savers(trace: Trace, overwrites: Overwrites) -> set[Computation]:
    """The computations that save a tensor which is overwritten later, on whatever paths."""
    last = {storage: max(write.time for _, write, _ in writes) for storage, writes in overwrites.items()}
    found: set[Computation] = set()
    for event in trace.of(Computation) if last else ():
        if root(event.result) in last or not last.keys().isdisjoint(map(root, candidates(event.arguments.positional))):
            saved = map(root, candidates(each.tensor for each in saved_by(event)))
            found.update(event for storage in saved if storage in last and event.time < last[storage])
    return found


def _overwrites(trace: Trace) -> Overwrites:
    """For the storage of each activation, the writes to it and the views that they go through."""
    found: Overwrites = {}
    augmented = [(each, each.arguments.get(0)) for each in trace.computing(AUGMENTED) if is_augmented(each)]
    for event, target in (*((write, write.target) for write in trace.of(Write)), *augmented):
        if constant(rate_of_dropping(trace, event)) == 0:
            continue
        for when, tensor in objects(target, event.guard):
            may_be_a_number = not isinstance(event, Write) and root(tensor).origin is None and root(tensor).owner
            if not is_weight(tensor) and not _may_be_a_copy(tensor) and not may_be_a_number:
                found.setdefault(root(tensor), []).append((when, event, tensor))
    return found


def _may_be_a_copy(tensor: Obj) -> bool:
    return any(view.operation in MAY_COPY for view in views(tensor))


def _is_its_storage(saver: Computation, tensor: Obj) -> bool:
    return not _may_be_a_copy(tensor) and (isinstance(saver, Forward) or is_sure_tensor(tensor))


def _trained_uses(trace: Trace, saver: Computation, saved: Saved, guard: Guard) -> Iterator[Use]:
    """The nearest use of weights whose gradient needs the saved tensor, if there is one."""
    wanted = saved.for_the_sake_of
    if isinstance(wanted, Obj) and tables.MODULE in wanted.roles:
        uses = [use for use in weights_used(saver, guard) if use.weights is wanted]
    else:
        uses = trace.graph.uses_behind((wanted,), guard, saver.time) if wanted else trace.graph.uses_up_to(saver, guard)
        uses += [Use(saver, w, guard, True) for w in candidates([wanted]) if is_weight(w) and not is_detached(w)]
    for use in uses if guard and not asks_for_a_graph(guard.given(saver.guard)) else ():
        roles = root(use.weights).roles
        if use.seen and tables.BUFFER not in roles and roles & TRAINED and use.guard - is_frozen(trace, use).yes:
            yield use
            return


def _assumption(trace: Trace, write: Event, end: Read) -> str | None:
    rate = rate_of_dropping(trace, write)
    may_be_off = rate is not None and not any(defaults_of(rate))
    if isinstance(end, Backward):
        return "its rate is above 0" if may_be_off else None
    return "this model is trained with a rate above 0" if may_be_off else "this model is trained"


def _report(trace: Trace, use: Use, saver: Computation, tensor: Obj, write: Event, target: Obj, end: Read) -> Report:
    is_silent, frozen = escapes_the_version_check(trace, write, target), is_frozen(trace, use)
    effect = "the gradients are silently wrong" if is_silent else "the backward pass raises"
    what = "result" if tensor is saver.result else "input"
    cause, last = Note(write, "overwrites it in place", "write"), Note(end, "needs the old values", "backward")
    if not isinstance(end, Backward):
        last = Note(end, "hands the graph to the caller", "return")
    return Report(
        cause,
        f"`{text(write)}` overwrites the {what} that `{text(callee(saver))}` saved, so {effect}",
        "compute a new tensor: `x = x + y`, the method without `_`, or `inplace=False`",
        [Note(saver, f"saves its {what} for backward", "saver"), cause, last],
        fix=partial(out_of_place, trace, write),
        path=from_train_mode(use.guard) - frozen.yes,
        about=[tensor],
        absent=[frozen],
        assumes=[_assumption(trace, write, end)],
        preview=not isinstance(end, Backward) and needs_a_flag_from_the_caller(write.guard),
    )
