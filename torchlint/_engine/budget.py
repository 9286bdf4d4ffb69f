"""Keeps the cost of inlining linear in the size of the code.

A step is a statement, a call, or a few operations on guards. Each call that a root makes gets an allowance, which the calls below
it share; once that is spent they count as unknown. Training code is always followed, up to the
root's ceiling, and hands out allowances as a root does.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torchlint._engine.guards import meter

SHALLOW_ALLOWANCE = 60
DEEP_ALLOWANCE = 600
SHALLOW_CEILING = 1_500
DEEP_CEILING = 12_000
CEILING_PER_NODE = 10
MAX_DEPTH = 40
GUARD_WORK_PER_STEP = 8


class Budget:
    def __init__(self) -> None:
        self.steps = 0
        self.allowance = SHALLOW_ALLOWANCE
        self.limit = self.ceiling = SHALLOW_CEILING
        #: Calls that were not followed for want of steps.
        self.refusals = 0
        #: Calls of training code that were not followed.
        self.training_refusals = 0
        self._work = meter.work

    def start(self, size: int, deep: bool) -> None:
        self.allowance = DEEP_ALLOWANCE if deep else SHALLOW_ALLOWANCE
        self.limit = self.ceiling = self.steps + (DEEP_CEILING if deep else SHALLOW_CEILING) + CEILING_PER_NODE * size
        self._work = meter.work
        meter.limit = meter.work + 2 * GUARD_WORK_PER_STEP * (DEEP_CEILING + CEILING_PER_NODE * size)

    @property
    def spent(self) -> bool:
        return self.steps > self.limit

    def grant(self, trains: bool, from_generous_caller: bool, depth: int) -> int | None:
        """The limit for a call, or None if it is not to be followed."""
        charge = (meter.work - self._work) // GUARD_WORK_PER_STEP
        self.steps += charge
        self._work += charge * GUARD_WORK_PER_STEP
        if trains:
            limit = self.ceiling
        elif from_generous_caller:
            limit = min(self.ceiling, self.steps + self.allowance)
        else:
            limit = self.limit
        if self.steps > limit or depth > MAX_DEPTH:
            self.refusals += 1
            self.training_refusals += trains
            return None
        return limit

    @contextmanager
    def separate(self) -> Iterator[None]:
        """Work that is shared between roots is charged to none of them."""
        allowance, limit, ceiling, before = self.allowance, self.limit, self.ceiling, self.steps
        self.allowance = SHALLOW_ALLOWANCE
        self.limit = self.ceiling = before + 4 * SHALLOW_ALLOWANCE
        try:
            yield
        finally:
            spent = self.steps - before
            self.allowance, self.limit, self.ceiling = allowance, limit + spent, ceiling + spent
