"""What the rules about gradient scalers ask."""

from __future__ import annotations

from torchlint.api import (
    NEVER,
    Backward,
    Event,
    Guard,
    Obj,
    Scaling,
    Step,
    Trace,
    Write,
    any_of,
    candidates,
    constant,
    is_periodic,
    option,
    period_of,
    root,
    tables,
)


def scaled_paths(trace: Trace, backward: Backward) -> Guard:
    """The paths on which the loss of a backward pass went through a scaler that is switched on."""
    scalings = [
        s for s in trace.between(Scaling, 0, backward.time) if s.action == "scale" and _is_scaler(trace, s.scaler)
    ]
    nodes = {node.event.result: node.guard for node in trace.graph.nodes(backward)} if scalings else {}
    return any_of(nodes.get(loss, NEVER) & s.enabled for s in scalings for loss in candidates([s.subject]))


def _is_occasional(unscale: Scaling, until: Event, guard: Guard) -> bool:
    """Whether it runs on every n-th pass, and the event after it on all."""
    counts = (period_of(unknown) for unknown in until.guard.unknowns())
    return is_periodic(unscale.guard.given(guard)) and all(count is None for count in counts)


def _is_scaler(trace: Trace, scaler: Obj) -> bool:
    """Other things have a method `scale` too."""
    is_used_as_one = any(s.scaler is scaler and s.action != "scale" for s in trace.of(Scaling))
    return scaler.kind is not None or is_used_as_one or any(step.scaler is scaler for step in trace.of(Step))


def is_enabled(trace: Trace, scaler: Obj) -> Guard:
    known = [scaling.enabled for scaling in trace.of(Scaling) if scaling.scaler is scaler]
    return known[0] if known else NEVER if constant(option(scaler, None, "enabled")) is False else scaler.birth


def may_unscale(trace: Trace, backward: Backward, until: Event, step: Step, guard: Guard) -> bool:
    """Whether the gradients for `step` may be unscaled between a backward pass and an event, on a path of `guard`."""
    for scaling in trace.between(Scaling, backward.time, until.time):
        given = [*candidates([scaling.subject])]
        is_another = (
            bool(given)
            and all(any(s.optimizer is one for s in trace.of(Step)) for one in given)
            and step.optimizer not in given
        )
        if (
            scaling.action == "unscale_"
            and scaling.guard & guard
            and not is_another
            and not _is_occasional(scaling, until, guard)
        ):
            return True
    writes = trace.between(Write, backward.time, until.time)
    if any(tables.GRADIENT in root(write.target).roles and not write.name.startswith("cl") for write in writes):
        return True
    handed_over = (call for call, exposed in trace.training.exposures if step.optimizer in exposed)
    return trace.interrupted(backward.time, until.time) or any(backward.time < c.time < until.time for c in handed_over)
