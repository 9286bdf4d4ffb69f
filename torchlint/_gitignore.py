"""What git ignores, read from its files. git itself need not be installed."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchlint._paths import is_file

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Ignored:
    """The ignore files that apply in one folder, each with the folder that its patterns start from."""

    def __init__(self, specs: tuple[tuple[Path, GitIgnoreSpec], ...] = ()) -> None:
        self._specs = specs

    @classmethod
    def above(cls, top: Path, project: Path) -> Ignored:
        """From the top of the repository down, or without one from the top of the project."""
        repository = next((folder for folder in (top, *top.parents) if _is_repository(folder)), project)
        ignored = cls()
        for folder in reversed(top.parents):
            if folder.is_relative_to(repository):
                ignored = ignored.entering(folder)
        # A folder that the user names is searched even if it is ignored.
        return cls() if ignored.match(top, is_folder=True) else ignored

    def entering(self, folder: Path) -> Ignored:
        files = [folder / ".gitignore"]
        specs = self._specs
        if _is_repository(folder):
            files, specs = [folder / ".git" / "info" / "exclude", *files], ()
        return Ignored((*specs, *((folder, _read(file)) for file in files if is_file(file))))

    def match(self, path: Path, is_folder: bool) -> bool:
        for base, spec in reversed(self._specs):
            verdict = spec.check_file(path.relative_to(base).as_posix() + "/" * is_folder).include
            if verdict is not None:
                return verdict
        return False


def _is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def _read(file: Path) -> GitIgnoreSpec:
    """As in git, a file that cannot be read and a pattern that is not valid match nothing."""
    from pathspec import GitIgnoreSpec

    valid: list[Any] = []
    with suppress(OSError):
        for line in file.read_bytes().decode("utf-8-sig", "surrogateescape").splitlines():
            with suppress(ValueError, re.error):
                valid += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(valid)
