"""What a function can do, through its callees too, told from its text without running it.

A call that can do nothing that matters is skipped at no loss. For one that is refused, the words that it can reach
say what it may have done.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from torchlint._syntax import ir
from torchlint._syntax.walk import walk

if TYPE_CHECKING:
    from torchlint._project.modules import ProjectModule

Definition = tuple["ProjectModule", ir.FunctionDef | ir.ClassDef]

#: They read their arguments, and neither keep, change nor use them up.
_READERS = frozenset("print len str repr format round int isinstance type".split())
_READING_METHODS = frozenset(
    "debug info warning warn error critical exception format strip upper lower ljust rjust center flush "
    "time strftime now makedirs exists isdir isfile".split()
)
#: These methods run without being named.
_IMPLICIT = frozenset("forward __call__ __getitem__ __setitem__ __iter__ __next__ __enter__ __exit__".split())
_EXITS = frozenset({"exit", "quit", "_exit"})
#: A name that star imports may bring from more modules than this is not searched, since each would be parsed.
MAX_STARRED = 300


class _TooManyModules(Exception):
    pass


class Effects(NamedTuple):
    """What one body does itself."""

    #: It assigns to something other than a variable of its own, or hands out values or code.
    keeps: bool
    #: It returns something other than None.
    returns: bool
    #: It raises, asserts or exits, and so decides which paths exist.
    ends_paths: bool
    #: The names that it calls, and whether it calls anything else than those and plain readers.
    callees: frozenset[str]
    calls_unresolved: bool


def effects_of(function: ir.FunctionDef) -> Effects:
    summary, callees = function.summary, set()
    keeps = bool(summary.outer_names or summary.yields or summary.nests_function or summary.loops)
    returns = calls_unresolved = False
    ends_paths = not _EXITS.isdisjoint(summary.names)
    for node in walk(function.body):
        if isinstance(node, ir.Assign):
            keeps |= any(not isinstance(target, ir.Name) for target in node.targets)
        elif isinstance(node, (ir.AugAssign, ir.Delete, ir.With, ir.Comprehension, ir.Starred)):
            keeps = True  # a loop uses an iterator up, and a manager runs code
        elif isinstance(node, ir.Return):
            returns |= not (isinstance(node.value, ir.Literal) and node.value.value is None)
        elif isinstance(node, ir.Assert) or (isinstance(node, ir.Jump) and node.kind == "raise"):
            ends_paths = True
        elif isinstance(node, ir.Call) and isinstance(node.function, ir.Name):
            callees.add(node.function.name)
        elif isinstance(node, ir.Call):
            calls_unresolved |= getattr(node.function, "name", None) not in _READING_METHODS
    return Effects(keeps, returns, ends_paths, frozenset(callees), calls_unresolved)


def is_inert(module: ProjectModule, function: ir.FunctionDef, cues: frozenset[str]) -> bool:
    """Whether a call only reads what it is given, as a helper that logs does. `cues` are the words that models heed."""
    known = module.inert
    if function not in known:
        known[function] = False  # what a recursive call sees
        summary = function.summary
        if not (summary.loops or summary.self_writes or summary.self_fills) and summary.names.isdisjoint(cues):
            keeps, returns, ends_paths, callees, calls_unresolved = effects_of(function)
            parameters = {parameter.name for parameter in function.positional + function.keyword_only}
            known[function] = (
                not (keeps or returns or ends_paths or calls_unresolved)
                and parameters.isdisjoint(callees)
                and not _divides(function)
                and all(_is_inert_callee(module, name, cues) for name in callees)
            )
    return known[function]


def _divides(function: ir.FunctionDef) -> bool:
    """Whether it has a `/`. An average can be wrong although it is only printed."""
    return any(isinstance(node, ir.Operator) and node.name == "truediv" for node in walk(function.body))


def _is_inert_callee(module: ProjectModule, name: str, cues: frozenset[str]) -> bool:
    statements = module.binding(name)
    if not statements:
        return name in _READERS and not module.binding("*")
    return all(isinstance(s, ir.FunctionDef) and not s.decorators and is_inert(module, s, cues) for s in statements)


def words_reached(start: Iterable[Definition], classes: Iterable[Definition], limit: int) -> frozenset[str] | None:
    """The names that some definitions mention, with those of all that they name in turn. None past the limit.

    `classes` are those of the objects at hand. Of a class, the methods count whose names come up.
    """
    start, classes = frozenset(start), frozenset(classes)
    if not start:
        return _IMPLICIT

    def search() -> frozenset[str] | None:
        try:
            return _words_reached(start, classes, limit)
        except _TooManyModules:
            return None

    return next(iter(start))[0].project.remembered((start, classes, limit), search)


def stand_in_for(module: ProjectModule, code: ir.Block) -> ir.FunctionDef:
    """A function that mentions what some statements do."""

    def make() -> ir.FunctionDef:
        return _mentioning({node.name for node in walk(code) if isinstance(node, (ir.Name, ir.Attribute))})

    return module.project.remembered(code, make)


def caller_of(module: ProjectModule, method: str) -> ir.FunctionDef:
    """A function that mentions only a method's name."""
    return module.project.remembered(("caller", method), lambda: _mentioning({method}))


