"""Which tensors have a graph, and whether a backward pass runs through it, in sight or not."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from torchlint._engine.events import Call, Computation, Event, Operation, Pass, Read, Return, Store, self_of
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.limits import LIMITS
from torchlint._engine.losses import FROM_LIMITS, InformationLoss, LossKind
from torchlint._engine.reach import held_by
from torchlint._engine.values import Counter, Obj, Value, candidates, constant, objects
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.conditions import tested
from torchlint._facts.graph import Use, is_detached, is_differentiable, is_index, sources, trace_back, weights_used
from torchlint._facts.losses import Words
from torchlint._facts.releases import running_torch
from torchlint._models import tables
from torchlint._models.contexts import grad_enabled
from torchlint._models.events import Backward, Forward, Step, ZeroGrad
from torchlint._models.tensors import View, root

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

ARITHMETIC = frozenset({"add", "sub", "mul", "truediv", "cat", "lerp"})
KEEPS_GRAPH = ARITHMETIC | tables.PLAIN_METHODS | tables.ELEMENTWISE | tables.LOSSES | {"stack", "scale", "index"}
TYPE_TESTS = frozenset({"type", "is_tensor"})
BACKWARD_WORDS = frozenset({"backward", "manual_backward", "grad"})
FREEZING_WORDS = frozenset({"requires_grad", "requires_grad_", "freeze"})
#: The calls of loggers, progress bars and plots, which only show what they are given.
SHOWING = frozenset("log info debug write set_description set_postfix plot scatter imshow save_image".split())


def done_past_a_limit(
    trace: Trace, to: Iterable[Obj], words: Words, after: int = -(10**18), before: float = math.inf
) -> Answer:
    """Whether code of the project that was not followed does something, which a library is taken not to do."""
    if not trace.shared(_has_reached_a_limit):
        return Answer()
    doubts = trace.losses.doubts(to, after, before, words)
    calls = ((doubt, doubt.loss.call) for doubt in doubts if doubt.loss and doubt.loss.kind in FROM_LIMITS)
    return Answer(doubts=tuple(doubt for doubt, call in calls if not call or not words or call.may_mention(words)))


def _has_reached_a_limit(trace: Trace) -> bool:
    return any(loss.kind in FROM_LIMITS for loss in trace.losses.all)


def is_frozen(trace: Trace, use: Use) -> Answer:
    """Whether the weights of a use need no gradient at that time."""
    seen = Answer(trace.training.frozen(use.weights, use.event.time))
    return seen | done_past_a_limit(trace, [use.weights], FREEZING_WORDS, before=use.event.time)


def has_no_gradient(trace: Trace, step: Step, weights: Obj) -> Answer:
    """Whether a step finds `.grad` cleared: to None, or to zeros that neither move the weights nor count as a write."""
    earlier = reversed(trace.between(Backward, 0, step.time))
    filled = next((backward.time for backward in earlier if trace.training.receives(backward, (ALWAYS, weights))), 0)
    clears = trace.between(ZeroGrad, filled, step.time)
    is_through_data = running_torch(trace, step).steps_through_data
    zeros_do_nothing = is_through_data and trace.optimizers.follows_only_the_gradient(step)
    emptying = (trace.training.clears(c, weights) - (NEVER if zeros_do_nothing else c.in_place) for c in clears)
    seen = Answer(any_of(emptying))
    return seen | done_past_a_limit(trace, [weights, step.optimizer], frozenset({"zero_grad"}), filled, step.time)


def runs_through(trace: Trace, end: Read, event: Computation) -> bool:
    """Whether a pass visits a node of its graph. With `inputs=`, it visits only what was computed from those."""
    if not isinstance(end, Backward) or end.inputs is None:
        return True
    wanted = [*candidates(end.inputs)]
    if any(t.origin and t.origin.time >= event.time and tables.PARAMETER not in root(t).roles for t in wanted):
        return False
    uses = trace.graph.uses_up_to(event, event.guard)
    return any(trace.containment.may_overlap(use.weights, tensor) for use in uses for tensor in wanted)


def is_only_presumed(trace: Trace, backward: Backward, event: Computation) -> bool:
    """Whether each way to a computation leads through unseen code with several arguments, which may detach some."""
    return not _reaches(trace, backward, event, lambda call: _is_unseen(call) and len(call.arguments.values()) > 1)


def _is_switched_between(trace: Trace, event: Computation, first: Backward, second: Backward) -> bool:
    """Whether the passes reach a computation by one unseen callee, which a constant tells to do different things."""
    one, other = ([n.event for n in trace.graph.nodes(each) if _is_unseen(n.event)] for each in (first, second))
    pairs = ((a, b) for a in one for b in other if _called(a) is _called(b) and _constants(a) != _constants(b))
    switched = {call for pair in pairs for call in pair}
    return bool(switched) and not all(_reaches(trace, each, event, switched.__contains__) for each in (first, second))


def _reaches(trace: Trace, backward: Backward, event: Computation, may_cut: Callable[[Computation], bool]) -> bool:
    nodes = trace.graph.nodes_behind(backward.operands, backward.guard, backward.time, may_cut)
    return any(node.event is event and node.seen for node in nodes)


def _is_unseen(event: Computation) -> bool:
    return isinstance(event, Call) or (isinstance(event, Forward) and not event.module.kind)


def _called(event: Computation) -> Obj | None:
    return event.module if isinstance(event, Forward) else event.callee if isinstance(event, Call) else None


def _constants(call: Computation) -> list[object]:
    return [flag for flag in map(constant, call.arguments.values()) if flag is not None]


def may_have_separate_graphs(trace: Trace, event: Computation, first: Backward, second: Backward) -> bool:
    """Whether the two passes reach a computation by different results or settings of one callee out of sight."""
    if _is_switched_between(trace, event, first, second):
        return True
    one, other = (_parts_in_the_graph(trace, each, event.time) for each in (first, second))
    wholes = ({part.owner for part in one} & {part.owner for part in other}) - {part.owner for part in one & other}
    calls = {whole.origin for whole in wholes if whole and whole.origin and whole.origin.time >= event.time}
    unseen = (call for call in calls if call and _is_unseen(call))
    return any(backward is first for call in unseen for backward, _ in trace.graph.backwards_through(call))


def _parts_in_the_graph(trace: Trace, backward: Backward, since: int) -> set[Obj]:
    """The members of other objects that gradients flow into. One that is only read detached is not among them."""
    readers = (backward, *(node.event for node in trace.graph.nodes(backward) if node.event.time >= since))
    found = set()
    for tensor in candidates(operand for reader in readers for operand in reader.operands):
        part = root(tensor)
        while part.owner is not None and not is_detached(tensor):
            found.add(part)
            part = root(part.owner)
    return found


def is_renewed_unseen(trace: Trace, first: Backward, second: Backward) -> Answer:
    """Whether code that is out of sight detaches what takes a graph to the second pass, or resets its holder."""
    nodes = trace.graph.nodes(second)
    read_later = {obj for node in nodes if node.event.time > first.time for obj in candidates(node.event.operands)}
    carried = [obj for obj in read_later if obj.time < first.time and (obj.origin or (obj.owner and obj.owner.origin))]
    stores = [store for obj in carried if not obj.kind and not obj.cls for store in trace.flow.stores(obj)]
    holders = {store.holder for store in stores if store.holder is not None and store.time < second.time}
    doubts = [*trace.losses.doubts(holders, first.time, second.time, None)] if holders else []
    for call in {reader for obj in carried for reader in trace.flow.readers(obj) if isinstance(reader, Call)}:
        may_detach = call.may_mention(frozenset({"detach_"})) if call.skipped else _is_for_its_effect(trace, call)
        doubts += [Doubt(call.guard, None)] if may_detach and first.time < call.time < second.time else []
    return Answer(doubts=tuple(doubts))


def returned_by_forward(trace: Trace) -> list[Return]:
    """Where a module's `forward` hands its result to a caller that is out of sight."""
    returns = ((each, self_of(each.frame)) for each in trace.of(Return) if each.frame.name == "forward")
    return [each for each, instance in returns if instance is not None and tables.MODULE in instance.roles]


