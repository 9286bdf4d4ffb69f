"""What the open questions in a guard are about. Some kinds of test are sure to come out both ways in a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from torchlint._engine.events import Computation, Event, Pass
from torchlint._engine.guards import ALWAYS, NEVER, Guard, Unknown
from torchlint._engine.values import Const, Counter, Obj, Value, candidates
from torchlint._facts.graph import sources
from torchlint._models.events import Clip, Forward
from torchlint._models.tables import TENSOR
from torchlint._syntax import ir

GRAPH_TESTS = frozenset({"requires_grad", "grad_fn", "is_grad_enabled", "is_inference_mode_enabled"})


def tested(unknown: Unknown) -> list[Obj]:
    """The objects that a question is asked of."""
    return [*candidates(value for value in unknown.values if isinstance(value, Value))]


def period_of(unknown: Unknown) -> Value | None:
    """The `n` of a test such as `i % n == 0`."""
    remainders = (obj.origin for obj in tested(unknown) if obj.origin is not None and obj.origin.name == "mod")
    return next((remainder.arguments.get(1) for remainder in remainders), None)


def remainder_tests(guard: Guard) -> Iterator[tuple[Computation, Guard]]:
    """Each `i % n` that is itself taken for a test, and the paths on which it is not 0."""
    for unknown in guard.unknowns():
        for obj in tested(unknown) if unknown.question == "truth" else ():
            if obj.origin is not None and obj.origin.name == "mod":
                yield obj.origin, unknown.node(NEVER, ALWAYS)


def on_the_last_pass(guard: Guard, current: Pass) -> Guard:
    """The paths on which a test of `guard`, such as `i == len(loader) - 1`, says that a loop ends with this pass."""
    counters = {member for member in current.members() if isinstance(member, Counter)}
    ranges = (obj.origin for obj in candidates([current.loop.iterable]) if obj.origin and obj.kind == "range")
    bounds = {term for made in ranges for bound in made.arguments.positional[:2] for term in _terms(bound)}
    last = NEVER
    for unknown in guard.unknowns():
        sides = [_terms(value) for value in unknown.values if isinstance(value, Value)]
        if unknown.question not in ("eq", "lt") or len(sides) != 2:
            continue
        for count, end in (sides, sides[::-1]):
            if count & counters and any(obj in bounds or (obj.origin and obj.origin.name == "len") for obj in end):
                holds = unknown.node(NEVER, ALWAYS)
                last |= ~holds if unknown.question == "lt" and count is sides[0] else holds
    return last


def _terms(value: Value) -> set[Obj]:
    """What a value is a sum or a difference of."""
    found: set[Obj] = set()
    pending = [*candidates([value])]
    while pending:
        if (obj := pending.pop()) not in found:
            found.add(obj)
            pending += candidates(obj.origin.operands) if obj.origin and obj.origin.name in ("add", "sub") else ()
    return found


def is_about_results(unknown: Unknown) -> bool:
    """Whether it tests a loss, a norm or another number that the run computes, and no flag or count."""
    return any(isinstance(obj.origin, Clip | Forward) or TENSOR in obj.roles for obj in sources(tested(unknown)))


def asks_for_a_graph(guard: Guard) -> bool:
    """Whether it depends on a test such as `x.requires_grad` or `torch.is_grad_enabled()`."""
    asked = (obj for unknown in spelled_out(guard) for obj in tested(unknown))
    return any((obj.origin.name if obj.origin else obj.name) in GRAPH_TESTS for obj in asked)


def asks_for_the_type(guard: Guard, values: Iterable[Value]) -> bool:
    """Whether it depends on a test such as `isinstance(x, float)` or `torch.is_tensor(x)` of one of the values."""
    asked: list[Value] = []
    for unknown in spelled_out(guard):
        asked += tested(unknown) if unknown.question == "isinstance" else ()
        calls = (obj.origin for obj in tested(unknown) if obj.origin and obj.origin.name in ("is_tensor", "type"))
        asked += (value for call in calls for value in call.arguments.positional)
    return not {*candidates(values)}.isdisjoint(candidates(asked))


def spelled_out(guard: Guard) -> set[Unknown]:
    """Its questions, with those behind each abbreviation."""
    found, pending = set(), [*guard.unknowns()]
    while pending:
        if (unknown := pending.pop()) not in found:
            found.add(unknown)
            pending += unknown.definition().unknowns() if unknown.definition is not None else ()
    return found


def where_all_happen(guard: Guard, events: Sequence[Event]) -> Guard:
    """The paths of `guard` on which no `try` around one of the events has failed, perhaps before it got there."""
    for unknown in spelled_out(guard):
        if any(event.time in unknown.interrupts for event in events):
            guard -= unknown.node(NEVER, ALWAYS)
    return guard


def needs_a_flag_from_the_caller(guard: Guard) -> bool:
    """Whether all its paths need an argument of the root to be true."""
    needed = (u for u in guard.unknowns() if u.question == "truth" and guard.implies(u.node(NEVER, ALWAYS)))
    return any(isinstance(flag.node, ir.Parameter) for unknown in needed for flag in tested(unknown))


def settings_turned_on(guard: Guard, before: int) -> set[Unknown]:
    """The tests such as `patience > 0` and `mode != "off"` that all its paths pass, of values from before a time."""
    found = set()
    for unknown in guard.unknowns():
        constants = [value.value for value in unknown.values if isinstance(value, Const)]
        if unknown.question == "lt" and constants == [0] and isinstance(unknown.values[0], Const):
            is_on = unknown.node(NEVER, ALWAYS)
        elif unknown.question == "eq" and any(isinstance(value, str) for value in constants):
            is_on = unknown.node(ALWAYS, NEVER)
        else:
            continue
        if guard.implies(is_on) and all(_outermost_owner(obj).time < before for obj in tested(unknown)):
            found.add(unknown)
    return found


def _outermost_owner(obj: Obj) -> Obj:
    return obj if obj.owner is None else _outermost_owner(obj.owner)


def is_periodic(guard: Guard) -> bool:
    """Whether it depends on counts such as `i % n`, and on nothing else."""
    unknowns = [*guard.unknowns()]
    return bool(unknowns) and all(period_of(unknown) is not None for unknown in unknowns)
