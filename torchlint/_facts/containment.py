"""Which weights belong to which modules, and when two sets of weights overlap.

A set of weights is a tensor, a module, or the representative of a module's parameters, together with a
guard. A selective guard means "some of them": such a set is never assumed to hold a particular weight.
"""

from __future__ import annotations

from torchlint._engine.guards import ALWAYS, NEVER, Guard
from torchlint._engine.values import REPRESENTATIVE, Obj
from torchlint._models.tables import BUFFER, GRADIENT, PARAMETER
from torchlint._models.tensors import root

Weights = tuple[Guard, Obj]
FOREVER = float("inf")


def extent(weights: Obj) -> Obj:
    """The module that a representative stands for, or else the owner of the storage."""
    weights = root(weights)
    if REPRESENTATIVE in weights.roles and weights.roles & {PARAMETER, BUFFER} and weights.owner is not None:
        return weights.owner
    return weights


def _selectors(guard: Guard) -> set[object]:
    return {unknown for unknown in guard.unknowns() if unknown.selective}


class Containment:
    def __init__(self) -> None:
        self._ancestors: dict[tuple[Obj, float], dict[Obj, Guard]] = {}

    def ancestors(self, obj: Obj, time: float = FOREVER) -> dict[Obj, Guard]:
        """The object and all that held it by `time`, directly or not."""
        found = self._ancestors.get((obj, time))
        if found is None:
            found = self._ancestors[obj, time] = {obj: ALWAYS}
            pending = [obj]
            while pending:
                current = pending.pop()
                links = [(holder, guard) for holder, since, guard in current.holders if since <= time]
                if current.owner is not None:
                    links.append((current.owner, ALWAYS))
                for holder, guard in links:
                    known = found.get(holder, NEVER)
                    grown = known | (found[current] & guard)
                    if grown is not known:
                        found[holder] = grown
                        pending.append(holder)
        return found

    def within(self, inner: Obj, outer: Obj) -> Guard:
        """The paths on which the weights `inner` are all among `outer`."""
        # `model.parameters()` holds what the model had when it was called.
        listed = outer.time if outer is not root(outer) and outer.time > 0 else FOREVER
        return self.ancestors(extent(inner), listed).get(extent(outer), NEVER)

    def may_overlap(self, first: Obj, second: Obj) -> Guard:
        return self.within(first, second) | self.within(second, first)

    def overlap(self, first: Weights, second: Weights) -> Guard:
        """The paths on which two sets of weights are sure to have one in common."""
        (when_first, one), (when_second, other) = first, second
        roles, other_roles = root(one).roles, root(other).roles
        if (GRADIENT in roles) != (GRADIENT in other_roles):
            return NEVER
        if GRADIENT in roles and (owner := root(one).owner) and (other_owner := root(other).owner):
            return self.overlap((when_first, owner), (when_second, other_owner))
        if extent(one) is extent(other):
            unrelated = when_first.selective and when_second.selective and _selectors(when_first) != _selectors(when_second)
            return NEVER if unrelated else when_first & when_second
        inside = NEVER if when_second.selective else self.within(one, other)
        around = NEVER if when_first.selective else self.within(other, one)
        return (inside | around) & when_first & when_second
