"""The default of a setting. The engine never assumes it, but it tells what the program usually runs with."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint._engine.events import Computation
from torchlint._engine.values import Obj, Value, constant, options
from torchlint._project.flags import flags_in
from torchlint._project.modules import ProjectModule
from torchlint._project.reachable import imported_by, text_of
from torchlint._syntax import ir
from torchlint._syntax.walk import walk


def defaults_of(value: Value | None) -> Iterator[object]:
    """The constants that a value is on some path, or that stand in for it where the user gives none."""
    for _, option in options(value):
        if not isinstance(option, Obj):
            yield constant(option)
        elif isinstance(option.node, ir.Parameter) and isinstance(option.node.default, ir.Literal):
            yield option.node.default.value
        elif isinstance(name := option.name or constant(option.key), str):
            yield from _declared_near(option, name)
        elif option.origin is not None:
            yield from _given_to(option.origin)


def _given_to(lookup: Computation) -> Iterator[object]:
    """As in `int(get(settings, "batch_size", 1))`."""
    given = lookup.arguments.positional
    if lookup.name == "int":
        yield from defaults_of(lookup.arguments.get(0))
    elif len(given) > 1 and isinstance(constant(given[-2]), str):
        yield constant(given[-1])


def _declared_near(setting: Obj, name: str) -> Iterator[object]:
    """By a flag or a field of that name, in the files that lead to the setting's use or in one that they import."""
    using = dict.fromkeys(frame.module for frame in setting.frame.stack())
    for module in dict.fromkeys([*using, *(imported for each in using for imported in imported_by(each))]):
        if name in text_of(module).replace("-", "_"):
            declared = module.project.kept(("defaults", module), partial(_declared_in, module))
            yield from (default for each, default in declared if each == name)


def _declared_in(module: ProjectModule) -> list[tuple[str, object]]:
    """The name and the constant default of each flag, and of each field of a class."""
    found = [(name, constants["default"]) for name, constants in flags_in(module) if "default" in constants]
    classes = (node for node in walk(module.source.module.body) if isinstance(node, ir.ClassDef))
    for statement in (statement for cls in classes for statement in cls.body):
        match statement:
            case ir.Assign(targets=(ir.Name(name=name), *_), value=ir.Literal(value=default)):
                found.append((name, default))
    return found
