"""A name that the settings give picks one of several classes: from a registry, a module or a config file.

The root runs first with the class unknown. If the result turns out to be a model, a loss or the like, the root runs
again for each class, as if the source named it. One pick varies at a time, since settings pair a model with its loss
in ways that the source does not show. These runs only add findings, so the cap on them is no loss to the first.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.budget import DEEP, SHALLOW
from torchlint._engine.classes import Class
from torchlint._engine.conditions import shape
from torchlint._engine.events import Call, Frame
from torchlint._engine.guards import TooComplex
from torchlint._engine.limits import LIMITS
from torchlint._engine.values import Arguments, Const, Function, Namespace, Obj, Value, candidates, constant
from torchlint._project.reachable import text_of
from torchlint._project.summaries import effects_of
from torchlint._syntax import ir

if TYPE_CHECKING:
    from torchlint._engine.machine import Machine

_QUOTED = re.compile(r"""["']([\w.-]+)["']""")


class Option(NamedTuple):
    #: What a message calls it.
    name: str
    value: Value
    #: The key that picks it, if that is known.
    label: str | None = None
    #: Whether the source itself names it.
    is_certain: bool = False


class Lookup(NamedTuple):
    """One reading of a source of classes."""

    #: It is the same in each run of a root, as objects are not.
    source: Hashable
    key: Value
    node: ir.Node
    #: It may read files, and is called only for a pick that is worth it.
    options: Callable[[], Iterable[Option]]


@dataclass(eq=False)
class _Pick:
    """A pick that a run left open, and what the run did with it."""

    options: Callable[[], Iterable[Option]]
    #: The unknown class, or the unknown module that holds it.
    stand_in: Value
    #: What the picked class was called with, and what came of that.
    arguments: Arguments | None = None
    results: list[Obj] = field(default_factory=list)
    #: The methods that were called on those.
    methods: set[str] = field(default_factory=set)
    takes_part_in_training: bool = False
    #: Whether a loop calls the pick itself. That runs a function on batches, but only builds a class.
    is_called_in_a_loop: bool = False


Choices = dict[Hashable, Option]


class Picks:
    def __init__(self, machine: Machine) -> None:
        self.m = machine
        self._choices: Choices = {}
        self._open: dict[Hashable, _Pick] = {}
        #: The unknown class of each open pick, and what was made with it.
        self.products: dict[Obj, _Pick] = {}
        #: Where each source was first read with each key. Undone with the root.
        self._places: dict[Hashable, Hashable] = {}

    @property
    def is_variant(self) -> bool:
        return bool(self._choices)

    @property
    def assumption(self) -> str | None:
        """What the current run takes for granted, worded to follow "if"."""
        names = dict.fromkeys(f"`{option.name}`" for option in self._choices.values() if not option.is_certain)
        return f"the settings pick {' and '.join(names)}" if names else None

    def chosen(self, lookup: Lookup) -> Value | None:
        m = self.m
        option = self._choices.get(self._place(lookup)) if self._choices and m.time >= 0 else None
        if option is None:
            return None
        if option.label is not None and not option.is_certain:
            m.raised.append(m.guard - m.conditions.compare("eq", lookup.key, Const(option.label)))
        return self._as_the_script_sees(option.value)

    def leave_open(self, lookup: Lookup, stand_in: Value, arguments: Arguments | None = None) -> None:
        """`stand_in` is the unknown class, or what it made of `arguments`."""
        if self.m.time >= 0:
            pick = self._open.setdefault(self._place(lookup), _Pick(lookup.options, stand_in, arguments))
            for obj in candidates([stand_in]):
                self.products[obj] = pick
                pick.results += [obj] if arguments is not None else []

    def note(self, call: Call) -> None:
        """Follows what becomes of the open picks."""
        m, callee = self.m, call.callee
        while callee is not None and callee not in self.products:
            callee = callee.owner
        if callee is None:
            return
        pick = self.products[call.result] = self.products[callee]
        pick.arguments = pick.arguments or call.arguments
        if callee.origin is None or (callee in pick.results and callee is call.callee):  # it may have been a partial
            pick.results.append(call.result)
        elif call.receiver is not None and call.receiver in pick.results[:1]:
            pick.methods.add(call.name)
        is_in_a_loop = call.receiver is None and m.loop is not None and m.budget.depth is DEEP
        is_the_pick = callee is call.callee and callee not in pick.results and callee in candidates([pick.stand_in])
        pick.is_called_in_a_loop |= is_in_a_loop and is_the_pick
        pick.takes_part_in_training |= (is_in_a_loop and not is_the_pick) or call.name in m.library.actions

    def rule_out_a_misfit(self, function: ir.FunctionDef, arguments: Arguments) -> None:
        """An object that is called with more than it takes raises, so the settings do not pick it here."""
        if (
            function.name in ("forward", "__call__")
            and function.star is None
            and len(arguments.positional) > len(function.positional)
        ):
            self.m.raised.append(self.m.guard)

    def forget(self) -> None:
        self._choices, self._open, self.products = {}, {}, {}

    def variants(self) -> Iterator[None]:
        """After a root's first run: yields whenever it is to run again."""
        budget = self.m.budget
        last_step, latest_cost = budget.steps + LIMITS.variant_steps, 0
        try:
            for choices in islice(self._explore({}, may_vary=True), LIMITS.variants):
                if budget.steps + latest_cost // 2 > last_step:  # most of one more run would be over the cap
                    break
                self.forget()
                self._choices, start = choices, budget.steps
                yield
                latest_cost = budget.steps - start
        finally:
            self.forget()

    def _explore(self, choices: Choices, may_vary: bool) -> Iterator[Choices]:
        """Each step reads the picks that the run before it left open."""
        picks = {place: p for place, p in self._open.items() if p.is_called_in_a_loop or self._is_worth_it(p)}
        possible = {place: self._options_of(pick) for place, pick in picks.items()}
        found = {place: self._telling(options, picks[place]) for place, options in possible.items()}
        single = {place: options[0] for place, options in found.items() if len(options) == len(possible[place]) == 1}
        if single:
            yield choices | single
            yield from self._explore(choices | single, may_vary)
        elif may_vary:
            for position in range(max(map(len, found.values()), default=0)):  # in turns, so that each pick gets some
                for varied in [choices | {place: o[position]} for place, o in found.items() if position < len(o)]:
                    yield varied
                    self._open = {place: pick for place, pick in self._open.items() if place not in found}
                    yield from self._explore(varied, may_vary=False)

    def _is_worth_it(self, pick: _Pick) -> bool:
        is_a_model = any(map(self.m.library.is_worth_naming, pick.results))
        return pick.takes_part_in_training or is_a_model or self._is_given_a_model(pick)

    def _is_given_a_model(self, pick: _Pick) -> bool:
        return any(map(self.m.library.is_worth_naming, candidates(pick.arguments.values() if pick.arguments else ())))

    def _options_of(self, pick: _Pick) -> list[Option]:
        m, found = self.m, dict[Hashable, Option]()
        m.budget.start(0, SHALLOW)
        with suppress(TooComplex, RecursionError):
            for option in pick.options():
                if self._suits(option.value, pick):
                    found.setdefault(_what_it_builds(option.value), option)
                if len(found) > LIMITS.variants:
                    break
        # The cap may leave some out, so one that the script mentions, as the default of a flag, goes first.
        quoted = set(_QUOTED.findall(text_of(m.frame.module)))
        return sorted(found.values(), key=lambda option: (option.label or option.name) not in quoted)

    def _telling(self, options: list[Option], pick: _Pick) -> list[Option]:
        """Those with which a run could show more than it did with the class unknown."""
        if self._is_given_a_model(pick):
            return options
        if not self._is_worth_it(pick):
            options = [option for option in options if not isinstance(option.value, Class)]
        return [option for option in options if not self.m.library.only_computes(option.value)]

    def _suits(self, value: Value, pick: _Pick) -> bool:
        """Whether it can be used as the pick was."""
        library, arguments = self.m.library, pick.arguments or Arguments()
        if isinstance(value, Namespace):
            used = (part.name for obj in candidates([pick.stand_in]) for part in candidates(obj.attrs.values()))
            return all(name in text_of(value.module) for name in used if name and not name.startswith("__"))
        if isinstance(value, Function):
            return _accepts(value.node, arguments) and effects_of(value.node).returns
        if not isinstance(value, Class):
            return True
        constructor = value.methods.get("__init__")
        has_methods = value.externals or all(
            any(name in c.words or name in c.bindings for c in value.mro) for name in pick.methods
        )
        is_torchs = any(base.partition(".")[0] in library.frameworks for base in value.externals)
        is_of_interest = is_torchs or value.lookup("forward") or any(c.words & library.cues for c in value.mro)
        fits = has_methods and all(library.may_be_of_class(obj, value) for obj in pick.results[:1])
        return bool(is_of_interest and fits) and (constructor is None or _accepts(constructor, arguments.after(value)))

    def _place(self, lookup: Lookup) -> Hashable:
        """The calls that lead to a lookup. A later one with the same key picks the same."""
        same = (lookup.source, shape(lookup.key))
        if same not in self._places:
            self.m.put(self._places, same, (lookup.source, constant(lookup.key), lookup.node, *route(self.m.frame)))
        return self._places[same]

    def _as_the_script_sees(self, value: Value) -> Value:
        """A script has its own variables, and its definitions close over them."""
        *_, top = self.m.frame.stack()
        if isinstance(value, (Class, Function)) and top.scope is not None:
            own = top.scope.variables.get(value.node.name)
            return own if isinstance(own, (Class, Function)) and own.node is value.node else value
        return value


def route(frame: Frame) -> list[ir.Node]:
    """The calls that lead to a frame, the innermost first."""
    return [each.call for each in frame.stack() if each.call is not None]


def _accepts(function: ir.FunctionDef, arguments: Arguments) -> bool:
    count = len(arguments.positional)
    rest = function.positional[count:] + function.keyword_only
    if count > len(function.positional) and function.star is None:
        return False
    if function.double_star is None and not arguments.keywords.keys() <= {parameter.name for parameter in rest}:
        return False
    is_complete = all(parameter.default is not None or parameter.name in arguments.keywords for parameter in rest)
    return is_complete or bool(arguments.spread or arguments.spread_keywords)


def _what_it_builds(value: Value) -> Hashable:
    """Equal for `resnet18` and `resnet34`: factories that name the same definitions differ only in sizes."""
    if isinstance(value, Function):
        bindings = value.module.bindings
        named = (statement for name in value.node.summary.names for statement in bindings.get(name, ()))
        built = frozenset(statement for statement in named if isinstance(statement, (ir.ClassDef, ir.FunctionDef)))
        return (built, frozenset(value.node.summary.names)) if built else value.node
    return value.node if isinstance(value, Class) else value
