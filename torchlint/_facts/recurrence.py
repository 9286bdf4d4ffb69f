"""State that a loop passes to a step again and again."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from torchlint._engine.containers import flatten
from torchlint._engine.events import Call, Computation, Pass, Store, passes
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.losses import FROM_LIMITS
from torchlint._engine.values import Obj, Seq, Value, candidates, constant, options
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.conditions import tested
from torchlint._facts.graph import is_detached, sources
from torchlint._facts.places import callee, dotted_name, given, pass_of, route, shared_loops
from torchlint._facts.recurrent_steps import (
    RecurrentStep,
    cut_out_of_sight,
    origins,
    rebinds_a_parameter,
    recurrent_steps,
)
from torchlint._facts.step_inputs import StepInputs, time_cut_of
from torchlint._models import tables
from torchlint._models.events import Forward, Rebind, Recur, Write
from torchlint._models.recurrent import (
    further_arguments,
    in_a_source_loop,
    is_made_as_a_state,
    is_zeros,
    unseen_call_behind,
)
from torchlint._models.tensors import View, root
from torchlint._syntax import ir
from torchlint._syntax.walk import walk

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace


def stuck_states(trace: Trace) -> Iterator[StuckState]:
    """Each step that gets some of the same state, or a blank one, in two passes of a loop of the source."""
    by_route: dict[object, list[RecurrentStep]] = {}
    for update in trace.shared(_steps):
        by_route.setdefault((update.kind, route(update.event), update.slot), []).append(update)
    for first, *later in by_route.values():
        loops = set()
        for update in later:
            pair = next(
                ((one, other) for one, other in shared_loops(first.event, update.event) if one is not other), None
            )
            if pair is not None and pair[0].loop not in loops and in_a_source_loop(pair[0]):
                loops.add(pair[0].loop)
                state = StuckState(trace, first, update, later, *pair)
                yield from [state] if state.parts or state.is_blank() else []


def _steps(trace: Trace) -> list[RecurrentStep]:
    return [*recurrent_steps(trace)]


def _as_one_tensor(state: Value) -> Guard:
    """Where code asks if a state is a tensor or a tuple, as a recursive `detach` does: the paths for a tensor."""
    single = any_of(when for when, value in options(state) if not isinstance(value, Seq))
    questions = [*single.unknowns()]
    asks_for_the_type = all(
        each.question == "isinstance" or any(obj.origin and obj.origin.name == "type" for obj in tested(each))
        for each in questions
    )
    return single if questions and asks_for_the_type else ALWAYS


def _mixed_into(values: Iterable[Value], since: int) -> set[Obj]:
    """As `sources`, but without the tensors of which only the shape, the type or the device was used."""
    found, pending = set(), [*candidates(values)]
    while pending:
        if (obj := pending.pop()) not in found:
            found.add(obj)
            whole = obj.base if isinstance(obj, View) else obj.owner if obj.name is None else None
            operands = obj.origin.operands if obj.origin is not None and obj.time >= since else ()
            pending += candidates([whole, *operands, *(item.value for item in getattr(obj, "items", ()))])
    return found


def _is_zeros(state: Obj | None) -> bool:
    return state is None or is_zeros(state)


def _cuts_a_graph(expression: ir.Expr) -> bool:
    return any(isinstance(part, ir.Attribute) and part.name in ("detach", "data") for part in walk([expression]))


def _reads_its_target(store: Store) -> bool:
    return any(getattr(node, "name", None) == store.slot for node in walk([given(store).node]))


class StuckState:
    """The same step in two passes of one loop."""

    def __init__(
        self,
        trace: Trace,
        before: RecurrentStep,
        after: RecurrentStep,
        later: list[RecurrentStep],
        current: Pass,
        following: Pass,
    ) -> None:
        self._trace, self._before, self._after, self._later = trace, before, after, later
        self._current, self._following = current, following
        self._produced = {*candidates(flatten([before.new_state]) if before.kind == "cell" else [before.new_state])}
        self.kind, self.step, self.loop = before.kind, before.event, current.loop
        self.inputs = StepInputs(trace, before, after, current, following)
        self._as_one_tensor = _as_one_tensor(before.state) & _as_one_tensor(after.state) or ALWAYS
        self.path = before.event.guard & after.event.guard & self._as_one_tensor
        behind = self._origins(after.state)
        #: What the second pass gets unchanged. A loader's batch is the same in every epoch too, but is no state.
        self.parts = {
            part
            for part in behind & self._origins(before.state)
            if (part is None and self._none_is_a_variable())
            or (part and current not in passes(part.loop) and (part.owner is None or part.name or part.key))
        }
        self.is_whole = self.parts == behind

    def _origins(self, state: Value | None) -> set[Obj | None]:
        return origins(self._trace, state, self._as_one_tensor)

    def _none_is_a_variable(self) -> bool:
        """Whether the `None` comes from a variable that was set before the loop, and not from a default."""
        frame = self.loop.frame
        variables = frame.scope.variables if frame.scope else {}
        if any(value is self._before.state for name, value in variables.items() if name not in frame.arguments):
            return True
        return any(value is self._after.state for value in self._cut_with_no_store())

    def is_blank(self) -> bool:
        """Whether one layer or cell gets no state, or new zeros, on both passes of the loop right around it."""
        before, after = self._before, self._after
        if (
            self.kind not in ("layer", "cell")
            or self.step.loop is not self._current
            or before.module is not after.module
            or self._loops_over_layers()
        ):
            return False
        states = self._origins(before.state) | self._origins(after.state)
        is_filled = any(write.operands for state in states if state for write in self._trace.flow.writes(state))
        return bool(states) and all(map(_is_zeros, states)) and not is_filled

    @cached_property
    def ignored_argument(self) -> str | None:
        """The parameter of a function around the step in which the loop does pass the new state back."""
        new_state, after = self._before.new_state, self._after
        for frame in after.event.frame.stack():
            for name, value in frame.arguments.items() if frame.loop is self._following else ():
                is_the_new_state = self._origins(value) == self._origins(new_state) != self._origins(after.inputs[0])
                if is_the_new_state and self._produced & sources([value], self.step.time):
                    return name
        return None

    def is_handed_on(self) -> Answer:
        """Whether the layer or cell goes on from the new state elsewhere, on any path, or code past a limit may."""
        trace, before, produced = self._trace, self._before, self._produced
        if self.kind == "cell":
            frames = {event.frame for event in trace.between(Computation, self.step.time)} - {self.step.frame}
            calls = (frame for frame in frames if frame.function is self.step.frame.function)
            states = [frame.arguments[str(before.slot)] for frame in calls]
        else:
            states = [recur.state for recur in trace.between(Recur, self.step.time)]
        doubts = trace.losses.doubts(produced, self.step.time, math.inf, None)
        limits = tuple(Doubt(ALWAYS, loss) for _, loss, _ in doubts if loss and loss.kind in FROM_LIMITS)
        return Answer(ALWAYS if produced & sources(states, self.step.time) else NEVER, limits)

    def is_updated_in_place(self) -> Answer:
        """Whether the state gets new values between the two steps: by `copy_`, or as a list by `state[i] = new`."""
        start, end, parts = self.step.time, self._after.event.time, [*filter(None, self.parts)]
        writes: list[Write | Rebind] = [
            *self._trace.between(Write, start, end),
            *self._trace.between(Rebind, start, end),
        ]
        seen = any_of(
            write.guard for write in writes if write.operands and self._origins(root(write.target)) & self.parts
        )
        doubts = self._trace.losses.doubts(parts, start, end, None)
        limits = (doubt for doubt in doubts if doubt.loss and doubt.loss.kind in FROM_LIMITS)
        stores = (store for store in self._trace.between(Store, start, end) if store.into != "attribute")
        return Answer(seen | any_of(store.guard for store in stores if store.holder in parts), (*limits,))

    def loses_a_member(self) -> bool:
        """Whether one member of a pair such as `(h, c)` is stuck on all paths."""
        pair = self._after.state
        return isinstance(pair, Seq) and any(self._origins(item.value) <= self.parts for item in pair.items)

    def carries_a_member(self) -> bool:
        """Whether another member of the pair comes from the step before."""
        return not self._produced.isdisjoint(self._origins(self._after.state))

    def is_initial(self) -> bool:
        return all(
            _is_zeros(p) or (p and getattr(root(p).origin, "name", "") in tables.INITIAL_VALUES) for p in self.parts
        )

    def is_a_first_state(self) -> bool:
        """Whether it is zeros or `None`, or comes from a call such as `model.init_hidden(8)`."""
        return all(part is None or is_zeros(part) or is_made_as_a_state(part) for part in self.parts)

    def is_marked_as_a_state(self) -> bool:
        """Whether the name of the argument, or of the call that made it, is customary for a recurrent state."""
        return self._after.is_named or any(part is not None and is_made_as_a_state(part) for part in self.parts)

    @cached_property
    def dropped_results(self) -> list[Store]:
        """Where the members of an unseen model's result, after the first, go into variables that are never read."""
        flow = self._trace.flow
        return [
            store
            for store in self._trace.between(Store, self.step.time, self._after.event.time)
            if store.into == "variable" and isinstance(member := store.value, Obj) and member.owner is not None
            if unseen_call_behind(member) is self.step and (constant(member.key) or member.owner.owner is not None)
            if not member.attrs and not flow.readers(member) and len(flow.stores(member)) == 1
        ]

    def names_the_dropped_state(self) -> bool:
        """Whether a dropped result is called the new or the next one."""
        return any({"new", "next"} & {*str(store.slot).split("_")} for store in self.dropped_results)

    def carries_another_argument(self) -> bool:
        """Whether an unseen model gets a result of the step before beside its input. That is its state, then."""
        call = self._after.event
        others = further_arguments(call) if isinstance(call, Call | Forward) else ()
        return any(not self._produced.isdisjoint(self._origins(value)) for _, value, _ in others)

    def is_the_same_model(self) -> bool:
        return self._before.module is self._after.module

    def is_a_stack_of_layers(self) -> bool:
        """Whether the passes go through depth: each has another layer, or runs the whole sequence of the one before."""
        one, other = ({*candidates([step.module])} for step in (self._before, self._after))
        if one.isdisjoint(other) or self._loops_over_layers():
            return True
        layers = (tables.LAYERS.get(module.kind or "") for module in one)
        is_a_cell = any(layer is not None and layer.recurrent == "cell" for layer in layers)
        return not is_a_cell and self.inputs.time_cut() is None and self.inputs.refines_its_output()

    def _loops_over_layers(self) -> bool:
        """Whether the loop's element is the layer, or holds it. A list may well have one layer twice."""
        layers, members = candidates([self._before.module]), self._current.members()
        return any(not members.isdisjoint(self._trace.containment.ever_held_by(layer)) for layer in layers)

    def is_carried_by_an_inner_loop(self) -> bool:
        within = (other for other in self._later if pass_of(other.event, self.loop) is self._current)
        return any(self._produced & sources([other.state], self.loop.time) for other in within)

    @cached_property
    def rebinding(self) -> Store | None:
        """Where a helper assigns the new state to its own parameter."""
        for store in filter(
            rebinds_a_parameter, self._trace.between(Store, self.step.time - 1, self._after.event.time)
        ):
            held_the_state = store.frame is not self.loop.frame and self._origins(store.previous) & self.parts
            if held_the_state and self._produced & sources([store.value], self.loop.time):
                return store
        return None

    def is_dropped_by_a_helper(self) -> bool:
        """False for a module's `forward`, which often takes an initial state and keeps the last one to itself."""
        return self.rebinding is not None and self.rebinding.frame.name != "forward"

    def _stored_again(self) -> Iterator[Store]:
        """Where the loop's second pass assigns the stuck state to a name."""
        for store in self._trace.between(Store, self.step.time):
            is_the_loops = store.frame is self.loop.frame and pass_of(store, self.loop) is self._following
            if is_the_loops and self._origins(store.value) == self.parts:
                yield store

    def is_detached_in_each_pass(self) -> bool:
        """Whether the loop cuts the state from its graph, which only a state that is carried over has.

        A weight or an encoding has one too, so `fixed = features.detach()` is no sign, where `h = h.detach()` is.
        """
        if any(self._origins(value) == self.parts for value in self._cut_with_no_store()):
            return True
        stores = (store for store in self._stored_again() if self._origins(store.previous) == self.parts)
        cuts = (store for store in stores if any(map(is_detached, candidates(store.contents))))
        return any(self.is_a_first_state() or self.is_marked_as_a_state() or _reads_its_target(cut) for cut in cuts)

    def _cut_with_no_store(self) -> Iterator[Value]:
        """The loop's variables that get `detach_()`, or that would be detached if they were not `None`."""
        variables = self.loop.frame.scope.variables if self.loop.frame.scope else {}
        for node in walk(self.loop.node.body if isinstance(self.loop.node, ir.For | ir.While) else ()):
            if isinstance(node, ir.Attribute) and node.name == "detach_" and isinstance(node.value, ir.Name):
                yield from filter(None, [variables.get(node.value.name)])
            elif isinstance(node, ir.Assign) and _cuts_a_graph(node.value):
                values = (variables.get(target.name) for target in node.targets if isinstance(target, ir.Name))
                yield from (value for value in values if value and constant(value, ...) is None)

    def is_cut_out_of_sight(self) -> bool:
        """Whether the loop puts the state through an unknown function, as `state = model.repackage(state)` does."""
        cut = self._trace.shared(cut_out_of_sight)
        return any(store.value in cut for store in self._stored_again())

    def is_reset(self) -> bool:
        """Whether the loop puts the old state in the new one's place, or starts from it by name: `h = h0`."""
        copies = (
            store for store in self._trace.between(Store, self.loop.time, self.step.time) if store.previous is None
        )
        plain = (store for store in copies if isinstance(given(store).node, ir.Name) and store.into == "variable")
        if any(self._origins(store.value) == self.parts and self._gets_the_new_state(store) for store in plain):
            return True
        return any(self._produced.intersection(candidates([store.previous])) for store in self._stored_again())

    def _gets_the_new_state(self, variable: Store) -> bool:
        stores = (store for obj in self._produced for store in self._trace.flow.stores(obj))
        return any((store.frame, store.slot) == (variable.frame, variable.slot) for store in stores)

    def is_a_layers_result(self) -> bool:
        """Whether a helper only passes on what a recurrent layer gave, so that the layer's own step decides."""
        results = {obj for recur in self._trace.of(Recur) for obj in candidates([recur.new_state])}
        return not results.isdisjoint(self._produced)

    def is_advanced_by_a_module(self) -> bool:
        """Whether the new state comes straight from a layer, or a method, that is given the old one."""
        calls = ((obj.owner or obj).origin for obj in candidates([self._after.new_state]))
        steps = (call for call in calls if isinstance(call, Forward) or (isinstance(call, Call) and call.receiver))
        return any(self._after.state in step.arguments.values() for step in steps)

    def mixes_state_with_input(self) -> bool:
        """Whether the new state is computed from the values of both, which padding or resizing is not."""
        update, since = self._after, self.loop.time
        mixed = _mixed_into([update.new_state], since)
        if None in self.parts:
            calls = (obj.origin for obj in mixed if isinstance(obj.origin, Call | Forward))
            return any(value is update.state for call in calls for value in call.arguments.values())
        varying = {obj for obj in candidates(update.inputs) if obj.time > since and obj.cls is None}
        return self.parts <= mixed and not mixed.isdisjoint(varying - self.parts)


