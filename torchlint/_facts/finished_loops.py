"""What is known of a loop once it is over: the last of its passes was the last.

The engine leaves a test such as `i == n - 1` or `i < len(layers) - 1` open in each pass that it samples. It stays open
for the first: where an inner loop runs once, the layer of that pass stands for the last one too.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.conditions import NEGATIONS, shape
from torchlint._engine.events import Computation, Event, Pass, passes
from torchlint._engine.guards import ALWAYS, Guard
from torchlint._engine.values import Count, Counter, Obj, Test, Value, candidates, constant, only
from torchlint._facts.conditions import spelled_out
from torchlint._facts.places import pass_of

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

_MIRRORED = {"eq": "eq", "lt": "gt", "gt": "lt"}


class _LastPassTest(NamedTuple):
    current: Pass
    #: The paths on which its answer is that this pass is the last.
    says_so: Guard


def as_finished_loops_allow(trace: Trace, path: Guard, event: Event) -> Guard:
    """The paths on which each loop that is over at an event has answered such tests truly in its last pass."""
    tests = trace.shared(_last_pass_tests) if path is not ALWAYS else []
    asked = spelled_out(path) if tests else set()
    for current, says_so in tests:
        is_over = current.loop.time < event.time and pass_of(event, current.loop) is None
        if is_over and not asked.isdisjoint(says_so.unknowns()):
            path &= says_so
    return path


def _builds_for_all_passes(last: Pass) -> bool:
    """Whether a constructor's loop ran only once, so that the layers of that pass stand for the earlier ones too."""
    return last.stands_for is Count.FIRST and any(frame.name == "__init__" for frame in last.loop.frame.stack())


def _last_pass_tests(trace: Trace) -> list[_LastPassTest]:
    """The tests of each loop's latest pass."""
    tests = [*filter(None, map(_as_a_last_pass_test, trace.computing(("eq", "ne", "lt", "le", "gt", "ge"))))]
    latest = {test.current.loop: test.current for test in tests}
    return [
        test for test in tests if test.current is latest[test.current.loop] and not _builds_for_all_passes(test.current)
    ]


def _as_a_last_pass_test(comparison: Computation) -> _LastPassTest | None:
    """What a comparison says of the loop whose counter it is about, if it singles out the last pass."""
    test, name = comparison.result, NEGATIONS.get(comparison.name, comparison.name)
    if not isinstance(test, Test):
        return None
    (counter, ahead), (bound, beyond) = map(_split, comparison.arguments.positional)
    holds = ~test.holds if comparison.name in NEGATIONS else test.holds
    if isinstance(bound, Counter):
        counter, ahead, bound, beyond, name = bound, beyond, counter, ahead, _MIRRORED[name]
    if not isinstance(counter, Counter) or isinstance(bound, Counter):
        return None
    current = next((each for each in passes(comparison.loop) if counter in each.members()), None)
    if current is None or not isinstance(counter.start, int):
        return None
    last = _last_value(counter.start, current, shape(bound))
    is_exact = last is not None and last + ahead - beyond == (1 if name == "gt" else 0)
    # How `depth - 1` stands to the loop's length may be unknown, but it is counted back from an end.
    is_counted_back = beyond < 0 and bound is not None and (last is None or not _counts_a_range(current))
    return _LastPassTest(current, ~holds if name == "lt" else holds) if is_exact or is_counted_back else None


def _split(value: Value | None) -> tuple[Value | None, int]:
    """A value as something unknown, if any, and the whole number that is added to it."""
    value = only(value)
    if isinstance(number := constant(value), int):
        return None, number
    made = value.origin if isinstance(value, Obj) else None
    if made is not None and made.name in ("add", "sub") and isinstance(term := constant(made.arguments.get(1)), int):
        base, offset = _split(made.arguments.get(0))
        return base, offset + term if made.name == "add" else offset - term
    return value, 0


def _counts_a_range(current: Pass) -> bool:
    return any(iterable.kind == "range" for iterable in candidates([current.loop.iterable]))


def _last_value(start: int, current: Pass, bound: Hashable) -> int | None:
    """By how much a counter exceeds `bound` on the last pass. For `enumerate`, that is taken for the length."""
    made = iterable.origin if isinstance(iterable := only(current.loop.iterable), Obj) else None
    if made is None:
        return None
    if made.name == "enumerate":
        return None if bound is None else start - 1
    if made.name != "range" or len(made.arguments.positional) > 2:
        return None
    stop, offset = _split(made.arguments.get(-1))
    return offset - 1 if shape(stop) == bound else None
