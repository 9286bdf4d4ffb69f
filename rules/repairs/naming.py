"""What the user's code calls an object at a place, and where it mentions a name."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.api import Event, Frame, Obj, Store, Trace, only, self_of
from torchlint.fixes import Code

LOOPS = ("For", "While")
MAX_ATTRIBUTES = 2


def name_for(trace: Trace, obj: Obj, frame: Frame, time: int, depth: int = MAX_ATTRIBUTES) -> str | None:
    """An expression that surely gives `obj` in a frame from a time on, such as "model" or "self.loader.sampler"."""
    variables = dict(_steady_variables(trace, frame, time))
    paths = list(variables.items())
    for _ in range(depth + 1):
        if found := next((name for name, held in paths if held is obj), None):
            return found
        paths = [
            (f"{name}.{slot}", part)
            for name, held in paths
            for slot, value in held.attrs.items()
            if isinstance(slot, str) and slot.isidentifier() and isinstance(part := only(value), Obj)
            if _is_an_attribute(held, slot) and (part.time <= time or part.owner is held)
        ]
    return None


def _is_an_attribute(holder: Obj, slot: str) -> bool:
    """The models keep a library object's arguments under their names, whether or not the object does."""
    return holder.kind is None or (holder.kind.endswith(".DataLoader") and slot in ("sampler", "batch_sampler"))


def _steady_variables(trace: Trace, frame: Frame, time: int) -> Iterator[tuple[str, Obj]]:
    """The variables that are set by a time, and hold one object from then until the frame ends."""
    stores = [store for store in trace.of(Store) if store.into == "variable" and store.frame is frame]
    for name, value in frame.scope.variables.items() if frame.scope else ():
        obj = only(value)
        own = [store for store in stores if store.slot == name]
        earlier = next((store.value for store in reversed(own) if store.time < time), frame.arguments.get(str(name)))
        held = [earlier, *(store.value for store in own if store.time >= time)]
        if isinstance(name, str) and isinstance(obj, Obj) and all(only(each) is obj for each in held):
            yield name, obj


def self_name(frame: Frame) -> str | None:
    return next(iter(frame.arguments)) if self_of(frame) is not None else None


def is_plain(code: Code | None) -> bool:
    """Whether it can be evaluated again, or elsewhere, at no cost: `a`, `a.b` or `a["b"]`."""
    plain = ("Name", "Attribute", "Subscript", "SimpleString", "Integer")
    return code is not None and all(part.kind in plain for part in code.within())


def scope_of(code: Code) -> Code:
    return next(around for around in code.around() if around.kind in ("FunctionDef", "Module"))


def variables_in(code: Code) -> Iterator[Code]:
    for part in code.within():
        if part.kind == "Name" and (part.parent is None or part.parent.part("attr") != part):
            yield part


def is_mentioned_after(name: str, statement: Code) -> bool:
    return any(each.text == name and statement.is_before(each) for each in variables_in(scope_of(statement)))


def is_local(name: str, event: Event) -> bool:
    """Assigning to any other name would hide it from the rest of the function."""
    if event.frame.function is None or name in event.frame.arguments:
        return True
    return event.frame.scope is not None and name in event.frame.scope.variables


def is_rebound_between(trace: Trace, code: Code, first: Event, last: Event) -> bool:
    """Whether the code may mean something else at one event than at the other."""
    names = {part.text for part in code.within() if part.kind == "Name"}
    return any(store.into != "append" and store.slot in names for store in trace.between(Store, first.time, last.time))
