"""The places where a state may be turned into the next one, and what a state is behind its copies."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from torchlint._engine.events import Call, Computation, Frame, Operation, Store
from torchlint._engine.guards import ALWAYS, Guard
from torchlint._engine.values import Dict, Obj, Seq, Value, candidates, constant, only, options
from torchlint._facts.graph import function_of, sources
from torchlint._models import tables
from torchlint._models.events import Forward, Recur
from torchlint._models.recurrent import (
    ZEROS,
    further_arguments,
    in_a_source_loop,
    is_named_as_a_state,
    unseen_call_behind,
)
from torchlint._models.tensors import View, root

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

_RESETS = re.compile("init|reset|zero|clear", re.IGNORECASE)


class RecurrentStep(NamedTuple):
    """One step of what may be a recurrence."""

    #: A recurrent layer of torch's; a helper's assignment to its own parameter; the first use of the state in a
    #: handwritten cell; or a call of a model out of sight, whose result has several members.
    kind: Literal["layer", "helper", "cell", "unseen"]
    event: Recur | Store | Computation
    state: Value
    new_state: Value
    inputs: tuple[Value, ...]
    #: What the next input may be computed from, and the layer or the model.
    output: Value | None = None
    module: Value | None = None
    #: Which of the step's arguments the state is, and whether it is named as one.
    slot: object = None
    is_named: bool = False


def recurrent_steps(trace: Trace) -> Iterator[RecurrentStep]:
    for recur in trace.of(Recur):
        if recur.loop is not None:
            inputs, result, layer = recur.forward.operands[:1], recur.forward.result, recur.forward.module
            yield RecurrentStep("layer", recur, recur.state, recur.new_state, inputs, result, layer)
    yield from _handwritten_cells(trace)
    unpacked: dict[Call | Forward, None] = {}
    for store in trace.of(Store):
        if store.previous is not None and rebinds_a_parameter(store):
            inputs = tuple(value for name, value in store.frame.arguments.items() if name != store.slot)
            yield RecurrentStep("helper", store, store.previous, store.value, inputs, slot=store.slot)
        member = store.value
        if type(member) is Obj and member.key is not None and in_a_source_loop(store.loop):
            call = unseen_call_behind(member)
            unpacked.update({call: None} if call is not None and call.loop is store.loop else {})
    for call in unpacked:
        model = call.module if isinstance(call, Forward) else call.callee
        for slot, state, is_named in further_arguments(call):
            if not isinstance(only(state), Dict) and slot != "past_key_values":  # caches are updated in place
                inputs = tuple(call.arguments.values()[:1])
                yield RecurrentStep("unseen", call, state, call.result, inputs, call.result, model, slot, is_named)


def rebinds_a_parameter(store: Store) -> bool:
    frame = store.frame
    return store.into == "variable" and frame.loop is not None and bool(frame.call) and store.slot in frame.arguments


def _handwritten_cells(trace: Trace) -> Iterator[RecurrentStep]:
    """The calls that are given zeros, or take them in place of None, and use them as a cell uses its state."""
    seen: set[Frame] = set()
    for made in trace.computing(sorted(ZEROS)):
        for use in _uses(trace, made.result):
            frame = use.frame
            if frame not in seen and frame.call and use.loop is frame.loop and in_a_source_loop(frame.loop):
                seen.add(frame)
                yield from _as_a_cell(trace, use, made)


def _uses(trace: Trace, tensor: Obj) -> Iterator[Computation]:
    """The computations that are given a tensor, or a view of all of it."""
    for reader in trace.flow.readers(tensor):
        if isinstance(reader, Computation) and not isinstance(reader.result, View):
            yield reader
        elif isinstance(reader, Computation) and isinstance(reader.result, View) and reader.result.part is None:
            yield from _uses(trace, reader.result)


def _as_a_cell(trace: Trace, use: Computation, made: Computation) -> Iterator[RecurrentStep]:
    frame, zeros = use.frame, made.result
    is_a_default = frame in made.frame.stack()
    for name, state in frame.arguments.items():
        behind = origins(trace, state)
        if behind == {None} if is_a_default else zeros in behind:
            results = tuple(value for _, value in frame.returns)
            others = [value for other, value in frame.arguments.items() if other != name]
            module = next((obj for obj in candidates(others[:1]) if obj.cls is not None), None)
            blank = {zeros} | {obj for obj in behind if obj is not None}
            is_named = is_named_as_a_state(name)
            if len(results) == 1 and _mixes_in(sources(results, use.time), blank, use, is_named):
                inputs = tuple(value for value in others if only(value) is not module)
                yield RecurrentStep("cell", use, state, results[0], inputs, results[0], module, name, is_named)
                return


def _mixes_in(computed: set[Obj], state: set[Obj], first: Computation, is_named: bool) -> bool:
    """Whether the state goes through a layer, and is named as one or is scaled by a gate that it helped to set."""
    made = [obj.origin for obj in computed if obj.origin is not None and obj.origin.time >= first.time]
    if any(isinstance(each, Forward) and getattr(tables.LAYERS.get(each.name), "recurrent", None) for each in made):
        return False

    def takes_the_state(event: Computation) -> bool:
        return not state.isdisjoint(sources(event.operands, first.time))

    layers = {each.result for each in made if _is_a_layer(each) and takes_the_state(each)}
    if not layers or is_named:
        return bool(layers)
    gates = {e.result for e in made if function_of(e) == "sigmoid" and layers & sources(e.operands, first.time)}
    zeros = (obj for obj in computed if obj.origin and obj.origin.name in ZEROS and obj.frame is first.frame)
    kept = state.union(zeros)  # the second of a pair
    products = (
        each for each in made if each.name == "mul" and not kept.isdisjoint(map(root, candidates(each.operands)))
    )
    return any(gates & sources(product.operands, first.time) for product in products)


def _is_a_layer(event: Computation) -> bool:
    return event.name in tables.LAYERS or (isinstance(event, Operation) and event.name in tables.AUTOCAST_OPERATIONS)


def origins(trace: Trace, state: Value | None, guard: Guard = ALWAYS) -> set[Obj | None]:
    """What a state is, or its parts are, behind any `detach`, move or copy."""
    found: set[Obj | None] = set()
    seen, pending = set(), [(state, False)]
    while pending:
        current, is_repacked = pending.pop()
        for _, value in options(current, guard):
            if not isinstance(value, Obj) or value in seen:
                found.update([None] if constant(value, ...) is None else [])
            elif isinstance(value, Seq):
                pending += ((item.value, True) for item in value.items)
            elif isinstance(value, View) and value.part is None:
                pending.append((value.base, is_repacked))
            elif (isinstance(value.origin, Operation) and value.origin.name == "clone") or (
                isinstance(value.origin, Call) and value in trace.shared(cut_out_of_sight)
            ):
                pending.append((value.origin.arguments.get(0), is_repacked))
            elif value.owner is not None and _is_a_member(value, is_repacked):
                pending.append((value.owner, False))
            else:
                found.add(value)
            seen.add(value)
    return found


def _is_a_member(part: Obj, is_repacked: bool) -> bool:
    """Whether it is `state[0]`, or the `h` of `tuple(h.detach() for h in state)`."""
    if isinstance(part.owner, Seq) and part.owner.open:
        return False  # it is a member that the list has lost, and none of those that it lists in the end
    return isinstance(constant(part.key), int) or (is_repacked and part.name is None and part.key is None)


def cut_out_of_sight(trace: Trace) -> set[Obj]:
    """The results of `state = repackage(state)`: an unknown function of one value, which the result replaces."""
    found = set()
    for store in trace.of(Store):
        result = store.value
        if store.previous is not None and type(result) is Obj and isinstance(call := result.origin, Call):
            given = call.arguments.values()
            is_a_cut = len(given) == 1 and not call.skipped and not _RESETS.search(call.name) and call.name
            if is_a_cut and {*candidates(given)} == {*candidates([store.previous])} != set():
                found.add(result)
    return found
