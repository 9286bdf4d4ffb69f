"""Chooses where interpretation starts: a file's top level, and each function that no other start covers.

A method starts from what `__init__` builds out of unknown arguments. No order among methods is
invented, except that a method can run again, that an attribute is set before it is read, and that a
framework calls its hooks in its own order.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

from torchlint._core.garbage import garbage
from torchlint._core.rule import RuleScope
from torchlint._engine.budget import DEEP, GLANCE, SHALLOW, Depth, TooShallow
from torchlint._engine.calls import MAY_BE_SUBCLASS
from torchlint._engine.classes import Class
from torchlint._engine.configuring import only_configures
from torchlint._engine.events import Call, Discard, Draw, Event, Frame, Gap, Iterate, Operation, Recall, Return, Store
from torchlint._engine.guards import ALWAYS, Guard, TooComplex, meter
from torchlint._engine.limits import LIMITS
from torchlint._engine.losses import InformationLoss, LossKind
from torchlint._engine.machine import Machine
from torchlint._engine.method_order import CONSTRUCTORS, forget_mutable_state, providers_of
from torchlint._engine.reach import held_by
from torchlint._engine.unseen import unknown_arguments
from torchlint._engine.values import (
    Arguments,
    Count,
    Dict,
    Generator,
    Item,
    Obj,
    Scope,
    Value,
    candidates,
    is_one_shot,
    options,
)
from torchlint._project.bindings import decorator_names, top_level
from torchlint._project.keepers import keepers_in
from torchlint._syntax import ir

HOOKS = "<hooks>"


Kind = Literal["script", "function", "method", "hooks"]


class Omission(enum.Enum):
    """Why a start gave rules nothing, or not all."""

    LOOK_ALIKE = enum.auto()
    TEST = enum.auto()
    PLAIN = enum.auto()
    NO_EVENTS = enum.auto()
    GIVEN_UP = enum.auto()


@dataclass(frozen=True)
class Run:
    """The events of one start. They are valid only while the callback that receives them runs."""

    kind: Kind
    events: list[Event]
    raised: list[Guard]
    losses: list[InformationLoss]
    #: Whether other code of the file was seen to call it.
    has_caller: bool
    #: Whether it is a method that neither loops, nor keeps anything, nor mentions weights or training.
    is_plain: bool = False
    #: Which classes it takes the settings to pick, worded to follow "if".
    assumption: str | None = None
    #: The file, function or method. For a constructor and for hooks it is the class.
    root: ir.Node | None = None
    depth: Depth = DEEP


def _outlasts_its_call(event: Event, kept: set[Value]) -> bool:
    """Each method's trace starts with the constructor's events, so those that cannot matter later are left out."""
    if isinstance(event, Store):
        is_local = isinstance(event.holder, Dict) and event.holder.time >= 0 and event.holder not in kept
        return event.holder is not None and bool(event.contents) and not is_local
    if isinstance(event, Iterate):
        return any(is_one_shot(iterable) for _, iterable in options(event.iterable))
    if isinstance(event, Call):  # it may have kept, or registered, what it was given
        return any(given.kind or given.cls for given in candidates(event.operands))
    return not isinstance(event, (Operation, Recall, Discard, Draw))


def _first_id(definition: ir.FunctionDef | ir.ClassDef) -> int:
    """Nodes are numbered in order, so this tells the size of a definition."""
    if isinstance(definition, ir.FunctionDef):
        return definition.id - definition.summary.size
    return min((_first_id(s) for s in definition.body if isinstance(s, ir.FunctionDef)), default=definition.id)


class Roots:
    def __init__(
        self,
        machine: Machine,
        inspect: Callable[[Run], None],
        scope: RuleScope = "everything",
        only_keepers: bool = False,
    ) -> None:
        """With `only_keepers`, a root must put a weight aside, as a test that compares one with its alias does."""
        self.m = machine
        self._inspect, self._scope = inspect, scope
        self._module = machine.frame.module
        imported = self._module.imported_functions_mentioning(machine.library.sure_landmarks)
        self._training = self._module.functions_mentioning(machine.library.landmarks | imported)
        self._surely_training = self._module.functions_mentioning(machine.library.sure_landmarks | imported)
        machine.calls.always_followed = self._surely_training
        #: Starts that were given up because their conditions or their nesting outgrew the limits.
        self.abandoned = 0
        #: The roots that train, and that were given up or had to leave a backward pass out.
        self.incomplete: list[ir.Node] = []
        #: For `torchlint trace`.
        self.omissions: dict[ir.Node, Omission] = {}
        self._keepers = keepers_in(self._module, machine.library.weight_words) if only_keepers else None

    def run(self) -> None:
        m, tree = self.m, self._module.source.module
        imported = {statement.module.partition(".")[0] for statement in self._module.imports}
        if imported & m.library.look_alikes and not imported & m.library.frameworks:
            self.omissions[tree] = Omission.LOOK_ALIKE
            return
        definitions = [s for s in top_level(tree.body) if isinstance(s, (ir.FunctionDef, ir.ClassDef))]
        is_a_script = any(not isinstance(s, (ir.FunctionDef, ir.ClassDef, ir.Import)) for s in tree.body)
        if is_a_script and not self._is_passed_over(tree):
            trains = tree.summary.names & (m.library.sure_landmarks | {f.name for f in self._surely_training})
            size = tree.summary.size - sum(definition.id - _first_id(definition) for definition in definitions)
            self._start("script", tree, max(size, 0), False, self._run_script, DEEP if trains else SHALLOW)
        mentioned = {name for f in tree.functions for name in f.summary.names if name != f.name}
        for definition in sorted(definitions, key=lambda d: d.name in mentioned):
            self._run_definition(definition, None)
        nested = [s for f in tree.functions for s in top_level(f.body) if isinstance(s, (ir.FunctionDef, ir.ClassDef))]
        for definition in reversed(nested):
            if isinstance(definition, ir.ClassDef) or definition not in m.calls.called:
                self._run_definition(definition, self._unknown_closure(definition))

    def _unknown_closure(self, definition: ir.Stmt) -> Scope:
        """The variables of the functions around a nested definition, which hide globals of the same name."""
        m, scope = self.m, Scope(ALWAYS)
        for function in self._module.source.module.functions:
            if function.id - function.summary.size <= definition.id < function.id:
                for parameter in function.positional + function.keyword_only:
                    scope.variables[parameter.name] = m.unknown(parameter)
                for statement in top_level(function.body):
                    if isinstance(statement, ir.Import):
                        scope.variables[statement.alias] = m.names.imported(statement, self._module)
        return scope

    def _start(
        self, kind: Kind, root: ir.Node, size: int, has_caller: bool, play: Callable[[], object], depth: Depth
    ) -> None:
        """Takes a shallow look first, and a deep one only where training turns up. Further picks then start deep."""
        depth = DEEP if depth is SHALLOW and self._only_configures else depth  # it costs no more

        def look() -> None:
            nonlocal depth
            if not self._look(kind, root, size, has_caller, play, depth):
                self._look(kind, root, size, has_caller, play, DEEP)
                depth = depth if self.m.picks.is_variant else DEEP

        self._for_each_pick(look)

    def _for_each_pick(self, look: Callable[[], None]) -> None:
        """Looks, and again for each class that a name may pick. Only the first look counts for the other roots."""
        m, calls = self.m, self.m.calls
        m.picks.forget()
        uncovered = (set(calls.covered), set(calls.called))
        look()
        state = (calls.covered, calls.called, self.incomplete, self.abandoned)
        for _ in m.picks.variants():
            calls.covered, calls.called, self.incomplete = set(uncovered[0]), set(uncovered[1]), []
            look()
        calls.covered, calls.called, self.incomplete, self.abandoned = state

    def _look(
        self,
        kind: Kind,
        root: ir.Node,
        size: int,
        has_caller: bool,
        play: Callable[[], object],
        depth: Depth,
        cut_short: bool = False,
        final: bool = False,
        teaches: bool = False,
    ) -> bool:
        """False if the look was too shallow.

        `cut_short` says that calls were passed over before it began, and `final` that no deep look can follow. One that
        `teaches` leaves roles on an object whose other methods are yet to run.
        """
        if garbage.is_due_within_a_file():
            self.m.remains.leave_to_the_collector()
            garbage.collect_within_a_file()
        m, budget = self.m, self.m.budget
        refusals, training_refusals, before = budget.refusals, budget.training_refusals, len(m.events)
        covered = set(m.calls.covered)
        try:
            with m.trial():
                # A variant's steps count towards their cap.
                is_needed_whole = depth is DEEP or final or teaches or m.picks.is_variant or not m.skipping
                budget.start(size, depth, may_end_early=not is_needed_whole)
                if depth is DEEP and self._only_configures:
                    budget.cap(LIMITS.configuring_steps)
                m.calls.followed_training, m.calls.refused_training = set(), set()
                play()
                could_see_more = depth is not DEEP and not final and (cut_short or budget.refusals > refusals)
                missed_training = budget.training_refusals > training_refusals
                if could_see_more and (missed_training or any(map(m.library.is_training, m.events[before:]))):
                    raise TooShallow
                if depth is DEEP and m.calls.refused_training and not m.calls.followed_training:
                    self.incomplete.append(root)
                if len(m.events) > before:
                    run = Run(kind, m.events, m.raised, m.losses, has_caller, False, m.picks.assumption, root, depth)
                    self._inspect(run)
                else:
                    self.omissions.setdefault(root, Omission.NO_EVENTS)
        except TooShallow:
            m.calls.covered &= covered
            return False
        except (TooComplex, RecursionError):
            # A collective or a recurrent layer earns a deep look too.
            has_no_backward = isinstance(root, ir.FunctionDef) and root not in self._surely_training
            reaches_one = bool(m.calls.followed_training or m.calls.refused_training)
            self._abandon(root, trains=depth is DEEP and (reaches_one or not has_no_backward))
            m.calls.covered &= covered
        return True

    @cached_property
    def _only_configures(self) -> bool:
        return only_configures(self.m, self._module)

    def _is_passed_over(self, *roots: ir.Node) -> bool:
        is_passed_over = self._keepers is not None and self._keepers.isdisjoint(roots)
        self.omissions.update(dict.fromkeys(roots if is_passed_over else (), Omission.TEST))
        return is_passed_over

    def _abandon(self, root: ir.Node, trains: bool) -> None:
        self.abandoned += 1
        self.omissions[root] = Omission.GIVEN_UP
        if trains:
            self.incomplete.append(root)

    def _first_depth(self, *definitions: ir.FunctionDef) -> Depth:
        if not self._surely_training.isdisjoint(definitions):
            return DEEP
        vocabulary = self.m.library.vocabulary
        return SHALLOW if any(d in self._training or d.summary.names & vocabulary for d in definitions) else GLANCE

    def _run_script(self) -> None:
        self.m.frame = Frame(self._module, Scope(ALWAYS), hands_out_allowances=True)
        self.m.statements.run(self._module.source.module.body)

    def _run_definition(self, definition: ir.FunctionDef | ir.ClassDef, closure: Scope | None) -> None:
        m = self.m
        if definition in m.calls.covered or not definition.body:
            return
        functions = definition.body if isinstance(definition, ir.ClassDef) else [definition]
        if self._is_passed_over(*functions):
            return
        with m.aside(Frame(self._module, closure, hands_out_allowances=True)):
            value = m.statements.definition(definition)
        if isinstance(definition, ir.FunctionDef):
            arguments = partial(unknown_arguments, m, definition, self._module)
            called = definition in m.calls.called
            self._start(
                "function",
                definition,
                definition.summary.size,
                called,
                lambda: self._call(value, definition, arguments()),
                self._first_depth(definition),
            )
        elif isinstance(value, Class):
            self._run_class(value)

    def _return_to_caller(self, node: ir.Node) -> None:
        self.m.emit(Gap(), node)
        self.m.lose(LossKind.UNSEEN_CALLER, (), node)

    def _call(self, callee: Value, node: ir.Node, arguments: Arguments) -> None:
        m = self.m
        result = m.calls.call(callee, arguments, node)
        if isinstance(result, Generator):

            def hand_over(value: Value) -> None:
                latest = (event.node for event in reversed(m.events) if event.frame is m.frame)
                place = next(latest, m.frame.function.node if m.frame.function else node)
                m.emit(Return(m.flatten([value], node), value), place)
                m.lose(LossKind.UNSEEN_CALLER, (value,), node)
                self._return_to_caller(node)

            result.run(hand_over, node)
        m.lose(LossKind.UNSEEN_CALLER, (result,), node)

    def _run_class(self, cls: Class) -> None:
        m = self.m
        own = [d for name in cls.bindings if (d := cls.definition(name)) is not None and d.body]
        if all(definition in m.calls.covered for definition in own):
            return
        used = {name for method in cls.methods.values() for name in method.summary.self_reads if name != method.name}
        entries = sorted([*own, *self._inherited_entries(cls, used)], key=lambda definition: definition.name in used)
        hooks = m.library.hooks(cls.externals)
        plain = [d.name for d in entries if d in own and d.name not in hooks and self._is_plain(d)]
        entries = [definition for definition in entries if definition.name not in plain]
        names = [HOOKS, *(definition.name for definition in entries if definition.name not in CONSTRUCTORS)]
        if entries and m.skipping:  # the constructor runs before those anyway
            plain = [name for name in plain if name not in CONSTRUCTORS]
        if plain and (self._scope == "everything" or (self._scope == "torch" and self._is_about_torch(cls))):
            self._plain_roots._run_plain_methods(cls.node, own, plain)
        else:
            self.omissions.update((d, Omission.PLAIN) for d in own if d.name in plain and d not in m.calls.covered)
        look = partial(self._look_at_methods, cls, own, names)
        if entries and (hooks or self._training.intersection(own)):
            self._for_each_pick(look)
        elif entries:
            look()

    def _look_at_methods(self, cls: Class, own: list[ir.FunctionDef], names: list[str]) -> None:
        for again in (False, True):
            try:
                with self.m.trial():
                    names = self._run_methods(cls, own, names, again) if names else []
            except (TooComplex, RecursionError):
                self._abandon(cls.node, trains=not self._surely_training.isdisjoint(own))
                return

    def _is_plain(self, method: ir.FunctionDef) -> bool:
        summary, of_interest = method.summary, self._module.functions_mentioning(self.m.library.vocabulary)
        if summary.loops or summary.self_fills or method in of_interest:
            return False
        return not self.m.library.touches_storage(summary.names)

    def _is_about_torch(self, cls: Class) -> bool:
        library = self.m.library
        if "?" in cls.externals or any(base.partition(".")[0] in library.packages for base in cls.externals):
            return True
        return any(
            base.module.binding("*") or any(base.module.is_mentioning(each, library.cues) for each in base.node.body)
            for base in cls.mro
        )

    @cached_property
    def _plain_roots(self) -> Roots:
        """Plain methods have a machine of their own, so that the other roots are the same whether they run or not."""
        m, inspect = self.m, self._inspect
        machine = Machine(m.project, self._module, m.make_library, m.skipping, m.remains)
        return Roots(machine, lambda run: inspect(replace(run, is_plain=True)))

    def _run_plain_methods(self, node: ir.ClassDef, own: list[ir.FunctionDef], names: list[str]) -> None:
        m = self.m
        m.calls.covered, m.calls.called = set(), set()
        m.picks.forget()
        m.budget.start(0, SHALLOW)
        with suppress(TooComplex, RecursionError), m.trial():
            with m.aside(Frame(self._module, None, hands_out_allowances=True)):
                cls = m.classes.define(node)
            self._glance_at(cls, own, [name for name in names if name not in CONSTRUCTORS])

    def _glance_at(self, cls: Class, own: list[ir.FunctionDef], names: list[str]) -> None:
        instance = self._construct(cls, own, GLANCE)
        for name in names:
            definition, calls = cls.methods[name], self.m.calls
            if definition not in calls.covered:
                play = partial(self._run_method, cls, instance, name)
                self._look(
                    "method", definition, definition.summary.size, definition in calls.called, play, GLANCE, final=True
                )

    def _construct(self, cls: Class, own: list[ir.FunctionDef], depth: Depth) -> Obj:
        """The constructor is a root of its own, and the start of each method's trace."""
        m = self.m
        m.budget.start(sum(definition.summary.size for definition in own if definition.name in CONSTRUCTORS), depth)
        instance = m.classes.blank(cls, cls.node)
        instance.add_role(MAY_BE_SUBCLASS)
        holder, constructor = cls.lookup("__init__"), cls.methods.get("__init__")
        if holder is not None and constructor is not None and cls.fields is None:
            arguments = unknown_arguments(m, constructor, holder.module, 1)
        else:
            arguments = Arguments(spread_keywords=(m.unknown(cls.node),))
        m.classes.initialize(instance, cls, arguments, cls.node)
        forget_mutable_state(cls, instance)
        m.lose(LossKind.UNSEEN_CALLER, (), cls.node)
        limit = meter.limit - meter.work
        self._inspect(
            Run(
                "method", m.events, m.raised, m.losses, False, assumption=m.picks.assumption, root=cls.node, depth=depth
            )
        )
        meter.limit = meter.work + limit
        kept = set(held_by([instance]))
        m.events[:] = [event for event in m.events if _outlasts_its_call(event, kept)]
        m.emit(Gap(), cls.node)
        return instance

    def _run_methods(self, cls: Class, own: list[ir.FunctionDef], names: list[str], again: bool) -> list[str]:
        """Runs each method on one constructed object. Returns those that need another, deep look."""
        m, refusals = self.m, self.m.budget.refusals
        size = sum(definition.summary.size for definition in own)
        constructor_depth = DEEP if again else self._first_depth(*own) if self._training.intersection(own) else GLANCE
        instance = self._construct(cls, own, constructor_depth)
        cut_short = m.budget.refusals > refusals and constructor_depth is not DEEP
        hooks, postponed = m.library.hooks(cls.externals), []
        for name in names:
            definition = cls.methods.get(name)
            is_covered = definition in m.calls.covered and definition in own
            if definition is None:
                driven = any(d in m.calls.covered for d in own if d.name in hooks and d in self._training)
                drive = partial(self._drive, instance, cls.node)
                done = not hooks or driven or self._look("hooks", cls.node, size, False, drive, DEEP, cut_short)
            elif name in hooks or is_covered or self._is_passed_over(definition):
                done = True
            else:
                play, called = partial(self._run_method, cls, instance, name), definition in m.calls.called
                inherited = definition not in own  # it gets its deep look in the class that defines it
                depth = SHALLOW if inherited else DEEP if again else self._first_depth(definition)
                own_size, teaches = definition.summary.size, name != names[-1]
                done = self._look("method", definition, own_size, called, play, depth, cut_short, inherited, teaches)
            if not done:
                postponed.append(name)
        return postponed

    def _drive(self, instance: Obj, node: ir.Node) -> None:
        self.m.library.drive(instance, node)
        self.m.lose(LossKind.UNSEEN_CALLER, (), node)

    def _inherited_entries(self, cls: Class, used: set[str]) -> Iterator[ir.FunctionDef]:
        """The inherited methods that handle weights, and leave the training to this class."""
        library = self.m.library
        for name, method in cls.methods.items() if self._training else ():
            if name not in cls.bindings and name not in used:
                reached = cls.reached(name)
                inherited = (cls.methods[other].summary.names for other in reached - cls.bindings.keys())
                handles_weights = any(names & (library.vocabulary - library.landmarks) for names in inherited)
                if handles_weights and any(
                    cls.methods[other] in self._training for other in reached & cls.bindings.keys()
                ):
                    yield method

    def _run_method(self, cls: Class, instance: Obj, name: str) -> None:
        m = self.m
        providers = providers_of(cls, instance, name)
        for provider in providers:
            self._call_method(cls, instance, provider)
            self._return_to_caller(cls.node)

        def again(_: Value) -> None:
            changes, keeps = m.changes, m.keeps
            self._call_method(cls, instance, name)
            self._return_to_caller(cls.node)
            m.changes = changes + m.keeps - keeps

        m.loops.run_passes(
            [Item(ALWAYS, instance, Count.FIRST), Item(ALWAYS, instance, Count.LATER)], None, cls.node, again
        )

    def _call_method(self, cls: Class, instance: Obj, name: str) -> None:
        m, definition, holder = self.m, cls.methods[name], cls.lookup(name) or cls
        decorators = set(decorator_names(definition.decorators))
        is_static = "staticmethod" in decorators
        node = definition if holder.module is self._module else cls.node
        arguments = unknown_arguments(m, definition, holder.module, 0 if is_static else 1)
        if not is_static:
            arguments = arguments.after(cls if "classmethod" in decorators else instance)
        self._call(m.classes.member(holder, name), node, arguments)
