"""TL504, TL505 and TL701: tell a model its mode, and a sampler its epoch."""

from __future__ import annotations

from torchlint.api import (
    Backward,
    Computation,
    Event,
    Forward,
    Iterate,
    Located,
    Obj,
    Pass,
    SetMode,
    Step,
    Trace,
    call_chain,
    passes,
    seen_from,
)
from torchlint.fixes import Code, Fix, code_at, insert_before

from .naming import LOOPS, name_for


def _start_of_phase(event: Event, earlier: Located) -> tuple[Located, Code, int]:
    """In the function that both are in: the statement that leads to `event`, with the loops that `earlier` is not in.

    It comes with the place of the event there, and a time by which the statement has begun.
    """
    place = seen_from(event, earlier)
    statement, before = code_at(place).statement, list(code_at(seen_from(earlier, event)).around())
    for around in statement.around():
        if around in before or around.kind == "FunctionDef":
            break
        if around.kind in LOOPS:
            statement = around
    loops = [each.loop for each in passes(event.loop) if each.loop.frame is place.frame]
    inside = [loop.time for loop in loops if statement in code_at(loop).around()]
    return place, statement, min(inside, default=event.time)


def _runs_under(statement: Code, event: Event) -> bool:
    return any(statement in code_at(place).around() for place in call_chain(event))


def resume_training(trace: Trace, switch: SetMode, forward: Computation, backward: Backward) -> Fix | None:
    """`train()` reaches every layer, so it must not undo a layer's own `eval()`, or reach an evaluation."""
    model = switch.module
    if any(s.module is not model and trace.containment.may_overlap(s.module, model) for s in trace.of(SetMode)):
        return None
    place, statement, time = _start_of_phase(forward, switch)
    if not forward.guard.implies(backward.guard) or _runs_under(statement, switch):
        return None
    trained = {node.event for each in trace.of(Backward) for node in trace.graph.nodes(each)}
    runs = [run for run in trace.of(Forward) if run not in trained and trace.containment.within(run.module, model)]
    if place.frame.pruned or any(_runs_under(statement, run) for run in runs):
        return None
    # Where nothing before it needs eval mode, it goes in its usual place: at the start of the loop.
    loop = statement.parent
    body = loop.parts("body") if loop is not None and loop.kind in LOOPS else []
    opening = body[: body.index(statement)] if statement in body else []
    if opening and not any(_runs_under(each, event) for each in opening for event in (*runs, *trace.of(SetMode))):
        around = [each.loop for each in passes(forward.loop) if code_at(each.loop).parent == loop]
        if around and name_for(trace, model, place.frame, around[0].time):
            statement, time = opening[0], around[0].time
    name = name_for(trace, model, place.frame, time)
    return Fix(f"call `{name}.train()` before training", insert_before(statement, f"{name}.train()")) if name else None


def start_evaluating(trace: Trace, model: Obj, forward: Computation, learnt: Located) -> Fix | None:
    """Only where no training can follow, since that would need a `train()` in turn."""
    if trace.kind != "script" and (model.origin is None or model.frame.name == "__init__"):
        return None
    training: list[Event] = [*trace.of(Backward), *trace.of(Step)]
    if any(event.time > forward.time for event in training):
        return None
    place, statement, time = _start_of_phase(forward, learnt)
    if any(around.kind in LOOPS for around in statement.around()) and trace.of(Step):
        return None
    if any(_runs_under(statement, event) for event in (*training, *trace.of(SetMode))):
        return None
    name = name_for(trace, model, place.frame, time)
    return Fix(f"call `{name}.eval()` before it", insert_before(statement, f"{name}.eval()")) if name else None


def set_epoch(trace: Trace, sampler: Obj, epochs: Pass, read: Iterate) -> Fix | None:
    """Needs a loop that counts the epochs, and a sampler that is surely the distributed one."""
    counted, frame = code_at(epochs.loop), epochs.loop.frame
    loop = counted.parent
    if counted.name not in ("range", "trange") or loop is None or loop.kind != "For":
        return None
    counter, name = loop.part("target"), name_for(trace, sampler, frame, epochs.loop.time)
    if counter is None or counter.text == "_" or name is None or not read.guard.implies(sampler.birth):
        return None
    call = f"{name}.set_epoch({counter.text})"
    return Fix(f"call `{call}` at the start of each epoch", insert_before(loop.parts("body")[0], call))
