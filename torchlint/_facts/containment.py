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
        self._holders: dict[Obj, set[Obj]] = {}
        self._within: dict[tuple[Obj, Obj], Guard] = {}

    def ancestors(self, obj: Obj, time: float = FOREVER) -> dict[Obj, Guard]:
        """The object and all that held it by `time`, directly or not."""
        found = self._ancestors.get((obj, time))
        if found is None:
            found = self._ancestors[obj, time] = {obj: ALWAYS}
            pending = [obj]
            while pending:
                current = pending.pop()
                links = [*current.holders, *([(current.owner, -FOREVER, ALWAYS)] if current.owner else [])]
                for holder, since, guard in links:
                    if since > time or any(h is holder and since < end <= time for h, end in current.released):
                        continue
                    known = found.get(holder, NEVER)
                    grown = known | (found[current] & guard)
                    if grown is not known:
                        found[holder] = grown
                        pending.append(holder)
        return found

    def within(self, inner: Obj, outer: Obj) -> Guard:
        """The paths on which the weights `inner` are all among `outer`."""
        found = self._within.get((inner, outer))
        if found is None:
            part, whole = extent(inner), extent(outer)
            # `model.parameters()` holds what the model had when it was called.
            listed = outer.time if outer is not root(outer) and outer.time > 0 else FOREVER
            related = whole in self._ever_held_by(part)
            found = self._within[inner, outer] = self.ancestors(part, listed).get(whole, NEVER) if related else NEVER
        return found

    def _ever_held_by(self, obj: Obj) -> set[Obj]:
        if obj not in self._holders:
            found = self._holders[obj] = {obj}
            pending = [obj]
            while pending:
                current = pending.pop()
                new = {holder for holder, _, _ in current.holders}.union(
                    [current.owner] if current.owner else []
                ) - found
                found |= new
                pending += new
        return self._holders[obj]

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
            if when_first.selective and when_second.selective:
                filters, other_filters = _selectors(when_first), _selectors(when_second)
                if not (filters <= other_filters or other_filters <= filters):
                    return NEVER
            return when_first & when_second
        inside = NEVER if when_second.selective else self.within(one, other)
        around = NEVER if when_first.selective else self.within(other, one)
        return (inside | around) & when_first & when_second
