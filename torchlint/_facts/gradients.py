"""The life of `.grad` between backward and step: who reads it, clips it, or may fill it out of sight.

Two tests such as `i % n == 0` and `(i + 1) % n == 0` are unrelated unknowns, so some paths cannot happen.
A rule that reports something as missing must therefore find it on none of the paths in question.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.classes import Class
from torchlint._engine.events import Call, Computation, Event, Gap, Operation, Read
from torchlint._engine.guards import Guard, any_of
from torchlint._engine.limits import LIMITS
from torchlint._engine.losses import LossKind
from torchlint._engine.reach import words_of
from torchlint._engine.values import Obj, Value, candidates, objects
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.containment import Weights
from torchlint._facts.graph import Use
from torchlint._facts.places import class_mentions, in_one_pass, pass_of, route
from torchlint._models.events import Backward, BuildScheduler, Clip, Forward, Rebind, Step, Write, ZeroGrad
from torchlint._models.tables import GRADIENT, MODULE, PARAMETER, UNSEEN
from torchlint._models.tensors import is_tensor, root

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

GRADIENT_WORDS = frozenset({"grad", "_grad"})
CLEARING_WORDS = GRADIENT_WORDS | {"zero_grad"}
FILLING_WORDS = GRADIENT_WORDS | {"backward", "manual_backward"}
FREEZING_WORDS = frozenset({"requires_grad", "requires_grad_"})
HOOKS = ("register_hook", "register_backward_hook", "register_full_backward_hook", "register_post_accumulate_grad_hook")
CLAMPS = frozenset({"clamp_", "clip_"})
#: The writes that can leave nothing of the old gradient.
REWRITES = frozenset({"copy_", "fill_", "zero_", "zeros_", "constant_", "setitem", "mul_"})


class Pending(NamedTuple):
    """A backward pass whose gradients are still there at a step, through these uses of weights, on these paths."""

    backward: Backward
    uses: dict[Use, Guard]
    guard: Guard


class Clipping(NamedTuple):
    """A call that clips gradients, or a clamp of them that is written out."""

    event: Event
    weights: list[Obj]
    limit: Value | None
    unscales: bool


class Gradients:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._containment, self._training = trace, trace.containment, trace.training
        self._cleared: dict[tuple[Obj, Obj, int, float], Guard] = {}

    @cached_property
    def clippings(self) -> list[Clipping]:
        found = [Clipping(c, [*candidates(c.parameters)], c.limit, c.unscales) for c in self._trace.of(Clip)]
        for write in self._trace.of(Write):
            gradient = root(write.target)
            if write.name in CLAMPS and GRADIENT in gradient.roles and gradient.owner is not None:
                found.append(Clipping(write, [gradient.owner], None, False))
        return found

    def touches(self, after: int, before: float, guard: Guard) -> Iterator[Event]:
        """Where gradients are read, written or assigned by the user's own code between two times."""
        for event in self._touches:
            if after < event.time < before and event.guard.meets(guard):
                yield event

    @cached_property
    def _touches(self) -> list[Event]:
        views = (e for e in self._trace.of(Operation) if e.name == "grad")
        return [*views, *(clear for clear in self._trace.of(ZeroGrad) if clear.assigns)]

    def are_read(self, weights: Obj, after: Event, before: Event) -> Answer:
        """Whether the user's own code looks at gradients between two events, as an update by hand does."""
        return self._trace.happens(self._touches, [weights], after, before, GRADIENT_WORDS | {"step"})

    def are_hooked(self, backward: Backward) -> bool:
        """Whether hooks may take the gradients as they come. They are often set up by a method that has not run."""
        holders = {one for use in self._trace.graph.uses(backward) for one in self._trace.losses.holders(use.weights)}
        is_set_up = any(event.name in HOOKS for event in self._trace.of(Computation))
        return is_set_up or any(class_mentions(holder, *HOOKS) for holder in holders)

    def are_cleared(self, weights: Obj, optimizer: Obj, after: Event | Obj, before: Event | None) -> Answer:
        """Whether the gradients that an optimizer applies to `weights` are cleared or rewritten between two moments."""
        seen = Answer(self.cleared_in_sight(weights, optimizer, after, before))
        if before is not None and before.guard.implies(seen.yes):
            return seen
        return seen | self._trace.happens((), (weights, optimizer), after, before, CLEARING_WORDS)

    def cleared_in_sight(self, weights: Obj, optimizer: Obj, start: Event | Obj, end: Event | None) -> Guard:
        """The `yes` of `are_cleared`, without its doubts, which cost far more."""
        after, before = start.time, end.time if end else math.inf
        if (weights, optimizer, after, before) not in self._cleared:
            cleared = any_of(write.guard for write in self._rewrites if after < write.time < before)
            is_guessed = self._trace.optimizers.is_guessed(optimizer)
            for clear in self._trace.between(ZeroGrad, after, before):
                is_its_own = clear.holder is optimizer or (is_guessed and not _is_input(clear.holder))
                is_its_own = is_its_own or self._trace.losses.may_be_passed_as(weights, clear.holder)
                cleared |= clear.guard if is_its_own else self._training.clears(clear, weights)
            self._cleared[weights, optimizer, after, before] = cleared
        return self._cleared[weights, optimizer, after, before]

    @cached_property
    def _rewrites(self) -> list[Write | Rebind]:
        writes: list[Write | Rebind] = [write for write in self._trace.of(Write) if write.name in REWRITES]
        targets = ((write, root(write.target)) for write in (*writes, *self._trace.of(Rebind)))
        return [write for write, to in targets if GRADIENT in to.roles and to.owner and not _is_input(to.owner)]

    def are_cleared_elsewhere(self, weights: Obj, step: Step, after: Event, before: Event | None) -> Answer:
        """Where a step's parameters are out of sight: whether something is cleared that may be all of them."""
        if all(owned.seen for owned in self._training.owned(step)):
            return Answer()
        others = self._trace.optimizers.steps if MODULE in weights.roles else ()
        return self._trace.happens((c for c in self._trace.of(ZeroGrad) if c.holder not in others), (), after, before)

    def pending(self, step: Step, weights: Weights) -> list[Pending]:
        """The backward passes, latest first, whose gradients for some of `weights` a step is the first to apply."""
        found, own_steps = [], self._trace.optimizers.steps[step.optimizer]
        for backward in self._trace.between(Backward, 0, step.time)[::-1][: LIMITS.pending_backwards]:
            unapplied = step.guard - any_of(s.guard for s in own_steps if backward.time < s.time < step.time)
            if not unapplied:
                break
            uses: dict[Use, Guard] = {}
            for when, use in self._training.receives(backward, weights):
                cleared = self.cleared_in_sight(use.weights, step.optimizer, backward, step)
                if left := (when & unapplied) - cleared:
                    uses[use] = left
            found += [Pending(backward, uses, any_of(uses.values()))] if uses else []
        return found

    def are_withheld(self, pending: Pending, step: Step) -> Answer:
        """Whether pending gradients fail to reach the step after all: unseen code may clear them, or freeze first."""
        trace, backward = self._trace, pending.backward
        turns = [event.time for kind in (Backward, Step, Gap) for event in trace.between(kind, 0, backward.time)[-1:]]
        start = max([*turns, backward.loop.loop.time if backward.loop else step.optimizer.time])
        for use, when in pending.uses.items():
            freezes = trace.losses.doubts([use.weights], start + 1, backward.time, FREEZING_WORDS)
            answer = Answer(~when, freezes) | self.are_cleared(use.weights, step.optimizer, backward, step)
            if answer.no:
                break
        return answer

    def emptied_by(self, step: Step) -> ZeroGrad | None:
        """The last clear before a step that is sure to cover all of its parameters, on all of its paths."""
        clears = reversed(self._trace.between(ZeroGrad, 0, step.time))
        return next((clear for clear in clears if self.empties(clear, step) and step.guard.implies(clear.guard)), None)

    def empties(self, clear: ZeroGrad, step: Step) -> bool:
        """Whether a clear is sure to cover all the parameters of a step."""
        if clear.assigns or clear.guard.selective:
            return False
        if clear.holder is step.optimizer:
            return True
        cleared = [owned.weights for owned in self._training.owned(clear) if owned.seen and not owned.guard.selective]
        stepped = [owned.weights for owned in self._training.owned(step) if UNSEEN not in root(owned.weights).roles]
        return bool(stepped) and all(any(self._containment.within(one, whole) for whole in cleared) for one in stepped)

    def reaching(self, clear: ZeroGrad) -> Guard:
        """The paths that make this call in this pass, whichever object it is then made on."""
        same_pass = (other for other in self._trace.of(ZeroGrad) if other.loop is clear.loop)
        return any_of(other.guard for other in same_pass if route(other) == route(clear))

    def is_for_another_optimizer(self, backward: Backward, step: Step) -> bool:
        """Whether another optimizer steps straight after a backward pass, whatever is seen of its graph."""
        end = next((later.time for later in self._trace.between(Backward, backward.time)), math.inf)
        return any(
            other.optimizer is not step.optimizer and in_one_pass(backward, other) and other.guard.meets(backward.guard)
            for other in self._trace.between(Step, backward.time, end)
        )

    def clears_in_its_loop(self, backward: Backward) -> Iterator[ZeroGrad]:
        """The later clears in the loop of a backward pass that drop its gradients, under no test of their own."""
        for clear in self._trace.between(ZeroGrad, backward.time):
            if backward.loop is None or pass_of(clear, backward.loop.loop) is None:
                return
            is_sure = backward.guard.implies(clear.guard) or (clear.loop and clear.guard is clear.loop.guard)
            owned = self._training.owned(clear) if is_sure and not clear.assigns else ()
            if any(self._training.receives(backward, entry[:2]) for entry in owned):
                yield clear

    def are_filled(self, after: Event | Obj, step: Step) -> Answer:
        """Whether a backward pass runs, or gradients are assigned, between a moment and the end of a step."""
        # A step that also clears may do so before its own backward pass.
        clearing = (other for other in self._trace.of(Step) if isinstance(after, ZeroGrad) and other.node is after.node)
        if any(map(_may_run_backward, (step, *clearing))):
            return Answer(step.guard)
        return self._filled(after.time, step.time, step.guard)

    def may_fill(self, after: int, before: float, guard: Guard) -> bool:
        """Whether a backward pass, in sight or not, may run between two times on some path of `guard`."""
        return not guard.implies(self._filled(after, before, guard).no)

    def _filled(self, after: int, before: float, guard: Guard) -> Answer:
        seen = any_of(event.guard for event in self._fills if after < event.time < before)
        if guard.implies(seen):
            return Answer(seen)
        doubts = [
            Doubt(loss.guard, loss)
            for loss in self._trace.losses.all
            if after < loss.time < before
            and (loss.kind is LossKind.UNSEEN_CALLER or (loss.call and self._may_backpropagate(loss.call)))
        ]
        return Answer(seen, (*doubts, *self._trace.losses.unrun(after, before, FILLING_WORDS)))

    @cached_property
    def _fills(self) -> list[Event]:
        """A `backward()` of what was not known for a tensor counts too.

        So does a call of an object through a base that is out of sight, if one of its own methods runs backward.
        """
        trace, backpropagates = self._trace, cache(_has_a_method_that_backpropagates)
        return [
            *(backward for backward in trace.of(Backward) if backward.accumulates),
            *(call for call in (*trace.of(Call), *trace.of(Operation)) if "backward" in call.name),
            *(call for call in trace.of(Call) if call.callee and backpropagates(call.callee.cls)),
            *(forward for forward in trace.of(Forward) if backpropagates(forward.module.cls)),
            *(clear for clear in trace.of(ZeroGrad) if clear.assigns),
            *(write for write in trace.of(Write) if GRADIENT in root(write.target).roles and write.name not in CLAMPS),
            *self._rewrites,
            *filter(_may_run_backward, trace.of(Step)),
        ]

    def _may_backpropagate(self, call: Call) -> bool:
        """A model or a loss that is called for its result is taken not to."""
        if call.skipped is not None and call.may_mention(FILLING_WORDS):
            return True
        if call.receiver is None and call.callee is not None and call.node not in self._trace.flow.statements:
            return False
        given = [*candidates(call.operands), *filter(None, [call.receiver])]
        return any(obj.origin is not None or obj.roles or obj.cls or obj.holders for obj in map(root, given))

    def may_update(self, step: Step, weights: Obj) -> bool:
        """Whether `weights` are, or for all that is known may be, among those that a step updates."""
        if not self._training.is_known(step) or not all(owned.seen for owned in self._training.owned(step)):
            return True
        return any(self._containment.may_overlap(weights, owned.weights) for owned in self._training.owned(step))

    def applied(self, step: Step) -> list[Backward]:
        """The backward passes since the optimizer's previous step that can come before this one."""
        earlier = [s for s in self._trace.between(Step, 0, step.time) if s.optimizer is step.optimizer]
        start = max((s.time for s in earlier if s.guard & step.guard), default=0)
        return [b for b in self._trace.between(Backward, start, step.time) if b.accumulates and b.guard & step.guard]

    def cross_unseen_layers(self, step: Step) -> bool:
        """Whether the gradients of a step come through a model whose layers are out of sight."""
        uses = (use for backward in self.applied(step) for use in self._trace.graph.uses(backward))
        return any(use.layer is None and isinstance(use.event, Call | Forward) for use in uses)

    def has_forward(self, after: Event | Obj, step: Step) -> bool:
        """Whether something that may be a model is called before a step: after a moment, or earlier in its loop.

        Until a scheduler is built the code is still setting up, and its unknown calls build things.
        """
        start = min(after.time, step.loop.loop.time) if step.loop else after.time
        start = max((built.time for built in self._trace.between(BuildScheduler, start, step.time)), default=start)
        calls: list[Read] = [*self._trace.between(Forward, start, step.time)]
        calls += [call for call in self._trace.between(Call, start, step.time) if call.callee and not call.receiver]
        return any(next(objects(call.operands), None) for call in calls)


def _is_input(tensor: Obj) -> bool:
    """Whether it is a tensor that the code computed, such as a perturbation, and no parameter."""
    return is_tensor(tensor) and tensor.origin is not None and PARAMETER not in root(tensor).roles


def _has_a_method_that_backpropagates(cls: Class | None) -> bool:
    methods = [(base.module, method) for base in cls.mro for method in base.methods.values()] if cls else []
    words = words_of(methods, ()) if methods else frozenset[str]()
    return words is None or "backward" in words


def _may_run_backward(step: Step) -> bool:
    return step.has_unseen_closure or class_mentions(step.optimizer, "backward")
