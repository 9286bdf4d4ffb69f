"""Writes that land in the temporary copy that indexing with a mask, a list or an index tensor makes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.events import Event, Frame, Operation, Store
from torchlint._engine.guards import Guard
from torchlint._engine.values import Const, Counter, Dict, External, Obj, Seq, Value, constant, objects, only, options
from torchlint._facts.places import Place, dotted_name
from torchlint._facts.reads import is_dropped
from torchlint._models import indexing, tables
from torchlint._models.events import Write
from torchlint._models.tensors import View, is_tensor, root
from torchlint._syntax import ir
from torchlint._syntax.walk import walk

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

MASK, LIST, POSITIONS = "a mask", "a list", "a tensor of positions"
MAX_DEPTH = 8


class LostWrite(NamedTuple):
    """`write` changes the copy that `indexing` makes, on the paths of `guard`."""

    write: Event
    indexing: Place
    #: What the index is or holds, such as "a mask".
    index_kind: str
    guard: Guard
    #: False if what is indexed may be a list or a dict, and the index a plain True or False.
    is_sure: bool


def lost_writes(trace: Trace) -> Iterator[LostWrite]:
    """The statements that index a tensor in a way that copies, write to the result, and keep nothing of it."""
    writes: list[tuple[Event, Obj]] = [(write, write.target) for write in trace.of(Write)]
    writes += [(store, store.holder) for store in trace.of(Store) if store.into == "item" and store.holder]
    for write, target in writes:
        written = _written(trace, write)
        subscripts = [*_subscripts_in(written)]
        if not subscripts or (isinstance(write, Store) and isinstance(constant(write.key), str)):
            continue
        for subscript, indexed, key in _indexings(trace, write, target, subscripts):
            if _is_an_entry_of_data(write, written) and not (is_tensor(indexed) or _has_a_slice(key)):
                continue
            for when, index in objects(key, write.guard):
                kind = None if isinstance(indexed, Seq | Dict) or indexed.cls else _copying_kind(trace, index)
                is_sure = kind != MASK or is_tensor(indexed) or _has_a_slice(index) or _is_elementwise(index, MAX_DEPTH)
                if kind is not None and (is_sure or not _compares_numbers(index)):
                    yield LostWrite(write, Place(write.frame, subscript), kind, when, is_sure)


def _written(trace: Trace, write: Event) -> ir.Expr | None:
    """The expression whose value a statement changes: `a[i]` of `a[i][j] = v`, `a[i].zero_()` and `zeros_(a[i])`."""
    node = write.node
    if isinstance(node, ir.Assign | ir.AugAssign):
        target, *others = node.targets if isinstance(node, ir.Assign) else (node.target,)
        return target.value if isinstance(target, ir.Subscript | ir.Attribute) and not others else None
    if not isinstance(node, ir.Call) or not is_dropped(trace, write):
        return None
    package = (dotted_name(Place(write.frame, node.function)) or "").partition(".")[0]
    if any(isinstance(binding, ir.Import) for binding in write.frame.module.binding(package)):
        return dict(node.keywords).get("out") or next(iter(node.positional), None)
    return node.function.value if isinstance(node.function, ir.Attribute) else None


def _is_an_entry_of_data(write: Event, written: ir.Expr | None) -> bool:
    """Whether it is `a[i].data[key] = v`. Other libraries' views have a `.data` that writes through."""
    return isinstance(written, ir.Attribute) and written.name == "data" and not isinstance(write.node, ir.Call)


def _subscripts_in(node: ir.Expr | None) -> Iterator[ir.Subscript]:
    """The subscripts that an expression is, or is a view of."""
    while isinstance(node, ir.Subscript | ir.Attribute | ir.Call):
        if isinstance(node, ir.Subscript):
            yield node
        elif isinstance(node, ir.Attribute) and node.name not in tables.VIEWS | {"data"} and node.name[-1] != "_":
            return
        node = node.function if isinstance(node, ir.Call) else node.value


def _indexings(
    trace: Trace, write: Event, target: Obj, subscripts: list[ir.Subscript]
) -> Iterator[tuple[ir.Subscript, Obj, Value]]:
    """Each of the subscripts, with what it indexed and its index."""
    for subscript in subscripts:
        for operation in trace.shared(_index_operations).get((write.frame, subscript), ()):
            indexed, key = operation.arguments.positional
            if operation.loop is write.loop and isinstance(indexed, Obj):
                yield subscript, indexed, key
    # Indexing an object of unknown type is no event, and gives the part that it gave where it was first spelled so.
    part = root(target)
    while part.origin is not None and part.origin.name == "index":
        part = root(next(objects(part.origin.arguments.get(0)))[1])
    while part.owner is not None and part.key is not None and isinstance(part.node, ir.Subscript):
        spelling = _spelling(part.node)
        yield from ((each, part.owner, part.key) for each in subscripts if _spelling(each) == spelling)
        part = root(part.owner)


def _index_operations(trace: Trace) -> dict[tuple[Frame, ir.Node], list[Operation]]:
    found: dict[tuple[Frame, ir.Node], list[Operation]] = {}
    for event in trace.computing(["index"]):
        if isinstance(event, Operation) and len(event.arguments.positional) == 2:
            found.setdefault((event.frame, event.node), []).append(event)
    return found


def _spelling(expression: ir.Expr) -> list[object]:
    return [node.value if isinstance(node, ir.Literal) else getattr(node, "name", "") for node in walk([expression])]


