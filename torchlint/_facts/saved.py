"""The tensors that a computation keeps for its backward pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchlint._engine.events import Call, Computation
from torchlint._engine.values import Obj, Seq, Value, candidates, constant
from torchlint._facts.graph import function_of
from torchlint._models import tables
from torchlint._models.events import Forward
from torchlint._models.modules import layer_of, option
from torchlint._models.tensors import View


class Saved(NamedTuple):
    tensor: Value
    #: It is kept only if this other value needs a gradient. None stands for the computation as a whole.
    for_the_sake_of: Value | None = None


def runs_in_place(event: Computation) -> bool:
    flag = event.arguments.keywords.get("inplace")
    if isinstance(event, Forward) and event.name in tables.INPLACE_POSITIONS:
        flag = option(event.module, tables.INPLACE_POSITIONS[event.name], "inplace")
    return flag is not None and constant(flag, True) is not False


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
