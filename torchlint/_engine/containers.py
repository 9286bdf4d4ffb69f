"""Lists, tuples and dicts: indexing, storing, unpacking and joining."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, cast

from torchlint._engine.conditions import shape
from torchlint._engine.events import Store
from torchlint._engine.guards import ALWAYS, NEVER, Guard
from torchlint._engine.limits import LIMITS
from torchlint._engine.losses import LossKind
from torchlint._engine.values import (
    CONTAINERS,
    Arguments,
    Choice,
    Const,
    Count,
    Counter,
    Dict,
    External,
    Generator,
    Item,
    Named,
    Obj,
    Record,
    Seq,
    Value,
    constant,
    only,
    options,
)
from torchlint._syntax import ir

if TYPE_CHECKING:
    from torchlint._engine.machine import Machine


class Truncated(tuple[Value, ...]):
    """What `flatten` gives where a limit made it leave values out."""

    left_out: tuple[Value, ...]


def flatten(values: Iterable[Value]) -> tuple[Value, ...]:
    """The objects in `values` and in the containers among them, each on the paths where it is there."""
    found: list[Value] = []
    left_out: list[Value] = []
    for value in values:
        if type(value) is Obj or (type(value) is Named and type(value.options[0][1]) is Obj):
            found.append(value)
        elif type(value) is not Const:
            _collect(value, ALWAYS, LIMITS.operand_nesting, found, left_out)
    if not left_out:
        return tuple(found)
    truncated = Truncated(found)
    truncated.left_out = tuple(left_out)
    return truncated


def _collect(value: Value, guard: Guard, depth: int, found: list[Value], left_out: list[Value]) -> None:
    if guard is NEVER:
        return
    if depth < 0 or len(found) >= LIMITS.operands:
        left_out.append(value)
    elif isinstance(value, Choice) and not (type(value) is Named and type(only(value)) is Obj):
        for when, option in value.options:
            if type(option) is not Const:
                _collect(option, when if guard is ALWAYS else guard & when, depth, found, left_out)
    elif isinstance(value, (Obj, Named)):
        found.append(value if guard is ALWAYS else Choice(((guard, value),)))
        if isinstance(value, CONTAINERS):
            for item in _contents(value):
                if len(found) >= LIMITS.operands:
                    left_out.append(item.value)
                elif type(item.value) is not Const:
                    present = guard if item.guard is ALWAYS else guard & item.guard
                    _collect(item.value, present, depth - 1, found, left_out)


def _contents(container: Seq | Dict | Record) -> Sequence[Item]:
    if isinstance(container, Seq):
        return container.items
    if isinstance(container, Dict):
        return [item for _, item in container.entries.values()]
    return [Item(ALWAYS, value) for name, value in container.attrs.items() if isinstance(name, str)]


def _mirrored(container: Obj, guard: Guard) -> Obj | None:
    """The unseen collection whose very members it has, as `{k: v.to(device) for k, v in batch.items()}` does."""
    if not isinstance(container, (Seq, Dict)) or container.open or container.kind == "set":
        return None
    labels = [label for label, _ in container.entries.values()] if isinstance(container, Dict) else None
    originals = set()
    for position, item in enumerate(_contents(container)):
        member = only(item.value)
        sample = member if labels is None else only(labels[position])
        if labels is not None and isinstance(sample, Const):
            continue  # an entry that was added under a name of its own
        original = sample.owner if isinstance(sample, Obj) else None
        if original is None or original.attrs.get(("part", item.stands_for)) is not sample or guard - item.guard:
            return None
        if labels is not None and original.attrs.get(("part", ("item", shape(sample)))) is not member:
            return None
        originals.add(original)
    original = originals.pop() if len(originals) == 1 else None
    return original if type(original) is Obj and original.cls is None and original.kind is None else None


class Containers:
    def __init__(self, machine: Machine) -> None:
        self.m = machine

    def sequence(self, kind: str, values: Iterable[Value], node: ir.Node) -> Seq:
        return self.m.adopt(Seq(kind, tuple([Item(ALWAYS, value) for value in values])), node)

    def exact(self, value: Value) -> list[Value] | None:
        plain = only(value)
        if isinstance(plain, Obj):
            plain = self.m.library.members(plain) or plain
        members = plain.exact(self.m.guard) if isinstance(plain, Seq) else None
        return None if members is None else [self.m.narrow(member) for member in members]

    def _item(self, container: Obj, value: Value, stands_for: Count = Count.ONE) -> Item:
        """An item that is added now, and so once for each pass of the loops entered since the container was made."""
        m = self.m
        current = m.loop
        while current is not None and current.loop.time >= container.time:
            stands_for, current = max(stands_for, current.stands_for), current.loop.outer
        return Item(ALWAYS if m.guard is container.birth else m.guard, value, stands_for)

    def append(self, sequence: Seq, value: Value, node: ir.Node, stands_for: Count = Count.ONE) -> None:
        if len(sequence.items) < LIMITS.list_members:
            self.m.set(sequence, "items", (*sequence.items, self._item(sequence, value, stands_for)))
        else:
            self.drop(sequence, [value], node)

    def drop(self, container: Seq | Dict, members: Iterable[Value], node: ir.Node) -> None:
        """Notes that a container still has members that it no longer lists."""
        self.m.set(container, "open", True)
        self.m.lose(LossKind.DROPPED_MEMBERS, (*members,), node, container)

    def _capped(self, kind: str, items: Sequence[Item], node: ir.Node) -> Seq:
        sequence = self.m.adopt(Seq(kind, tuple(items[: LIMITS.list_members])), node)
        if len(items) > LIMITS.list_members:
            self.drop(sequence, (item.value for item in items[LIMITS.list_members :]), node)
        return sequence

    def put(self, mapping: Dict, key: Value, value: Value, node: ir.Node, stands_for: Count = Count.ONE) -> None:
        m, slot = self.m, shape(key)
        if slot not in mapping.entries and not isinstance(key, Const) and m.loop is not None:
            # A loop over another model's keys is taken to go over this dict's own, as `lookup` takes it.
            uniform = [s for s, (_, item) in mapping.entries.items() if item.stands_for is Count.EACH]
            if len(uniform) == 1 and mapping.kind != "dict":
                slot, key = uniform[0], mapping.entries[uniform[0]][0]
        item = self._item(mapping, value, stands_for)
        if isinstance(key, Const):
            item = Item(item.guard, value)
        if slot in mapping.entries:
            old = mapping.entries[slot][1]
            value = m.overlay(old.value, value, mapping.birth & old.guard, node)
            item = Item(old.guard | item.guard, value, old.stands_for)
        elif len(mapping.entries) >= LIMITS.dict_entries:
            self.drop(mapping, [value], node)
            return
        m.put(mapping.entries, slot, (key, item))

    def update(self, mapping: Dict, other: Value, node: ir.Node) -> None:
        m = self.m
        for when, source in options(other, m.guard):
            with m.only_if(when):
                if isinstance(source, Dict):
                    pairs = [(key, item) for key, item in source.entries.values()]
                elif isinstance(source, (Seq, Generator)):
                    unpacked = [(self.unpack(i.value, 2, None, node), i) for i in m.loops.items(source, node)]
                    pairs = [(key, item._replace(value=value)) for (key, value), item in unpacked]
                else:
                    pairs = []
                    self._overwrite_unseen(mapping, source, node)
                if not isinstance(source, (Dict, Seq, Generator)) or getattr(source, "open", False):
                    m.set(mapping, "open", True)
                for key, item in pairs:
                    with m.only_if(item.guard):
                        if m.guard is not NEVER:
                            self.put(mapping, key, item.value, node, item.stands_for)

    def _overwrite_unseen(self, mapping: Dict, source: Value, node: ir.Node) -> None:
        """Options may have been overridden; other values are taken to stay."""
        for key, item in list(mapping.entries.values()):
            if isinstance(item.value, Const) and isinstance(source, Obj):
                self.put(mapping, key, self._part(source, key, node), node)

    def combine(self, operator: str, left: Value, right: Value, node: ir.Node) -> Value | None:
        """`+`, `*` and `|`, where they build a container."""
        m = self.m
        if type(left) in (Obj, Const) and type(right) in (Obj, Const):
            return None
        first, second = (next(options(operand, m.guard), (NEVER, operand))[1] for operand in (left, right))
        if operator == "or_" and isinstance(first, Dict):
            merged = m.adopt(Dict(), node)
            self.update(merged, left, node)
            self.update(merged, right, node)
            return merged
        sequence = first if isinstance(first, Seq) else second
        if not isinstance(sequence, Seq) or sequence.kind not in ("list", "tuple", "set"):
            return None
        if operator == "mul":
            items = m.loops.items(left if sequence is first else right, node)
            repeated = tuple(item._replace(stands_for=count) for count in (Count.FIRST, Count.LATER) for item in items)
            return m.operate("repeat", Arguments([left, right]), node, self._capped(sequence.kind, repeated, node))
        items = m.loops.items(left, node) + m.loops.items(right, node)
        return self._capped(sequence.kind, items, node)

    def load(self, container: Value, key: Value, node: ir.Node) -> Value:
        m = self.m
        if isinstance(container, Choice):
            return m.distribute(container, node, lambda option: self.load(option, key, node))
        if type(container) is External and container.name == "os.environ":
            return m.operate("os.environ.get", Arguments([key]), node)
        if not isinstance(container, Obj):
            return m.lookups.item_of_external(container, key, node) or m.unknown(node)
        if container.cls is not None and container.cls.lookup("__getitem__"):
            return m.calls.method(container, "__getitem__", Arguments([key]), node)
        modelled = m.library.subscript(container, key, node)
        if modelled is not None:
            return modelled
        members = m.library.members(container) or container
        if type(key) is Choice and isinstance(members, (Seq, Dict)):
            return m.distribute(key, node, lambda option: self.load(container, option, node))
        found = None
        if isinstance(members, Seq):
            found = self._index(members, key, node)
        elif isinstance(members, Dict):
            found = self.lookup(members, key, node) or self._from_factory(members, key, node)
        elif isinstance(members, Record) and isinstance(index := constant(key), int) and index < len(members.fields):
            found = members.attrs.get(members.fields[index]) if index >= 0 else None
        if found := found or container.attrs.get(("item", shape(key))):
            return m.narrow(found)
        if isinstance(only(key), Const) and (original := _mirrored(members, m.guard)) is not None:
            return self.load(original, key, node)
        return m.lookups.item(container, key, node, lambda: self._unknown_member(container, members, key, node))

    def _unknown_member(self, container: Obj, members: Obj, key: Value, node: ir.Node) -> Obj:
        member = self.member_at(members, position, node) if isinstance(position := constant(key), int) else None
        part = member or self._part(container, key, node)
        if others := self._may_have_key(members, key):
            self.m.lose(LossKind.UNKNOWN_MEMBER, others, node, part)
        return part

    def member_at(self, sequence: Value | None, position: int, node: ir.Node) -> Obj | None:
        """A member of a sequence for all of whose members one item stands."""
        if not isinstance(sequence, Seq) or len(sequence.items) != 1 or sequence.open:
            return None
        guard, value, stands_for = sequence.items[0]
        each = only(value)
        is_complete = stands_for is Count.EACH and not guard.selective
        return self.m.library.member_at(each, position, node) if is_complete and isinstance(each, Obj) else None

    @staticmethod
    def _may_have_key(container: Obj, key: Value) -> tuple[Value, ...]:
        """The members that a key may pick, where it was not seen to pick one."""
        is_constant = isinstance(only(key), Const)
        if isinstance(container, Dict):
            entries = container.entries.values()
            return tuple(item.value for label, item in entries if not (is_constant and isinstance(label, Const)))
        if isinstance(container, Seq):
            return tuple(item.value for item in container.items)
        return tuple(
            value
            for slot, value in container.attrs.items()
            if isinstance(slot, tuple) and slot[0] == "item"
            if not (is_constant and isinstance(slot[1], tuple) and slot[1][0] == "const")
        )

    def _part(self, container: Obj, key: Value, node: ir.Node) -> Obj:
        part = self.m.part(container, ("item", shape(key)), node)
        part.key = key
        return part

    def _index(self, sequence: Seq, key: Value, node: ir.Node) -> Value | None:
        m, index = self.m, constant(key)
        members = sequence.exact(m.guard)
        if isinstance(index, int) and members is not None:
            return members[index] if -len(members) <= index < len(members) else None
        items = [item for item in sequence.items if item.guard & m.guard is not NEVER]
        if isinstance(key, Seq) and key.kind == "slice":
            bounds = [constant(item.value, ...) for item in key.items]
            if members is not None and all(b is None or isinstance(b, int) for b in bounds) and bounds[2] != 0:
                return self.sequence(sequence.kind or "list", members[slice(*cast(list[int | None], bounds))], node)
            # Which members a slice of unknown bounds leaves out is unknown, so only a full one keeps them.
            if bounds[:2] == [None, None] or all(item.stands_for is not Count.ONE for item in items):
                return m.adopt(Seq(sequence.kind or "list", tuple(items), sequence.open), node)
            return m.blur(LossKind.UNKNOWN_MEMBER, "slice", [sequence], node)
        if isinstance(index, int):
            if len(items) == 1 and items[0].stands_for is Count.EACH:
                return None
            return items[index].value if -len(items) <= index < len(items) and not sequence.open else None
        if members is not None:
            return self._select(key, [(Const(i), member) for i, member in enumerate(members)], node)
        wanted = Count.FIRST if isinstance(key, Counter) and key.at_start else Count.LATER
        matching = [item for item in items if item.stands_for in (Count.EACH, wanted)]
        return matching[0].value if len(matching) == 1 and isinstance(key, Counter) else None

    def _select(self, key: Value, entries: list[tuple[Value, Value]], node: ir.Node) -> Value | None:
        """The entry whose key equals an unknown one. The last is taken where no other matches."""
        if not 0 < len(entries) <= LIMITS.selectable_members:
            return None
        outcomes, unmatched = [], ALWAYS
        for label, value in entries[:-1]:  # the tests alone need not exclude each other
            matches = unmatched & self.m.conditions.compare("eq", key, label)
            outcomes.append((matches, value))
            unmatched -= matches
        return self.m.merge([*outcomes, (unmatched, entries[-1][1])], node)

    def lookup(self, mapping: Dict, key: Value, node: ir.Node) -> Value | None:
        entry = mapping.entries.get(shape(key))
        if entry is not None and entry[1].guard & self.m.guard is not NEVER:
            return entry[1].value
        entries = list(mapping.entries.values())
        if isinstance(key, Const) or mapping.factory is not None:
            return None
        uniform = [item.value for _, item in entries if item.stands_for is Count.EACH]
        if len(uniform) == 1:
            return uniform[0]
        if not mapping.open and all(isinstance(label, Const) for label, _ in entries):
            return self._select(key, [(label, item.value) for label, item in entries], node)
        return None

    def _from_factory(self, mapping: Dict, key: Value, node: ir.Node) -> Value | None:
        if mapping.factory is None:
            return None
        value = self.m.calls.call(mapping.factory, Arguments(), node)
        if isinstance(value, Obj):
            value.time, value.birth, value.loop = mapping.time, mapping.birth, mapping.loop
            self.m.attributes.hold(mapping, value)
        self.m.put(mapping.entries, shape(key), (key, self._item(mapping, value)._replace(guard=ALWAYS)))
        return value

    def store(self, container: Value, key: Value, value: Value, node: ir.Node) -> None:
        m = self.m
        if isinstance(container, Choice):
            m.distribute(container, node, lambda option: self.store(option, key, value, node))
        elif not isinstance(container, Obj):
            m.calls.unknown("setitem", Arguments([value]), node)
        elif container.cls is not None and container.cls.lookup("__setitem__"):
            m.calls.method(container, "__setitem__", Arguments([key, value]), node)
        elif not m.library.store_item(container, key, value, node):
            store = m.statements.record(
                Store("item", container, shape(key), value, m.flatten([value], node), key=key), node
            )
            value = value if type(value) is Const else m.statements.as_named(store)
            members = m.library.members(container) or container
            if isinstance(members, Dict):
                self.put(members, key, value, node)
            elif isinstance(members, Seq):
                self._replace(members, key, value, node)
            else:
                slot = ("item", store.slot)
                m.put(container.attrs, slot, m.overlay(container.attrs.get(slot), value, container.birth, node))

    def _replace(self, sequence: Seq, key: Value, value: Value, node: ir.Node) -> None:
        m, index, items = self.m, constant(key), list(sequence.items)
        if len(items) == 1 and items[0].stands_for is Count.EACH:
            index = 0
        elif sequence.exact(sequence.birth) is None:
            index = None
        if isinstance(index, int) and -len(items) <= index < len(items):
            items[index] = items[index]._replace(value=m.overlay(items[index].value, value, sequence.birth, node))
            m.set(sequence, "items", tuple(items))
        else:
            m.set(sequence, "items", ())
            self.drop(sequence, (item.value for item in items), node)
            if not (isinstance(key, Seq) and key.kind == "slice"):
                self.append(sequence, value, node, Count.FIRST)

    def unpack(self, value: Value, count: int, star: int | None, node: ir.Node) -> list[Value]:
        m = self.m
        if isinstance(value, Choice):
            rows = []
            for when, option in options(value, m.guard):
                with m.only_if(when):
                    rows.append((when, self.unpack(option, count, star, node)))
            return [m.merge(((when, row[i]) for when, row in rows), node) for i in range(count)]
        if isinstance(value, Generator):
            value = m.adopt(Seq("tuple", tuple(m.loops.items(value, node))), node)
        members = self.exact(value)
        if members is not None and star is None and len(members) == count:
            return members
        if members is not None and star is not None and len(members) >= count - 1:
            end = len(members) - (count - 1 - star)
            return [*members[:star], self.sequence("list", members[star:end], node), *members[end:]]
        is_a_misfit = members is not None and isinstance(value, Seq) and value.kind == "tuple"
        if is_a_misfit and not m.guard.selective and any(u.question == "isinstance" for u in m.guard.unknowns()):
            m.raised.append(m.guard)  # this code is for another class. Any other failure would hide the bugs behind it.
        positions = [i if star is None or i < star else i - count for i in range(count)]
        if isinstance(value, Seq):
            value = _mirrored(value, m.guard) or m.blur(LossKind.UNKNOWN_MEMBER, "unpack", [value], node)
        return [self.load(value, Const(position), node) for position in positions]
