"""What last changed the numbers in a tensor: an activation, a layer, or something else."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchlint._engine.events import Computation
from torchlint._engine.guards import Guard
from torchlint._engine.values import Obj, Seq, Value, options
from torchlint._facts.graph import function_of, trace_back
from torchlint._facts.switches import from_train_mode
from torchlint._models import tables
from torchlint._models.events import Forward
from torchlint._models.tensors import View

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

REARRANGING = frozenset(
    {"clone", "cat", "stack", "index", "interpolate", "torch.nn.Flatten", "torch.nn.Identity", "torch.nn.Upsample"}
)


def endings(trace: Trace, event: Computation) -> list[tuple[Guard, Computation | None]]:
    """For each thing that the event's input can be in train mode, what last changed its numbers. None is unknown."""
    found: list[tuple[Guard, Computation | None]] = []

    def tensors(value: Value | None, guard: Guard) -> Iterator[tuple[Guard, Obj]]:
        for when, option in options(value, guard):
            if from_train_mode(when) and isinstance(option, Obj):
                yield when, option
            elif from_train_mode(when):
                found.append((when, None))

    def inputs(tensor: Obj, when: Guard) -> Iterator[tuple[Guard, Obj]]:
        origin = tensor.origin
        if any(write.name.rstrip("_") in tables.ELEMENTWISE for write in trace.flow.writes(tensor)):
            found.append((when, None))
        elif origin is not None and (isinstance(tensor, View) or function_of(origin) in REARRANGING):
            yield from tensors(origin.arguments.get(0), when)
        elif isinstance(tensor, Seq) and not tensor.open:
            for item in tensor.items:
                yield from tensors(item.value, when & item.guard)
        else:
            found.append((when, origin))

    trace_back(tensors(event.arguments.get(0, "input"), from_train_mode(event.guard)), inputs)
    return found


def _where_its_model_is_called(ending: Computation, loss: Computation) -> Guard | None:
    """The paths of the outermost call that makes an ending and not the loss, if there is one."""
    own = [frame for frame in ending.frame.stack() if frame not in loss.frame.stack()]
    return own[-1].scope.birth if own and own[-1].scope is not None else None


def is_paired_by_two_settings(ending: Computation, loss: Computation) -> bool:
    """Whether a flag of the model decides on an ending, and another setting picked the loss that it goes into."""
    called = _where_its_model_is_called(ending, loss)
    if called is None or not isinstance(loss, Forward):
        return False
    flags, picks = ({*from_train_mode(guard).unknowns()} for guard in (ending.guard, loss.module.birth))
    return bool(picks - flags) and bool(flags - picks - {*called.unknowns()})


def is_chosen_with_the_model(ending: Computation, loss: Computation) -> bool:
    """Whether no flag decides on an ending once its model is called, and none on the loss that it goes into."""
    called = _where_its_model_is_called(ending, loss)
    if called is None or loss.frame.scope is None:
        return False
    is_fixed = from_train_mode(ending.guard) is from_train_mode(called)
    return is_fixed and loss.guard is (loss.loop.guard if loss.loop else loss.frame.scope.birth)
