"""Finds the Python files under the paths that the user named."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

DEFAULT_EXCLUDES = (
    ".bzr", ".direnv", ".eggs", ".git", ".hg", ".ipynb_checkpoints", ".mypy_cache", ".nox", ".pyenv", ".pytest_cache",
    ".ruff_cache", ".svn", ".tox", ".venv", "__pycache__", "__pypackages__", "_build", "dist", "node_modules",
    "site-packages", "venv",
)  # fmt: skip


def absolute(path: str | Path) -> Path:
    """Keeps symbolic links as the user wrote them."""
    return Path(os.path.normpath(Path(path).absolute()))


@dataclass(frozen=True)
class Excludes:
    """A pattern without a slash matches a name at any depth. Others are relative to the working directory."""

    patterns: Sequence[str] = DEFAULT_EXCLUDES

    def match(self, path: Path) -> bool:
        patterns = (pattern.rstrip("/") for pattern in self.patterns)
        return any(fnmatch(str(path), str(absolute(p))) if "/" in p else fnmatch(path.name, p) for p in patterns)

    def cover(self, path: Path) -> bool:
        """Whether the path, or a folder between the working directory and it, is excluded."""
        here = Path.cwd()
        return any(self.match(part) for part in (path, *path.parents) if part != here and part not in here.parents)


def discover(paths: Sequence[str], excludes: Excludes, force_exclude: bool) -> list[Path]:
    """A path that is named is checked whatever it is called, unless `force_exclude` is set."""
    found: set[Path] = set()
    for path in map(absolute, paths):
        if not (force_exclude and excludes.cover(path)):
            found.update(_walk(path, excludes) if os.path.isdir(path) else [path])  # noqa: PTH112 (never raises)
    return sorted(found)


def _walk(top: Path, excludes: Excludes) -> Iterator[Path]:
    unreadable: list[OSError] = []
    for folder, folders, files in os.walk(top, onerror=unreadable.append):
        if "pyvenv.cfg" in files and Path(folder) != top:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not excludes.match(Path(folder, name))]
        sources = (Path(folder, name) for name in files if name.endswith(".py"))
        yield from (path for path in sources if not excludes.match(path))
    yield from (Path(error.filename) for error in unreadable)
