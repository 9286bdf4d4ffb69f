"""Which calls compute something else in train mode than in eval mode."""

from __future__ import annotations

from typing import NamedTuple

from torchlint.api import Call, Computation, Forward, Obj, constant, depends_on_mode, frame_mentions, self_of, tables


class ModeDependentRun(NamedTuple):
    module: Obj
    #: False for a model whose layers are out of sight.
    is_sure: bool


def mode_dependent_run(event: Computation) -> ModeDependentRun | None:
    if isinstance(event, Forward):
        if event.module.kind is not None or depends_on_mode(event.module):
            return ModeDependentRun(event.module, True) if depends_on_mode(event.module) else None
        return _out_of_sight(event.module)
    if isinstance(event, Call):
        is_module = event.callee is not None and tables.MODULE in event.callee.roles
        return _out_of_sight(event.callee) if event.callee is not None and is_module else None
    module = self_of(event.frame)
    follows_the_mode = event.name in tables.DROPOUTS and event.arguments.get(2, "training") is not None
    if follows_the_mode and module is not None and frame_mentions(event.frame, "training"):
        return ModeDependentRun(module, True) if constant(event.arguments.get(1, "p"), True) else None
    return None


def _out_of_sight(module: Obj) -> ModeDependentRun | None:
    """A model that is passed in is judged at the caller, where its layers show. Half have none that matter."""
    return ModeDependentRun(module, False) if module.origin is not None else None
