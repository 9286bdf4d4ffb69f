from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from torchlint.api import (
    Backward,
    Collective,
    Computation,
    Discard,
    Forward,
    Located,
    Move,
    Note,
    Obj,
    Operation,
    Report,
    Store,
    Trace,
    Write,
    is_inside_forward,
    role_source,
    root,
    site,
    sources,
    tables,
    text,
)
from torchlint.provisional import (
    Dict,
    Seq,
    called_name,
    candidates,
    function_of,
    is_call,
    is_detached,
    is_differentiable,
    is_displayed,
    is_dropped,
    is_used_as_a_tensor,
    is_weight,
    members,
    only,
    runs_in_place,
    subject,
    uses_of_a_tensor,
)

from ...base import BuiltInRule
from .fix import keep_result

FUNCTIONS = tables.DROPOUTS | {"relu", "normalize", "pad", "interpolate", "cat", "stack"}
#: Where `inplace` stands among the arguments of those functions.
INPLACE_POSITIONS = {"relu": 1, **dict.fromkeys(tables.DROPOUTS, 3)}
ARITHMETIC = frozenset({"add", "sub", "mul", "div", "pow", "clamp"})
#: A module has these too, and there they work in place.
MOVES = frozenset({"to", "cuda", "cpu", "float", "half", "double", "bfloat16", "type"})
#: Sets, lists and loggers have none of these.
TELLING = MOVES | {"long", "clone", "detach", "reshape", "expand"}
#: They give the same wherever the tensor lies.
BLIND_TO_MOVES = tables.METADATA_METHODS | MOVES | {"item", "tolist", "print", "format"}
#: They do not make up for a missing `expand`, as arithmetic and `matmul` do.
NOT_BROADCASTING = frozenset("cat concat stack gather scatter index bmm view reshape flatten sum numel".split())


class _Dropped(NamedTuple):
    tensor: Obj
    operation: str
    assumption: str | None = None


class DiscardedResult(BuiltInRule):
    """The result of an out-of-place tensor operation is dropped.

    ## Why it matters
    `x.to(device)`, `x.masked_fill(...)` and `x.clamp(...)` return a new tensor and leave `x` as it was. As a
    statement they do nothing. A module's `to()` does work in place, which makes the slip easy.

    ## Example
    ```python
    import torch

    scores = torch.randn(8, 4)
    scores.clamp(min=0)
    assert scores.min() >= 0
    ```

    ## Use instead
    ```python
    import torch

    scores = torch.randn(8, 4)
    scores = scores.clamp(min=0)
    assert scores.min() >= 0
    ```

    ## Limits
    The code must show that the receiver is a tensor, or the method must be one that only tensors have. Where only its
    use in arithmetic, a layer or a loss says so, the finding is `likely`. These are left alone:

    - a tensor that is not used again, as in a timing loop, or that is moved properly as well;
    - the top level of a notebook, where a value is shown.

    ## Preview
    - A move to another device. Where it is needed, torch raises a plain error without it.
    - A result that changes nothing in sight: `contiguous()`, `clone()`, a conversion of a tensor that is then only
      printed or measured, and `detach()` of a weight or of a tensor whose graph nothing needs.
    - `expand()` of a tensor that is not then joined, reshaped, indexed or summed. Broadcasting may do the same.
    - `detach()` of a tensor that only `autograd.grad` goes back through. Its inputs may not lie behind the tensor.
    - `view()` or `reshape()` to the shape of a tensor that this one is computed from. It may have that shape already.
    """

    code = "TL507"
    name = "discarded-result"
    probe = ".probe:DiscardedResultProbe"
    scope = "torch"
    needs = (Discard,)

    def check(self, trace: Trace) -> Iterator[Report]:
        for discard in trace.of(Discard):
            if not is_call(discard) or is_displayed(discard):
                continue
            found = [_dropped(trace, discard, result) for result in candidates([discard.value])]
            if not found or None in found or (dropped := found[0]) is None:
                continue
            uses = [*uses_of_a_tensor(trace, dropped.tensor, discard)]
            if not uses:
                continue
            harmful = next((use for use in uses if _is_harmed(trace, dropped, use)), None)
            cause = Note(discard, "returns a new tensor", "discard")
            moves = (move for move in trace.of(Move) if move.module is dropped.tensor and not is_dropped(trace, move))
            yield Report(
                cause,
                f"the result of `{text(discard)}` is dropped, and the tensor stays as it was",
                "assign the result, or use the in-place method",
                [cause, Note(harmful or uses[0], "gets the unchanged one", "use")],
                fix=partial(keep_result, trace, discard, dropped.tensor),
                about=[] if dropped.operation in tables.TENSOR_ONLY_METHODS else [dropped.tensor],
                absent=[trace.happens(moves, ())] if dropped.operation in MOVES else [],
                assumes=[dropped.assumption],
                preview=harmful is None
                or _only_changes_the_device(trace, discard)
                or _may_keep_the_shape(discard, dropped),
            )