def cells_without_memory(trace: Trace) -> Iterator[tuple[Store, Obj]]:
    """Where a loop stores a module's mix of a slice in time with zeros that it never replaces, and those zeros."""
    for store in trace.of(Store):
        current, result = store.loop, store.value
        if current is None or current.loop.frame is not store.frame or not isinstance(result, Obj):
            continue
        is_a_modules = result.frame.caller is store.frame and result.frame.name == "forward"
        for state in filter(_is_zeros, candidates(result.frame.arguments.values())) if is_a_modules else ():
            since = current.loop.time
            mixed = sources([result], since)
            layers = (obj.origin for obj in mixed if isinstance(obj.origin, Forward))
            is_blank = state.time < since and not any(write.operands for write in trace.flow.writes(state))
            if is_blank and any(state in sources(layer.operands, since) for layer in layers):
                replaced = candidates(
                    each.previous for each in trace.between(Store, since) if each.frame is store.frame
                )
                yield from [(store, state)] if time_cut_of(current, mixed) and state not in replaced else []


def unused_successors(trace: Trace) -> Iterator[tuple[Store, Store]]:
    """`out, past = model(prompt)`, and in a loop `out, present = model(f(out), past)`: the stores of both states."""
    unpackings: dict[tuple[object, object], list[Store]] = {}
    for store in trace.of(Store):
        if store.into == "variable":
            stores = unpackings.setdefault((store.frame, store.node), [])
            stores += [store] if not stores or stores[0].loop is store.loop else []
    latest: dict[object, list[Store]] = {}
    for inside in (stores for stores in unpackings.values() if len(stores) > 1):
        name, current = dotted_name(callee(given(inside[0]))), inside[0].loop
        first = latest.get(call := (inside[0].frame, name, len(inside)))
        latest[call] = inside
        if name and first and current and first[0].time < current.loop.time:
            inputs = sources([inside[0].value], current.loop.time)
            pairs = [
                pair for pair in zip(first, inside, strict=True) if inputs.intersection(candidates([pair[0].value]))
            ]
            for old, new in pairs if any(old.slot == new.slot for old, new in pairs) else ():
                later = trace.between(Store, new.time)
                is_used = any(
                    use.time > new.time
                    for obj in candidates([new.value])
                    for use in (*trace.flow.readers(obj), *trace.flow.stores(obj))
                )
                if new.slot not in (old.slot, "_") and not is_used and all(store.slot != old.slot for store in later):
                    yield old, new
