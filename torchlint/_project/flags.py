"""The flags that a file declares with argparse or click, told from its text."""

from __future__ import annotations

from typing import NamedTuple

from torchlint._project.modules import ProjectModule
from torchlint._syntax import ir
from torchlint._syntax.walk import walk

DECLARING_A_FLAG = frozenset({"add_argument", "option"})


class Flag(NamedTuple):
    #: What the program calls its value.
    name: str
    #: The keywords of its declaration that are constants, such as `default`.
    constants: dict[str | None, object]


def flags_in(module: ProjectModule) -> list[Flag]:
    def read() -> list[Flag]:
        calls = (node for node in walk(module.source.module.body) if isinstance(node, ir.Call))
        return [_flag(call) for call in calls if getattr(call.function, "name", None) in DECLARING_A_FLAG]

    return module.project.kept(("flags", module), read)


def _flag(declaration: ir.Call) -> Flag:
    """Its name is `dest`, or else a spelling without dashes, or the first long one, or the first one."""
    constants = {keyword: given.value for keyword, given in declaration.keywords if isinstance(given, ir.Literal)}
    spellings = [str(given.value) for given in declaration.positional if isinstance(given, ir.Literal)]
    spelling = min(spellings, key=lambda each: (each.startswith("-"), not each.startswith("--")), default="")
    return Flag(str(constants.get("dest") or spelling.lstrip("-").replace("-", "_")), constants)
