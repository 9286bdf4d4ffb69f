"""Finds the Python files under the paths that the user named."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

DEFAULT_EXCLUDES = (
    ".bzr", ".direnv", ".eggs", ".git", ".git-rewrite", ".hg", ".ipynb_checkpoints", ".mypy_cache", ".nox", ".pants.d",
    ".pyenv", ".pytest_cache", ".pytype", ".ruff_cache", ".svn", ".tox", ".venv", ".vscode", "__pycache__",
    "__pypackages__", "_build", "buck-out", "dist", "node_modules", "site-packages", "venv",
)  # fmt: skip


def absolute(path: str | Path) -> Path:
    """Keeps symbolic links as the user wrote them."""
    return Path(os.path.normpath(Path(path).absolute()))


def _expand(pattern: str) -> list[str]:
    """`**/` may stand for no folder at all, which `fnmatch` does not know."""
    head, wildcard, tail = pattern.partition("**/")
    if not wildcard:
        return [pattern]
    return [head + middle + rest for middle in ("", wildcard) for rest in _expand(tail)]


class Excludes:
    """As in ruff, a pattern matches a name at any depth, or a path from the working directory. `*` spans folders."""

    def __init__(self, patterns: Sequence[str]) -> None:
        here = Path(glob.escape(str(Path.cwd())))
        globs = [each for pattern in patterns if pattern for each in _expand(pattern)]
        self._names = [pattern.rstrip("/") for pattern in patterns]
        self._paths = [os.path.normpath(here / each) for each in globs]

    def match(self, path: Path) -> bool:
        return any(fnmatch(path.name, p) for p in self._names) or any(fnmatch(str(path), p) for p in self._paths)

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
