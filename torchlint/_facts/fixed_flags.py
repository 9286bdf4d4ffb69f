"""Flags that no command line can change, such as one with `action="store_true"` and `default=True`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from torchlint._engine.guards import ALWAYS, NEVER, Guard
from torchlint._engine.values import Obj
from torchlint._facts.conditions import spelled_out
from torchlint._project.flags import flags_in
from torchlint._project.modules import ProjectModule
from torchlint._project.reachable import text_of
from torchlint._syntax import ir
from torchlint._syntax.walk import walk

STORED_BY_ACTION: dict[object, bool] = {"store_true": True, "store_false": False}
#: A file with one of these may set any flag, as from a config file.
SETTING_IN_BULK = ("set_defaults", "setattr", "__dict__", "namespace=")


def as_the_flags_allow(path: Guard, files: Iterable[ProjectModule]) -> Guard:
    """The paths that agree with the fixed flags of some files."""
    fixed: dict[str, bool] = {}
    for file in () if path is ALWAYS else files:
        fixed |= file.project.kept(("fixed flags", file), partial(_fixed_in, file))
    for unknown in spelled_out(path) if fixed else ():
        setting = unknown.values[0] if unknown.question in ("truth", "none") else None
        if isinstance(setting, Obj) and setting.name in fixed:
            holds = unknown.node(NEVER, ALWAYS)
            path &= holds if fixed[setting.name] and unknown.question == "truth" else ~holds
    return path


def _fixed_in(file: ProjectModule) -> dict[str, bool]:
    """The flags that store their own default, where the file has no other way to set them."""
    text = text_of(file)
    if "store_" not in text or any(word in text for word in SETTING_IN_BULK):
        return {}
    assigned = (node.targets for node in walk(file.source.module.body) if isinstance(node, ir.Assign))
    changing = {target.name for targets in assigned for target in walk(targets) if isinstance(target, ir.Attribute)}
    fixed = {}
    for name, constants in flags_in(file):
        stored = STORED_BY_ACTION.get(constants.get("action"))
        if stored is not None and constants.get("default") is stored:
            fixed[name] = stored
        else:
            changing.add(name)
    return {name: value for name, value in fixed.items() if name not in changing}
