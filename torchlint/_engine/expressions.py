"""Evaluates expressions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from torchlint._engine.budget import STEPS_PER_CALL
from torchlint._engine.guards import ALWAYS, NEVER, Guard
from torchlint._engine.limits import LIMITS
from torchlint._engine.losses import LossKind
from torchlint._engine.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Const,
    Counter,
    Dict,
    Function,
    Item,
    Obj,
    Scope,
    Seq,
    Test,
    Value,
    constant,
    only,
)
from torchlint._syntax import ir

if TYPE_CHECKING:
    from torchlint._engine.machine import Machine

FOLDED = frozenset({"add", "sub", "mul", "truediv", "floordiv", "mod", "neg"})
#: These look at identities, keys and lengths, and read no tensor.
SHALLOW_COMPARISONS = frozenset({"is", "is not", "in", "not in"})
MAX_FOLDED_TEXT = 200
MAX_FOLDED_NUMBER = 10**18


def _is_constant(node: ir.Expr | None) -> bool:
    return all(map(_is_constant, node.elements)) if type(node) is ir.Display else type(node) is ir.Literal


def _is_a_length(node: ir.Node) -> bool:
    """Whether it is `len(...)` and a literal, which no earlier pass of a loop has worked out."""
    match node:
        case ir.Operator(operands=(ir.Call(function=ir.Name(name="len")), ir.Literal())):
            return True
    return False


def _is_a_flag(value: Value | None) -> bool:
    """Whether it is sure to be a bool. A comparison may give a mask."""
    return (type(value) is Test and value.origin is None) or type(constant(value)) is bool


def _is_a_long_table(length: int, members: Iterable[ir.Expr | None]) -> bool:
    return length > LIMITS.table_constants and all(map(_is_constant, members))


class Expressions:
    def __init__(self, machine: Machine) -> None:
        self.m = machine
        self._evaluators: dict[type, Callable[[Any], Value]] = {
            ir.Name: machine.names.load,
            ir.Literal: lambda node: Const(node.value),
            ir.Attribute: self._attribute,
            ir.Subscript: self._subscript,
            ir.Call: self._call,
            ir.Operator: self._operator,
            ir.Not: lambda node: self.outcome(~self.test(node.operand), node),
            ir.BoolOp: self._boolean,
            ir.Compare: self._compare,
            ir.IfExp: self._conditional,
            ir.Display: self._display,
            ir.DictDisplay: self._dict,
            ir.Comprehension: self._comprehension,
            ir.Lambda: lambda node: self.function(node.function),
            ir.Yield: self._yield,
            ir.NamedExpr: self._named,
            ir.Starred: lambda node: self.evaluate(node.value),
            ir.Unknown: machine.unknown,
        }

    def evaluate(self, node: ir.Expr) -> Value:
        return self._evaluators[type(node)](node)

    def test(self, node: ir.Expr) -> Guard:
        m = self.m
        if type(node) is ir.Not:
            return ~self.test(node.operand)
        if type(node) is not ir.BoolOp:
            return m.conditions.bounded(m.conditions.truth(self.evaluate(node)))
        entry, left = m.guard, self.test(node.left)
        m.guard = entry & left if node.is_and else entry - left
        right = NEVER if m.guard is NEVER else self.test(node.right)
        m.guard = entry
        return m.conditions.bounded(left & right if node.is_and else left | right)

    def outcome(self, holds: Guard, node: ir.Node) -> Value:
        if holds is ALWAYS or holds is NEVER:
            return TRUE if holds else FALSE
        test = self.m.adopt(Test(), node)
        test.holds = holds
        return test

    def function(self, node: ir.FunctionDef) -> Function:
        frame = self.m.frame
        function = Function(node, frame.module, frame.scope)
        if frame.function is not None:
            function.owner = frame.function.owner
            for parameter in node.positional + node.keyword_only:
                if parameter.default is not None:
                    function.defaults[parameter.name] = self.evaluate(parameter.default)
        return function

    def operate(self, name: str, operands: list[Value], node: ir.Node) -> Value:
        left, right = (operands[0], operands[-1]) if operands else (NONE, NONE)
        if type(left) is Const and type(right) is Const:
            folded = self._fold(name, operands, node)
            if folded is not None:
                return folded
        instance = left if type(left) is Obj else only(left)
        if isinstance(instance, Obj) and instance.cls and name != "format":
            method = f"__{name.rstrip('_')}__"
            if instance.cls.lookup(method):
                return self.m.calls.method(left, method, Arguments(operands[1:]), node)
        if name in ("or_", "and_") and (_is_a_flag(only(left)) or _is_a_flag(only(right))):
            first, second = map(self.m.conditions.truth, operands)
            test = Test()
            test.holds = first | second if name == "or_" else first & second
            return self.m.operate(name, Arguments(operands), node, test)
        if name in ("add", "mul", "or_"):
            joined = self.m.containers.combine(name, left, right, node)
            if joined is not None:
                return joined
        return self.m.operate(name, Arguments(operands), node)

    def _fold(self, name: str, operands: list[Value], node: ir.Node) -> Const | None:
        values: list[Any] = [operand.value for operand in operands if type(operand) is Const]
        if len(values) < len(operands):
            return None
        if name == "format" or (name == "add" and all(isinstance(value, str) for value in values)):
            text = "".join(map(str, values))
            return Const(text) if len(text) <= MAX_FOLDED_TEXT else None
        # A number that a loop changes would otherwise keep the value of the first two passes.
        is_fixed = self.m.loop is None or _is_a_length(node)
        if name in FOLDED and is_fixed and all(isinstance(value, (int, float)) for value in values):
            try:
                number = getattr(operator, name)(*values)
            except ArithmeticError:
                return None
            return Const(number, (name, operands)) if abs(number) < MAX_FOLDED_NUMBER else None
        return None

    def count_up(self, old: Value, amount: Value, node: ir.Node) -> Value | None:
        """`steps += 1`: the result is unknown, but no longer what it started as."""
        if not (isinstance(amount, Const) and isinstance(amount.value, int) and amount.value > 0):
            return None
        if isinstance(old, Counter):
            return self.m.loops.counter(old.start, False, node)
        if isinstance(old, Const) and isinstance(old.value, int):
            return self.m.loops.counter(old.value, False, node)
        return None

    def _attribute(self, node: ir.Attribute) -> Value:
        return self.m.attributes.load(self._evaluators[type(node.value)](node.value), node.name, node)

    def _operator(self, node: ir.Operator) -> Value:
        return self.operate(node.name, [*map(self.evaluate, node.operands)], node)

    def _subscript(self, node: ir.Subscript) -> Value:
        return self.m.containers.load(self.evaluate(node.value), self.evaluate(node.index), node)

    def _call(self, node: ir.Call) -> Value:
        m, function = self.m, node.function
        m.budget.steps += STEPS_PER_CALL
        if type(function) is ir.Attribute:
            receiver = self._evaluators[type(function.value)](function.value)
            return m.calls.method(receiver, function.name, self._arguments(node), node)
        callee = self.evaluate(function)
        return m.calls.call(callee, self._arguments(node), node)

    def _arguments(self, node: ir.Call) -> Arguments:
        m, arguments = self.m, Arguments([], {})
        for expression in node.positional:
            value = self._evaluators[type(expression)](expression)
            if type(expression) is not ir.Starred and not arguments.spread:
                arguments.positional.append(value)
                continue
            members = m.containers.exact(value) if type(expression) is ir.Starred else [value]
            if members is None:
                arguments.spread += (value,)
            elif arguments.spread:
                arguments.spread += (m.containers.sequence("tuple", members, node),)
            else:
                arguments.positional += members
        for name, expression in node.keywords:
            value = self.evaluate(expression)
            if name is not None:
                arguments.keywords[name] = value
            else:
                self.spread_keywords(arguments, value)
        return arguments

    def spread_keywords(self, arguments: Arguments, value: Value) -> None:
        mapping = only(value)
        complete = isinstance(mapping, Dict) and not mapping.open
        for key, item in mapping.entries.values() if isinstance(mapping, Dict) else ():
            if isinstance(key, Const) and isinstance(key.value, str) and self.m.guard.implies(item.guard):
                arguments.keywords[key.value] = self.m.narrow(item.value)
            else:
                complete = False
        if not complete:
            arguments.spread_keywords += (value,)

    def _boolean(self, node: ir.BoolOp) -> Value:
        left = self.evaluate(node.left)
        holds = self.m.conditions.bounded(self.m.conditions.truth(left))
        return self._select(holds if node.is_and else ~holds, node.right, left, node)

    def _conditional(self, node: ir.IfExp) -> Value:
        return self._select(self.test(node.test), node.body, node.orelse, node)

    def _select(self, holds: Guard, chosen: ir.Expr, other: ir.Expr | Value, node: ir.Node) -> Value:
        m = self.m
        entry, outcomes = m.guard, []
        for guard, arm in ((entry & holds, chosen), (entry - holds, other)):
            if guard is NEVER:
                m.statements.note_pruned()
            else:
                m.guard = guard
                outcomes.append((guard, self.evaluate(arm) if isinstance(arm, ir.Expr) else arm))
        m.guard = entry
        return m.merge(outcomes, node)

    def _compare(self, node: ir.Compare) -> Value:
        m = self.m
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        holds = m.conditions.compare(node.name, left, right)
        if node.name in SHALLOW_COMPARISONS or (type(left) is Const and type(right) is Const):
            return self.outcome(holds, node)
        test = Test()
        test.holds = holds
        return m.operate(node.name, Arguments([left, right]), node, test)

    def _display(self, node: ir.Display) -> Value:
        m = self.m
        if m.time < 0 and node.kind != "slice" and _is_a_long_table(len(node.elements), node.elements):
            return self._unlisted(Seq(node.kind, is_open=True), node)
        items: list[Item] = []
        for element in node.elements:
            value = self.evaluate(element)
            if type(element) is ir.Starred:
                items += m.loops.items(value, element)
            else:
                items.append(Item(ALWAYS, value))
        return m.adopt(Seq(node.kind, tuple(items)), node)

    def _dict(self, node: ir.DictDisplay) -> Value:
        m = self.m
        if m.time < 0 and _is_a_long_table(len(node.entries), chain(*node.entries)):
            return self._unlisted(Dict(is_open=True), node)
        mapping = m.adopt(Dict(), node)
        for key, value in node.entries:
            if key is None:
                m.containers.update(mapping, self.evaluate(value), node)
            else:
                m.containers.put(mapping, self.evaluate(key), self.evaluate(value), node)
        return mapping

    def _unlisted(self, table: Seq | Dict, node: ir.Node) -> Value:
        """A global's long table of constants, such as a dataset's labels, would be built for each file that uses it."""
        self.m.lose(LossKind.DROPPED_MEMBERS, (), node, self.m.adopt(table, node))
        return table

    def _comprehension(self, node: ir.Comprehension) -> Value:
        m = self.m
        result = m.adopt(Dict() if node.key else Seq(node.kind), node)
        frame, around = m.frame, m.frame.scope
        frame.scope = Scope(m.guard, around)
        self._run_clauses(node, node.clauses, frame.scope, result)
        frame.scope = around
        return result

    def _run_clauses(self, node: ir.Comprehension, clauses: tuple[ir.Clause, ...], scope: Scope, result: Obj) -> None:
        m, clause = self.m, clauses[0]

        def body(element: Value) -> None:
            entry = scope.birth = m.guard
            m.budget.steps += 1
            m.statements.assign(clause.target, element, None)
            for test in clause.tests:
                if m.guard is not NEVER:
                    m.guard = self.test(test) & m.guard
            if m.guard is NEVER:
                pass
            elif len(clauses) > 1:
                self._run_clauses(node, clauses[1:], scope, result)
            elif isinstance(result, Dict) and node.key:
                m.containers.put(result, self.evaluate(node.key), self.evaluate(node.element), node)
            elif isinstance(result, Seq):
                m.container_methods.add(result, self.evaluate(node.element), node)
            m.guard = entry

        m.loops.iterate(self.evaluate(clause.iterable), clause, body)

    def _yield(self, node: ir.Yield) -> Value:
        m = self.m
        value, consume = self.evaluate(node.value), m.frame.on_yield
        if consume is not None:
            if node.delegates:
                m.loops.iterate(value, node, consume)
            else:
                consume(value)
        return m.unknown(node)

    def _named(self, node: ir.NamedExpr) -> Value:
        value = self.evaluate(node.value)
        self.m.statements.assign(node.target, value, node)
        return value