def _mentioning(names: set[str]) -> ir.FunctionDef:
    return ir.FunctionDef(0, "", (), (), None, None, (), (), ir.Summary(names=names))


def _words_reached(start: Iterable[Definition], classes: Iterable[Definition], limit: int) -> frozenset[str] | None:
    words, seen = {*_IMPLICIT}, set()
    pending, unnamed = [*start], [(module, method) for module, cls in classes for method in _methods(cls)]
    namespaces: dict[ProjectModule, set[str]] = {}
    while pending or any(words - asked for asked in namespaces.values()):
        while pending:
            module, definition = pending.pop()
            if definition in seen:
                continue
            seen.add(definition)
            if len(seen) > limit:
                return None
            if isinstance(definition, ir.ClassDef):
                unnamed += [(module, method) for method in _methods(definition)]
                names = {
                    "__init__",
                    *(n.name for n in walk(definition.bases) if isinstance(n, (ir.Name, ir.Attribute))),
                }
            else:
                names = definition.summary.names
            words |= names
            for name in names if module.star_imports else module.bound_among(names):
                pending += _definitions(module, name, namespaces, set())
        pending = [(module, method) for module, method in unnamed if method.name in words and method not in seen]
        for module, asked in [*namespaces.items()]:
            new = words - asked
            asked |= new
            for name in new if module.star_imports else module.members_among(new):
                pending += _definitions(module, name, namespaces, set(), of_package=True)
    return frozenset(words)


def _methods(definition: ir.FunctionDef | ir.ClassDef) -> list[ir.FunctionDef]:
    return [statement for statement in definition.body if isinstance(statement, ir.FunctionDef)]


def _definitions(
    module: ProjectModule,
    name: str,
    namespaces: dict[ProjectModule, set[str]],
    visited: set[ProjectModule],
    of_package: bool = False,
) -> Iterator[Definition]:
    """The functions and classes that a global name may be. A module that it names is added to `namespaces`."""
    if module in visited:
        return
    visited.add(module)
    project, statements = module.project, module.binding(name)
    if not statements and of_package and (submodule := project.submodule(module, name)) is not None:
        namespaces.setdefault(submodule, set())
    if not statements and module.star_imports and _stars_reach_too_far(module):
        raise _TooManyModules
    for statement in statements or module.star_imports:
        if isinstance(statement, (ir.FunctionDef, ir.ClassDef)):
            yield module, statement
        elif isinstance(statement, ir.Import):
            source = project.resolve(module, statement.module, statement.level)
            if source is not None and (statement.member or statement.alias == "*"):
                yield from _definitions(source, statement.member or name, namespaces, visited, of_package=True)
            elif source is not None:
                namespaces.setdefault(source, set())


def _stars_reach_too_far(start: ProjectModule) -> bool:
    """It parses only the modules that have star imports themselves."""

    def count() -> bool:
        reached, pending = {start}, deque([start])
        while pending and len(reached) <= MAX_STARRED:
            module = pending.popleft()
            stars = (statement for statement in module.star_imports if isinstance(statement, ir.Import))
            for starred in (module.project.resolve(module, star.module, star.level) for star in stars):
                if starred is not None and starred not in reached:
                    reached.add(starred)
                    pending.append(starred)
        return len(reached) > MAX_STARRED

    return start.project.kept(("stars reach too far", start), count)