def _written_sites(trace: Trace) -> set[object]:
    return {site(write) for write in trace.of(Write)}


def _dropped(trace: Trace, discard: Discard, result: Obj) -> _Dropped | None:
    origin = result.origin
    if origin is None or origin.node is not discard.node:
        return _dropped_after_all(trace, discard, result)
    if isinstance(origin, Collective):
        return None  # `distributed.scatter` has the name of a tensor's method
    name, given = function_of(origin), origin.arguments.positional
    tensor = next((obj for obj in members(given[0]) if not isinstance(obj, Seq | Dict)), None) if given else None
    if tensor is None or tables.MODULE in tensor.roles or "out" in origin.arguments.keywords or runs_in_place(origin):
        return None
    if site(subject(origin)) in trace.shared(_written_sites):
        return None  # `x.scatter_(...).float()` is there for the write
    if isinstance(origin, Forward):
        return _Dropped(tensor, name) if name in tables.ELEMENTWISE and is_inside_forward(origin) else None
    if name in MOVES and not _is_a_method_call(origin):
        return None  # Python's own `float` or `type`
    if name in FUNCTIONS:
        if name != "relu" and _is_a_method_call(origin):
            return None  # tensors have no such method, so this is another library's
        return None if len(given) > INPLACE_POSITIONS.get(name, len(given)) else _Dropped(tensor, name)
    name = (called_name(origin) or name) if name in ("clone", "long") else name  # a conversion that has to copy
    if name not in tables.OUT_OF_PLACE_METHODS or isinstance(only(given[0]), Seq | Dict):
        return None
    if name in tables.TENSOR_ONLY_METHODS or "seen" in (role_source(t, tables.TENSOR) for t in (tensor, root(tensor))):
        return _Dropped(tensor, name)
    is_plausible = (name not in MOVES and is_weight(tensor)) or (name in TELLING and is_used_as_a_tensor(trace, tensor))
    return _Dropped(tensor, name, f"`{text(subject(origin))}` is a tensor") if is_plausible else None


def _is_a_method_call(call: Computation) -> bool:
    """A method's receiver comes first among its arguments, and is not written among them."""
    return len(call.arguments.positional) > len(getattr(call.node, "positional", ()))


def _dropped_after_all(trace: Trace, discard: Discard, result: Obj) -> _Dropped | None:
    """For a call that gives its receiver back: a move of what may be a module, or a write to a temporary."""
    if any(move.module is result and move.node is discard.node for move in trace.of(Move)):
        if not is_used_as_a_tensor(trace, result):
            return None
        return _Dropped(result, "to", f"`{text(subject(discard))}` is a tensor on another device or of another type")
    origin = result.origin
    if origin is None or origin.name not in ARITHMETIC or site(origin) != site(subject(discard)):
        return None
    is_written = any(write.target is result and write.node is discard.node for write in trace.of(Write))
    return next((_Dropped(tensor, origin.name) for tensor in candidates(origin.operands) if is_written), None)


def _only_changes_the_device(trace: Trace, discard: Discard) -> bool:
    if called_name(discard) != "to":
        return called_name(discard) in ("cuda", "cpu")
    moves = [move.to for move in trace.of(Move) if move.node is discard.node]
    calls = (result.origin for result in candidates([discard.value]) if result.origin and not moves)
    given = [call.arguments.without_first() for call in calls]
    targets = [only(value) for each in given for value in (*each.positional, each.keywords.get("dtype")) if value]
    # torch's dtypes are the only qualified names that `to` is given.
    names = (getattr(target, "name", None) or "" for target in targets)
    has_a_type = any(name == "dtype" or name.startswith("torch.") for name in names)
    return not has_a_type and {*moves} <= {None, "cpu", "cuda"}


def _may_keep_the_shape(discard: Discard, dropped: _Dropped) -> bool:
    """Whether it asks for the shape of a tensor that this one is computed from."""
    if dropped.operation not in ("view", "reshape"):
        return False
    calls = (result.origin for result in candidates([discard.value]) if result.origin)
    shapes = candidates(value for call in calls for value in call.arguments.without_first().values())
    return any(shape.name == "shape" and shape.owner in sources([dropped.tensor]) for shape in shapes)


def _is_harmed(trace: Trace, dropped: _Dropped, use: Located) -> bool:
    """Whether a use of the tensor would go otherwise with the dropped result."""
    if dropped.operation in MOVES:
        return not isinstance(use, Operation) or use.name not in BLIND_TO_MOVES
    if dropped.operation in ("expand", "expand_as"):
        return isinstance(use, Computation) and function_of(use) in NOT_BROADCASTING
    if dropped.operation != "detach" or is_weight(dropped.tensor):
        return dropped.operation not in ("contiguous", "clone", "detach")
    if isinstance(use, Computation):
        onward = trace.flow.downstream(use.result, is_differentiable) if is_differentiable(use) else ()
        return not is_detached(use.result) and any(isinstance(each, Backward) and each.accumulates for each in onward)
    return not isinstance(use, Store) or use.holder is not None
