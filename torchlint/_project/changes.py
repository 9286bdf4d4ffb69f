"""Which globals of a module an edit touches.

An analysis that has used a module only by looking names up has seen nothing but the statements that bind those, and
what they mention in turn. It has seen no text and no position. If those statements have the same IR after an edit, it
would do the same again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import fields

from torchlint._project.bindings import bindings
from torchlint._syntax import ir
from torchlint._syntax.walk import walk


def touched_names(before: ir.Module, after: ir.Module) -> set[str] | None:
    """None if the edit may touch any. It needs `with_deep_stack`."""
    old, new = _by_shape(before.body), _by_shape(after.body)
    kept = [shape for shape in old if shape in new]
    if kept != [shape for shape in new if shape in old]:
        return None  # statements have changed places
    edited = [side[shape] for side, other in ((old, new), (new, old)) for shape in side.keys() - other.keys()]
    users: dict[str, list[ir.Stmt]] = {}
    for statement in map(new.__getitem__, kept):
        for name in {*_mentioned(statement)}:
            users.setdefault(name, []).append(statement)
    touched, seen = set[str](), {*edited}
    while edited:
        for name in _offered(edited.pop()):
            touched.add(name)
            further = [statement for statement in users.pop(name, ()) if statement not in seen]
            seen.update(further)
            edited += further
    return None if "*" in touched else touched


def _by_shape(body: ir.Block) -> dict[Hashable, ir.Stmt]:
    """Statements of one shape are told apart by their count."""
    counts, found = Counter[Hashable](), dict[Hashable, ir.Stmt]()
    for statement in body:
        counts[shape := _shape(statement, statement.id)] += 1
        found[shape, counts[shape]] = statement
    return found


def _shape(value: object, origin: int) -> Hashable:
    """Equal for two pieces of IR that differ only by a shift of all their ids."""
    if isinstance(value, (ir.Node, ir.Summary)):
        parts = [_shape(getattr(value, field.name), origin) for field in fields(value) if field.name != "id"]
        return type(value).__name__, getattr(value, "id", origin) - origin, tuple(parts)
    if isinstance(value, tuple):
        return tuple([_shape(member, origin) for member in value])
    if isinstance(value, (set, frozenset)):
        return frozenset(value)
    # To Python, 0.0 equals -0.0, and 1 equals True.
    return value.hex() if isinstance(value, float) else value, type(value).__name__


def _offered(statement: ir.Stmt) -> Iterator[str]:
    """The names that lead to it. A method counts for whoever mentions its name, and a constructor for its class."""
    yield from bindings((statement,))
    for node in walk([statement]):
        if isinstance(node, ir.FunctionDef):
            yield from node.summary.outer_names
            if node.name != "__init__":
                yield node.name


def _mentioned(statement: ir.Stmt) -> Iterator[str]:
    for node in walk([statement]):
        if isinstance(node, (ir.Name, ir.Attribute)):
            yield node.name
        elif isinstance(node, ir.FunctionDef):
            yield from node.summary.names
