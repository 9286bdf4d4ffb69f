"""Keeps the cost of inlining linear in the size of the code.

A step is a statement, a call, or a few operations on guards. Each call that a root makes gets an
allowance, which the calls below it share; once that is spent they count as unknown. Training code is
always followed, up to the root's ceiling, and hands out allowances as a root does. The part of a
ceiling that does not depend on the root's size comes from one pool for the file.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torchlint._engine.guards import meter


class Depth(NamedTuple):
    allowance: int
    ceiling: int
    #: The size of the largest function that is followed.
    largest: float


#: For code that mentions nothing of interest, for code that does, and for code that was seen to train.
GLANCE = Depth(4, 400, 30)
SHALLOW = Depth(40, 1_000, 150)
DEEP = Depth(400, 10_000, 600)

CEILING_PER_NODE = 4
POOL_PER_NODE = 1
#: The tests of one file go through the same code again and again.
TEST_POOL = 1_000
MIN_CEILING = 200
MAX_CALL_DEPTH = 40
GUARD_WORK_PER_STEP = 8


class Budget:
    def __init__(self, file_size: int, is_test: bool) -> None:
        self.steps = 0
        self._pool = (TEST_POOL if is_test else DEEP.ceiling) + POOL_PER_NODE * file_size
        self.depth = SHALLOW
        self.limit = self.ceiling = SHALLOW.ceiling
        #: Calls that were not followed for want of steps, and the calls of training code among them.
        self.refusals = self.training_refusals = 0
        self._work = meter.work

    def start(self, size: int, depth: Depth) -> None:
        self.depth, self._work = depth, meter.work
        granted = max(min(depth.ceiling, self._pool - self.steps), MIN_CEILING)
        self.limit = self.ceiling = self.steps + granted + CEILING_PER_NODE * size
        meter.limit = meter.work + 4 * GUARD_WORK_PER_STEP * (DEEP.ceiling + CEILING_PER_NODE * size)

    @property
    def spent(self) -> bool:
        return self.steps > self.limit

    def grant(self, trains: bool, size: int, from_generous_caller: bool, call_depth: int) -> int | None:
        """The limit for a call, or None if it is not to be followed."""
        charge = (meter.work - self._work) // GUARD_WORK_PER_STEP
        self.steps += charge
        self._work += charge * GUARD_WORK_PER_STEP
        if trains:
            limit = self.ceiling
        elif from_generous_caller:
            limit = min(self.ceiling, self.steps + self.depth.allowance)
        else:
            limit = self.limit
        if self.steps > limit or call_depth > MAX_CALL_DEPTH or size > self.depth.largest:
            self.refusals += 1
            self.training_refusals += trains
            return None
        return limit

    @contextmanager
    def separate(self) -> Iterator[None]:
        """Work that is shared between roots is charged to none of them."""
        depth, limit, ceiling, before = self.depth, self.limit, self.ceiling, self.steps
        refusals = (self.refusals, self.training_refusals)
        self.depth = SHALLOW
        self.limit = self.ceiling = before + 4 * SHALLOW.allowance
        try:
            yield
        finally:
            spent = self.steps - before
            self.depth, self.limit, self.ceiling = depth, limit + spent, ceiling + spent
            self.refusals, self.training_refusals = refusals
