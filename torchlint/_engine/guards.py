"""Path conditions, as binary decision diagrams.

The interpreter never forks. It runs both arms of a branch, and marks every event and stored value
with the guard under which it happens. Equal formulas are one object, so "can these happen on one
path?" is `a & b`, and a condition that is tested twice invents no path.

The newest unknown is the top of the diagram, so entering and leaving a branch takes constant time.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Iterator

NUMBER_BITS = 48
_ranks, _numbers = itertools.count(1), itertools.count(2)


class TooComplex(Exception):
    """The conditions of one root have outgrown the limit."""


class Meter:
    """Counts the work done on guards, since a few formulas take exponential time."""

    __slots__ = ("limit", "unknowns", "work")

    def __init__(self) -> None:
        self.work, self.limit = 0, float("inf")
        #: Where each new one is noted, so that it can be taken apart.
        self.unknowns: list[Unknown] = []


meter = Meter()


class Unknown:
    """One yes-or-no question that the source does not answer."""

    __slots__ = (
        "asked_on", "conjunctions", "definition", "disjunctions", "interrupts", "nodes", "question", "rank",
        "selective", "values",
    )  # fmt: skip

    def __init__(self, question: str, values: tuple[object, ...], selective: bool) -> None:
        self.rank = next(_ranks)
        #: What is asked ("truth", "none", "eq", "lt", "in", ...), and of which values.
        self.question, self.values = question, values
        self.selective = selective
        #: The paths on which the source first asks it.
        self.asked_on = ALWAYS
        #: The times of the events that may not have happened if the answer is yes: those of a `try` that failed.
        self.interrupts: Container[int] = ()
        #: Where it abbreviates a test that was over a limit: that test, worked out only when a report needs it.
        self.definition: Callable[[], Guard] | None = None
        # Each key is the numbers of two guards in one, which unlike a tuple is no work for the garbage collector.
        self.nodes: dict[int, Guard] = {}
        self.conjunctions: dict[int, Guard] = {}
        self.disjunctions: dict[int, Guard] = {}
        meter.unknowns.append(self)

    def take_apart(self) -> None:
        """Cuts its cycles. Its guards are of no use after that."""
        for guard in self.nodes.values():
            guard._negation = None
        del self.nodes, self.conjunctions, self.disjunctions, self.values, self.definition, self.asked_on

    def node(self, no: Guard, yes: Guard) -> Guard:
        if no is yes:
            return no
        key = no._number << NUMBER_BITS | yes._number
        found = self.nodes.get(key)
        if found is None:
            found = self.nodes[key] = Guard(self, no, yes)
        return found


class Guard:
    """A set of paths. Combine with `&`, `|`, `-` and `~`; it is true if it holds any path."""

    __slots__ = ("_negation", "_no", "_number", "_size", "_unknown", "_yes", "selective")

    def __init__(self, unknown: Unknown, no: Guard, yes: Guard) -> None:
        self._unknown, self._no, self._yes = unknown, no, yes
        self._number = next(_numbers)
        self._negation: Guard | None = None
        self._size: int = 1 + no._size + yes._size  # an upper bound
        #: Whether it picks some members out of a collection, as `if "bias" in name` does.
        self.selective: bool = unknown.selective or no.selective or yes.selective

    def __bool__(self) -> bool:
        return self is not NEVER

    def __invert__(self) -> Guard:
        if self._negation is None:
            self._negation = self._unknown.node(self._no.__invert__(), self._yes.__invert__())
            self._negation._negation = self
        return self._negation

    def __and__(self, other: Guard) -> Guard:
        if self is other or other is ALWAYS or self is NEVER:
            return self
        if self is ALWAYS or other is NEVER:
            return other
        if self._negation is other:
            return NEVER
        if self._unknown.rank < other._unknown.rank:
            self, other = other, self
        unknown, key = self._unknown, self._number << NUMBER_BITS | other._number
        found = unknown.conjunctions.get(key)
        if found is not None:
            return found
        meter.work += 1
        if meter.work > meter.limit:
            raise TooComplex
        no, yes = self._no, self._yes
        other_no, other_yes = (other._no, other._yes) if other._unknown is unknown else (other, other)
        # This is the hottest code. Most nodes have one dead end, and a call by name is cheaper than the operator.
        if no is not NEVER and no is not other_no:
            no = other_no if no is ALWAYS else no.__and__(other_no)
        if yes is not NEVER and yes is not other_yes:
            yes = other_yes if yes is ALWAYS else yes.__and__(other_yes)
        found = self if no is self._no and yes is self._yes else unknown.node(no, yes)
        unknown.conjunctions[key] = found
        return found

    def __or__(self, other: Guard) -> Guard:
        if self is other or other is NEVER or self is ALWAYS:
            return self
        if self is NEVER or other is ALWAYS:
            return other
        if self._unknown.rank < other._unknown.rank:
            self, other = other, self
        unknown, key = self._unknown, self._number << NUMBER_BITS | other._number
        found = unknown.disjunctions.get(key)
        if found is None:
            meter.work += 1
            if meter.work > meter.limit:
                raise TooComplex
            no, yes = (other._no, other._yes) if other._unknown is unknown else (other, other)
            found = unknown.disjunctions[key] = unknown.node(self._no.__or__(no), self._yes.__or__(yes))
        return found

    def __sub__(self, other: Guard) -> Guard:
        negation = other._negation
        return self.__and__(other.__invert__() if negation is None else negation)

    def implies(self, other: Guard) -> bool:
        return self.__and__(other) is self

    def meets(self, other: Guard) -> bool:
        """As `bool(self & other)`, but it builds nothing, and stops at the first common path."""
        if self is other or self is ALWAYS or other is ALWAYS:
            return self is not NEVER and other is not NEVER
        seen: set[tuple[Guard, Guard]] = set()
        pending = [(self, other)]
        while pending:
            first, second = pair = pending.pop()
            if first is NEVER or second is NEVER or first._negation is second or pair in seen:
                continue
            if first is ALWAYS or second is ALWAYS or first is second:
                return True
            seen.add(pair)
            if first._unknown is second._unknown:
                pending += ((first._yes, second._yes), (first._no, second._no))
            elif first._unknown.rank > second._unknown.rank:
                pending += ((first._yes, second), (first._no, second))
            else:
                pending += ((first, second._yes), (first, second._no))
        return False

    def exceeds(self, size: int) -> bool:
        """Whether the diagram has more nodes than that."""
        if self._size <= size:
            return False
        seen, nodes = {ALWAYS, NEVER, self}, [self]
        for node in nodes:
            if len(nodes) > size:
                return True
            if node._no not in seen:
                seen.add(node._no)
                nodes.append(node._no)
            if node._yes not in seen:
                seen.add(node._yes)
                nodes.append(node._yes)
        self._size = len(nodes)
        return False

    def given(self, known: Guard) -> Guard:
        """A simpler guard that agrees with this one on the paths of `known`."""
        return self if known is NEVER else self._simplified(known, {})

    def _simplified(self, care: Guard, done: dict[tuple[Guard, Guard], Guard]) -> Guard:
        while care is not ALWAYS and self._size and care._unknown.rank > self._unknown.rank:
            care = care._no | care._yes
        if care is ALWAYS or not self._size:
            return self
        found = done.get((self, care))
        if found is None:
            no, yes = (care._no, care._yes) if care._unknown is self._unknown else (care, care)
            if no is NEVER or yes is NEVER:
                found = self._no._simplified(no, done) if yes is NEVER else self._yes._simplified(yes, done)
            else:
                found = self._unknown.node(self._no._simplified(no, done), self._yes._simplified(yes, done))
            done[self, care] = found
        return found

    def decision(self) -> tuple[Unknown, Guard, Guard]:
        """Its newest question, and what is left of it after a no and after a yes. Not for ALWAYS or NEVER."""
        return self._unknown, self._no, self._yes

    def unknowns(self) -> Iterator[Unknown]:
        """The questions that it depends on."""
        seen, found, pending = {ALWAYS, NEVER}, set(), [self]
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                pending += (node._no, node._yes)
                if node._unknown not in found:
                    found.add(node._unknown)
                    yield node._unknown


def _constants() -> tuple[Guard, Guard]:
    never, always = Guard.__new__(Guard), Guard.__new__(Guard)
    never._negation, always._negation = always, never
    never.selective = always.selective = False
    never._number, always._number = 0, 1
    never._size = always._size = 0
    return never, always


#: The guards of no path (`NEVER`) and of every path (`ALWAYS`).
NEVER, ALWAYS = _constants()


def fresh(question: str, values: tuple[object, ...] = (), selective: bool = False) -> Guard:
    return Unknown(question, values, selective).node(NEVER, ALWAYS)


def abbreviation(
    definition: Callable[[], Guard], question: str, values: tuple[object, ...] = (), selective: bool = False
) -> Guard:
    """One new unknown in place of a test that is too large to carry along."""
    unknown = Unknown(question, values, selective)
    unknown.definition = definition
    return unknown.node(NEVER, ALWAYS)


def any_of(guards: Iterable[Guard]) -> Guard:
    """The paths that are in at least one of the guards."""
    result = NEVER
    for guard in guards:
        result |= guard
    return result
