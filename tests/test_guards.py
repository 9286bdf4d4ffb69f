"""Guards against truth tables."""

from hypothesis import given, settings
from hypothesis import strategies as st

from torchlint._engine.guards import ALWAYS, NEVER, fresh, meter

UNKNOWNS = [fresh("truth") for _ in range(4)]
WORLDS = frozenset(range(16))
OPERATORS = [lambda a, b: a & b, lambda a, b: a | b, lambda a, b: a - b]

# Each formula is a guard, and the set of worlds in which it holds.
leaves = st.sampled_from(
    [(ALWAYS, WORLDS), (NEVER, frozenset())]
    + [(guard, frozenset(w for w in WORLDS if w >> bit & 1)) for bit, guard in enumerate(UNKNOWNS)]
)


def combine(operator, left, right):
    meter.limit = float("inf")
    return operator(left[0], right[0]), operator(left[1], right[1])


formulas = st.recursive(
    leaves,
    lambda inner: (
        inner.map(lambda f: (~f[0], WORLDS - f[1])) | st.builds(combine, st.sampled_from(OPERATORS), inner, inner)
    ),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(formulas, formulas)
def test_guards_are_sets_of_paths(first, second):
    (one, worlds), (other, other_worlds) = first, second
    assert bool(one) == bool(worlds)
    assert (one is other) == (worlds == other_worlds)
    assert one.implies(other) == (worlds <= other_worlds)
    assert one.given(other) & other is one & other
    assert one.meets(other) == bool(worlds & other_worlds)