def returned_losses(trace: Trace) -> list[Return]:
    """Where a function that nothing in its file calls returns a loss, or arithmetic on one."""
    if trace.kind not in ("function", "method") or trace.has_caller:
        return []
    return [each for each in trace.of(Return) if any(map(_is_a_loss, addends(each.operands, None)))]


def _is_a_loss(value: Obj) -> bool:
    """Whether it comes from a reduction, a loss function, or a call on an output and something else."""
    origin = value.origin
    if origin is not None and (origin.name in tables.REDUCTIONS or origin.name.lower().endswith(("loss", "entropy"))):
        return True
    is_a_criterion = isinstance(origin, Call | Forward) and len(origin.operands) > 1
    return origin is not None and is_a_criterion and any(output.origin for output in candidates(origin.operands[:1]))


def addends(values: Iterable[Value], guard: Guard | None) -> dict[Obj, Guard]:
    """The values, and what they are plain arithmetic on. Without a guard, the paths are not worked out."""

    def given(operands: Iterable[Value], when: Guard) -> Iterable[tuple[Guard, Obj]]:
        return ((ALWAYS, obj) for obj in candidates(operands)) if guard is None else objects((*operands,), when)

    def inputs(obj: Obj, when: Guard) -> Iterable[tuple[Guard, Obj]]:
        origin = obj.origin
        is_plain = isinstance(origin, Operation) and (origin.name in ARITHMETIC or origin.name == "neg")
        return given(origin.operands, when) if origin is not None and is_plain else ()

    return trace_back(given(values, ALWAYS if guard is None else guard), inputs)


