"""Where things happen, and the user's own words for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from torchlint._core.torch_version import Target
from torchlint._engine.events import Event, Frame, Loop, Pass, Store, passes
from torchlint._engine.values import Obj, only
from torchlint._project.modules import ProjectModule
from torchlint._syntax import ir

MAX_TEXT = 60


class Located(Protocol):
    """An event, an object, a loop or a place."""

    @property
    def frame(self) -> Frame: ...

    @property
    def node(self) -> ir.Node: ...


class Place(NamedTuple):
    """A spot of the source, in one run of its function."""

    frame: Frame
    node: ir.Node


def site(located: Located) -> tuple[ProjectModule, int]:
    """Equal for all that happens at one spot of the source."""
    return located.frame.module, located.node.id


def target_torch(located: Located) -> Target:
    """The torch that the checked file's project runs on."""
    return located.frame.module.project.torch


def call_chain(located: Located) -> Iterator[Place]:
    """The place itself, and then each call that led to it."""
    yield Place(located.frame, located.node)
    for frame in located.frame.stack():
        if frame.caller is not None and frame.call is not None:
            yield Place(frame.caller, frame.call)


def route(located: Located) -> tuple[tuple[ProjectModule, int], ...]:
    """Equal for all that happens at one spot, reached through the same calls."""
    return tuple(site(place) for place in call_chain(located))


def seen_from(located: Located, other: Located) -> Place:
    """The place in the innermost function that both happen in: the place itself, or a call that leads to it."""
    functions = {(frame.module, frame.function and frame.function.node) for frame in other.frame.stack()}
    for place in call_chain(located):
        if (place.frame.module, place.frame.function and place.frame.function.node) in functions:
            return place
    return Place(located.frame, located.node)


def text(located: Located) -> str:
    """The source at a place, on one line and cut to a readable length."""
    source, words = located.frame.module.source, _spelled(located.node)
    if words is None or words not in source.text:
        words = " ".join(source.excerpt(located.node.id).split())
    words = words.replace("( ", "(").replace(", )", ")").replace(" )", ")")  # where a call was spread over lines
    return words if len(words) <= MAX_TEXT else words[: MAX_TEXT - 3] + "..."


def _spelled(node: ir.Node) -> str | None:
    """The usual spelling of code that has only names and calls. Most reports quote no other, and it needs no parse."""
    match node:
        case ir.Name(name=name):
            return name
        case ir.Attribute(value=value, name=name) if owner := _spelled(value):
            return f"{owner}.{name}"
        case ir.Call(function=function, positional=positional, keywords=()) if called := _spelled(function):
            arguments = [words for argument in positional if (words := _spelled(argument))]
            return f"{called}({', '.join(arguments)})" if len(arguments) == len(positional) else None
    return None


def dotted_name(located: Located) -> str | None:
    """`self.model` for that expression, and None for one that is no chain of names. It needs no positions."""
    node, parts = located.node.iterable if isinstance(located.node, ir.For) else located.node, []
    while isinstance(node, ir.Attribute):
        parts.append(node.name)
        node = node.value
    return ".".join([node.name, *reversed(parts)]) if isinstance(node, ir.Name) else None


def row(located: Located) -> tuple[ProjectModule, int]:
    """Equal for places that start on the same line."""
    return located.frame.module, located.frame.module.source.span(located.node.id)[0].row


def subject(located: Located) -> Place:
    """What a method is called on, or what a statement assigns to."""
    node: ir.Node = located.node
    if isinstance(node, ir.Assign):
        node = node.targets[0]
    elif isinstance(node, ir.AugAssign):
        node = node.target
    elif isinstance(node, ir.Call) and isinstance(node.function, ir.Attribute):
        node = node.function.value
    elif isinstance(node, ir.Attribute | ir.Subscript):
        node = node.value
    return Place(located.frame, node)


def callee(located: Located) -> Place:
    """What a call calls."""
    return Place(located.frame, located.node.function if isinstance(located.node, ir.Call) else located.node)


def called_name(located: Located) -> str | None:
    """`to` for `x.to(device)`, whatever operation the models make of that."""
    function = callee(located).node
    return function.name if isinstance(function, ir.Attribute | ir.Name) else None


def given(located: Located, position: int = -1) -> Place:
    """An argument of a call, or the value of an assignment."""
    node: ir.Node = located.node
    if isinstance(node, ir.Assign | ir.AugAssign | ir.NamedExpr):
        node = node.value
    elif isinstance(node, ir.Call):
        arguments = (*node.positional, *(value for _, value in node.keywords))
        node = arguments[position] if -len(arguments) <= position < len(arguments) else node
    return Place(located.frame, node)


def is_augmented(located: Located) -> bool:
    """Whether the place is a statement such as `x += y`."""
    return isinstance(located.node, ir.AugAssign)


def is_comprehension(located: Located) -> bool:
    return isinstance(located.node, ir.Comprehension)


def is_call(located: Located) -> bool:
    """Whether the source at a place is a call."""
    return isinstance(located.node, ir.Call)


def is_displayed(event: Event) -> bool:
    """Whether it is at the top level of a notebook and in no loop, where the value of a statement may be shown."""
    return event.frame.function is None and event.loop is None and event.frame.module.path.suffix == ".ipynb"


def rebinds_its_loop_variable(store: Store) -> bool:
    """Whether an assignment in a loop's own body replaces what the loop handed out."""
    current = store.loop
    if current is None or store.previous is None or current.loop.frame is not store.frame:
        return False
    return not is_augmented(store) and only(store.previous) in current.members()


def comments_in(located: Located) -> list[str]:
    """The comments of the file. It costs as much as a position."""
    return [*located.frame.module.source.comments.values()]


def class_mentions(instance: Obj, *names: str) -> bool:
    """Whether a method of the object's class, or of a base in sight, reads one of the names."""
    classes = instance.cls.mro if instance.cls is not None else []
    methods = (cls.definition(name) for cls in classes for name in cls.bindings)
    return any(method is not None and not method.summary.names.isdisjoint(names) for method in methods)


def is_inside_forward(located: Located) -> bool:
    """Whether it happens during a call of some module's `forward`."""
    return any(frame.name == "forward" for frame in located.frame.stack())


def frame_mentions(frame: Frame, *names: str) -> bool:
    """Whether the function, or the top level, that a frame runs reads one of the names."""
    summary = frame.function.node.summary if frame.function is not None else frame.module.source.module.summary
    return not summary.names.isdisjoint(names)


def in_order(first: Event | Obj, second: Event | Obj) -> bool:
    """Whether one thing happens, or is made, before another."""
    return first.time < second.time


def pass_of(event: Event, loop: Loop) -> Pass | None:
    """The pass of `loop` that an event happens in."""
    current = event.loop
    while current is not None and current.loop is not loop:
        current = current.loop.outer
    return current


def shared_loops(first: Event, second: Event) -> Iterator[tuple[Pass, Pass]]:
    """For each loop around both events, innermost first, the pass that each happens in."""
    for current in passes(first.loop):
        other = pass_of(second, current.loop)
        if other is not None:
            yield current, other


def in_one_pass(first: Event, second: Event) -> bool:
    """Whether two events lie in the same pass of each loop that they share."""
    return all(one is other for one, other in shared_loops(first, second))
