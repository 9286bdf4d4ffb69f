"""The calls of modules' methods that something happens in, and what their callers can decide."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torchlint._engine.events import Computation, Event, Frame, Operation, Pass, self_of
from torchlint._engine.guards import Guard, Unknown
from torchlint._engine.method_order import CONSTRUCTORS
from torchlint._engine.values import Dict, Obj, Seq, Value, candidates, constant
from torchlint._facts.conditions import tested
from torchlint._facts.containment import Containment
from torchlint._facts.graph import sources
from torchlint._facts.places import Located, Place, call_chain, dotted_name
from torchlint._models.events import Forward
from torchlint._models.tables import MODULE, SEQUENCES


@dataclass(frozen=True)
class MethodCall:
    """One call of a method of a module."""

    module: Obj
    name: str
    definition: Place

    def encloses(self, located: Located) -> bool:
        return self.definition.frame in located.frame.stack()

    def calls_leading_to(self, located: Located) -> list[Place]:
        """The calls from the method down to a place, outermost first."""
        return [place for place in [*call_chain(located)][:0:-1] if self.encloses(place)]

    def may_skip(self, event: Event) -> bool:
        """Whether another call of the method may do without the event."""
        scope = self.definition.frame.scope
        is_decided = any(frame.decided and self.definition.frame in frame.stack() for frame in event.frame.stack())
        return is_decided or (scope is not None and event.guard is not scope.birth)


def module_methods(located: Located) -> list[MethodCall]:
    """The calls of modules' methods that are under way at a place, innermost first."""
    return [
        MethodCall(module, frame.name, Place(frame, frame.function.node))
        for frame in located.frame.stack()
        if frame.function is not None and (module := self_of(frame)) is not None and MODULE in module.roles
    ]


class ModelCall(NamedTuple):
    """A run of a model, with its inputs."""

    place: Located
    model: Obj
    inputs: list[Value]
    #: The loop pass that it is made in.
    loop: Pass | None

    def is_on_new_data(self) -> bool:
        """Whether an input comes from the iterable of its loop, or is fetched or drawn in that loop."""
        start = self.loop.loop.time if self.loop is not None else 0
        behind = sources(self.inputs, start)
        made = (obj for obj in behind if obj.time > start and obj.owner is None and not isinstance(obj, Seq | Dict))
        is_a_member = self.loop is not None and not behind.isdisjoint(self.loop.members())
        return is_a_member or any(not isinstance(obj.origin, Operation) for obj in made)


def model_call(containment: Containment, run: Computation, layer: Obj) -> ModelCall:
    """The outermost call of a model that the run of a layer is a part of."""
    for method in reversed(module_methods(run)):
        frame = method.definition.frame
        if method.name == "forward" and frame.caller is not None and frame.call is not None:
            return ModelCall(
                Place(frame.caller, frame.call), method.module, [*frame.arguments.values()][1:], frame.loop
            )
    first = run  # the layers of a `Sequential` all run at the place where it is called
    while isinstance(earlier := next((obj.origin for obj in candidates(first.operands)), None), Forward):
        if (earlier.node, earlier.frame, earlier.loop) != (run.node, run.frame, run.loop):
            break
        first = earlier
    sequences = [obj for obj in containment.ancestors(layer) if obj.kind in SEQUENCES]
    return ModelCall(run, sequences[-1] if sequences else layer, first.arguments.values(), run.loop)


def is_set_for_each_call(value: Obj, event: Event) -> bool:
    """Whether an unseen caller passes the value in, the call computes it, or its class changes it between calls."""
    is_computed = value.origin is not None and value.origin.name != "float" and value.frame in event.frame.stack()
    return is_computed or _is_a_switch(value, event)


def is_under_a_switch(event: Event) -> bool:
    """Whether something that this trace does not decide can turn it off for a call, as `test=True` would."""
    if any(frame.name == "forward" and frame.pruned and _has_a_flag(frame) for frame in event.frame.stack()):
        return True  # the method is also analysed on its own, with the flag unknown
    flags = (obj for unknown in _questions(event.guard) if unknown.question == "truth" for obj in tested(unknown))
    return any(_is_a_switch(flag, event) for flag in flags) or _is_left_to_a_caller(event)


def _questions(guard: Guard) -> Iterator[Unknown]:
    for unknown in guard.unknowns():
        yield from _questions(unknown.definition()) if unknown.definition is not None else (unknown,)


def _is_left_to_a_caller(event: Event) -> bool:
    """Whether the root is a helper of a method that tests the mode."""
    for root in module_methods(event)[-1:]:
        methods = root.module.cls.methods.values() if root.module.cls and root.definition.frame.call is None else ()
        return any({root.name, "training"} <= each.summary.self_reads for each in methods if root.name != "forward")
    return False


def _has_a_flag(frame: Frame) -> bool:
    return any(isinstance(constant(value), bool) for value in frame.arguments.values())


def _is_a_switch(value: Obj, event: Event) -> bool:
    if value.owner is not None and value.owner.cls is not None:
        methods = (method for name, method in value.owner.cls.methods.items() if name not in CONSTRUCTORS)
        return any(value.name in method.summary.self_writes for method in methods)
    roots = (frame for frame in event.frame.stack() if frame.function is not None and frame.call is None)
    return any(value in candidates(root.arguments.values()) for root in roots)


def is_the_initial_mode(flag: Value) -> bool:
    """Whether it is `self.training` as a constructor copied it. That is True, and the copy stays so."""
    if not isinstance(flag, Obj) or flag.owner is not None:
        return False
    return flag.frame.name in CONSTRUCTORS and (dotted_name(flag) or "").endswith(".training")
