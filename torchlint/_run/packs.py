"""Which packs of rules are installed.

`importlib.metadata` decides that. But asking it takes a tenth of a warm run, and most people have only our own pack, so
it is asked only where a look at the installed packages' files leaves room for another answer.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

from torchlint._core.paths import is_file

ENTRY_POINT_GROUP = "torchlint.rules"


class Pack(NamedTuple):
    name: str
    #: A module's name, which a colon and an attribute may follow.
    target: str
    version: str
    load: Callable[[], Any]


#: Its version is that of torchlint.
_OURS = Pack("torchlint", "torchlint_rules", "", partial(import_module, "torchlint_rules"))


def installed_packs() -> list[Pack]:
    """Ours comes first, so that a clash is laid at the other's door."""
    if _are_all_packages_in_folders() and {*_declarations()} == {f"]{_OURS.name}={_OURS.target}"}:
        return [_OURS]
    from importlib.metadata import entry_points

    found = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: (point.name != _OURS.name, point.name))
    return [Pack(point.name, point.value, point.dist.version if point.dist else "", point.load) for point in found]


def _are_all_packages_in_folders() -> bool:
    """They may also lie in an archive or an egg, or come from an import hook."""
    has_hook = any(finder is not PathFinder and hasattr(finder, "find_distributions") for finder in sys.meta_path)
    return not has_hook and not any(is_file(place) or str(place).lower().endswith(".egg") for place in sys.path)


def _declarations() -> Iterator[str]:
    """What follows the group's name in each list of entry points, up to the next group and without spaces."""
    for file in _lists_of_entry_points():
        with suppress(OSError), open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            for rest in stream.read().decode("latin-1").split(ENTRY_POINT_GROUP)[1:]:
                yield "".join(rest.partition("\n[")[0].split())


def _lists_of_entry_points() -> Iterator[str]:
    for folder in sys.path:
        with suppress(OSError, ValueError):
            for name in os.listdir(folder or "."):  # noqa: PTH208
                if name.lower().endswith((".dist-info", ".egg-info")):
                    yield os.path.join(folder, name, "entry_points.txt")  # noqa: PTH118
