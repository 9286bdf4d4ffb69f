"""Loops and iteration.

A short literal collection is unrolled. Any other loop runs once, and a second time if the first pass
changed state, since most bugs span two passes. Inside a second pass, inner loops run once, so the
cost grows with the depth of nesting and not with its power. No loop is taken to run zero times.
A loop that only switches objects which were built in sight always gets both passes, so that none is left out.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from torchlint._engine.containers import flatten
from torchlint._engine.events import Exits, Iterate, Loop, Pass
from torchlint._engine.guards import ALWAYS, NEVER, any_of
from torchlint._engine.limits import LIMITS
from torchlint._engine.losses import LossKind
from torchlint._engine.values import (
    Arguments,
    Choice,
    Const,
    Count,
    Counter,
    Dict,
    Generator,
    Item,
    Obj,
    Record,
    Seq,
    Value,
    candidates,
    options,
)
from torchlint._syntax import ir

if TYPE_CHECKING:
    from torchlint._engine.machine import Machine

SAMPLES = (Count.FIRST, Count.LATER)


class Loops:
    def __init__(self, machine: Machine) -> None:
        self.m = machine

    def counter(self, start: object, at_start: bool, node: ir.Node) -> Counter:
        counter = self.m.adopt(Counter(), node)
        counter.start, counter.at_start = start, at_start
        return counter

    def items(self, value: Value, node: ir.Node) -> list[Item]:
        """Consumes an iterable."""
        self.m.emit(Iterate(value), node)
        return self._items(value, node)

    def _items(self, value: Value, node: ir.Node) -> list[Item]:
        m = self.m
        if isinstance(value, Choice):
            return self._merged_items(value, node)
        if isinstance(value, Generator):
            value = self._drain(value, node)
        if not isinstance(value, Obj):
            return [Item(ALWAYS, m.unknown(node), count) for count in SAMPLES]
        value = m.library.members(value) or value
        if isinstance(value, Record) and value.fields:
            return [Item(ALWAYS, m.attributes.load(value, name, node)) for name in value.fields]
        if value.cls is not None and value.cls.lookup("__iter__"):
            iterator = m.calls.method(value, "__iter__", Arguments(), node)
            if isinstance(iterator, (Seq, Generator)):
                return self._items(iterator, node)
        if isinstance(value, Seq):
            items = [item for item in value.items if item.guard & m.guard is not NEVER]
        elif isinstance(value, Dict):
            items = [Item(when, key, count) for key, (when, _, count) in value.entries.values() if when & m.guard]
        else:
            return self.samples(value, SAMPLES, node)
        counts = {item.stands_for for item in items}
        if value.open and counts <= {Count.ONE}:
            return items + self.samples(value, SAMPLES, node)
        if Count.FIRST in counts and Count.LATER not in counts:
            return items + self.samples(value, [Count.LATER], node)
        return items

    def _drain(self, generator: Generator, node: ir.Node) -> Seq:
        m = self.m
        drained = m.adopt(Seq("list"), node)
        generator.run(m.as_consumer(lambda member: m.container_methods.add(drained, member, node)), node)
        return drained

    def samples(self, collection: Obj, counts: Sequence[Count], node: ir.Node) -> list[Item]:
        return [Item(ALWAYS, self.m.part(collection, count, node), count) for count in counts]

    def _merged_items(self, choice: Choice, node: ir.Node) -> list[Item]:
        """Lines up the items of the options, so that a loop's body does not run for each option."""
        m = self.m
        columns: dict[tuple[Count, int], list[Item]] = {}
        for when, option in options(choice, m.guard):
            with m.only_if(when):
                positions: dict[Count, int] = defaultdict(int)
                for item in self._items(option, node):
                    positions[item.stands_for] += 1
                    column = columns.setdefault((item.stands_for, positions[item.stands_for]), [])
                    column.append(Item(item.guard & when, item.value, item.stands_for))
        return [
            Item(any_of(i.guard for i in column), m.merge(((i.guard, i.value) for i in column), node), count)
            for (count, _), column in sorted(columns.items())
        ]

    def iterate(self, iterable: Value, node: ir.Node, body: Callable[[Value], None]) -> Exits:
        """Runs `body` on the members. Leaves the guard at the paths that reach the end without `break`."""
        m = self.m
        start, returns = m.emit(Iterate(iterable), node), len(m.frame.returns)
        if isinstance(iterable, Generator):
            exits = self._follow(iterable, node, body)
        else:
            exits = self._run_items(iterable, node, body)
        start.may_stop = bool(exits.broken) or len(m.frame.returns) > returns
        return exits

    def _run_items(self, iterable: Value, node: ir.Node, body: Callable[[Value], None]) -> Exits:
        m, items = self.m, self._items(iterable, node)
        if len(items) > LIMITS.unrolled_constants and all(isinstance(item.value, Const) for item in items):
            constants = m.unknown(node)
            m.lose(LossKind.MERGED_VALUES, (), node, constants)
            items = self.samples(constants, SAMPLES, node)
        if not items:
            m.statements.note_pruned()
        return self.run_passes(items, iterable, node, body)

    def run_passes(
        self, items: Sequence[Item], iterable: Value | None, node: ir.Node, body: Callable[[Value], None]
    ) -> Exits:
        m, frame = self.m, self.m.frame
        loop = Loop(node, frame, iterable, m.loop, m.guard, m.time)
        outer_exits, exits = frame.exits, Exits()
        frame.exits = exits
        changes, repeating, done = m.changes, m.loop is not None and m.loop.repeats, 0
        start = len(m.events)
        for position, item in enumerate(items):
            later = item.stands_for is Count.LATER
            if later and done and (repeating or m.changes == changes) and not self._would_be_left_out(item, start):
                continue
            if later and done and m.budget.spent:
                m.budget.refusals += 1
                self._skip([item], node)
                continue
            if done >= LIMITS.unrolled_passes or (done and m.budget.steps > m.budget.ceiling):
                self._skip(items[position:], node)
                break
            entry = m.guard
            inside = m.guard = entry & item.guard
            if inside is not NEVER:
                done += 1
                m.budget.steps += 1
                current = m.loop = Pass(loop, item.value, item.stands_for, inside, repeating or later)
                body(m.narrow(item.value))
                current.goes_on = m.guard is not NEVER or exits.continued is not NEVER
            m.guard = entry if m.guard is inside else m.guard | exits.continued | (entry - item.guard)
            exits.continued = NEVER
        m.loop, frame.exits = loop.outer, outer_exits
        return exits

    def _would_be_left_out(self, item: Item, start: int) -> bool:
        """Whether a later member was built in sight, and the first was only switched, or the like, since `start`."""
        is_built = any(obj.origin and (obj.kind or obj.cls) for obj in candidates(flatten([item.value])))
        library, events = self.m.library, self.m.events[start:] if is_built else []
        return any(map(library.acts_on_training, events)) and not any(map(library.is_training, events))

    def _skip(self, items: Sequence[Item], node: ir.Node) -> None:
        code = node.body if isinstance(node, (ir.For, ir.While)) else ()
        self.m.lose(LossKind.SKIPPED_PASSES, tuple(item.value for item in items), node, code=code)

    def repeat(self, node: ir.Node, body: Callable[[Value], None]) -> Exits:
        """A loop with no iterable in sight."""
        return self.run_passes(self.samples(self.m.unknown(node), SAMPLES, node), None, node, body)

    def repeat_until_enough(self, node: ir.Node, body: Callable[[], bool]) -> None:
        """The same, but `body` may answer that its pass is enough, although it changed state."""
        m = self.m

        def run_pass(_: Value) -> None:
            changes = m.changes
            if body():
                m.changes = changes
                self._skip((), node)

        self.repeat(node, run_pass)

    def _follow(self, generator: Generator, node: ir.Node, body: Callable[[Value], None]) -> Exits:
        """Runs `body` at each `yield`, so that its events fall between the generator's own."""
        m, frame = self.m, self.m.frame
        loop = Loop(node, frame, generator, m.loop, m.guard, m.time)
        outer_exits, exits = frame.exits, Exits()
        going = m.guard

        def consume(member: Value) -> None:
            nonlocal going
            inside = m.guard = m.guard & going
            if inside is not NEVER:
                if m.loop is loop.outer:
                    m.loop = Pass(loop, member, Count.ONE, inside, m.loop is not None and m.loop.repeats)
                frame.exits = exits
                body(member)
                going -= inside - (m.guard | exits.continued)
                exits.continued = NEVER

        generator.run(m.as_consumer(consume), node)
        m.guard, frame.exits = going, outer_exits
        return exits

    def run_for(self, node: ir.For) -> None:
        m = self.m

        def body(element: Value) -> None:
            m.statements.assign(node.target, element, None)
            m.statements.run(node.body)

        self._finish(self.iterate(m.expressions.evaluate(node.iterable), node, body), node)

    def run_while(self, node: ir.While) -> None:
        m = self.m

        def body(_: Value) -> None:
            if m.expressions.test(node.test) & m.guard is not NEVER:
                m.statements.run(node.body)

        self._finish(self.repeat(node, body), node)

    def _finish(self, exits: Exits, node: ir.For | ir.While) -> None:
        self.m.statements.run(node.orelse)
        self.m.guard |= exits.broken
