"""Calls. The project's functions are inlined, since what they do depends on how their arguments relate."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, cast

from torchlint._engine.budget import DEEP, GLANCE
from torchlint._engine.classes import Class
from torchlint._engine.events import Call, Frame, Operation
from torchlint._engine.guards import NEVER
from torchlint._engine.losses import LossKind
from torchlint._engine.main_calls import arguments_as_a_root
from torchlint._engine.managers import may_be_a_manager
from torchlint._engine.recursion import recurs_in_vain
from torchlint._engine.values import (
    NONE,
    RUNS_IF,
    Arguments,
    Choice,
    Const,
    Decorated,
    Dict,
    External,
    Function,
    Generator,
    Native,
    Obj,
    Partial,
    Scope,
    Seq,
    Super,
    Value,
    candidates,
    only,
    options,
)
from torchlint._project.summaries import is_inert
from torchlint._syntax import ir

if TYPE_CHECKING:
    from torchlint._engine.machine import Machine

#: A function that handles weights is followed up to this many times the calls of one that does not.
INTEREST_DISCOUNT = 3
#: Followed whatever their size, since an object means little without them.
ESSENTIAL = frozenset({"__init__", "forward"})
#: The role of an instance that may belong to a subclass, and so may have other hooks than its class.
MAY_BE_SUBCLASS = "may be a subclass"


def variables_around(function: Function) -> list[Value]:
    """The objects that a function names in the scopes that it was defined in."""
    found: list[Value] = []
    scope, names = function.closure, sorted(function.node.summary.names)
    while scope is not None:
        found += [value for name in names if isinstance(value := scope.variables.get(name), (Obj, Choice))]
        scope = scope.parent
    return found


class Calls:
    def __init__(self, machine: Machine) -> None:
        self.m = machine
        #: The functions that a caller has run, and those among them that it ran through every branch.
        self.called: set[ir.FunctionDef] = set()
        self.covered: set[ir.FunctionDef] = set()
        #: The functions that run a backward pass and that the current root has followed, or has refused.
        self.followed_training: set[ir.FunctionDef] = set()
        self.refused_training: set[ir.FunctionDef] = set()
        #: The checked file's functions that train, perhaps only through one that it imports.
        self.always_followed: frozenset[ir.FunctionDef] = frozenset()

    def call(self, callee: Value, arguments: Arguments, node: ir.Node) -> Value:
        m = self.m
        if type(callee) is External:
            modelled = m.builtins.call(callee.name, arguments, node) or m.library.call(callee.name, arguments, node)
            return modelled or self.unknown(callee.name, arguments, node)
        if type(callee) is Function:
            return self.inline(callee, arguments, node)
        if isinstance(callee, Choice):
            return m.distribute(callee, node, lambda option: self.call(option, arguments, node))
        if isinstance(callee, Obj):
            return self._call_object(callee, arguments, node)
        if isinstance(callee, Class):
            return m.classes.instantiate(callee, arguments, node)
        if isinstance(callee, Partial):
            first = callee.arguments
            joined = Arguments(
                first.positional + arguments.positional,
                first.keywords | arguments.keywords,
                arguments.spread + first.spread,
                arguments.spread_keywords + first.spread_keywords,
            )
            return self.call(callee.function, joined, node)
        if isinstance(callee, Decorated) and isinstance(callee.manager, Obj) and RUNS_IF in callee.manager.attrs:
            runs = m.conditions.truth(callee.manager.attrs[RUNS_IF])
            picked = Choice(((runs, callee.function), (~runs, Native(lambda _, __: NONE))))
            return self.call(picked, arguments, node)
        if isinstance(callee, Decorated):
            results: list[Value] = []
            m.managers.around(
                callee.manager, node, lambda _: results.append(self.call(callee.function, arguments, node))
            )
            return results[0]
        if isinstance(callee, Native):
            return callee.run(arguments, node)
        return self.unknown("", arguments, node)

    def _call_object(self, callee: Obj, arguments: Arguments, node: ir.Node) -> Value:
        if callee.cls is not None and callee.cls.lookup("__call__"):
            return self.method(callee, "__call__", arguments, node)
        modelled = self.m.library.invoke(callee, arguments, node)
        if modelled is not None:
            return modelled
        if callee.owner is not None and callee.name is not None:
            return self.builtin_method(callee.owner, callee.name, arguments, node)
        return self.unknown("", arguments, node, callee)

    def method(self, receiver: Value, name: str, arguments: Arguments, node: ir.Node) -> Value:
        m = self.m
        if isinstance(receiver, Choice):
            if m.library.is_plain_method(name) and all(type(o) is Obj and not o.cls for _, o in receiver.options):
                return m.operate(name, arguments.after(receiver), node)
            return m.distribute(receiver, node, lambda option: self.method(option, name, arguments, node))
        if isinstance(receiver, Obj):
            defined = name in receiver.attrs or (receiver.cls is not None and receiver.cls.lookup(name))
            if not defined or m.library.overrides(receiver, name):
                return self.builtin_method(receiver, name, arguments, node)
        elif isinstance(receiver, Const):
            return m.operate(name, arguments.after(receiver), node)
        elif isinstance(receiver, Super) and m.classes.inherited(receiver, name) is None:
            return m.distribute(receiver.instance, node, lambda obj: self._base_method(obj, name, arguments, node))
        return self.call(m.attributes.load(receiver, name, node), arguments, node)

    def _base_method(self, instance: Value, name: str, arguments: Arguments, node: ir.Node) -> Value:
        if not isinstance(instance, Obj):
            return self.unknown(name, arguments, node)
        if name != "__init__":
            return self.builtin_method(instance, name, arguments, node)
        if self.m.library.method(instance, name, arguments, node) is None and any(candidates(arguments.values())):
            self.unknown(name, arguments, node)  # a base that is out of sight may keep them, and use them later
        return NONE

    def builtin_method(self, receiver: Obj, name: str, arguments: Arguments, node: ir.Node) -> Value:
        """A method that the project does not define."""
        m = self.m
        if name == "__enter__":
            return m.managers.enter(receiver, node) or receiver
        if name == "__exit__":
            m.managers.leave(receiver, node)
            return NONE
        result = (
            m.container_methods.call(receiver, name, arguments, node) if isinstance(receiver, (Seq, Dict)) else None
        )
        result = result or m.library.method(receiver, name, arguments, node)
        result = result or m.container_methods.call_on_unseen(receiver, name, arguments, node)
        if result is not None:
            return result
        callee = m.part(receiver, name, node.function if isinstance(node, ir.Call) else node)
        if name == "build" and arguments.positional and not callee.roles:
            unknown = partial(self.unknown, name, arguments, node, callee, receiver)
            return m.lookups.build(receiver, arguments.positional[0], node, unknown)
        return m.library.invoke(callee, arguments, node) or self.unknown(name, arguments, node, callee, receiver)

    def unknown(
        self,
        name: str,
        arguments: Arguments,
        node: ir.Node,
        callee: Obj | None = None,
        receiver: Obj | None = None,
        refused: Function | None = None,
    ) -> Obj:
        """A call whose code is out of sight, or is that of the function `refused`."""
        m = self.m
        values = arguments.values()
        for value in values:
            # A bound method or a closure hands over the objects that it can reach.
            if type(value) is Partial:
                values += value.arguments.values()
            elif type(value) is Function:
                values += variables_around(value)
        call = Call(m.flatten(values, node), name, arguments, callee, receiver, refused)
        result = m.compute(call, node)
        m.lose(LossKind.REFUSED_CALL if refused else LossKind.UNKNOWN_CALL, call.operands, node, result, call)
        if m.picks.products:
            m.picks.note(call)
        return result

    def inline(self, function: Function, arguments: Arguments, node: ir.Node) -> Value:
        if not function.node.summary.yields:
            return self._follow(function, arguments, node)

        maker = self.m.frame

        def resume(consume: Callable[[Value], None], at: ir.Node) -> None:
            # Its caller is the frame that plays it, and `node` is no place in another one.
            self._follow(function, arguments, node if self.m.frame is maker else at, consume)

        return Generator(resume, not function.module.is_mentioning(function.node, self.m.library.vocabulary))

    def _only_reads(self, function: Function, arguments: Arguments, node: ir.Node) -> Value:
        """All that is left of an inert call: it reads its arguments, and those of their attributes that it names."""
        m, names = self.m, function.node.summary.names
        given = arguments.values()
        given += [held for obj in candidates(given[:]) for slot, held in obj.attrs.items() if slot in names]
        given += variables_around(function)
        m.compute(Operation(m.flatten(given, node), "print", arguments), node)
        return NONE

    def _follow(
        self, function: Function, arguments: Arguments, node: ir.Node, on_yield: Callable[[Value], None] | None = None
    ) -> Value:
        m, definition, module = self.m, function.node, function.module
        if m.picks.is_variant:
            m.picks.rule_out_a_misfit(definition, arguments)
        is_root, is_placeholder = m.frame.scope is None, self._is_placeholder(function, arguments)
        if m.skipping and not (is_root or is_placeholder) and is_inert(module, definition, m.library.cues):
            return self._only_reads(function, arguments, node)
        is_essential = definition in self.always_followed or self._may_act_on_training(function)
        if not is_placeholder and not recurs_in_vain(m, function, arguments, is_essential):
            calls = 0 if is_essential or is_root else self._weighed_calls(function, arguments)
            has_own_allowance = m.frame.hands_out_allowances or is_root
            limit = m.budget.grant(is_essential, calls, definition.summary.size, has_own_allowance, m.frame.depth)
            if is_essential and not definition.summary.names.isdisjoint(m.library.sure_landmarks):
                (self.refused_training if limit is None else self.followed_training).add(definition)
            may_be_main = is_essential or definition.name == "main"
            if limit is not None and may_be_main and (blank := arguments_as_a_root(m, function, arguments)):
                result = self._run(function, blank, node, m.budget.renew(definition.summary.size), True, on_yield)
                self.covered.add(definition)
                return result
            if limit is not None:
                return self._run(function, arguments, node, limit, is_essential, on_yield)
        result = self._not_followed(function, arguments, node, is_refused=not is_placeholder)
        if on_yield is not None:
            m.loops.iterate(result, node, on_yield)
        return result

    def _may_act_on_training(self, function: Function) -> bool:
        """Any hint will do for a model's method, since a layer that is left out puts its whole graph in doubt."""
        library, module = self.m.library, function.module
        words = library.actions if self.m.budget.depth is DEEP else library.landmarks
        if not module.is_mentioning(function.node, words):
            return False
        if function.owner is not None and library.is_model(function.owner.externals):
            return True
        return module.is_using(function.node, words, library.telling_variables)

    def _weighed_calls(self, function: Function, arguments: Arguments) -> int:
        m, definition, module = self.m, function.node, function.module
        if definition.name in ESSENTIAL:
            is_super_call = arguments.get(0) is next(iter(m.frame.arguments.values()), None)
            is_of_interest = function.owner is not None and not function.owner.words.isdisjoint(m.library.landmarks)
            if is_super_call or is_of_interest or m.budget.depth is not GLANCE:
                return 0
        of_interest = module.is_mentioning(definition, m.library.vocabulary)
        # A method gets a look of its own, with its object. A constructor's helper function would not know its object.
        is_worth_it = m.budget.depth is not GLANCE or (m.frame.name == "__init__" and function.owner is None)
        return definition.summary.calls // (INTEREST_DISCOUNT if of_interest and is_worth_it else 1)

    def _not_followed(self, function: Function, arguments: Arguments, node: ir.Node, is_refused: bool = False) -> Obj:
        name, refused = function.node.name, function if is_refused else None
        receiver = only(arguments.get(0)) if function.owner is not None else None
        # It can reach the variables around it, as well as what it is given.
        spread = (*arguments.spread, function)
        arguments = Arguments(
            arguments.positional, arguments.keywords, spread, arguments.spread_keywords, arguments.names
        )
        if isinstance(receiver, Obj):
            callee = self.m.part(receiver, name, node.function if isinstance(node, ir.Call) else node)
            return self.unknown(name, arguments.without_first(), node, callee, receiver, refused)
        return self.unknown(name, arguments, node, refused=refused)

    @staticmethod
    def _is_placeholder(function: Function, arguments: Arguments) -> bool:
        if body := function.node.body:
            return len(body) == 1 and isinstance(body[0], ir.Jump)
        return isinstance(receiver := arguments.get(0), Obj) and MAY_BE_SUBCLASS in receiver.roles

    def _run(
        self,
        function: Function,
        arguments: Arguments,
        node: ir.Node,
        limit: int,
        hands_out_allowances: bool,
        on_yield: Callable[[Value], None] | None,
    ) -> Value:
        m, caller, definition = self.m, self.m.frame, function.node
        entry, outer_limit, raised, refusals = m.guard, m.budget.limit, len(m.raised), m.budget.refusals
        exited = m.exited
        # A frame without a scope is the unseen caller of a root.
        is_root = caller.scope is None and m.time >= 0
        bound = self._bind(function, arguments, node)
        scope, call = (
            Scope(entry, function.closure, cast("dict[Hashable, Value]", bound.copy())),
            None if is_root else node,
        )
        frame = Frame(function.module, scope, function, caller, call, m.loop, caller.depth + 1, bound, [])
        frame.on_yield, frame.hands_out_allowances = (
            on_yield,
            hands_out_allowances
            or is_root
            or (caller.hands_out_allowances and definition.name == "__init__" == caller.name),
        )
        m.remains.frames.append(frame)
        m.frame, m.budget.limit = frame, outer_limit if is_root else limit
        m.statements.run(definition.body)
        if m.guard is not NEVER:
            frame.returns.append((m.guard, NONE))
        m.frame, m.guard, m.budget.limit = caller, entry, outer_limit
        if not is_root and m.time >= 0:
            self.called.add(definition)
            # As a root of its own, it would be given no more than a frame that hands out allowances in a deep look.
            was_seen_in_full = (
                frame.hands_out_allowances and m.budget.depth is DEEP and m.budget.steps <= m.budget.ceiling
            )
            if not frame.pruned and (was_seen_in_full or m.budget.refusals == refusals):
                self.covered.add(definition)
        if not frame.returns and m.exited is not exited:
            return NONE
        if not frame.returns:
            del m.raised[raised:]
            return self._not_followed(function, arguments, node)
        return frame.returns[0][1] if len(frame.returns) == 1 else m.merge(frame.returns, node)

    def _bind(self, function: Function, arguments: Arguments, node: ir.Node) -> dict[str, Value]:
        m, definition = self.m, function.node
        bound: dict[str, Value] = {}
        keywords, in_order = arguments.keywords.copy(), min(len(definition.positional), len(arguments.positional))
        for position, parameter in enumerate(definition.positional + definition.keyword_only):
            if position < in_order:
                bound[parameter.name] = arguments.positional[position]
            elif parameter.name in keywords:
                bound[parameter.name] = keywords.pop(parameter.name)
            elif arguments.spread and position < len(definition.positional):
                index = Const(position - len(arguments.positional))
                bound[parameter.name] = m.containers.load(arguments.spread[0], index, node)
            elif arguments.spread_keywords:
                bound[parameter.name] = m.containers.load(arguments.spread_keywords[0], Const(parameter.name), node)
            else:
                bound[parameter.name] = self._default(function, parameter, node)
        if definition.star is not None:
            rest = m.containers.sequence("tuple", arguments.positional[len(definition.positional) :], node)
            for spread in arguments.spread:
                rest.items += tuple(m.loops.items(spread, node))
            bound[definition.star] = rest
        if definition.double_star is not None:
            mapping = bound[definition.double_star] = m.adopt(Dict(is_open=bool(arguments.spread_keywords)), node)
            for name, value in keywords.items():
                m.containers.put(mapping, Const(name), value, node)
        return bound

    def _default(self, function: Function, parameter: ir.Parameter, node: ir.Node) -> Value:
        m = self.m
        if parameter.default is None:
            return m.unknown(node)
        if isinstance(parameter.default, ir.Literal):
            return Const(parameter.default.value)
        if parameter.name not in function.defaults:
            with m.aside(Frame(function.module, function.closure)):
                function.defaults[parameter.name] = m.expressions.evaluate(parameter.default)
        return function.defaults[parameter.name]

    def decorate(self, function: Function) -> Value:
        """Applies the decorators that wrap the function in code that is in sight. Others leave it as it is."""
        m = self.m
        result: Value = function
        for expression in reversed(function.node.decorators):
            contexts = m.contexts
            decorator = m.expressions.evaluate(expression)
            if not isinstance(expression, ir.Call) and all(isinstance(o, External) for _, o in options(decorator)):
                decorator = m.distribute(decorator, expression, partial(self._called_bare, expression))
            m.contexts = contexts
            if any(map(may_be_a_manager, candidates([decorator]))):
                result = Decorated(result, decorator)
            elif isinstance(decorator, Function) and decorator.node.summary.nests_function:
                wrapper = self.call(decorator, Arguments([result]), expression)
                was_refused = isinstance(wrapper, Obj) and isinstance(wrapper.origin, Call) and wrapper.origin.skipped
                result = wrapper if was_refused or isinstance(wrapper, (Function, Decorated)) else result
        return result

    def _called_bare(self, node: ir.Node, decorator: Value) -> Value | None:
        """`@torch.no_grad` is `@torch.no_grad()`."""
        return self.m.library.call(decorator.name, Arguments(), node) if isinstance(decorator, External) else None