def _copying_kind(trace: Trace, index: Obj) -> str | None:
    """What an index is or holds, if that makes a copy."""
    if not isinstance(index, Seq) or index.kind != "tuple":
        return _kind_of_one(trace, index)
    members = [only(item.value) for item in index.items]
    if any(isinstance(constant(member), str) for member in members):
        return None
    return next(filter(None, (_kind_of_one(trace, member) for member in members if isinstance(member, Obj))), None)


def _kind_of_one(trace: Trace, index: Obj) -> str | None:
    if isinstance(index, Seq):
        return LIST if _lists_numbers(index) else None
    if _is_mask(index, MAX_DEPTH):
        return MASK
    shape = trace.shapes.of(index) if is_tensor(index) else None
    return POSITIONS if _holds_positions(index, MAX_DEPTH) or (shape and shape.dims and not shape.assumed) else None


def _lists_numbers(sequence: Seq) -> bool:
    """A list that holds a slice, `None` or `...` is taken as a tuple, and one of strings picks a table's columns."""
    members = [member for item in sequence.items for _, member in options(item.value)]
    is_plain = all(isinstance(m.value, int) if isinstance(m, Const) else not _is_a_slice(m) for m in members)
    return sequence.kind in ("list", "tuple", "range") and bool(members) and not sequence.open and is_plain


def _is_a_slice(value: Value | None) -> bool:
    if not isinstance(value, Obj):
        return constant(value) is ... or isinstance(value, External)
    return value.kind == "slice" or (value.origin is not None and value.origin.name == "builtins.slice")


def _has_a_slice(index: Value | None) -> bool:
    """Whether it is an index such as `[:, 0]`, which only tensors and arrays take."""
    index = only(index)
    return isinstance(index, Seq) and index.kind == "tuple" and any(_is_a_slice(only(i.value)) for i in index.items)


def _made_by(obj: Obj) -> tuple[str, list[Obj]]:
    """The operation that made an object, and the objects among its first two arguments. A part is made by "index"."""
    if isinstance(obj.origin, Operation):
        given = (only(value) for value in obj.origin.arguments.positional[:2])
        return indexing.torch_name(obj.origin.name), [value for value in given if isinstance(value, Obj)]
    return ("index", [obj.owner]) if obj.owner is not None and obj.key is not None else ("", [])


def _is_mask(obj: Obj, depth: int) -> bool:
    name, given = _made_by(obj)
    arguments = obj.origin.arguments.values() if obj.origin is not None and name else []
    if name in indexing.MASKS or any(isinstance(v, External) and v.name == "torch.bool" for v in arguments):
        return True
    if name == "invert":  # of a count, `~i` counts from the end
        return any(isinstance(each.node, ir.Parameter) or (depth and _is_mask(each, depth - 1)) for each in given)
    if name == "mul":
        return bool(depth) and len(given) == 2 and all(_is_mask(each, depth - 1) for each in given)
    keeps = name in indexing.MASK_KEEPING or (isinstance(obj, View) and name not in ("float", "type_as"))
    if not (depth and keeps) or any(isinstance(value, External) for value in arguments):
        return False
    return any(_is_mask(each, depth - 1) for each in (given if name in ("and_", "or_", "xor") else given[:1]))


def _is_elementwise(mask: Obj, depth: int) -> bool:
    """Whether it is made from a tensor, or from what is indexed like one."""
    name, given = _made_by(mask)
    if is_tensor(mask) or _has_a_slice(mask.key):
        return True
    return bool(depth) and name not in ("item", "len") and any(_is_elementwise(each, depth - 1) for each in given)


def _compares_numbers(mask: Obj) -> bool:
    """Whether an operand is a count, a length, or one member of something."""
    name, given = _made_by(mask)
    is_a_number = (isinstance(each.key, Counter) or _made_by(each)[0] in ("len", "item", "mod") for each in given)
    return name == "bool" or any(is_a_number) or (bool(given) and all(isinstance(each, Counter) for each in given))


def _holds_positions(obj: Obj, depth: int) -> bool:
    """Whether it is a tensor of positions with at least one dimension, or the tuple of them that `where` gives."""
    name, given = _made_by(obj)
    if name in indexing.POSITIONS or _is_where(obj):
        return True
    if obj.name == "indices" and obj.owner is not None:
        return _made_by(obj.owner)[0] in indexing.SORTING
    if not given or not depth:
        return False
    if name in indexing.FROM_LISTS and isinstance(given[0], Seq):
        return _lists_numbers(given[0])
    if name == "index" and isinstance(position := constant(obj.key), int):
        return _is_where(given[0]) or (position == 1 and _made_by(given[0])[0] in indexing.SORTING)
    if name == "index":
        is_sliced = _is_a_slice(only(obj.key)) or _has_a_slice(obj.key)
        return is_sliced and _holds_positions(given[0], depth - 1)
    is_whole = isinstance(obj, View) and name not in tables.PARTIAL_VIEWS
    return (is_whole or name in indexing.POSITION_KEEPING) and _holds_positions(given[0], depth - 1)


def _is_where(obj: Obj) -> bool:
    if obj.origin is None:
        return False
    arguments = obj.origin.arguments
    return (_made_by(obj)[0] == "where" and len(arguments.values()) == 1) or "as_tuple" in arguments.keywords
