"""Finds the project around a checked file, and in it the entry points that are analysed along with that file."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path

from torchlint._core.errors import UsageError
from torchlint._core.paths import is_file
from torchlint._project.importers import Importers, trains
from torchlint._run.discovery import Search
from torchlint._run.settings.settings import Resolver
from torchlint._syntax.encoding import read_bytes, size_limit
from torchlint._syntax.problems import Unreadable

#: A folder with more source files than this is searched only so far.
MAX_SEARCHED = 20_000
_TOP_MARKS = (".git", ".hg")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg", "torchlint.toml")


class EntryPoints:
    def __init__(self, resolver: Resolver, contents: Mapping[Path, str | bytes] | None = None) -> None:
        """`contents` stands in for what is on the disk."""
        self._resolver, self._contents = resolver, contents or {}
        self._projects: dict[Path, Importers] = {}
        self._top = cache(partial(_top_of_project, is_marked=cache(_is_marked)))

    def of(self, files: Iterable[Path], searched: Sequence[Path] = ()) -> list[Path]:
        """Those of the files that train. `searched` are folders of which all files are checked anyway."""
        found: dict[Path, None] = {}
        is_covered = cache(lambda top: any(map(top.is_relative_to, searched)))
        for file in files:
            if not is_covered(self._top(file.parent)) and file.suffix == ".py" and self.trains(file):
                found.update(dict.fromkeys(self.nearest(file)))
        return [*found]

    def trains(self, file: Path) -> bool:
        return trains(self._read(file))

    def nearest(self, file: Path) -> list[Path]:
        return self._project(file).entry_points(file)

    def importers(self, file: Path) -> list[Path]:
        return [*self._project(file).of(file)]

    def is_found_by_a_search(self, file: Path) -> bool:
        return file in self._project(file)

    def may_be_imported_beyond(self, file: Path, known: Collection[Path]) -> bool:
        return self._project(file).may_be_imported_beyond(file, known)

    def _project(self, file: Path) -> Importers:
        top = self._top(file.parent)
        if top not in self._projects:
            files: list[Path] = []
            with suppress(UsageError):  # broken settings in a folder that the user did not ask about
                files += islice(Search(self._resolver).walk(top), MAX_SEARCHED)
            files += (file for file in self._contents if file.is_relative_to(top) and not is_file(file))
            self._projects[top] = Importers(sorted({*files}), self._read)
        return self._projects[top]

    def _read(self, file: Path) -> bytes:
        given = self._contents.get(file)
        if given is not None:
            return given.encode(errors="replace") if isinstance(given, str) else given
        try:
            return read_bytes(file, size_limit(file)) if is_file(file) else b""
        except Unreadable:
            return b""


def _is_marked(folder: Path, marks: tuple[str, ...]) -> bool:
    return any(os.path.lexists(f"{folder}{os.sep}{mark}") for mark in marks)


def _top_of_project(folder: Path, is_marked: Callable[[Path, tuple[str, ...]], bool]) -> Path:
    """The repository, or else the nearest packaged folder, or else the folder that holds the file's package."""
    too_wide = (Path.home(), Path(folder.anchor))
    above = [each for each in (folder, *folder.parents) if each not in too_wide]
    for marks in (_TOP_MARKS, _PACKAGING):
        for each in above:
            if is_marked(each, marks):
                return each
    holder = next((each for each in above if not is_file(each / "__init__.py")), folder)
    return holder.parent if holder.name == "src" else holder
