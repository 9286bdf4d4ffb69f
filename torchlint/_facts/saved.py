"""The tensors that a computation keeps for its backward pass."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from torchlint._engine.events import Call, Computation, Event, Operation, Read
from torchlint._engine.values import REPRESENTATIVE, Obj, Seq, Value, candidates, constant
from torchlint._facts.graph import Use, function_of, weights_used
from torchlint._facts.layers import dropout_rate
from torchlint._facts.releases import running_torch
from torchlint._models import tables
from torchlint._models.events import Forward, Rebind, Step, Write
from torchlint._models.modules import layer_of, option
from torchlint._models.tensors import INPLACE, View, is_weight, root, views

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace


class Saved(NamedTuple):
    """A tensor that a computation keeps for the backward pass."""

    tensor: Value
    #: It is kept only if this other value needs a gradient. None stands for the computation as a whole.
    for_the_sake_of: Value | None = None


def runs_in_place(event: Computation) -> bool:
    """Whether a computation overwrites its input."""
    flag = event.arguments.get(None, "inplace")
    if isinstance(event, Forward) and event.name in tables.INPLACE_POSITIONS:
        flag = option(event.module, tables.INPLACE_POSITIONS[event.name], "inplace")
    return flag is not None and constant(flag, True) is not False


def rate_of_dropping(trace: Trace, write: Event) -> Value | None:
    """The rate of the dropout that makes a write, if one does. At a rate of 0 it writes nothing."""
    if not isinstance(write, Write) or write.name != INPLACE:
        return None
    call = trace.between(Computation, 0, write.time)[-1]
    if isinstance(call, Forward):
        return dropout_rate(call.module)
    return call.arguments.get(1, "p") if call.name in tables.DROPOUTS else None


def saved_by(event: Computation) -> Iterator[Saved]:
    """Only what the tables vouch for."""
    function, given = function_of(event), event.arguments.positional
    if function in tables.SAVES_RESULT or (runs_in_place(event) and function in tables.SAVES_RESULT_IN_PLACE):
        yield Saved(event.result)
    if not given or runs_in_place(event):
        return
    if isinstance(event, Forward) and (layer := layer_of(event.module)) is not None:
        if layer.saves != "never" and not layer.recurrent and not event.name.startswith("torch.nn.Transformer"):
            if layer.saves == "for the input" and any(map(_is_folded, candidates(given[:1]))):
                return
            yield Saved(given[0], event.module if layer.saves == "for the input" else None)
    elif function in tables.SAVES_INPUT or function in tables.SAVES_ALWAYS:
        yield Saved(given[0])
    elif len(given) == 2 and function in tables.SAVES_FOR_OTHERS:
        yield from (Saved(given[0], given[1]), Saved(given[1], given[0]))
    elif len(given) == 2 and function in tables.DIVISIONS:
        yield Saved(given[1])


def _is_folded(tensor: Obj) -> bool:
    """A linear layer copies a slice of three or more dimensions, to fold it into a matrix."""
    return isinstance(tensor, View) and isinstance(tensor.key, Seq) and len(tensor.key.items) > 2


def saves_something(event: Computation) -> bool:
    """Whether a second backward pass through it raises. A module out of sight is taken to."""
    if isinstance(event, Forward):
        return event.module.kind is None or layer_of(event.module) is not None or _function_saves(function_of(event))
    if isinstance(event, Call):
        return event.callee is not None and tables.MODULE in event.callee.roles
    return _function_saves(function_of(event))


def _function_saves(function: str) -> bool:
    groups = (tables.SAVES_RESULT, tables.SAVES_INPUT, tables.SAVES_ALWAYS, tables.SAVES_FOR_OTHERS, tables.DIVISIONS)
    return function in tables.LOSSES or any(function in group for group in groups)


def saves_weight(trace: Trace, use: Use, weight: Obj | None) -> Literal["yes", "no", "unknown"]:
    """Whether a use keeps that weight for backward. None stands for all the weights of a model."""
    if weight is not None and (weight.name == "bias" or (tables.BUFFER in weight.roles and weight is not use.weights)):
        return "no"
    if isinstance(use.event, Operation):
        return "yes" if _operation_saves(trace, use) else "no"
    if use.layer is not None and use.layer.saves != "for the input":
        return "yes" if use.layer.saves == "always" else "no"
    if use.layer is None and (use.seen or weight is None or REPRESENTATIVE in weight.roles):
        return "unknown"
    return "no" if not trace.training.needs_gradient(use.event.operands, use) else "yes" if use.layer else "unknown"


def _operation_saves(trace: Trace, use: Use) -> bool:
    if use.event.name in tables.DIVISIONS:
        return any(root(divisor) is use.weights for divisor in candidates([use.event.arguments.get(1)]))
    if use.event.name not in tables.SAVES_FOR_OTHERS:
        return use.event.name in tables.SAVES_ALWAYS
    operands = use.event.operands
    others = tuple(v for v in operands if all(use.weights not in (root(o), *views(o)) for o in candidates([v])))
    return len(operands) - len(others) > 1 or trace.training.needs_gradient(others, use)


def escapes_the_version_check(trace: Trace, write: Event, tensor: Obj | None = None) -> bool:
    """Whether backward takes the new values without an error, as it does after a write through `.data`."""
    if isinstance(write, Step):
        is_fused = constant(option(write.optimizer, None, "fused")) is True
        return is_fused or running_torch(trace, write).steps_through_data
    target = write.target if isinstance(write, Write) else tensor
    return target is None or any(view.operation in tables.UNTRACKED for view in views(target))


def uses_before_an_update(trace: Trace, end: Read) -> list[Use]:
    """The uses in a graph after which any weights at all are updated, while the unseen caller does not get control."""
    writes, updates = trace.shared(_update_times)
    last_write, last = (next(reversed(times[: bisect_left(times, end.time)]), 0) for times in (writes, updates))
    if not last or trace.interrupted(last, end.time):
        return []
    nodes = (n for n in trace.graph.nodes(end) if n.event.time < last and not trace.interrupted(n.event.time, end.time))
    uses = (use for node in nodes for use in weights_used(*node))
    return [use for use in uses if use.event.time < last_write or tables.BUFFER not in root(use.weights).roles]


def _update_times(trace: Trace) -> tuple[list[int], list[int]]:
    """Those of the writes to weights, which alone reach a buffer, and those of all updates."""
    writes = [write.time for write in trace.of(Write) if is_weight(write.target)]
    return writes, sorted([*writes, *(event.time for event in (*trace.of(Step), *trace.of(Rebind)))])
