from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from torchlint.api import (
    Call,
    Forward,
    Frame,
    Located,
    Loop,
    Note,
    Obj,
    Operation,
    Pass,
    Read,
    Recur,
    Report,
    Rule,
    Seq,
    Store,
    Trace,
    Value,
    View,
    callee,
    constant,
    dotted_name,
    given,
    is_detached,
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
    probe = ".lost_state_probe:LostStateProbe"

    def check(self, trace: Trace) -> Iterator[Report]:
        by_route: dict[object, list[_Update]] = {}
        for update in _updates(trace):
            by_route.setdefault((route(update.event), getattr(update.event, "slot", None)), []).append(update)
        reported: set[Loop] = set()
        for first, *later in by_route.values():
            for update in later[:4]:
                pair = next(((a, b) for a, b in shared_loops(first.event, update.event) if a is not b), None)
                if pair is not None and pair[0].loop not in reported:
                    report = _TwoPasses(trace, first, update, later, *pair).judge()
                    if report is not None:
                        reported.add(pair[0].loop)
                        yield report
        yield from _unused_results(trace, reported)


class _Update(NamedTuple):
    """One step of a recurrence: a recurrent layer's, or a helper's assignment to its own parameter."""

    event: Recur | Store
    state: Value
    new_state: Value
    inputs: tuple[Value, ...]


def _updates(trace: Trace) -> Iterator[_Update]:
    for recur in trace.of(Recur):
        if recur.loop is not None:
            yield _Update(recur, recur.state, recur.new_state, recur.forward.operands[:1])
    for store in trace.of(Store):
        if store.previous is not None and _rebinds_parameter(store):
            inputs = tuple(value for name, value in store.frame.arguments.items() if name != store.slot)
            yield _Update(store, store.previous, store.value, inputs)


def _rebinds_parameter(store: Store) -> bool:
    frame = store.frame
    return (
        store.into == "variable" and frame.loop is not None and frame.call is not None and store.slot in frame.arguments
    )


def _origins(state: Value | None, depth: int = 4) -> set[Obj | None]:
    """What a state is, or its parts are, behind any `detach`, move or copy."""
    found: set[Obj | None] = set()
    for _, value in options(state):
        if not isinstance(value, Obj):
            found.update([None] if constant(value, ...) is None else [])
        elif isinstance(value, Seq) and depth:
            found.update(*(_origins(item.value, depth - 1) for item in value.items))
        elif isinstance(value, View) and value.part is None:
            found |= _origins(value.base, depth)
        elif isinstance(value.origin, Operation) and value.origin.name == "clone" and depth:
            found |= _origins(value.origin.arguments.get(0), depth - 1)
        elif value.owner is not None and isinstance(constant(value.key), int) and depth:
            found |= _origins(value.owner, depth - 1)
        else:
            found.add(value)
    return found


def _is_initial(state: Obj | None) -> bool:
    return state is None or getattr(root(state).origin, "name", None) in tables.INITIAL_VALUES


class _TwoPasses:
    """The same update in two passes of one loop."""

    def __init__(
        self, trace: Trace, before: _Update, after: _Update, others: list[_Update], current: Pass, following: Pass
    ) -> None:
        self.trace, self.before, self.after = trace, before, after
        self.loop, self.current, self.following = current.loop, current, following
        origins = _origins(after.state)
        #: The parts of the state that the second pass gets unchanged.
        self.stuck = {o for o in origins & _origins(before.state) if o is None or current not in passes(o.loop)}
        self.wholly_stuck = self.stuck == origins
        self.produced = {obj for _, obj in objects(before.new_state)}
        self.others = others

    @cached_property
    def inputs(self) -> set[Obj]:
        return sources(self.after.inputs, self.loop.time)

    @cached_property
    def carried_by_inner_loop(self) -> bool:
        within = (other for other in self.others if pass_of(other.event, self.loop) is self.current)
        return any(self.produced & sources([other.state], self.loop.time) for other in within)

    def judge(self) -> Report | None:
        event = self.before.event
        if not self.stuck or self.loop.frame.scope is None or not event.guard & self.after.event.guard:
            return None
        is_cell = isinstance(event, Recur) and getattr(tables.LAYERS.get(event.forward.name), "recurrent", "") == "cell"
        if not self.wholly_stuck:
            # `h, c_new = cell(x, (h, c))`. A state that is carried on some paths only is another matter.
            pair = self.after.state
            parts = [_origins(item.value) for item in pair.items] if isinstance(pair, Seq) else []
            lost = isinstance(event, Recur) and any(part <= self.stuck for part in parts)
            return self._report(None, "a part of ") if lost and not self.carried_by_inner_loop else None
        if (None in self.stuck and not self._none_is_a_variable()) or self._prefix_grows():
            return None
        dropped = self._dropped()
        in_plain_helper = dropped is not None and dropped.frame.name != "forward" and not self.carried_by_inner_loop
        varies = not self.inputs.isdisjoint(self.following.members())
        if isinstance(event, Recur):
            if (
                self._detached()
                or self._fed_back()
                or self._along_time()
                or (is_cell and not self.carried_by_inner_loop)
            ):
                return self._report(dropped)
            return (
                self._report(dropped, condition="the passes are parts of one sequence")
                if in_plain_helper and varies
                else None
            )
        if dropped is None or not self._is_recurrence():
            return None
        stepping = in_plain_helper or (not self.carried_by_inner_loop and (self._fed_back() or self._along_time()))
        if self._detached() or (stepping and all(map(_is_initial, self.stuck))):
            return self._report(dropped, condition=f"`{dropped.slot}` is meant to carry over from pass to pass")
        return None

    def _dropped(self) -> Store | None:
        """Where a helper assigns the new state to its own parameter."""
        for store in self.trace.between(Store, self.before.event.time - 1, self.after.event.time):
            in_helper = _rebinds_parameter(store) and store.frame is not self.loop.frame
            if (
                in_helper
                and _origins(store.previous) & self.stuck
                and self.produced & sources([store.value], self.loop.time)
            ):
                return store
        return None

    def _detached(self) -> bool:
        """Whether the loop itself cuts the state's history on each pass, which only a carried state needs."""
        return any(
            store.frame is self.loop.frame
            and pass_of(store, self.loop) is self.following
            and store.previous is not None
            and _origins(store.value) == _origins(store.previous) == self.stuck
            and any(is_detached(obj) for _, obj in objects(store.contents))
            for store in self.trace.between(Store, self.before.event.time)
        )

    def _fed_back(self) -> bool:
        event = self.before.event
        return (
            event.forward.result if isinstance(event, Recur) else min(self.produced, key=lambda o: o.time, default=None)
        ) in self.inputs or any(
            obj.origin is not None and obj.origin.frame is event.frame and isinstance(obj.origin, Call | Forward)
            for obj in self.inputs
        )

    def _prefix_grows(self) -> bool:
        """Running the whole prefix again on each pass needs no state."""
        earlier = sources(self.before.inputs, self.loop.time)
        joins = (
            obj.origin for obj in self.inputs if obj.origin and obj.origin.name in ("cat", "concat", "stack", "tensor")
        )
        fed_back = self._fed_back()
        return fed_back and any(
            join.time > self.before.event.time
            and any(o in earlier and o.time < self.before.event.time for _, o in objects(join.operands))
            and not isinstance(self.before.event, Store)
            and join.frame is self.loop.frame
            for join in joins
        )

    def _along_time(self) -> bool:
        """Whether the loop cuts one tensor along another axis than the first."""
        members = self.following.members()
        for obj in self.inputs:
            origin = obj.origin
            key = origin.arguments.get(1) if origin is not None and origin.name == "index" else obj.key
            if isinstance(key, Seq) and key.kind == "tuple" and members & sources(item.value for item in key.items[1:]):
                return True
            if (
                origin is not None
                and origin.name in ("split", "chunk", "unbind")
                and any(m.owner is obj for m in members)
            ):
                return constant(origin.arguments.get(1 if origin.name == "unbind" else 2, "dim"), 0) != 0
        return False

    def _is_recurrence(self) -> bool:
        """Whether the new state mixes the old one with the step's input, as `mask = mask.bool()` does not."""
        update = self.before
        mixed = sources([update.new_state], self.loop.time)
        if None not in self.stuck:
            inputs = {obj for _, obj in objects(update.inputs) if self.current in passes(obj.loop)}
            return self.stuck <= mixed and not mixed.isdisjoint(inputs | self.current.members())
        calls = (
            obj.origin for obj in mixed if isinstance(obj.origin, Call | Forward) and obj.frame is update.event.frame
        )
        return any(value is update.state for call in calls for value in call.arguments.values())

    def _none_is_a_variable(self) -> bool:
        """Whether the `None` comes from a variable that was set before the loop, and not from a default."""
        frame = self.loop.frame
        variables = frame.scope.variables if frame.scope else {}
        return any(value is self.before.state for name, value in variables.items() if name not in frame.arguments)

    def _report(self, dropped: Store | None, part: str = "", condition: str | None = None) -> Report:
        call = seen_from(self.before.event, self.loop)
        story = [Note(dropped, f"rebinds only the local `{dropped.slot}`", "rebind")] if dropped else []
        story.append(Note(self.before.event, "computes the new state", "update"))
        return _report(call, self.loop, story, part, condition)


def _report(call: Located, loop: Loop, story: list[Note], part: str = "", condition: str | None = None) -> Report:
    cause = Note(call, "gets the same state on every pass", "call")
    message = (
        f"{part}the new state from `{text(call)}` never reaches the next pass, so every step starts from the same state"
    )
    message, confidence = qualified(message, condition)
    help_ = "return the new state, and assign it to the variable that the loop passes in"
    return Report(
        cause, message, help_, [Note(loop, "this loop does not update the state", "loop"), cause, *story], confidence
    )


def _unused_results(trace: Trace, reported: set[Loop]) -> Iterator[Report]:
    """`out, past = model(prompt)`, and then in a loop `out, present = model(token, past)`."""
    unpackings: dict[tuple[Frame, object], list[Store]] = {}
    for store in trace.of(Store):
        if store.into == "variable":
            stores = unpackings.setdefault((store.frame, store.node), [])
            if not stores or stores[0].loop is store.loop:
                stores.append(store)
    several = [stores for stores in unpackings.values() if len(stores) > 1]
    for first, inside in itertools.combinations(several[:40], 2):
        current = inside[0].loop
        if (
            current is None
            or current.loop in reported
            or current.loop.time < first[0].time
            or first[0].frame is not inside[0].frame
        ):
            continue
        for state, result in zip(first, inside, strict=True) if len(first) == len(inside) else ():
            if state.slot not in (result.slot, "_") and _is_ignored_successor(trace, state, result, current):
                story = [
                    Note(state, f"`{state.slot}` is set here, once"),
                    Note(result, f"`{result.slot}` is never used"),
                ]
                yield _report(
                    given(result), current.loop, story, condition=f"`{result.slot}` is the next `{state.slot}`"
                )


def _is_ignored_successor(trace: Trace, state: Store, result: Store, current: Pass) -> bool:
    new, old = ({obj for _, obj in objects(store.value)} for store in (result, state))
    same_callee = (dotted_name(callee(given(state))) or 0) == dotted_name(callee(given(result)))
    if not old or not same_callee or not old <= sources([result.value], current.loop.time):
        return False
    later = trace.between(Store, result.time)
    fed_back = any(
        s.loop is current and s.node is result.node and s.slot != result.slot and s.previous for s in trace.of(Store)
    )
    used = any(obj in new for event in trace.between(Read, result.time) for _, obj in objects(event.operands))
    kept = any(s.slot == state.slot or any(obj in new for _, obj in objects(s.contents)) for s in later)
    return fed_back and not used and not kept
