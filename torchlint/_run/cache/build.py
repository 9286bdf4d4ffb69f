"""Tells whether the code that made a result is the code that runs now, without importing it.

A version number would miss an edit to a local rule or to an editable install, so the sources are hashed too.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

from torchlint._core.paths import is_file, is_listed_file
from torchlint._project.disk import digest
from torchlint._run.registry import installed_packs


def own_fingerprint() -> str:
    """Of Python, libcst and torchlint, which are all that the IR depends on."""
    return _fingerprint([sys.version], [*_places("torchlint"), *(place / "_version.py" for place in _places("libcst"))])


def rules_fingerprint(local_rules: Iterable[Path]) -> str:
    packs = installed_packs()
    versions = [f"{pack.value} {pack.dist.version if pack.dist else ''}" for pack in packs]
    return _fingerprint(versions, [*(place for pack in packs for place in _places(pack.module)), *local_rules])


def _fingerprint(versions: list[str], places: list[Path]) -> str:
    return digest(ascii([versions, *(source for place in places for source in _sources(place))]).encode())


def _places(module: str) -> list[Path]:
    """The folders of a module's top-level package, or its one file."""
    with suppress(ImportError, ValueError):
        if (spec := find_spec(module.partition(".")[0])) is not None:
            return [*map(Path, spec.submodule_search_locations or filter(None, [spec.origin]))]
    return []


def _sources(place: Path) -> Iterator[tuple[str, str]]:
    """The name and the digest of each. Every run reads hundreds, and `pathlib` or `os.walk` would double the time."""
    if is_file(place):
        yield place.name, _digest_of(str(place))
    pending = [str(place)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as listing:
            for entry in sorted(listing, key=attrgetter("name")):
                if entry.is_dir(follow_symlinks=False):
                    pending += [entry.path] if entry.name != "__pycache__" else ()
                elif entry.name.endswith(".py"):
                    yield entry.name, _digest_of(entry.path) if is_listed_file(entry) else ""


def _digest_of(file: str) -> str:
    try:
        with open(file, "rb") as stream:  # noqa: PTH123
            return digest(stream.read())
    except OSError:
        return ""
