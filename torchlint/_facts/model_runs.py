"""The runs of a model that depend on its mode, and whether training depends on them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.events import Call, Computation, Event, Return, passes, self_of
from torchlint._engine.guards import any_of
from torchlint._engine.values import Obj, Value, constant
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.graph import is_differentiable
from torchlint._facts.layers import depends_on_mode, dropout_rate
from torchlint._facts.module_calls import ModelCall, model_call
from torchlint._facts.places import frame_mentions, is_inside_forward, route
from torchlint._models.contexts import grad_enabled
from torchlint._models.events import Backward, Forward, Step, ZeroGrad
from torchlint._models.tables import DROPOUTS, MODULE

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace


class ModeDependentRun(NamedTuple):
    """A computation that gives something else in train mode than in eval mode."""

    module: Obj
    #: False for a model whose layers are out of sight.
    is_in_sight: bool
    #: What must hold for the mode to matter.
    assumption: str | None


def mode_dependent_run(trace: Trace, event: Computation) -> ModeDependentRun | None:
    """None if the mode makes no difference to it, or if a caller in the file shows what the model is made of."""
    module = event.module if isinstance(event, Forward) else event.callee if isinstance(event, Call) else None
    if module is None:
        is_told = event.name in DROPOUTS and event.arguments.get(2, "training") is not None
        owner = self_of(event.frame) if is_told and frame_mentions(event.frame, "training") else None
        return _run_at_rate(owner, event.arguments.get(1, "p")) if owner is not None else None
    if isinstance(event, Forward) and depends_on_mode(module):
        return _run_at_rate(module, dropout_rate(module))
    if module.kind is not None or MODULE not in module.roles or (module.origin is None and trace.has_caller):
        return None
    return ModeDependentRun(module, False, "it has dropout or batch norm")


def _run_at_rate(module: Obj, rate: Value | None) -> ModeDependentRun | None:
    assumption = None if rate is None or constant(rate) else "its dropout rate is above zero"
    return ModeDependentRun(module, True, assumption) if constant(rate, True) else None


def untrained_runs(trace: Trace) -> Iterator[tuple[Computation, ModeDependentRun, ModelCall]]:
    """For each call of a model that no backward pass runs through, its first layer that depends on the mode."""
    trained = {node.event for backward in trace.of(Backward) for node in trace.graph.nodes(backward)}
    trained_routes = {route(event) for event in trained if isinstance(event, Forward | Call)}
    seen = set()
    for event in trace.of(Computation):
        run = mode_dependent_run(trace, event) if event not in trained else None
        if run is not None and not (grad_enabled(event) & event.guard and route(event) in trained_routes):
            call = model_call(trace.containment, event, run.module)
            key = (route(call.place), call.loop, run.assumption)
            if key not in seen and trace.containment.within(run.module, call.model):
                seen.add(key)
                yield event, run, call


def feeds_training(trace: Trace, run: Computation) -> Answer:
    """Whether a result reaches a loss or an environment's `step`, even as a target, or is returned with its graph."""
    has_graph, users = grad_enabled(run) & run.guard, [*trace.flow.downstream(run.result)]
    seen: list[Event] = [use for use in users if isinstance(use, Backward) or (isinstance(use, Return) and has_graph)]
    seen += [use for use in users if isinstance(use, Call) and use.name == "step"]
    for backward in trace.between(Backward, run.time)[:1] if has_graph else ():
        is_explained = any(use.seen and isinstance(use.event, Forward) for use in trace.graph.uses(backward))
        if any(each is backward.loop for each in passes(run.loop)) and not is_explained:
            seen.append(backward)  # its way from the model may lead through code that is out of sight
    skipped = (use for use in users if isinstance(use, Call) and use.skipped is not None)
    words = frozenset({"backward", "step"})
    doubts = tuple(Doubt(call.guard, None) for call in skipped if trace.losses.may_mention(call, words))
    return Answer(any_of(use.guard for use in seen), doubts)


def is_a_training_run(trace: Trace, run: Computation) -> bool:
    """Whether a backward pass of the same loop pass leaves gradients through a run."""
    users = trace.flow.downstream(run.result, is_differentiable)
    return run in trace.training.forwards or any(
        isinstance(user, Backward) and user.accumulates and user.loop is run.loop for user in users
    )


def trains(trace: Trace, backward: Backward, model: Obj) -> bool:
    """Whether a step applies the gradients of a backward pass to a model. One inside `forward` only adapts it."""
    steps = (step for step in reversed(trace.between(Step, backward.time)) if step.guard & backward.guard)
    for step in {step.optimizer: step for step in steps if not is_inside_forward(step)}.values():
        clears = (trace.training.clears(clear, model) for clear in trace.between(ZeroGrad, backward.time, step.time))
        if trace.training.updates(step, (backward.guard, model))[0] - any_of(clears):
            return True
    return False
