from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchlint.api import (
    Call,
    Event,
    Forward,
    Loop,
    Note,
    Obj,
    Operation,
    Pass,
    Recur,
    Report,
    Rule,
    Seq,
    Store,
    Trace,
    Value,
    View,
    constant,
    objects,
    options,
    pass_of,
    passes,
    root,
    route,
    seen_from,
    shared_loops,
    sources,
    tables,
    text,
)

from ..wording import qualified


class LostStateUpdate(Rule):
    """A loop passes recurrent state in, and never receives the new state.

    ## Why it matters
    Assigning to a parameter inside a helper does not change the caller's variable, and a result bound to
    another name does not replace the old one. Every step then starts from the initial state. The model
    still trains, without memory.

    ## Example
    ```python
    import torch

    cell = torch.nn.GRUCell(2, 3)

    def advance(frame, state):
        state = cell(frame, state)
        return state.sum().item()

    state, outputs = torch.zeros(1, 3), []
    for frame in torch.ones(4, 1, 2):
        outputs.append(advance(frame, state))
    assert outputs[0] != outputs[1]
    ```

    ## Use instead
    ```python
    import torch

    cell = torch.nn.GRUCell(2, 3)

    def advance(frame, state):
        state = cell(frame, state)
        return state.sum().item(), state

    state, outputs = torch.zeros(1, 3), []
    for frame in torch.ones(4, 1, 2):
        output, state = advance(frame, state)
        outputs.append(output)
    assert outputs[0] != outputs[1]
    ```

    ## Limits
    State that is made anew inside the loop is left alone. So is one initial state for many independent
    sequences: the loop must show some sign of stepping through time, such as a cell, slices along the time
    axis, outputs fed back in, or a state that is detached on each pass.
    """

    code = "TL501"
    name = "lost-state-update"

    def check(self, trace: Trace) -> Iterator[Report]:
        first: dict[object, list[_Update]] = {}
        reported: set[Loop] = set()
        for update in _updates(trace):
            earlier = first.setdefault(route(update.event), [])
            for before in earlier[:3]:
                current, following = next(((a, b) for a, b in shared_loops(before.event, update.event) if a is not b), (None, None))
                if current is not None and following is not None and current.loop not in reported:
                    report = _check_passes(trace, before, update, current, following)
                    if report is not None:
                        reported.add(current.loop)
                        yield report
            earlier.append(update)


class _Update(NamedTuple):
    """One step of a recurrence: a recurrent layer's, or a helper's assignment to its own parameter."""

    event: Event
    state: Value
    new_state: Value
    inputs: tuple[Value, ...]


def _updates(trace: Trace) -> Iterator[_Update]:
    for recur in trace.of(Recur):
        if recur.loop is not None:
            yield _Update(recur, recur.state, recur.new_state, recur.forward.operands[:1])
    for store in trace.of(Store):
        if store.loop is not None and store.previous is not None and _rebinds_parameter(store):
            inputs = tuple(value for name, value in store.frame.arguments.items() if name != store.slot)
            yield _Update(store, store.previous, store.value, inputs)


def _rebinds_parameter(store: Store) -> bool:
    return store.into == "variable" and store.frame.loop is not None and store.slot in store.frame.arguments


def _origins(state: Value, depth: int = 3) -> set[object]:
    """What a state is, behind any `detach`, move or copy."""
    found: set[object] = set()
    for _, value in options(state):
        if isinstance(value, Seq) and depth:
            found.update(*(_origins(item.value, depth - 1) for item in value.items))
        elif isinstance(value, View) and value.part is None:
            found |= _origins(value.base, depth)
        elif isinstance(value, Obj) and isinstance(value.origin, Operation) and value.origin.name == "clone" and depth:
            found |= _origins(value.origin.operands[0], depth - 1)
        elif isinstance(value, Obj) and value.owner is not None and value.name is None and not isinstance(value.key, Obj) and depth and _is_initial(value.owner):
            found.add(value.owner)
        else:
            found.add(value if isinstance(value, Obj) else constant(value))
    return found


def _is_initial(state: object) -> bool:
    if not isinstance(state, Obj):
        return state is None
    return state.origin is not None and root(state).origin is not None and getattr(root(state).origin, "name", "") in tables.INITIAL_VALUES


