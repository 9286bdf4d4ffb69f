"""The life of each optimizer: where it is built and stepped, and what else happens to it and to its weights."""

from __future__ import annotations

import itertools
import math
from functools import cached_property
from typing import TYPE_CHECKING

from torchlint._engine.events import Call, Event, Pass, Store
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.losses import FROM_LIMITS, LossKind
from torchlint._engine.values import Obj, candidates, constant
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.conditions import on_the_last_pass
from torchlint._facts.containment import extent
from torchlint._facts.places import pass_of, route, shared_loops, site
from torchlint._models import tables
from torchlint._models.events import Backward, BuildOptimizer, Rebind, Step, Write
from torchlint._models.modules import option
from torchlint._models.tensors import is_weight

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

RESTORING_WORDS = frozenset({"load_state_dict", "data", "copy_", "apply", "reset_parameters", "init"})
REGROUPING_WORDS = frozenset({"add_param_group", "param_groups"})
STEPPING_WORDS = frozenset({"step"})
OPTIMIZER_METHODS = frozenset("step zero_grad state_dict load_state_dict add_param_group".split())
#: Their state is unknown, or is built up within one step.
_OPAQUE_KINDS = (None, "torch.optim.LBFGS", "torch.optim.Optimizer", "torch.optim.?", tables.ZERO_OPTIMIZER)


def has_state(optimizer: Obj) -> bool:
    """Whether it is known to carry something, such as momentum, from one step to the next."""
    if optimizer.kind in tables.STATELESS_OPTIMIZERS:
        momentum = option(optimizer, 2, "momentum")
        return momentum is not None and bool(constant(momentum, True))
    return optimizer.kind not in _OPAQUE_KINDS


def _ends_the_loop_before(step: Step, later: Step) -> bool:
    """Whether a step is taken only on a loop's last pass, and the later one lies in a further pass of that loop."""
    left = (current for current, other in shared_loops(step, later) if current is not other)
    return any(step.guard.implies(on_the_last_pass(step.guard, current)) for current in left)