def graph_history(values: Iterable[Value], guard: Guard, current: Pass) -> dict[Obj, Guard]:
    """The tensors of a loop whose graphs the values are sure to keep, themselves included, and on which paths."""
    found: dict[Obj, Guard] = {}

    def inputs(obj: Obj, when: Guard) -> Iterable[tuple[Guard, Obj]]:
        origin = obj.origin
        if obj.time < current.loop.time or is_index(obj) or len(found) >= LIMITS.followed_values:
            return ()
        if isinstance(origin, Operation) and not (_keeps_graph(origin) and _is_understood(origin)):
            return ()
        if not (when := when & grad_enabled(origin) if origin else when):
            return ()
        found[obj] = when
        if isinstance(obj, View):
            return [(when, obj.base)]
        return objects(origin.operands, when) if isinstance(origin, Operation | Forward) else ()

    trace_back(objects((*values,), guard), inputs)
    return found


def _is_understood(operation: Operation) -> bool:
    return isinstance(operation.result, View) or operation.name in KEEPS_GRAPH


def _keeps_graph(event: Computation) -> bool:
    return is_differentiable(event) and event.name not in tables.DETACHING


def may_deny_a_tensor(guard: Guard, tensors: Collection[Obj]) -> bool:
    """Whether some of the paths ask one of the tensors for its type and get a no, which cannot happen."""
    for unknown in guard.unknowns():
        calls = [obj.origin for obj in tested(unknown) if obj.origin and obj.origin.name in TYPE_TESTS]
        asked = [*candidates(value for call in calls for value in call.arguments.positional)]
        asked += tested(unknown) if unknown.question in ("isinstance", "hasattr") else []
        if any(obj in tensors for obj in asked) and not guard.implies(unknown.node(NEVER, ALWAYS)):
            return True
    return False


def shown_to_have_a_graph(
    trace: Trace, tensors: dict[Obj, Guard], backward: Backward, current: Pass
) -> Iterator[tuple[Guard, Obj]]:
    """Those of the tensors that are a backward pass's loss, a term of it, or a trainable layer's result within it."""
    known = trace.shared(_histories)
    if (backward, current) not in known:
        known[backward, current] = graph_history(backward.operands, backward.guard, current)
    losses = {*_with_unscaled(backward.operands)}
    terms = addends(losses, None)
    for tensor in filter(known[backward, current].__contains__, tensors):
        is_a_term = tensor in losses or (tensor in terms and _is_from_a_criterion(tensor))
        if is_a_term or any(not trace.training.frozen(use.weights, use.event.time) for use in _layers_of(tensor)):
            yield tensors[tensor] & known[backward, current][tensor], tensor


def _with_unscaled(losses: Iterable[Value]) -> Iterator[Obj]:
    """The losses, and what a scaler, or a division for accumulation, made them of."""
    for loss in candidates(losses):
        yield loss
        if isinstance(loss.origin, Operation) and loss.origin.name in ("scale", "truediv"):
            yield from _with_unscaled(loss.origin.arguments.positional[:1])


def _histories(_: Trace) -> dict[tuple[Backward, Pass], dict[Obj, Guard]]:
    return {}


