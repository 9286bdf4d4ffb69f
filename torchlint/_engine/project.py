"""Finds and reads the project's own modules, on demand.

How a file's imports resolve depends on its place, its text and its settings alone, and never on the working
directory or on the other files of a run.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from torchlint._engine.search_path import added_folders
from torchlint._syntax import ir
from torchlint._syntax.source import Source

PROJECT_MARKERS = (".git", ".hg")
MAX_ANCESTORS = 6


def top_level(block: ir.Block) -> Iterator[ir.Stmt]:
    """The statements of a block and of the compound statements in it, without entering definitions."""
    for statement in block:
        yield statement
        if isinstance(statement, ir.If | ir.While | ir.For):
            yield from top_level(statement.body + statement.orelse)
        elif isinstance(statement, ir.With):
            yield from top_level(statement.body)
        elif isinstance(statement, ir.Try):
            yield from top_level(sum(statement.handlers, statement.body) + statement.final)


def _target_names(target: ir.Expr | None) -> Iterator[str]:
    if isinstance(target, ir.Name):
        yield target.name
    elif isinstance(target, ir.Starred):
        yield from _target_names(target.value)
    elif isinstance(target, ir.Display):
        for element in target.elements:
            yield from _target_names(element)


def bindings(block: ir.Block) -> dict[str, list[ir.Stmt]]:
    """The statements that bind each name of a module or a class."""
    found: dict[str, list[ir.Stmt]] = {}
    for statement in top_level(block):
        if isinstance(statement, ir.FunctionDef | ir.ClassDef):
            names = [statement.name]
        elif isinstance(statement, ir.Import):
            names = [statement.alias]
        elif isinstance(statement, ir.Assign):
            names = [name for target in statement.targets for name in _target_names(target)]
        elif isinstance(statement, ir.AugAssign | ir.For | ir.With):
            names = list(_target_names(statement.target))
        else:
            continue
        for name in names:
            found.setdefault(name, []).append(statement)
    return found


class ProjectModule:
    """A file, or a folder without `__init__.py`. It is parsed when its content is first asked for."""

    def __init__(self, path: Path, is_folder: bool = False, content: str | bytes | None = None) -> None:
        self.path = path
        self.folder = path if is_folder else path.parent
        self.is_package = is_folder or path.name == "__init__.py"
        self._content = "" if is_folder else content
        self._mentioning: dict[frozenset[str], frozenset[ir.FunctionDef]] = {}

    @cached_property
    def source(self) -> Source:
        return Source(self.path, self._content)

    @cached_property
    def bindings(self) -> dict[str, list[ir.Stmt]]:
        return bindings(self.source.module.body)

    def mentions(self, names: frozenset[str]) -> bool:
        return bool(self.functions_mentioning(names) or names & self.source.module.summary.names)

    def functions_mentioning(self, names: frozenset[str]) -> frozenset[ir.FunctionDef]:
        """The functions that mention one of the names, or the name of such a function of this module."""
        if names not in self._mentioning:
            tree = self.source.module
            classes = {method: s.name for s in tree.body if isinstance(s, ir.ClassDef) for method in s.body}
            found: set[ir.FunctionDef] = set()
            wanted = names
            while wanted:
                new = [f for f in tree.functions if f not in found and not wanted.isdisjoint(f.summary.names)]
                found.update(new)
                wanted = frozenset(classes.get(f, "") if f.name == "__init__" else f.name for f in new)
            self._mentioning[names] = frozenset(found)
        return self._mentioning[names]


class Project:
    def __init__(self, roots: Sequence[Path] = ()) -> None:
        """`roots` are further folders that imports may start from."""
        self._roots = roots
        #: The files that some import has led to.
        self.imported: set[Path] = set()
        self._modules: dict[Path, ProjectModule] = {}
        self._listings: dict[Path, frozenset[str]] = {}
        self._search_paths: dict[ProjectModule, list[Path]] = {}
        self._resolved: dict[tuple[ProjectModule, str, int], ProjectModule | None] = {}

    def module(self, path: Path, content: str | bytes | None = None, is_folder: bool = False) -> ProjectModule:
        """The module at an absolute path. `content` replaces what is on the disk."""
        if content is not None or path not in self._modules:
            self._modules[path] = ProjectModule(path, is_folder, content)
        return self._modules[path]

    def resolve(self, importer: ProjectModule, dotted: str, level: int) -> ProjectModule | None:
        key = (importer, dotted, level)
        if key not in self._resolved:
            self._resolved[key] = self._search(importer, dotted.split(".") if dotted else [], level)
        return self._resolved[key]

    def submodule(self, package: ProjectModule, name: str) -> ProjectModule | None:
        return self._find(package.folder, [name]) if package.is_package else None

    def _search(self, importer: ProjectModule, parts: list[str], level: int) -> ProjectModule | None:
        if level:
            folders = [importer.folder, *importer.folder.parents]
            return self._find(folders[level - 1], parts) if level <= len(folders) else None
        found = (self._find(folder, parts) for folder in self._search_path(importer))
        candidates = [module for module in found if module is not None and module.path != importer.path]
        # As in Python, a folder without `__init__.py` counts only if nothing else has the name.
        return min(candidates, key=lambda module: module.path == module.folder, default=None)

    def _find(self, folder: Path, parts: list[str]) -> ProjectModule | None:
        for position, part in enumerate(parts, 1):
            names = self._listing(folder)
            is_package = part in names and "__init__.py" in self._listing(folder / part)
            if position == len(parts) and not is_package and f"{part}.py" in names:
                return self._import(folder / f"{part}.py")
            if part not in names:
                return None
            folder /= part
        if "__init__.py" in self._listing(folder):
            return self._import(folder / "__init__.py")
        return self.module(folder, is_folder=True) if self._listing(folder) else None

    def _import(self, path: Path) -> ProjectModule | None:
        if path not in self.imported:
            if path not in self._modules and not os.path.isfile(path):  # noqa: PTH113 (never raises)
                return None  # reading a pipe would never end
            self.imported.add(path)
        return self.module(path)

    def _listing(self, folder: Path) -> frozenset[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset(entry.name for entry in os.scandir(folder))
            except (OSError, ValueError):
                self._listings[folder] = frozenset()
        return self._listings[folder]

    def _search_path(self, importer: ProjectModule) -> list[Path]:
        if importer not in self._search_paths:
            ancestors = []
            for folder in [importer.folder, *importer.folder.parents][:-1]:
                ancestors.append(folder)
                if not self._listing(folder).isdisjoint(PROJECT_MARKERS):
                    break
            plain = [folder for folder in ancestors if "__init__.py" not in self._listing(folder)][:MAX_ANCESTORS]
            # Research code puts `__init__.py` beside its scripts too, so packages are tried last.
            packages = [folder for folder in ancestors if "__init__.py" in self._listing(folder)]
            added = added_folders(top_level(importer.source.module.body), importer.path)
            layouts = [folder / "src" for folder in plain if "src" in self._listing(folder)]
            self._search_paths[importer] = [*plain[:1], *added, *self._roots, *plain[1:], *layouts, *packages]
        return self._search_paths[importer]
