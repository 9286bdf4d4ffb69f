"""The arguments of a call that is out of sight."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchlint._engine.budget import GLANCE
from torchlint._engine.calls import MAY_BE_SUBCLASS
from torchlint._engine.classes import Class
from torchlint._engine.events import Frame
from torchlint._engine.values import Arguments, External
from torchlint._project.modules import ProjectModule
from torchlint._syntax import ir

if TYPE_CHECKING:
    from torchlint._engine.machine import Machine


def unknown_arguments(m: Machine, definition: ir.FunctionDef, module: ProjectModule, skip: int = 0) -> Arguments:
    """A new unknown value for each parameter after the first `skip`. Defaults are not assumed."""
    caller, m.frame = m.frame, Frame(module, None)
    arguments = Arguments()
    for parameter in definition.positional[skip:] + definition.keyword_only:
        value = m.unknown(parameter)
        if parameter.annotation is not None and _is_modelled(m, parameter.annotation, module):
            kind = m.expressions.evaluate(parameter.annotation)
            if isinstance(kind, External):
                m.library.annotated(value, kind.name)
        elif parameter.annotation is not None and m.budget.depth is not GLANCE:
            kind = m.expressions.evaluate(parameter.annotation)
            if isinstance(kind, Class) and m.library.is_model(kind.externals):
                value = m.classes.blank(kind, parameter)
                value.add_role(MAY_BE_SUBCLASS)
        if parameter in definition.positional:
            arguments.positional.append(value)
        else:
            arguments.keywords[parameter.name] = value
    arguments.spread = (m.unknown(definition),) if definition.star else ()
    arguments.spread_keywords = (m.unknown(definition),) if definition.double_star else ()
    m.frame = caller
    return arguments


def _is_modelled(m: Machine, annotation: ir.Expr, module: ProjectModule) -> bool:
    """Following any other annotation may cost reading a file."""
    while isinstance(annotation, ir.Attribute):
        annotation = annotation.value
    statements = module.binding(annotation.name) if isinstance(annotation, ir.Name) else []
    return any(isinstance(s, ir.Import) and s.module.partition(".")[0] in m.library.packages for s in statements)
