"""What the code itself shows of the torch that it runs on, where the pins leave that open."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchlint._core.torch_version import Target, TorchVersion
from torchlint._engine.events import Event, Operation
from torchlint._engine.values import Obj, candidates, constant
from torchlint._facts.places import target_torch
from torchlint._models.events import Backward

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

LAST_TO_INDEX_A_SCALAR = TorchVersion(0, 4)
#: What they give has the shape of what they get.
_UNWRAPPING = frozenset({"data", "detach", "cpu", "numpy"})


def running_torch(trace: Trace, event: Event) -> Target:
    """The target, or the last release on which `loss.data[0]` works, if the code needs that and the pins allow it."""
    target = target_torch(event)
    is_allowed = (target.oldest or LAST_TO_INDEX_A_SCALAR) <= LAST_TO_INDEX_A_SCALAR < target.version
    return target._replace(version=LAST_TO_INDEX_A_SCALAR) if is_allowed and trace.shared(_indexes_a_loss) else target


def _indexes_a_loss(trace: Trace) -> bool:
    """Code that also calls its `item()` may be ready for both."""
    backwards = (backward for backward in trace.of(Backward) if not backward.seeds)
    for loss in candidates(operand for backward in backwards for operand in backward.operands):
        uses = _uses(trace, loss)
        is_indexed = any(use.name == "index" and constant(use.arguments.get(1)) == 0 for use in uses)
        if is_indexed and all(use.name != "item" for use in uses):
            shape = trace.shapes.of(loss)
            if shape is None or not shape.dims:
                return True
    return False


def _uses(trace: Trace, tensor: Obj) -> list[Operation]:
    direct = [reader for reader in trace.flow.readers(tensor) if isinstance(reader, Operation)]
    return [*direct, *(use for each in direct if each.name in _UNWRAPPING for use in _uses(trace, each.result))]
