"""The interpreter's state: the current guard, the trace so far, and one heap for all paths.

A store under a guard keeps the old value for the other paths, as a `Choice`, so a branch copies
nothing. Stores are logged, so that the methods of a class can all start from one constructed object.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from torchlint._engine.attributes import Attributes
from torchlint._engine.budget import DEEP, Budget, TooShallow
from torchlint._engine.builtins import Builtins
from torchlint._engine.calls import Calls
from torchlint._engine.classes import Classes
from torchlint._engine.conditions import Conditions
from torchlint._engine.container_methods import ContainerMethods
from torchlint._engine.containers import Containers, Truncated, flatten
from torchlint._engine.events import ONE_OF, Call, Computation, Enter, Event, Frame, Operation, Pass, Recall
from torchlint._engine.expressions import Expressions
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.limits import LIMITS
from torchlint._engine.lookups import Lookups
from torchlint._engine.loops import Loops
from torchlint._engine.losses import InformationLoss, LossKind
from torchlint._engine.managers import Managers
from torchlint._engine.names import Names
from torchlint._engine.picks import Picks
from torchlint._engine.remains import Remains
from torchlint._engine.statements import Statements
from torchlint._engine.values import REPRESENTATIVE, Arguments, Choice, Const, Named, Obj, Value

if TYPE_CHECKING:
    from torchlint._engine.library import Library
    from torchlint._project.modules import Project, ProjectModule
    from torchlint._syntax import ir

BEFORE_THE_ROOT = -(10**9)
_ABSENT = object()

E = TypeVar("E", bound=Event)
R = TypeVar("R")
T = TypeVar("T", bound=Obj)


class Machine:
    # Past 30 attributes, Python gives an object without slots a slower dict.
    __slots__ = (
        "_aside_time", "_undo", "attributes", "budget", "builtins", "calls", "changes", "classes", "conditions",
        "container_methods", "containers", "contexts", "events", "exited", "expressions", "frame", "guard",
        "has_representatives", "keeps", "library", "lookups", "loop", "loops", "losses", "make_library", "managers",
        "names", "picks", "project", "raised", "remains", "skipping", "statements", "time",
    )  # fmt: skip

    def __init__(
        self,
        project: Project,
        module: ProjectModule,
        library: Callable[[Machine], Library],
        skipping: bool = True,
        remains: Remains | None = None,
    ) -> None:
        self.project, self.skipping = project, skipping
        self.frame = Frame(module, None)
        self.guard = ALWAYS
        self.loop: Pass | None = None
        self.contexts: tuple[Enter, ...] = ()
        self.events: list[Event] = []
        #: The paths that end in an exception.
        self.raised: list[Guard] = []
        #: The paths on which the program has ended with `sys.exit()`.
        self.exited = NEVER
        self.losses: list[InformationLoss] = []
        self.time = 0
        #: Grows whenever something happens that makes a loop worth a second pass.
        self.changes = 0
        #: Grows whenever something is kept that makes a method worth a second call.
        self.keeps = 0
        #: Until there is one, no test can tell some members of a collection from others.
        self.has_representatives = False
        self._aside_time = BEFORE_THE_ROOT
        self._undo: list[tuple[Any, Any, object]] = []

        self.remains = remains or Remains()
        self.budget = Budget()
        self.names = Names(self)
        self.attributes = Attributes(self)
        self.builtins = Builtins(self)
        self.calls = Calls(self)
        self.classes = Classes(self)
        self.conditions = Conditions(self)
        self.container_methods = ContainerMethods(self)
        self.containers = Containers(self)
        self.expressions = Expressions(self)
        self.lookups = Lookups(self)
        self.loops = Loops(self)
        self.managers = Managers(self)
        self.picks = Picks(self)
        self.statements = Statements(self)
        self.make_library = library
        self.library = library(self)

    def emit(self, event: E, node: ir.Node) -> E:
        self.time += 1
        event.time, event.guard, event.node = self.time, self.guard, node
        event.frame, event.loop, event.contexts = self.frame, self.loop, self.contexts
        self.events.append(event)
        if event.changes_state:
            self.changes += 1
            if self.budget.is_too_shallow_for_training and self.library.is_training(event):
                raise TooShallow
        return event

    def lose(
        self,
        kind: LossKind,
        values: tuple[Value, ...],
        node: ir.Node,
        stand_in: Obj | None = None,
        call: Call | None = None,
        code: ir.Block = (),
    ) -> None:
        """Records that the analysis no longer knows all that happens to `values`."""
        time = self.time if call is None else call.time
        self.losses.append(InformationLoss(kind, values, time, self.guard, node, self.frame, stand_in, call, code))

    def flatten(self, values: Sequence[Value], node: ir.Node) -> tuple[Value, ...]:
        """The objects that an event is given, with containers unpacked."""
        for value in values:
            if type(value) is not Obj:
                break
        else:
            return tuple(values)
        found = flatten(values)
        if type(found) is Truncated:
            self.lose(LossKind.DROPPED_MEMBERS, found.left_out, node)
        return found

    def blur(self, kind: LossKind, name: str, values: Sequence[Value], node: ir.Node) -> Obj:
        """A new object that may be any of `values`, or of their members. The dataflow still leads back to them."""
        stand_in = self.operate(name, Arguments([*values]), node)
        self.lose(kind, (*values,), node, stand_in)
        return stand_in

    def adopt(self, obj: T, node: ir.Node) -> T:
        self.time += 1
        obj.time, obj.birth, obj.node = self.time, self.guard, node
        obj.frame, obj.loop = self.frame, self.loop
        self.remains.objects.append(obj)
        return obj

    def unknown(self, node: ir.Node) -> Obj:
        return self.adopt(Obj(), node)

    def part(self, owner: Obj, slot: Hashable, node: ir.Node) -> Obj:
        """The unseen part of `owner` in `slot`. It has been there for as long as its owner."""
        key = ("part", slot)
        found = owner.attrs.get(key)
        if isinstance(found, Obj):
            return found
        part = owner.attrs[key] = self.adopt(Obj(), node)
        part.owner, part.birth, part.loop = owner, owner.birth, owner.loop
        part.name = slot if isinstance(slot, str) else None
        return part

    def representative(self, owner: Obj, slot: str, node: ir.Node) -> Obj:
        """The part that stands for each member of one of `owner`'s collections in turn."""
        self.has_representatives = True
        member = self.part(owner, slot, node)
        member.add_role(REPRESENTATIVE)
        return member

    def compute(self, event: Computation, node: ir.Node, result: Obj | None = None) -> Obj:
        self.emit(event, node)
        event.result = result = self.adopt(result or Obj(), node)
        result.origin = event
        return result

    def operate(self, name: str, arguments: Arguments, node: ir.Node, result: Obj | None = None) -> Obj:
        return self.compute(Operation(self.flatten(arguments.values(), node), name, arguments), node, result)

    def narrow(self, value: Value) -> Value:
        """Drops the options that the current paths rule out."""
        if type(value) is not Choice:
            return value
        guard = self.guard
        if value.options[-1][0] is guard:
            return value.options[-1][1]
        if value.narrowed is None or value.narrowed[0] is not guard:
            possible = [option for option in value.options if option[0] & guard is not NEVER]
            left = None if len(possible) in (0, len(value.options)) else Choice(tuple(possible))
            value.narrowed = (guard, possible[0][1] if len(possible) == 1 else left)
        return value.narrowed[1] or value

    def merge(self, outcomes: Iterable[tuple[Guard, Value]], node: ir.Node) -> Value:
        """One value for outcomes on paths that exclude each other."""
        merged: dict[Hashable, tuple[Guard, Value]] = {}
        for guard, outcome in outcomes:
            for when, value in outcome.options if type(outcome) is Choice else ((ALWAYS, outcome),):
                when = guard if when is ALWAYS else when & guard
                if when is not NEVER:
                    key = (type(value.value), value.value) if type(value) is Const else value
                    merged[key] = (merged[key][0] | when if key in merged else when, value)
        choices = list(merged.values())
        if len(choices) < 2:
            return choices[0][1] if choices else self.unknown(node)
        if self._is_not_worth_it(choices):
            return self._one_of(tuple(value for _, value in choices), node)
        if len(choices) > LIMITS.alternatives:
            oldest, choices = choices[: -LIMITS.alternatives // 2], choices[-LIMITS.alternatives // 2 :]
            blurred = self._one_of((Choice(tuple(oldest)),), node)
            choices.insert(0, (any_of(guard for guard, _ in oldest), blurred))
        return Choice(tuple(choices)) if len(choices) > 1 else choices[0][1]

    def _one_of(self, values: tuple[Value, ...], node: ir.Node) -> Obj:
        stand_in = self.compute(Call(self.flatten(values, node), ONE_OF, Arguments([*values]), None, None), node)
        self.lose(LossKind.MERGED_VALUES, values, node, stand_in)
        self.losses[-1].guard = ALWAYS  # the alternatives come from other paths than the one that merges them
        return stand_in

    def _is_not_worth_it(self, choices: list[tuple[Guard, Value]]) -> bool:
        """Whether options are too costly to keep apart. Only a deep look tells computed values from each other."""
        if self.budget.depth is not DEEP and all(self.library.is_plain_data(value) for _, value in choices):
            self.budget.refusals += 1
            return True
        for guard, _ in choices:  # noqa: SIM110 (a generator costs more than the tests)
            if guard.exceeds(LIMITS.alternative_guard_size):
                return True
        return False

    def distribute(self, value: Value, node: ir.Node, action: Callable[[Value], Value | None]) -> Value:
        """Runs `action` on each thing that `value` can be, on the paths where it is."""
        while type(value) is Named:
            self.emit(Recall(value.store), node)
            value = value.options[0][1]
        if not isinstance(value, Choice):
            return action(value) or value
        entry, outcomes = self.guard, []
        for when, option in value.options:
            guard = self.guard = entry & when
            if guard is not NEVER:
                outcomes.append((guard, self.distribute(option, node, action)))
        self.guard = entry
        return self.merge(outcomes, node)

    def overlay(self, old: Value | None, new: Value, birth: Guard, node: ir.Node) -> Value:
        """What a slot that was made under `birth` holds once `new` is stored on the current paths."""
        if old is None or self.guard is birth:
            return new
        others = birth - self.guard
        return new if others is NEVER else self.merge(((others, old), (self.guard, new)), node)

    def put(self, table: dict[Hashable, Any], key: Hashable, value: object) -> None:
        self._undo.append((table, key, table.get(key, _ABSENT)))
        table[key] = value

    def set(self, obj: Obj, field: str, value: object) -> None:
        self._undo.append((obj, field, getattr(obj, field)))
        setattr(obj, field, value)

    def as_consumer(self, action: Callable[[Value], R]) -> Callable[[Value], R]:
        """Wraps what a generator calls at each `yield`, so that it runs in the current frame and on its allowance."""
        frame, limit, budget = self.frame, self.budget.limit, self.budget

        def consume(member: Value) -> R:
            generator, left = (self.frame, self.loop, self.guard), budget.limit - budget.steps
            self.frame, budget.limit = frame, limit
            result = action(member)
            self.frame, self.loop, self.guard = generator
            budget.limit = budget.steps + left
            return result

        return consume

    def only_if(self, condition: Guard) -> _Narrowed:
        """For a `with` statement."""
        return _Narrowed(self, condition)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undoes everything that happens inside."""
        state = (self.guard, self.frame, self.loop, self.contexts, self.exited)
        undo, events, raised, losses = len(self._undo), len(self.events), len(self.raised), len(self.losses)
        try:
            yield
        finally:
            self.guard, self.frame, self.loop, self.contexts, self.exited = state
            del self.events[events:], self.raised[raised:], self.losses[losses:]
            for target, key, old in reversed(self._undo[undo:]):
                if type(target) is not dict:
                    setattr(target, key, old)
                elif old is _ABSENT:
                    target.pop(key, None)
                else:
                    target[key] = old
            del self._undo[undo:]

    @contextmanager
    def aside(self, frame: Frame) -> Iterator[None]:
        """For what Python ran at import time: it precedes the root, leaves no event, and is not undone."""
        state = (self.guard, self.frame, self.loop, self.contexts, self.events, self.raised, self._undo, self.changes)
        time, exited, losses = self.time, self.exited, self.losses
        self.exited, self.losses = NEVER, []
        self.guard, self.frame, self.loop, self.contexts = ALWAYS, frame, None, ()
        self.events, self.raised, self._undo = [], [], []
        if time >= 0:
            self.time = self._aside_time
        try:
            with self.budget.separate():
                yield
        finally:
            self.guard, self.frame, self.loop, self.contexts, self.events, self.raised, self._undo, self.changes = state
            self.exited, self.losses = exited, losses
            if time >= 0:
                self._aside_time, self.time = self.time, time


class _Narrowed:
    """A class, since a generator's context manager costs three times as much."""

    __slots__ = ("_entry", "_machine")

    def __init__(self, machine: Machine, condition: Guard) -> None:
        self._machine, self._entry = machine, machine.guard
        machine.guard &= condition

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._machine.guard = self._entry
