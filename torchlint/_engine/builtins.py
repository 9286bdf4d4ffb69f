"""Python's own functions, and the parts of the standard library that carry values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from torchlint._engine.classes import Class
from torchlint._engine.copies import Copier
from torchlint._engine.events import Draw, Iterate, Operation
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.lookups import LOOKUP_FUNCTIONS
from torchlint._engine.losses import LossKind
from torchlint._engine.managers import EXIT_STACK
from torchlint._engine.values import (
    BOUNDED,
    NONE,
    Arguments,
    Const,
    Count,
    Dict,
    External,
    Generator,
    Item,
    Namespace,
    Native,
    Obj,
    Partial,
    Seq,
    Super,
    Value,
    constant,
    only,
    options,
)
from torchlint._syntax import ir

if TYPE_CHECKING:
    from torchlint._engine.machine import Machine

Model = Callable[[Arguments, ir.Node], Value | None]

#: They read their arguments, and keep and change nothing.
READERS = frozenset(
    "print sum min max abs round float int str repr format any all pow divmod open hash bool callable".split()
)
READING_PACKAGES = ("logging.", "math.", "os.", "time.", "warnings.", "json.", "pickle.", "operator.", "pprint.")
EXITS = frozenset({"sys.exit", "builtins.exit", "builtins.quit"})
#: They reach variables by their names.
INTROSPECTION = frozenset({"builtins.locals", "builtins.globals", "builtins.vars"})
PLAIN_TYPES = {f"builtins.{kind.__name__}": kind for kind in (int, float, str, bool, list, tuple, set, dict, bytes)}
COLLECTORS = {
    "builtins.list": "list", "builtins.tuple": "tuple", "builtins.set": "set", "builtins.frozenset": "set",
    "builtins.sorted": "list", "collections.deque": "list",
}  # fmt: skip
PASS_THROUGH = (
    "itertools.cycle", "tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm",
    "tqdm.autonotebook.tqdm", "rich.progress.track", "contextlib.contextmanager", "builtins.staticmethod",
)  # fmt: skip


class Builtins:
    packages = frozenset(
        "abc builtins collections contextlib copy dataclasses functools itertools json logging math operator os "
        "pickle random sys time tqdm types typing warnings".split()
    )

    def __init__(self, machine: Machine) -> None:
        self.m = machine
        self._models: dict[str, Model] = {
            "builtins.range": self._range,
            "tqdm.trange": self._range,
            "itertools.count": lambda arguments, node: self._range(Arguments([arguments.get(0) or Const(0)] * 2), node),
            "builtins.enumerate": self._enumerate,
            "builtins.zip": self._zip,
            "itertools.zip_longest": self._zip,
            "builtins.reversed": self._reversed,
            "builtins.map": self._map,
            "builtins.filter": self._filter,
            "builtins.iter": self._iter,
            "itertools.islice": self._slice,
            "builtins.next": self._next,
            "builtins.len": self._length,
            "builtins.id": lambda arguments, node: machine.compute(Operation((), "id", arguments), node),
            "builtins.isinstance": self._isinstance,
            "builtins.hasattr": self._hasattr,
            "builtins.getattr": self._getattr,
            "builtins.setattr": self._setattr,
            "builtins.super": self._super,
            "builtins.type": self._type,
            "builtins.dict": self._dict,
            "collections.OrderedDict": self._dict,
            "collections.defaultdict": self._defaultdict,
            "collections.namedtuple": self._namedtuple,
            "types.SimpleNamespace": self._namespace,
            "argparse.Namespace": self._namespace,
            "itertools.repeat": self._repeat,
            "itertools.chain": self._chain,
            "itertools.chain.from_iterable": lambda a, node: self._chain(Arguments(spread=tuple(a.positional)), node),
            "functools.partial": lambda a, _: Partial(a.positional[0], a.without_first()) if a.positional else None,
            "typing.cast": lambda arguments, _: arguments.get(1),
            "copy.copy": lambda arguments, node: Copier(machine, False, node).copy(arguments.get(0) or NONE),
            "copy.deepcopy": lambda arguments, node: Copier(machine, True, node).copy(arguments.get(0) or NONE),
            "contextlib.nullcontext": lambda _, node: machine.adopt(Obj("contextlib.nullcontext"), node),
            EXIT_STACK: lambda _, node: machine.adopt(Seq(EXIT_STACK), node),
            **dict.fromkeys(PASS_THROUGH, lambda arguments, _: arguments.get(0, "iterable")),
        }

    def call(self, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        m, model = self.m, self._models.get(name)
        if model is not None:
            return model(arguments, node)
        if name in COLLECTORS:
            source = arguments.get(0)
            collected = m.adopt(Seq(COLLECTORS[name], tuple(m.loops.items(source, node)) if source else ()), node)
            if arguments.get(1, "maxlen") is not None:
                collected.add_role(BOUNDED)
            return collected
        short = name.removeprefix("builtins.")
        if name in EXITS and constant(arguments.get(0)):
            m.raised.append(m.guard)
        elif name in EXITS:
            m.exited |= m.guard
        if name in INTROSPECTION and m.frame.scope is not None:
            variables = () if name == "builtins.vars" and arguments.positional else m.frame.scope.variables.values()
            found = m.calls.unknown(name, arguments.after(*variables), node)
            module = Namespace(m.frame.module) if name == "builtins.globals" else only(arguments.get(0))
            return m.lookups.variables_of(module, found) if isinstance(module, (Namespace, External)) else found
        if name.rpartition(".")[2] in LOOKUP_FUNCTIONS and (looked_up := m.lookups.call(name, arguments, node)):
            return looked_up
        if (short in ("min", "max") and "key" in arguments.keywords) or name == "random.choice":
            return m.containers.load(arguments.get(0) or NONE, m.unknown(node), node)
        if short == "sum" and isinstance(start := only(arguments.get(1, "start")), Seq) and arguments.positional:
            joined = self._chain(Arguments([start], spread=(arguments.positional[0],)), node)
            return m.adopt(Seq(start.kind or "list", joined.items), node)
        if short in READERS or name.startswith(READING_PACKAGES):
            first = arguments.get(0)
            if isinstance(first, Generator):
                arguments = arguments.without_first().after(self._iterator(m.loops.items(first, node), node))
            return m.operate(short.removeprefix("operator."), arguments, node)
        return None

    def _iterator(self, items: list[Item], node: ir.Node) -> Seq:
        return self.m.adopt(Seq("generator", tuple(items)), node)

    def _range(self, arguments: Arguments, node: ir.Node) -> Value:
        m = self.m
        bounds = [constant(bound, ...) for bound in arguments.positional]
        start = bounds[0] if len(bounds) > 1 else 0
        if bounds == [1]:
            return m.containers.sequence("range", [Const(0)], node)
        rising = len(bounds) < 3 or bounds[2] is ... or (isinstance(bounds[2], int) and bounds[2] > 0)
        items = tuple(
            Item(ALWAYS, m.loops.counter(start if rising else ..., count is Count.FIRST, node), count)
            for count in (Count.FIRST, Count.LATER)
        )
        return m.operate("range", arguments, node, Seq("range", items))

    def _enumerate(self, arguments: Arguments, node: ir.Node) -> Value | None:
        m, source = self.m, arguments.get(0, "iterable")
        start = constant(arguments.get(1, "start") or Const(0), ...)
        if source is None:
            return None
        if isinstance(source, Generator):
            numbered = m.as_consumer(lambda member: m.containers.sequence("tuple", (m.unknown(node), member), node))

            def run(consume: Callable[[Value], None], at: ir.Node) -> None:
                source.run(lambda member: consume(numbered(member)), at)

            return Generator(run)
        exact = m.containers.exact(source) is not None
        items = []
        for position, item in enumerate(m.loops.items(source, node)):
            index: Value
            if exact and isinstance(start, int):
                index = Const(start + position)
            elif item.stands_for is Count.EACH and isinstance(member := only(item.value), Obj):
                index = m.part(member, "*index", node)
            else:
                index = m.loops.counter(start, position == 0, node)
            items.append(item._replace(value=m.containers.sequence("tuple", (index, item.value), node)))
        return self._derived("enumerate", items, arguments, node)

    def _derived(self, name: str, items: list[Item], arguments: Arguments, node: ir.Node) -> Seq:
        derived = Seq("generator", tuple(items))
        self.m.compute(Operation((), name, arguments), node, derived)
        return derived

    def _zip(self, arguments: Arguments, node: ir.Node) -> Value | None:
        m = self.m
        if arguments.spread or not arguments.positional:
            return m.blur(LossKind.UNKNOWN_MEMBER, "zip", arguments.values(), node)
        columns = [m.loops.items(source, node) for source in arguments.positional]
        # The column that is known best sets the rows.
        leader = min(columns, key=lambda column: max((item.stands_for for item in column), default=Count.LATER))
        items = []
        for position, lead in enumerate(leader):
            row = [column[position] if position < len(column) else None for column in columns]
            pairs = zip(row, arguments.positional, strict=True)
            values = [item.value if item else self._unlisted(source, position, node) for item, source in pairs]
            guard = ~any_of(~item.guard for item in row if item is not None)
            items.append(Item(guard, m.containers.sequence("tuple", values, node), lead.stands_for))
        return self._derived("zip", items, arguments, node)

    def _unlisted(self, source: Value, position: int, node: ir.Node) -> Obj:
        """A member of a list beyond those that are known."""
        return self.m.part(source, ("unlisted", position), node) if isinstance(source, Seq) else self.m.unknown(node)

    def _reversed(self, arguments: Arguments, node: ir.Node) -> Value | None:
        members = self.m.containers.exact(arguments.get(0) or NONE)
        return arguments.get(0) if members is None else self.m.containers.sequence("generator", members[::-1], node)

    def _map(self, arguments: Arguments, node: ir.Node) -> Value | None:
        m = self.m
        if len(arguments.positional) != 2:
            return None
        function, source = arguments.positional
        mapped = m.adopt(Seq("generator"), node)
        m.loops.iterate(
            source, node, lambda v: m.containers.append(mapped, m.calls.call(function, Arguments([v]), node), node)
        )
        return mapped

    def _filter(self, arguments: Arguments, node: ir.Node) -> Value | None:
        m = self.m
        if len(arguments.positional) != 2:
            return None
        test, source = arguments.positional
        kept = m.adopt(Seq("generator"), node)

        def keep(member: Value) -> None:
            verdict = member if isinstance(test, Const) else m.calls.call(test, Arguments([member]), node)
            with m.only_if(m.conditions.truth(verdict)):
                m.containers.append(kept, member, node)

        m.loops.iterate(source, node, keep)
        return kept

    def _repeat(self, arguments: Arguments, node: ir.Node) -> Value | None:
        if len(arguments.positional) != 2:
            return None
        once = self.m.containers.sequence("list", arguments.positional[:1], node)
        return self.m.containers.combine("mul", once, arguments.positional[1], node)

    def _chain(self, arguments: Arguments, node: ir.Node) -> Seq:
        m = self.m
        sources = [Item(ALWAYS, source) for source in arguments.positional]
        sources += [item for spread in arguments.spread for item in m.loops.items(spread, node)]
        items = [
            Item(source.guard & item.guard, item.value, max(source.stands_for, item.stands_for))
            for source in sources
            for item in m.loops.items(source.value, node)
        ]
        return self._derived("chain", items, arguments, node)

    def _iter(self, arguments: Arguments, node: ir.Node) -> Value | None:
        source = arguments.get(0)
        if source is not None and not isinstance(only(source), (Seq, Generator)):
            self.m.emit(Iterate(source), node)
        return source

    def _slice(self, arguments: Arguments, node: ir.Node) -> Value | None:
        """Taking some members does not use an iterator up."""
        source = only(arguments.get(0))
        if type(source) is Obj:
            self.m.emit(Iterate(source, may_stop=True), node)
        return self.m.container_methods.copy(source, node) if isinstance(source, Seq) else arguments.get(0)

    def _next(self, arguments: Arguments, node: ir.Node) -> Value:
        m, source = self.m, only(arguments.get(0))
        if isinstance(source, Generator) and source.only_feeds:
            source.only_feeds = False
            yielded: list[Value] = []
            source.run(yielded.append, node)
            source.yielded = (*yielded,)
        is_fresh = isinstance(source, Seq) and isinstance(node, ir.Call) and isinstance(node.positional[0], ir.Call)
        member = (is_fresh and m.containers.member_at(source, 0, node)) or m.unknown(node)
        if isinstance(source, Seq) and source.items:
            m.lose(LossKind.UNKNOWN_MEMBER, (source,), node, member)
        for _, iterator in options(source):
            for drawn_from in iterator.yielded[:1] if isinstance(iterator, Generator) else (iterator,):
                m.emit(Draw(drawn_from, member), node)
        return member

    def _length(self, arguments: Arguments, node: ir.Node) -> Value:
        members = self.m.containers.exact(arguments.get(0) or NONE)
        return self.m.compute(Operation((), "len", arguments), node) if members is None else Const(len(members))

    def _isinstance(self, arguments: Arguments, node: ir.Node) -> Value | None:
        m = self.m
        if len(arguments.positional) != 2:
            return None
        value, expected = arguments.positional
        types = m.containers.exact(expected) or [expected]
        holds = m.conditions.across(value, lambda one: any_of(self._is_a(one, t) for t in types), "isinstance", *types)
        return m.expressions.outcome(holds, node)

    def _is_a(self, value: Value, kind: Value) -> Guard:
        known: bool | None = None
        if isinstance(kind, Class):
            if isinstance(value, Obj) and value.cls is not None:
                known = any(cls.node is kind.node for cls in value.cls.mro)
            elif isinstance(value, (Const, Seq, Dict)) or (isinstance(value, Obj) and value.kind):
                known = False
        elif isinstance(kind, External):
            plain = PLAIN_TYPES.get(kind.name)
            if isinstance(value, Const):
                known = isinstance(value.value, plain) if plain else (False if value.value is None else None)
            elif isinstance(value, (Seq, Dict)) and plain:
                known = plain is dict if isinstance(value, Dict) else plain.__name__ == value.kind
            elif isinstance(value, Obj):
                answer = self.m.library.is_instance(value, kind.name)
                if isinstance(answer, Guard):
                    return answer
                known = answer
        if known is None:
            return self.m.conditions.unknown("isinstance", value, kind)
        return ALWAYS if known else NEVER

    def _has(self, value: Value, name: Value) -> Guard:
        text = str(constant(name))

        def has(one: Value) -> Guard:
            defined = isinstance(one, Obj) and (text in one.attrs or (one.cls and one.cls.lookup(text)))
            return ALWAYS if defined else self.m.conditions.unknown("hasattr", one, name)

        return self.m.conditions.across(value, has, "hasattr", name)

    def _hasattr(self, arguments: Arguments, node: ir.Node) -> Value | None:
        if len(arguments.positional) != 2:
            return None
        return self.m.expressions.outcome(self._has(*arguments.positional), node)

    def _getattr(self, arguments: Arguments, node: ir.Node) -> Value | None:
        m = self.m
        if len(arguments.positional) < 2:
            return None
        value, name = arguments.positional[:2]

        def load(option: Value) -> Value:
            text = constant(name)
            if isinstance(text, str):
                return m.attributes.load(option, text, node)
            if (member := m.lookups.attribute(option, name, node)) is not None:
                return member
            if not isinstance(option, Obj):
                return m.unknown(node)
            found = m.containers.load(m.part(option, "__dict__", node), name, node)
            if isinstance(found, Obj) and found.key is name:
                attributes = (held for slot, held in option.attrs.items() if isinstance(slot, str))
                m.lose(LossKind.UNKNOWN_MEMBER, (*attributes,), node, found)
            return found

        return m.distribute(value, node, load)

    def _setattr(self, arguments: Arguments, node: ir.Node) -> Value | None:
        m = self.m
        if len(arguments.positional) != 3:
            return None
        target, name, value = arguments.positional

        def store(option: Value) -> None:
            text = constant(name)
            if isinstance(text, str):
                m.attributes.store(option, text, value, node)
            elif isinstance(option, Obj):
                m.containers.store(m.part(option, "__dict__", node), name, value, node)
                m.attributes.hold(option, value)

        m.distribute(target, node, store)
        return NONE

    def _super(self, arguments: Arguments, node: ir.Node) -> Value | None:
        frame = self.m.frame
        cls = arguments.get(0) or (frame.function.owner if frame.function else None)
        instance = arguments.get(1) or next(iter(frame.arguments.values()), None)
        return Super(cls, instance) if isinstance(cls, Class) and instance is not None else None

    def _type(self, arguments: Arguments, node: ir.Node) -> Value:
        value = only(arguments.get(0))
        if isinstance(value, Obj) and value.cls is not None:
            return value.cls
        if isinstance(value, Seq) and value.kind in ("list", "tuple"):
            return self.m.names.external(f"builtins.{value.kind}")
        return self.m.compute(Operation((), "type", arguments), node)

    def _dict(self, arguments: Arguments, node: ir.Node) -> Dict:
        m = self.m
        mapping = m.adopt(Dict(), node)
        for source in (*arguments.positional, *arguments.spread_keywords):
            m.containers.update(mapping, source, node)
        for name, value in arguments.keywords.items():
            m.containers.put(mapping, Const(name), value, node)
        return mapping

    def _defaultdict(self, arguments: Arguments, node: ir.Node) -> Value:
        mapping = self._dict(arguments.without_first(), node)
        mapping.factory = arguments.get(0)
        return mapping

    def _namespace(self, arguments: Arguments, node: ir.Node) -> Value:
        return self.m.classes.record((), arguments, node)

    def _namedtuple(self, arguments: Arguments, node: ir.Node) -> Value | None:
        spec = arguments.get(1, "field_names") or NONE
        text = constant(spec)
        names = text.replace(",", " ").split() if isinstance(text, str) else []
        names += [str(constant(member)) for member in self.m.containers.exact(spec) or ()]
        return Native(lambda given, at: self.m.classes.record(tuple(names), given, at)) if names else None
