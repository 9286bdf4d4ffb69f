"""Which losses of information touch which objects, and what they may have done to them.

Nearly every trace has some loss, so a doubt must go by objects: by who was given what, who holds what, and which
words the code that was passed over can reach.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property, partial

from torchlint._engine.calls import MAY_BE_SUBCLASS
from torchlint._engine.classes import Class
from torchlint._engine.events import ONE_OF, Call, Event, Iterate, Operation, Read, Store
from torchlint._engine.limits import LIMITS
from torchlint._engine.losses import FROM_LIMITS, InformationLoss, LossKind
from torchlint._engine.method_order import attributes_set_by
from torchlint._engine.reach import Code, code_in, held_by, words_of
from torchlint._engine.values import Function, Obj, Scope, Value, candidates
from torchlint._facts.answers import Doubt
from torchlint._facts.containment import extent
from torchlint._facts.timeline import Timeline
from torchlint._models import events
from torchlint._models.tables import MODULE, OPTIMIZER, TENSOR, WEIGHT_ROLES
from torchlint._models.tensors import View, is_weight, itself, root
from torchlint._project.summaries import stand_in_for, words_reached
from torchlint._syntax import ir
from torchlint._syntax.walk import walk

#: The names that code must mention to do the thing that is asked about. None stands for any use at all.
Words = frozenset[str] | None

#: The object that each kind of event acts on, and the words for that act.
_ACTS: dict[type, tuple[str, frozenset[str]]] = {
    events.Step: ("optimizer", frozenset({"step"})),
    events.SchedulerStep: ("scheduler", frozenset({"step"})),
    events.RestoreScheduler: ("scheduler", frozenset({"load_state_dict"})),
    events.ZeroGrad: ("holder", frozenset({"zero_grad", "grad"})),
    events.SetMode: ("module", frozenset({"train", "eval"})),
    events.Freeze: ("target", frozenset({"requires_grad", "requires_grad_"})),
    events.Rebind: ("target", frozenset({"data", "load_state_dict"})),
    events.Write: ("target", frozenset({"data", "load_state_dict", "copy_"})),
    events.Scaling: ("scaler", frozenset({"scale", "unscale_", "update"})),
    events.Move: ("module", frozenset({"to", "cuda", "cpu"})),
    events.Forward: ("module", frozenset({"forward"})),
}
#: Their stand-ins can be used at any later time.
_LASTING = frozenset({LossKind.MERGED_VALUES, LossKind.UNKNOWN_MEMBER, LossKind.DROPPED_MEMBERS})
_MODEL_PARTS = WEIGHT_ROLES | {MODULE}


def subjects_of(event: object) -> list[Obj]:
    """The objects that an event acts on."""
    if type(event) in _ACTS:
        return [getattr(event, _ACTS[type(event)][0])]
    if isinstance(event, events.BuildOptimizer):
        return [event.optimizer]
    return [event.scheduler] if isinstance(event, events.BuildScheduler) else []


def _owners(obj: Obj) -> Iterator[Obj]:
    """An object, and the unseen ones that it is a part of."""
    current: Obj | None = root(obj)
    while current is not None:
        yield current
        current = current.owner and root(current.owner)


class _Targets:
    """The objects that a question is about."""

    def __init__(self, objects: Iterable[Obj], holders: Callable[[Obj], set[Obj]]) -> None:
        self._holders = holders
        self.own = {extent(obj) if is_weight(obj) else obj for obj in objects}
        self.held_by: set[Obj] = set().union(*map(holders, self.own))
        self._has_weights = any(not _MODEL_PARTS.isdisjoint(obj.roles) for obj in self.own)
        #: The objects through which each refused call, branch or pass may get at them.
        self.touched_by: dict[InformationLoss, list[Obj]] = {}

    def is_reached_through(self, given: Obj) -> bool:
        """Whether whoever has `given` has one of them: it holds one, is a layer of one, or is an optimizer."""
        given = itself(given)
        if given in self.held_by:
            return True
        if not self._has_weights or isinstance(given, View):
            return False
        return OPTIMIZER in given.roles or self.is_part(given)

    def is_part(self, obj: Obj) -> bool:
        return not _MODEL_PARTS.isdisjoint(obj.roles) and not self.own.isdisjoint(self._holders(obj))


class _Reached:
    """The objects that some code can get at. They may be hundreds, and a question concerns few of them."""

    def __init__(self, values: Iterable[Value], holders: Callable[[Obj], set[Obj]]) -> None:
        self._objects = {value for value in values if isinstance(value, Obj)}
        self._optimizers = [obj for obj in self._objects if OPTIMIZER in obj.roles]
        self._parts = [obj for obj in self._objects if not _MODEL_PARTS.isdisjoint(obj.roles)]
        self._around_parts: set[Obj] = set().union(*map(holders, self._parts))

    def concerning(self, targets: _Targets) -> list[Obj]:
        """Those that are among the targets, are their layers or weights, or are optimizers."""
        parts = () if targets.own.isdisjoint(self._around_parts) else filter(targets.is_part, self._parts)
        return [*(targets.own & self._objects), *parts, *self._optimizers]


class _LossesByObject:
    """A long trace has thousands of losses, and a question concerns few of them."""

    def __init__(self, losses: Iterable[tuple[InformationLoss, Iterable[Obj]]]) -> None:
        self._of: dict[Obj, list[InformationLoss]] = {}
        self._position: dict[InformationLoss, int] = {}
        for position, (loss, objects) in enumerate(losses):
            self._position[loss] = position
            for obj in {each for given in objects for each in (given, itself(given))}:
                self._of.setdefault(obj, []).append(loss)
        self._model_parts = {
            obj for obj in self._of if OPTIMIZER in obj.roles or not _MODEL_PARTS.isdisjoint(obj.roles)
        }
        self._reaching: dict[_Targets, list[InformationLoss]] = {}

    def reaching(self, targets: _Targets, after: float, before: float) -> list[InformationLoss]:
        if targets not in self._reaching:
            ways = (targets.held_by & self._of.keys()) | set(filter(targets.is_reached_through, self._model_parts))
            found = {loss for way in ways for loss in self._of[way]}
            self._reaching[targets] = sorted(found, key=self._position.__getitem__)
        return _between(self._reaching[targets], after, before)


def _between(losses: list[InformationLoss], after: float, before: float) -> list[InformationLoss]:
    start, end = (bisect_left(losses, time, key=lambda loss: loss.time) for time in (after, before))
    return [loss for loss in losses[start:end] if loss.call is None or loss.time > after]


def _lost(loss: InformationLoss) -> list[Obj]:
    return [value for value in held_by(loss.values, frozenset()) if isinstance(value, Obj)]


class Losses:
    def __init__(self, timeline: Timeline, losses: list[InformationLoss], is_forward: Callable[[Call], bool]) -> None:
        self._timeline, self._is_forward = timeline, is_forward
        #: Every loss of the trace, in order.
        self.all = losses
        self._holders: dict[Obj, set[Obj]] = {}
        self._targets: dict[frozenset[Obj], _Targets] = {}
        self._doubts: dict[tuple[frozenset[Obj], int, float, Words], tuple[Doubt, ...]] = {}
        #: The few of `doubts` that need no search of code: the thing is done to a stand-in for one of the objects.
        self.doubts_of_identity = cache(self._by_stand_ins)
        #: `Call.may_mention`, worked out once.
        self.may_mention = cache(Call.may_mention)
        self._contents_of = cache(_contents_of)
        self._method_words: dict[tuple[Class, str], Words] = {}
        self._has_method: dict[tuple[Obj, frozenset[Obj], Words], bool] = {}
        self._reach_of = cache(partial(_reach_of, code_of=cache(code_in)))
        self._reached: dict[InformationLoss, _Reached] = {}

    def doubts(self, objects: Iterable[Obj], after: int, before: float, words: Words) -> tuple[Doubt, ...]:
        """The losses through which something may be done to one of the objects between two times."""
        question = (frozenset(objects), after, before, words)
        if not question[0]:
            return ()
        if question not in self._doubts:
            self._doubts[question] = self._find_doubts(*question)
        return self._doubts[question]

    def _targets_for(self, objects: frozenset[Obj]) -> _Targets:
        if objects not in self._targets:
            self._targets[objects] = _Targets(objects, self.holders)
        return self._targets[objects]

    def _find_doubts(self, objects: frozenset[Obj], after: int, before: float, words: Words) -> tuple[Doubt, ...]:
        targets, found = self._targets_for(objects), list[Doubt]()
        for loss in _between(self._unrun_code, after, before):
            if loss.kind is LossKind.UNSEEN_CALLER:
                found += self._by_the_caller(loss, targets, words)
            elif loss.kind is LossKind.UNTAKEN_BRANCH and before < math.inf:
                continue  # other settings count against "never", and not against what happens with these
            elif self._may_act(loss, targets, words):
                found.append(Doubt(loss.guard, loss))
        found += (Doubt(loss.guard, loss) for loss in self._unknown_calls.reaching(targets, after, before))
        return (*found, *self.doubts_of_identity(objects, after, before, words))

    def _by_stand_ins(self, objects: frozenset[Obj], after: int, before: float, words: Words) -> tuple[Doubt, ...]:
        targets = self._targets_for(objects)
        lasting = self._lasting.reaching(targets, -math.inf, before)
        return tuple(Doubt(loss.guard, loss) for loss in lasting if self._may_hide(loss, targets, words, after, before))

    def unrun(self, after: int, before: float, words: frozenset[str]) -> tuple[Doubt, ...]:
        """The branches and passes between two times that did not run, and that name one of these methods."""
        return tuple(
            Doubt(loss.guard, loss)
            for loss in _between(self._unrun_code, after, before)
            if any(isinstance(node, ir.Attribute) and node.name in words for node in walk(loss.code))
        )

    def made_by_a_limit(self, obj: Obj) -> InformationLoss | None:
        """The limit that put this object, or one that it is a part of, in the place of one that the source shows."""
        for owner in _owners(obj):
            loss = self._stand_ins.get(owner)
            if loss is not None and (owner is not obj or loss.kind is not LossKind.DROPPED_MEMBERS or not obj.kind):
                return loss
        return None

    def holders(self, obj: Obj) -> set[Obj]:
        """An object, and all that ever held it at any depth: as an attribute, in a container, or as an argument."""
        if obj not in self._holders:
            found, pending = {obj}, [obj]
            while pending:
                current = pending.pop()
                above = {holder for holder, _, _ in current.holders}.union(self._kept_in.get(current, ()))
                if current.owner is not None:
                    above.add(current.owner)
                for holder in above - found:
                    if holder in self._holders:
                        found |= self._holders[holder]
                    else:
                        found.add(holder)
                        pending.append(holder)
            self._holders[obj] = found
        return self._holders[obj]

    def may_be_passed_as(self, obj: Obj, argument: Obj) -> bool:
        """Whether one is a global and the other came in as an argument of the root, so that they may be the same."""
        is_passed_in = any(isinstance(owner.node, ir.Parameter) for owner in _owners(argument))
        return is_passed_in and any(holder.time < 0 for holder in self.holders(extent(obj)))

    def replacements(self, obj: Obj, after: int, before: float) -> tuple[Doubt, ...]:
        """Where the unseen caller may run another method, which sets the attribute that holds an object."""
        turns = [loss for loss in _between(self._unrun_code, after, before) if loss.kind is LossKind.UNSEEN_CALLER]
        if turns and any(self._has_a_setter(holder, obj) for holder in self.holders(obj) if _is_the_callers(holder)):
            return tuple(Doubt(loss.guard, loss) for loss in turns)
        return ()

    def _has_a_setter(self, instance: Obj, obj: Obj) -> bool:
        if (cls := instance.cls) is None:
            return False
        slots = {slot for slot, value in instance.attrs.items() if obj in held_by([value], frozenset())}
        unrun = (name for name, method in cls.methods.items() if method not in self._functions_run)
        return not slots.isdisjoint(attributes_set_by(cls, unrun))

    def exposed_to(self, call: Call) -> list[Obj]:
        """What a call into unseen code gets hold of. A forward pass is taken to do nothing else to its model."""
        exposed = [*candidates(call.operands)]
        is_a_layer = call.callee is not None and MODULE in call.callee.roles
        if call.receiver is not None and not is_a_layer and not self._is_forward(call):
            exposed.append(call.receiver)
        elif call.receiver is None and call.callee is not None and not is_a_layer and not self._is_forward(call):
            exposed += [call.callee] if isinstance(call.callee.origin, Call) and call.callee.cls is None else []
        return exposed

    @cached_property
    def exposures(self) -> list[tuple[Call, list[Obj]]]:
        """The calls into unseen code, each with what it gets hold of. A merge of values counts as one."""
        events = (loss.call or (loss.stand_in and loss.stand_in.origin) for loss in self.all)
        calls = dict.fromkeys(event for event in events if isinstance(event, Call))
        exposed = ((call, [obj for obj in self.exposed_to(call) if itself(obj) is root(obj)]) for call in calls)
        return [(call, objects) for call, objects in exposed if objects]

    def calls_reaching(self, obj: Obj) -> set[Call]:
        """The calls into unseen code that can get at an object, whatever they then do."""
        targets = self._targets_for(frozenset([obj]))
        ways = filter(targets.is_reached_through, targets.held_by | self._exposed_model_parts)
        return {call for way in ways for call in self._calls_given.get(way, ())}

    @cached_property
    def _calls_given(self) -> dict[Obj, list[Call]]:
        found: dict[Obj, list[Call]] = {}
        for call, exposed in self.exposures:
            for obj in exposed:
                found.setdefault(itself(obj), []).append(call)
        return found

    @cached_property
    def _exposed_model_parts(self) -> set[Obj]:
        return {obj for obj in self._calls_given if OPTIMIZER in obj.roles or not _MODEL_PARTS.isdisjoint(obj.roles)}

    @cached_property
    def _unrun_code(self) -> list[InformationLoss]:
        return [loss for loss in self.all if loss.kind not in _LASTING and loss.kind is not LossKind.UNKNOWN_CALL]

    @cached_property
    def _unknown_calls(self) -> _LossesByObject:
        calls = ((loss, loss.call) for loss in self.all if loss.kind is LossKind.UNKNOWN_CALL)
        return _LossesByObject((loss, self._acted_on(call)) for loss, call in calls if call is not None)

    def _acted_on(self, call: Call) -> list[Obj]:
        if call.name == "train" and not call.arguments.values() and call.receiver is not None:
            return [] if MODULE in call.receiver.roles else [call.receiver]
        return self.exposed_to(call)

    @cached_property
    def _lasting(self) -> _LossesByObject:
        return _LossesByObject((loss, _lost(loss)) for loss in self.all if loss.kind in _LASTING)

    @cached_property
    def _stand_ins(self) -> dict[Obj, InformationLoss]:
        return {loss.stand_in: loss for loss in self.all if loss.stand_in is not None and loss.kind in FROM_LIMITS}

    @cached_property
    def _kept_in(self) -> dict[Obj, set[Obj]]:
        found: dict[Obj, set[Obj]] = {}
        for store in self._timeline.of(Store):
            if store.holder is not None:
                for obj in candidates(store.contents):
                    found.setdefault(obj, set()).add(store.holder)
        for call in self._timeline.of(Call):  # `runner = Runner(optimizer)` may keep it for `runner.advance()`
            if call.result.attrs or call.result.roles:
                for obj in candidates(call.operands) if call.name != ONE_OF and not self._is_forward(call) else ():
                    if (obj.kind or obj.cls or obj.roles & {MODULE, OPTIMIZER}) and TENSOR not in call.result.roles:
                        found.setdefault(obj, set()).add(call.result)
        return found

    def _may_act(self, loss: InformationLoss, targets: _Targets, words: Words) -> bool:
        """Whether code that was not run can get at one of the targets, and do the thing to it."""
        mentioned, _ = self._reach_of(loss)
        has_a_word = words is None or mentioned is None or not mentioned.isdisjoint(words)
        if not has_a_word and loss.kind is not LossKind.REFUSED_CALL:
            return False
        if (touched := targets.touched_by.get(loss)) is None:
            concerned = self._reached_by(loss).concerning(targets)
            touched = targets.touched_by[loss] = [*filter(targets.is_reached_through, concerned)]
        if not touched or has_a_word:
            return bool(touched)
        # It may hand them on to unseen code. A model's own method is taken not to.
        is_a_models = loss.call is not None and loss.call.receiver is not None and MODULE in loss.call.receiver.roles
        return not is_a_models or not set(candidates(loss.values)).isdisjoint(touched)

    def _reached_by(self, loss: InformationLoss) -> _Reached:
        if loss not in self._reached:
            words, given = self._reach_of(loss)
            self._reached[loss] = _Reached(held_by(given, words), self.holders)
        return self._reached[loss]

    def _may_hide(self, loss: InformationLoss, targets: _Targets, words: Words, after: int, before: float) -> bool:
        """Whether its stand-in may be one of the targets, and has the thing done to it."""
        uses = self._uses.get(loss.stand_in, []) if loss.stand_in is not None else []
        # What is done to a member that its container no longer lists shows as a use of the container.
        shows_as_a_use = loss.stand_in is not None and words is not None and before < math.inf
        is_unlisted = loss.kind is LossKind.DROPPED_MEMBERS and not shows_as_a_use
        is_used = any(
            after < event.time < before and (words is None or acts is None or not acts.isdisjoint(words))
            for event, acts in uses
        )
        if not is_used and not is_unlisted and not (before == math.inf and self._outlasts(loss.stand_in)):
            return False
        return is_used or any(obj in targets.held_by or targets.is_part(obj) for obj in _lost(loss))

    @cached_property
    def _uses(self) -> dict[Obj, list[tuple[Event, Words]]]:
        """For each stand-in, the events that act on it or on a part of it, with the words for what they do."""
        stand_ins = {loss.stand_in for loss in self.all if loss.kind in _LASTING and loss.values}
        found: dict[Obj, list[tuple[Event, Words]]] = {}
        for event in self._timeline.of(Event) if stand_ins else ():
            for obj, acts in self._acts_of(event):
                for owner in _owners(obj):
                    if owner in stand_ins:
                        found.setdefault(owner, []).append((event, acts))
        return found

    def _acts_of(self, event: Event) -> Iterator[tuple[Obj, Words]]:
        if type(event) in _ACTS:
            yield subjects_of(event)[0], _ACTS[type(event)][1]
        if isinstance(event, Call):
            yield from ((obj, None) for obj in candidates(event.operands))
            yield from ((obj, frozenset({event.name})) for obj in (event.receiver, event.callee) if obj is not None)
        elif isinstance(event, Read):
            acts = frozenset({"backward" if isinstance(event, events.Backward) else getattr(event, "name", "")})
            yield from ((obj, acts) for obj in candidates(event.operands))
            if isinstance(event, Operation) and isinstance(event.result, View):
                yield event.result.base, acts
        elif isinstance(event, Iterate):
            yield from ((obj, frozenset()) for obj in candidates([event.iterable]))

    def _outlasts(self, obj: Obj | None) -> bool:
        if obj is None or self._timeline.kind == "script":
            return False
        holders = self.holders(obj)
        return not self._returned.isdisjoint(holders) or any(map(_is_the_callers, holders))

    @cached_property
    def _returned(self) -> set[Value]:
        return {*held_by(value for loss in self.all if loss.kind is LossKind.UNSEEN_CALLER for value in loss.values)}

    def _by_the_caller(self, loss: InformationLoss, targets: _Targets, words: Words) -> Iterator[Doubt]:
        """The caller has what is returned, what it passed in, and the object whose method is the root."""
        outside = [holder for holder in targets.held_by if _is_the_callers(holder)]
        is_returned = not targets.held_by.isdisjoint(held_by(loss.values))
        if outside or is_returned:
            has_a_method = any(self._has_a_method_for(holder, targets, words) for holder in outside)
            yield Doubt(loss.guard, loss, is_up_to_the_caller=not has_a_method)

    def _has_a_method_for(self, instance: Obj, targets: _Targets, words: Words) -> bool:
        """Whether a method that has not run in this trace reads one of the targets, and can do the thing."""
        if instance.cls is None:
            return False
        key = (instance, frozenset(targets.own), words)
        if key not in self._has_method:
            self._has_method[key] = self._finds_a_method(instance, instance.cls, targets, words)
        return self._has_method[key]

    def _finds_a_method(self, instance: Obj, cls: Class, targets: _Targets, words: Words) -> bool:
        names = {slot for slot, values in self._contents_of(instance).items() if not targets.held_by.isdisjoint(values)}
        names.update(obj.name for obj in targets.held_by if obj.owner is instance and obj.name is not None)
        for name, method in cls.methods.items():
            is_concerned = instance in targets.own or not names.isdisjoint(method.summary.self_reads)
            if is_concerned and method not in self._functions_run:
                reached = words and self._words_of_method(cls, name)
                if not words or reached is None or not reached.isdisjoint(words):
                    return True
        return False

    def _words_of_method(self, cls: Class, name: str) -> Words:
        if (cls, name) not in self._method_words:
            method = ((cls.lookup(name) or cls).module, cls.methods[name])
            classes = [(base.module, base.node) for base in cls.mro]
            self._method_words[cls, name] = words_reached([method], classes, LIMITS.summarised_functions)
        return self._method_words[cls, name]

    @cached_property
    def _functions_run(self) -> Collection[ir.FunctionDef]:
        frames = {frame for current in {event.frame for event in self._timeline.of(Event)} for frame in current.stack()}
        return {frame.function.node for frame in frames if frame.function is not None}


def _reach_of(loss: InformationLoss, code_of: Callable[[Value], Code]) -> tuple[Words, list[Value | None]]:
    """The words that the code of a loss can reach, and the values that it starts from."""
    call, frame = loss.call, loss.frame
    given: list[Value | None] = [*loss.values]
    if call is not None and call.skipped is not None:
        scope, given = call.skipped.closure, [*given, *call.arguments.values(), call.receiver]
        words = words_of([(call.skipped.module, call.skipped.node)], given, code_of)
    else:
        code = loss.code or (frame.function.node.body if frame.function is not None else ())
        unrun = stand_in_for(frame.module, code)
        scope, given = frame.scope, [*given, *_variables(frame.scope, unrun.summary.names)]
        words = words_of([(frame.module, unrun)], given, code_of)
    closures = [value.closure for value in given if isinstance(value, Function)]
    if call is not None:
        given += [value for each in (scope, *closures) for value in _variables(each, words)]
    return words, given


def _contents_of(instance: Obj) -> dict[str, set[Value]]:
    """What each of its attributes is, or holds as a container."""
    return {slot: {*held_by([value], frozenset())} for slot, value in instance.attrs.items() if isinstance(slot, str)}


def _is_the_callers(obj: Obj) -> bool:
    """Whether it is a global, an argument of the root, or the object whose method the root is."""
    return obj.time < 0 or MAY_BE_SUBCLASS in obj.roles or isinstance(obj.node, ir.Parameter)


def _variables(scope: Scope | None, names: Collection[str] | None) -> Iterator[Value]:
    while scope is not None:
        yield from (value for name, value in scope.variables.items() if names is None or name in names)
        scope = scope.parent