def _layers_of(tensor: Obj) -> Iterable[Use]:
    return weights_used(tensor.origin) if isinstance(tensor.origin, Forward) else ()


def _is_from_a_criterion(term: Obj) -> bool:
    """Whether it comes from calling an object on the loop's data. A function of the epoch gives a plain weight."""
    call = term.origin
    if not isinstance(call, Call) or call.receiver is not None or call.callee is None:
        return False
    since = call.loop.loop.time if call.loop else 0
    given = sources(call.operands, since)
    data = given.intersection(call.loop.members()) if call.loop else given
    is_computed = any(isinstance(obj.origin, Call | Forward) and obj.time > since for obj in given)
    return is_computed or not all(isinstance(obj, Counter) for obj in data)


def is_backpropagated(trace: Trace, tensor: Obj, after: Event, own: Collection[Backward] = ()) -> Answer:
    """Whether a backward pass after an event, other than its `own`, runs through a tensor.

    It is unknown where the tensor gets to one by way of a container whose members were blurred. One that has no pass
    of its own to free its graph is also in doubt once it is handed to code that is out of sight.
    """
    answer, is_spent = Answer(), bool(own) and not any(backward.retains for backward in own)
    is_a_total = isinstance(after, Store) and after.into in ("variable", "attribute")
    for carrier, blur in _carriers(trace, tensor):
        if carrier is None:
            return answer | Answer(doubts=(Doubt(ALWAYS, None),))
        for reader in trace.flow.readers(carrier):
            if isinstance(reader, Backward) and reader.time > after.time and (reader not in own or is_a_total):
                answer |= Answer(reader.guard) if blur is None else Answer(doubts=(Doubt(reader.guard, blur),))
            elif reader.time > after.time and not is_spent and _may_backpropagate(trace, reader, bool(own)):
                answer |= Answer(doubts=(Doubt(reader.guard, None),))
    if not own:
        doubts = trace.losses.doubts([tensor], after.time, math.inf, BACKWARD_WORDS)
        ignored = (LossKind.UNKNOWN_CALL, LossKind.UNTAKEN_BRANCH, LossKind.UNKNOWN_MEMBER)
        answer |= Answer(doubts=tuple(doubt for doubt in doubts if doubt.loss and doubt.loss.kind not in ignored))
    return answer


def _carriers(trace: Trace, tensor: Obj) -> Iterator[tuple[Obj | None, InformationLoss | None]]:
    """All that may hold a tensor's graph, each with the blur on the way to it. None comes last at the limit."""
    reached: dict[Obj, InformationLoss | None] = {tensor: None}
    pending = [tensor]
    while pending and len(reached) <= LIMITS.followed_values:
        obj = pending.pop()
        yield obj, reached[obj]
        containers = [store.holder for store in trace.flow.stores(obj) if store.into in ("append", "item")]
        onward = [(each, reached[obj]) for each in (*trace.flow.made_from(obj, _keeps_graph), *containers)]
        for each, blur in (*onward, *((loss.stand_in, loss) for loss in trace.shared(_blurs).get(obj, ()))):
            if each is not None and each not in reached:
                reached[each] = blur
                pending.append(each)
    if pending:
        yield None, None


def _blurs(trace: Trace) -> dict[Value, list[InformationLoss]]:
    """For each value, the losses after which another object may stand for it."""
    found: dict[Value, list[InformationLoss]] = {}
    for loss in trace.losses.all:
        for value in held_by(loss.values, frozenset()) if loss.stand_in is not None and loss.call is None else ():
            found.setdefault(value, []).append(loss)
    return found


def _may_backpropagate(trace: Trace, reader: Read, has_its_own: bool) -> bool:
    if not isinstance(reader, Call):
        return isinstance(reader, Return) and not has_its_own
    if reader.skipped is not None:
        return reader.may_mention(BACKWARD_WORDS)
    return _is_for_its_effect(trace, reader)


def _is_for_its_effect(trace: Trace, call: Call) -> bool:
    """Whether an unknown call may act: its result is dropped, or it is given a model or an optimizer."""
    has_a_model = any(obj.roles & {tables.MODULE, tables.OPTIMIZER} for obj in trace.losses.exposed_to(call))
    return call.name.rpartition(".")[2] not in SHOWING and (has_a_model or call.node in trace.flow.statements)
