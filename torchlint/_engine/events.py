"""The events that plain Python gives rise to, and the places where events happen."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

from torchlint._engine.guards import NEVER, Guard
from torchlint._engine.reach import may_mention
from torchlint._engine.values import NONE, Arguments, Count, Dict, Function, Obj, Scope, Seq, Value, objects, only

if TYPE_CHECKING:
    from torchlint._project.modules import ProjectModule
    from torchlint._syntax import ir

#: The name of the call that stands where alternatives were merged. Its result is one of its operands.
ONE_OF = "one of many"


@dataclass(slots=True, eq=False)
class Exits:
    """The paths that have left one run of a loop."""

    broken: Guard = NEVER
    continued: Guard = NEVER


@dataclass(slots=True, eq=False)
class Frame:
    """One call of a function, or the run of a module's top level."""

    module: ProjectModule
    scope: Scope | None
    function: Function | None = None
    caller: Frame | None = None
    call: ir.Node | None = None
    #: The loop pass that the call was made in.
    loop: Pass | None = None
    depth: int = 0
    arguments: dict[str, Value] = field(default_factory=dict)
    returns: list[tuple[Guard, Value]] = field(default_factory=list)
    exits: Exits | None = None
    on_yield: Callable[[Value], None] | None = None
    #: Whether the values that it was called with ruled out one of its branches.
    pruned: bool = False
    #: Whether they answered the test of one of its `if` statements, either way.
    decided: bool = False
    #: Whether each call that it makes gets an allowance of its own.
    hands_out_allowances: bool = False

    @property
    def name(self) -> str:
        return self.function.node.name if self.function else "<module>"

    @property
    def is_generator(self) -> bool:
        return self.on_yield is not None

    def stack(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller


def self_of(frame: Frame) -> Obj | None:
    """The object that a frame runs a method of."""
    first = only(next(iter(frame.arguments.values()), None))
    is_method = frame.function is not None and frame.function.owner is not None
    return first if is_method and isinstance(first, Obj) and first.cls is not None else None


@dataclass(slots=True, eq=False)
class Loop:
    """One run of a `for`, a `while`, a comprehension, or a framework's own loop."""

    node: ir.Node
    frame: Frame
    iterable: Value | None
    outer: Pass | None
    guard: Guard
    time: int


@dataclass(slots=True, eq=False)
class Pass:
    """One pass through a loop's body."""

    loop: Loop
    element: Value | None
    stands_for: Count
    guard: Guard
    #: Whether this pass, or one around it, is there to show a repetition.
    repeats: bool
    #: False if every path leaves the loop in this pass.
    goes_on: bool = True

    def members(self) -> set[Obj]:
        """The element, and what it unpacks to."""
        found, pending = set(), [self.element]
        while pending:
            for _, obj in objects(pending.pop()):
                if obj not in found:
                    found.add(obj)
                    pending += [item.value for item in obj.items] if isinstance(obj, Seq) else []
                    pending += [item.value for _, item in obj.entries.values()] if isinstance(obj, Dict) else []
        return found


def passes(innermost: Pass | None) -> Iterator[Pass]:
    """A pass of a loop, and the passes of the loops around it."""
    while innermost is not None:
        yield innermost
        innermost = innermost.loop.outer


@dataclass(slots=True, eq=False)
class Event:
    """Something that happens at `node`, on the paths of `guard`. Events are ordered by `time`."""

    #: A loop that holds such an event is run a second time.
    changes_state: ClassVar[bool] = False

    time: int = field(init=False)
    guard: Guard = field(init=False)
    node: ir.Node = field(init=False)
    frame: Frame = field(init=False)
    loop: Pass | None = field(init=False)
    #: The modelled context managers that are open, outermost first.
    contexts: tuple[Enter, ...] = field(init=False)


@dataclass(slots=True, eq=False)
class Read(Event):
    """An event that reads `operands`: the objects that it was given, with containers unpacked."""

    operands: tuple[Value, ...]


@dataclass(slots=True, eq=False)
class Computation(Read):
    """An operation, a call into unseen code or a layer: it has a name, arguments and a result."""

    name: str
    arguments: Arguments
    result: Obj = field(init=False)

    @property
    def may_give_none(self) -> bool:
        return True


@dataclass(slots=True, eq=False)
class Operation(Computation):
    """An operator, or a call that is understood and changes nothing. A method's receiver comes first."""

    @property
    def may_give_none(self) -> bool:
        return False


@dataclass(slots=True, eq=False)
class Call(Computation):
    """A call into code that is out of sight. It may have done anything to what it was given."""

    callee: Obj | None
    receiver: Obj | None
    #: The project's own function, where it was passed over for want of steps.
    skipped: Function | None = None

    def may_mention(self, names: frozenset[str]) -> bool:
        """False if the function's source, with all that it can call, has none of the names."""
        return self.skipped is None or may_mention(self.skipped, self.arguments.after(self.receiver or NONE), names)


@dataclass(slots=True, eq=False)
class Return(Read):
    """The root hands a value to a caller that is out of sight."""

    value: Value


@dataclass(slots=True, eq=False)
class Store(Event):
    """A value is bound to a variable or an attribute, or put in a container."""

    into: Literal["variable", "attribute", "item", "append"]
    holder: Obj | None
    #: The name of the variable or attribute, or what tells an item's key from other keys.
    slot: object
    value: Value
    #: The objects in `value`, with containers unpacked.
    contents: tuple[Value, ...]
    previous: Value | None = None
    key: Value | None = None


@dataclass(slots=True, eq=False)
class Remove(Event):
    """Members are taken out of a container."""

    holder: Obj


@dataclass(slots=True, eq=False)
class Recall(Event):
    """An object is used through the second name that `store` gave it."""

    store: Store


@dataclass(slots=True, eq=False)
class Discard(Event):
    """An expression statement drops its value."""

    value: Value


@dataclass(slots=True, eq=False)
class Iterate(Event):
    """A loop starts, or a call consumes an iterable."""

    iterable: Value
    #: Whether some path leaves it before its end.
    may_stop: bool = False


@dataclass(slots=True, eq=False)
class Draw(Event):
    """`next` takes `member` from `source`. For a generator, that is something that it was seen to yield."""

    source: Value
    member: Value


@dataclass(slots=True, eq=False)
class Enter(Event):
    """A modelled context manager is entered. It is in `contexts` of every event until it is left."""

    manager: Obj
    #: The paths on which it is switched on.
    enabled: Guard


@dataclass(slots=True, eq=False)
class EnterUnknown(Enter):
    """A context manager that is out of sight is entered. It may switch any mode."""


@dataclass(slots=True, eq=False)
class Gap(Event):
    """Between two calls of an object's methods, code that is out of sight runs."""
