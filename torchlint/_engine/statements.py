"""Runs statements. After each one, the machine's guard holds the paths that go on to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torchlint._engine.events import Discard, Operation, Return, Store
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of, fresh
from torchlint._engine.losses import LossKind
from torchlint._engine.values import NAMED, Choice, Const, Named, Obj, Seq, Value, candidates
from torchlint._syntax import ir

if TYPE_CHECKING:
    from torchlint._engine.machine import Machine


def _leaves(block: ir.Block) -> bool:
    return bool(block) and isinstance(block[-1], ir.Return)


class Statements:
    def __init__(self, machine: Machine) -> None:
        self.m = machine
        self._runners: dict[type, Callable[[Any], object]] = {
            ir.Evaluate: self._evaluate,
            ir.Assign: self._assign,
            ir.AugAssign: self._augmented,
            ir.Declare: lambda node: None,
            ir.Delete: lambda node: self._delete(node.target),
            ir.Return: self._return,
            ir.Jump: self._jump,
            ir.Assert: self._assert,
            ir.If: self._if,
            ir.While: lambda node: machine.loops.run_while(node),
            ir.For: lambda node: machine.loops.run_for(node),
            ir.With: lambda node: machine.managers.run_with(node),
            ir.Try: self._try,
            ir.Import: self._import,
            ir.FunctionDef: self._define,
            ir.ClassDef: self._define,
        }

    def run(self, block: ir.Block) -> None:
        m = self.m
        for statement in block:
            if m.guard is NEVER:
                return
            exited = m.exited
            self._runners[type(statement)](statement)
            if m.exited is not exited:
                m.guard -= m.exited

    def note_pruned(self) -> None:
        m = self.m
        m.frame.pruned = True
        if m.loop is not None and m.loop.loop.frame is m.frame:
            m.changes += 1  # `if previous is not None:` may hold on the next pass

    def assign(self, target: ir.Expr, value: Value, statement: ir.Node | None) -> None:
        """Binds a target. Loop variables come with no statement, and leave no event."""
        m = self.m
        if type(target) is ir.Name:
            if statement is None or type(value) is Const:
                m.names.bind(target.name, value, target)
            else:
                previous = m.frame.scope.variables.get(target.name) if m.frame.scope else None
                store = self.record(
                    Store("variable", None, target.name, value, m.flatten([value], statement), previous), statement
                )
                m.names.bind(target.name, self.as_named(store), target)
        elif type(target) is ir.Attribute:
            m.attributes.store(m.expressions.evaluate(target.value), target.name, value, statement or target)
        elif type(target) is ir.Subscript:
            container, key = m.expressions.evaluate(target.value), m.expressions.evaluate(target.index)
            m.containers.store(container, key, value, statement or target)
        elif type(target) is ir.Display:
            star = next((i for i, e in enumerate(target.elements) if type(e) is ir.Starred), None)
            members = m.containers.unpack(value, len(target.elements), star, target)
            for element, member in zip(target.elements, members, strict=True):
                self.assign(element.value if type(element) is ir.Starred else element, member, statement)

    def record(self, store: Store, node: ir.Node) -> Store:
        m = self.m
        m.emit(store, node)
        if m.loop is not None and m.library.is_worth_repeating(store):
            m.changes += 1
            m.keeps += store.holder is not None
        return store

    def as_named(self, store: Store) -> Value:
        """Marks the stored value if the store gives a second name to an object that had one."""
        value = store.value
        for obj in (value,) if isinstance(value, Obj) else candidates((value,)):
            is_instance = obj.kind is not None or obj.cls is not None
            computed = isinstance(obj.origin, Operation) and obj.origin.name != "deepcopy"
            if type(obj) is not Obj or (computed and not is_instance):
                return store.value
            passed_in = (
                store.into == "attribute" and obj.frame is not store.frame and obj.frame.depth < store.frame.depth
            )
            if passed_in or obj.owner is not None or NAMED in obj.roles or (obj.origin is None and not is_instance):
                return Named(((ALWAYS, store.value),), store)
            obj.add_role(NAMED)
        return store.value

    def definition(self, node: ir.FunctionDef | ir.ClassDef) -> Value:
        m = self.m
        if isinstance(node, ir.ClassDef):
            return m.classes.define(node)
        return m.calls.decorate(m.expressions.function(node))

    def _define(self, node: ir.FunctionDef | ir.ClassDef) -> None:
        self.m.names.bind(node.name, self.definition(node), node)

    def _import(self, node: ir.Import) -> None:
        m = self.m
        if m.frame.function is not None and node.alias != "*":  # a top-level import waits for its first use
            m.names.bind(node.alias, m.names.imported(node, m.frame.module), node)

    def _evaluate(self, node: ir.Evaluate) -> None:
        value = self.m.expressions.evaluate(node.value)
        if isinstance(value, (Obj, Choice)):
            self.m.emit(Discard(value), node.value)

    def _assign(self, node: ir.Assign) -> None:
        frame, value = self.m.frame, self.m.expressions.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value, node)
            if frame.function is None and type(target) is ir.Name and target.name in frame.module.registries:
                self.m.names.open_registries(target.name, value)  # the decorators that fill it are not run

    def _augmented(self, node: ir.AugAssign) -> None:
        m, target = self.m, node.target
        store: Callable[[Value], object]
        if type(target) is ir.Attribute:
            holder = m.expressions.evaluate(target.value)
            old = m.attributes.load(holder, target.name, target)
            store = lambda new: m.attributes.store(holder, target.name, new, node)  # noqa: E731
        elif type(target) is ir.Subscript:
            holder, key = m.expressions.evaluate(target.value), m.expressions.evaluate(target.index)
            old = m.containers.load(holder, key, target)
            store = lambda new: m.containers.store(holder, key, new, node)  # noqa: E731
        else:
            old = m.expressions.evaluate(target)
            store = lambda new: self.assign(target, new, node)  # noqa: E731
        operand = m.expressions.evaluate(node.value)
        rebound = []

        def update(option: Value) -> None:
            if isinstance(option, Seq) and option.kind == "list" and node.operator == "add":
                m.container_methods.extend(option, operand, node)
            elif not (isinstance(option, Obj) and m.library.update(option, node.operator, operand, node)):
                rebound.append(m.guard)

        m.distribute(old, node, update)
        if rebound:
            with m.only_if(any_of(rebound)):
                old = m.narrow(old)
                counted = m.expressions.count_up(old, operand, node) if node.operator == "add" else None
                store(counted or m.expressions.operate(node.operator, [old, operand], node))

    def _delete(self, target: ir.Expr) -> None:
        m = self.m
        if isinstance(target, ir.Display):
            for element in target.elements:
                self._delete(element)
        elif isinstance(target, ir.Subscript):
            container, key = m.expressions.evaluate(target.value), m.expressions.evaluate(target.index)
            m.distribute(container, target, lambda option: m.container_methods.delete(option, key, target))
        elif isinstance(target, ir.Attribute):
            m.attributes.store(m.expressions.evaluate(target.value), target.name, Const(None), target)
        elif isinstance(target, ir.Name) and any(candidates([m.names.load(target)])):
            m.names.bind(target.name, m.unknown(target), target)

    def _return(self, node: ir.Return) -> None:
        m = self.m
        value = m.expressions.evaluate(node.value)
        if m.frame.depth == 1 and m.frame.call is None:
            m.emit(Return(m.flatten([value], node), value), node)
        m.frame.returns.append((m.guard, value))
        m.guard = NEVER

    def _jump(self, node: ir.Jump) -> None:
        m, exits = self.m, self.m.frame.exits
        if node.kind == "raise" or exits is None:
            m.raised.append(m.guard)
        elif node.kind == "break":
            exits.broken |= m.guard
        else:
            exits.continued |= m.guard
        m.guard = NEVER

    def _assert(self, node: ir.Assert) -> None:
        m = self.m
        failing = m.guard - m.expressions.test(node.test)
        # One that is sure to fail is more likely the bug's symptom than a sign that the code does not run.
        if failing is not NEVER and failing is not m.guard and not failing.selective:
            m.raised.append(failing)

    def _if(self, node: ir.If) -> None:
        m = self.m
        holds = m.expressions.test(node.test)
        entry = m.guard
        yes, no = entry & holds, entry - holds
        m.frame.decided |= yes is NEVER or no is NEVER

        if (yes is NEVER and node.body) or (no is NEVER and (node.orelse or _leaves(node.body))):
            self.note_pruned()
            rest = m.frame.function.node.body if m.frame.function is not None else ()
            m.lose(LossKind.UNTAKEN_BRANCH, (), node, code=node.body if yes is NEVER else node.orelse or rest)
        after_yes, after_no = self._arm(node.body, yes), self._arm(node.orelse, no)
        if after_yes is None and after_no is None:
            m.guard = NEVER
        elif after_yes in (yes, None) and after_no in (no, None):
            # Raising paths are struck off when the trace is read; leaving them in keeps guards small.
            m.guard = entry
        else:
            m.guard = (after_yes or NEVER) | (after_no or NEVER)

    def _arm(self, block: ir.Block, guard: Guard) -> Guard | None:
        """The paths that come out of one arm, or None if none goes in or all of them raise."""
        m = self.m
        if guard is NEVER:
            return None
        if not block:
            return guard
        before = self._departures()
        m.guard = guard
        self.run(block)
        return None if m.guard is NEVER and self._departures() == before else m.guard

    def _departures(self) -> tuple[object, ...]:
        frame = self.m.frame
        exits = frame.exits
        return (len(frame.returns),) if exits is None else (len(frame.returns), exits.broken, exits.continued)

    def _try(self, node: ir.Try) -> None:
        """One handler may run after the whole body. Its jumps are ignored, as they would invent paths."""
        m, frame = self.m, self.m.frame
        entry, start = m.guard, m.time
        self.run(node.body)
        after = unhandled = m.guard
        attempt = range(start + 1, m.time + 1)
        for handler in node.handlers if after is not NEVER else ():
            simple = tuple(s for s in handler if not isinstance(s, (ir.Return, ir.Jump, ir.Import)))
            if simple and not (isinstance(handler[-1], ir.Jump) and handler[-1].kind == "raise"):
                failed = fresh("except")
                failed.decision()[0].interrupts = attempt
                m.guard, unhandled = unhandled & failed, unhandled - failed
                returns, exits, frame.exits = len(frame.returns), frame.exits, None
                self.run(simple)
                del frame.returns[returns:]
                frame.exits = exits
        m.guard = entry
        self.run(node.final)
        m.guard &= after