class Optimizers:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def steps(self) -> dict[Obj, list[Step]]:
        """The steps of each optimizer that takes any."""
        found: dict[Obj, list[Step]] = {}
        for step in self._trace.of(Step):
            found.setdefault(step.optimizer, []).append(step)
        return found

    def builds(self, optimizer: Obj) -> list[BuildOptimizer]:
        """Its construction, if that is in sight, and each group that is added later."""
        return [build for build in self._trace.of(BuildOptimizer) if build.optimizer is optimizer]

    def has_an_interface_of_its_own(self, optimizer: Obj) -> bool:
        """Whether an unseen object has methods called that no optimizer has, so that its `step` may mean anything."""
        called = {call.name for call in self._trace.of(Call) if call.receiver is optimizer}
        return optimizer.kind is None and not called <= OPTIMIZER_METHODS

    def next_step(self, step: Step) -> Step | None:
        """The optimizer's next step on a path of this one."""
        later = (s for s in self.steps[step.optimizer] if s.time > step.time and s.guard.meets(step.guard))
        return next((s for s in later if not _ends_the_loop_before(step, s)), None)

    def follows_only_the_gradient(self, step: Step) -> bool:
        """Whether a step has no weight decay, and no state from an earlier one."""
        optimizer = step.optimizer
        if optimizer.kind in (*_OPAQUE_KINDS, "torch.optim.AdamW") or option(optimizer, None, "weight_decay"):
            return False
        is_new = optimizer.loop is step.loop and self.steps[optimizer][0] is step and not self.outlives_the_call(step)
        return is_new or not has_state(optimizer)

    def outlives_the_call(self, step: Step) -> bool:
        """Whether the optimizer was there before the unseen caller called the method that takes this step."""
        return self._trace.interrupted(step.optimizer.time, step.time)

    def may_repeat(self, step: Step) -> bool:
        """Whether a step is in a loop, or in a function that unseen code may call for each batch."""
        return step.loop is not None or self._trace.kind != "script"

    def is_guessed(self, optimizer: Obj) -> bool:
        """Whether any clear may be its own: it is some member of an unseen collection, or may be a scheduler."""
        if optimizer.kind or optimizer.cls or optimizer.declared:
            return False
        is_a_member = optimizer in self._picked or (optimizer.owner is not None and optimizer.name is None)
        if tables.HAS_GRADIENTS in optimizer.roles:
            return is_a_member and constant(optimizer.key, ...) is ...
        return is_a_member or (optimizer in self._followers and not isinstance(optimizer.origin, Call))

    @cached_property
    def _followers(self) -> set[Obj]:
        """Those that somewhere step right after another, as a scheduler does."""
        pairs = itertools.pairwise(self._trace.of(Step))
        adjacent = ((one, other) for one, other in pairs if not self._trace.between(Backward, one.time, other.time))
        return {other.optimizer for one, other in adjacent if one.guard.meets(other.guard)}

    @cached_property
    def _picked(self) -> set[Obj | None]:
        return {loss.stand_in for loss in self._trace.losses.all if loss.kind is LossKind.UNKNOWN_MEMBER}

    def is_stepped(self, optimizer: Obj, after: Event, before: Event) -> Answer:
        """Whether it takes a step between two events, or would with other settings."""
        unrun = self._trace.losses.unrun(after.time, before.time, STEPPING_WORDS)
        steps = self.steps.get(optimizer, ())
        return self._trace.happens(steps, [optimizer], after, before, STEPPING_WORDS) | Answer(doubts=unrun)

    def is_regrouped(self, step: Step, after: Event | Obj) -> Answer:
        """Whether the optimizer's groups are changed by hand, or after a moment unseen code edits or replaces it."""
        stores = self._trace.between(Store, step.optimizer.time, step.time)
        edits = any_of(s.guard for s in stores if s.slot == "param_groups" or constant(s.key) == "params")
        doubts = self._by_code_in_sight([step.optimizer], after.time, step.time, REGROUPING_WORDS)
        return Answer(edits, doubts + self._trace.losses.replacements(step.optimizer, after.time, step.time))

    def are_trained(self, weights: Obj, besides: Obj) -> Answer:
        """Whether any optimizer has the weights, or unseen code that may build one. `besides` is not presumed to."""
        trace, overlap = self._trace, self._trace.containment.may_overlap
        for step in trace.of(Step):
            if any(
                overlap(weights, o.weights)
                for o in trace.training.owned(step)
                if o.seen or step.optimizer is not besides
            ):
                return Answer(ALWAYS)
        calls = trace.between(Call, weights.time)
        given = (c for c in calls if any(is_weight(obj) and overlap(weights, obj) for obj in candidates(c.operands)))
        doubts = trace.losses.doubts([weights], weights.time, math.inf, STEPPING_WORDS | {"optim"})
        limited = tuple(doubt for doubt in doubts if doubt.loss and doubt.loss.kind in FROM_LIMITS)
        return Answer(any_of(call.guard for call in given), limited)

    def are_restored(self, weights: Obj, after: int, before: float) -> Answer:
        """Whether weights are set to something else between two times. A clamp only constrains them."""
        trace = self._trace
        writes: list[Write | Rebind] = [w for w in trace.between(Write, after, before) if "clamp" not in w.name]
        seen = any_of(
            self._whatever_the_layer(write)
            for write in (*writes, *trace.between(Rebind, after, before))
            if trace.containment.may_overlap(write.target, weights)
        )
        return Answer(seen, self._by_code_in_sight([weights], after, before, RESTORING_WORDS))

    def _whatever_the_layer(self, write: Write | Rebind) -> Guard:
        """The paths of a write, apart from the tests by which a loop picks layers, as `hasattr(layer, ...)` does."""
        if write.guard.selective:
            return ALWAYS
        holders = self._trace.containment.ancestors(extent(write.target))
        is_picked = write.loop is not None and not write.loop.members().isdisjoint(holders)
        return write.loop.guard if write.loop and is_picked else write.guard

    def is_continued(self, build: BuildOptimizer, current: Pass) -> Answer:
        """Whether an optimizer that a pass builds is given an earlier state, or takes steps out of sight."""
        trace, optimizer, end = self._trace, build.optimizer, self.end_of_loop(build, current)
        changed = [(w, extent(w.target)) for w in trace.between(Write, current.loop.time, end)]
        stores = [(s, s.holder) for s in trace.between(Store, build.time, end) if s.holder is not None]
        state = [*candidates([optimizer.attrs.get("state")])]
        seen = any(site(obj) == site(optimizer) or obj in state for _, obj in (*changed, *stores))
        doubts = self._by_code_in_sight([optimizer], build.time, end, STEPPING_WORDS | {"state", "load_state_dict"})
        unrun = trace.losses.unrun(current.loop.time, end, frozenset({"load_state_dict"}))
        if sum(route(other) == route(build) for other in trace.of(BuildOptimizer)) == 1:  # a later pass may keep it
            skipped = (loss for loss in trace.losses.all if loss.kind is LossKind.SKIPPED_PASSES)
            doubts += tuple(Doubt(loss.guard, loss) for loss in skipped if loss.node is current.loop.node)
        return Answer(build.guard if seen else NEVER, doubts + unrun)

    def end_of_loop(self, event: Event, current: Pass) -> float:
        """The time at which the loop of a pass, in which an event happens, is over."""
        after = (later for later in self._trace.between(Event, event.time) if pass_of(later, current.loop) is None)
        return next((later.time for later in after), math.inf)

    def are_the_same_on_each_pass(self, build: BuildOptimizer, current: Pass) -> bool:
        """Whether the parameters that an optimizer is built on are neither made in the pass nor picked by it."""
        trace, weights = self._trace, {*map(extent, candidates(build.parameters))}
        others = (other for other in trace.of(BuildOptimizer) if route(other) == route(build))
        if any(weights.isdisjoint(map(extent, candidates(other.parameters))) for other in others):
            return False
        members = set() if trace.is_repeated_by_the_caller(current) else current.members()
        for one in weights:
            while one.owner is not None and one not in current.members():
                if one.key is not None and constant(one.key, ...) is ...:
                    return False
                one = one.owner
            if one.time > current.loop.time or one in members:
                return False
        return True

    def training_method(self, build: BuildOptimizer) -> str | None:
        """The root, if it is a method that trains a part of its object, and only unseen code says how often it runs."""
        *_, entry, _ = build.frame.stack()
        is_a_part = any(one.holders or one.owner for one in map(extent, candidates(build.parameters)))
        return entry.name if is_a_part and not self._trace.has_caller and not entry.name.startswith("test_") else None

    def _by_code_in_sight(
        self, objects: list[Obj], after: int, before: float, words: frozenset[str]
    ) -> tuple[Doubt, ...]:
        """The doubts about what the root and its callees do. What its caller does afterwards is another matter."""
        doubts = self._trace.losses.doubts(objects, after, before, words)
        return tuple(doubt for doubt in doubts if doubt.loss is None or doubt.loss.kind is not LossKind.UNSEEN_CALLER)