def _check_passes(trace: Trace, before: _Update, after: _Update, current: Pass, following: Pass) -> Report | None:
    loop = current.loop
    origins = _origins(after.state)
    if not origins or origins != _origins(before.state) or any(isinstance(o, Obj) and current in passes(o.loop) for o in origins):
        return None
    if loop.frame.scope is None or not trace.possible(before.event.guard & after.event.guard):
        return None
    produced = {obj for _, obj in objects(before.new_state)}
    inputs, earlier_inputs = sources(after.inputs, loop.time), sources(before.inputs, loop.time)
    if None in origins and not _holds_none(before.event, loop):
        return None
    fed_back = any(obj.time > before.event.time - 3 and current in passes(obj.loop) for obj in inputs)
    if not (fed_back or inputs & following.members()) or _grows(after, before, inputs):
        return None
    detached = any(isinstance(v, View) and v.operation in tables.DETACHING and following in passes(v.loop) for v in sources([after.state], loop.time))
    dropped = next((s for s in trace.between(Store, before.event.time - 1) if pass_of(s, loop) is current and _rebinds_parameter(s) and s.frame is not loop.frame and s.previous is not None and (produced & sources([s.value], before.event.time - 3)) and _origins(s.previous) <= origins), None)
    carried_inside = before.event.loop is not current and before.event.loop is not None and before.event.loop.loop.time > loop.time and any(p.loop.iterable is not None and p.stands_for.name != "ONE" for p in passes(before.event.loop) if p.loop.time > loop.time)
    if isinstance(before.event, Recur):
        kinds = before.event.forward.module
        one_step = not carried_inside and getattr(tables.LAYERS.get(kinds.kind or ""), "recurrent", None) == "cell"
        if detached or fed_back or _along_time(current, earlier_inputs) or one_step:
            return _report(before, loop, dropped, None)
        if dropped is not None and not carried_inside and dropped.frame.name != "forward":
            return _report(before, loop, dropped, "the passes are parts of one sequence")
        return None
    if dropped is None or not origins <= sources([before.new_state], loop.time) | {None} or not _is_recurrence(before, origins):
        return None
    if detached or (all(map(_is_initial, origins)) and not carried_inside and (fed_back or _along_time(current, earlier_inputs) or dropped.frame.name != "forward")):
        return _report(before, loop, dropped, f"`{dropped.slot}` is meant to carry over from pass to pass")
    return None


def _is_recurrence(update: _Update, origins: set[object]) -> bool:
    """Whether the new state mixes the old one with the step's input. `mask = mask.bool()` does not."""
    mixed = sources([update.new_state], update.event.frame.loop.loop.time if update.event.frame.loop else 0)
    inputs = {obj for _, obj in objects(update.inputs)}
    if None in origins:
        calls = [obj.origin for obj in mixed if isinstance(obj.origin, Call | Forward) and obj.origin.frame is update.event.frame]
        return any(value is update.state for call in calls for value in call.arguments.values())
    return bool(mixed & inputs) and any(isinstance(obj.origin, Call | Forward) for obj in mixed if obj.time > 0)


def _holds_none(event: Event, loop: Loop) -> bool:
    """Whether the `None` comes from a variable that was set before the loop, and not from a default."""
    scope = loop.frame.scope
    state = event.state if isinstance(event, Recur) else getattr(event, "previous")
    return scope is not None and any(value is state for name, value in scope.variables.items() if name not in loop.frame.arguments)


def _grows(after: _Update, before: _Update, inputs: set[Obj]) -> bool:
    """Running the whole prefix again on each pass needs no state."""
    return any(obj.origin is not None and obj.origin.name in ("cat", "concat", "stack") and obj.time > before.event.time and any(o.time < before.event.time for _, o in objects(obj.origin.operands) if not isinstance(o, Seq)) for obj in inputs)


def _along_time(current: Pass, inputs: set[Obj]) -> bool:
    """Whether the loop cuts one tensor along another axis than the first."""
    members = current.members()
    for obj in inputs:
        keys = [key for _, key in objects(obj.key or (obj.origin.arguments.get(1) if obj.origin and obj.origin.name == "index" else None))]
        for key in keys:
            if isinstance(key, Seq) and key.kind == "tuple" and members & sources(item.value for item in key.items[1:]):
                return True
        if isinstance(obj, View) and obj.origin is not None and obj.operation in ("split", "chunk", "unbind") and any(m.owner is obj for m in members):
            return constant(obj.origin.arguments.get(1 if obj.operation == "unbind" else 2, "dim"), 0) != 0
    return False


def _report(update: _Update, loop: Loop, dropped: Store | None, condition: str | None) -> Report:
    event = update.event
    call = seen_from(event, loop)
    cause = Note(call, "gets the same state on every pass")
    story = [Note(loop, "the loop never updates the state"), cause]
    if dropped is not None:
        story.append(Note(dropped, f"rebinds only the local `{dropped.slot}`"))
    story.append(Note(event, "computes the new state"))
    message, confidence = qualified(f"the new state from `{text(call)}` never reaches the next pass, so every step starts from the initial state", condition)
    help_ = "return the new state and assign it in the loop" if dropped else "assign the new state to the variable that is passed in"
    return Report(cause, message, help_, story, confidence)
