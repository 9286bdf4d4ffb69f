"""Finds the Python files and notebooks under the paths that the user named."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchlint._core.paths import absolute, is_file, is_folder, is_listed_file, real
from torchlint._run.git import WorkTree, is_repository, repository_around
from torchlint._run.settings.settings import Resolver, Settings

SUFFIXES = (".py", ".ipynb")
#: What marks an environment of venv's or of conda's, whatever it is called.
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
#: The default excludes that people give to their own code too: `dist` is also short for "distributed".
AMBIGUOUS_NAMES = frozenset({"dist", "venv", "_build", ".vscode"})


class _Place(NamedTuple):
    """A folder or a file, with what the folders around it decide for it."""

    path: Path
    #: The same place as git knows it, with no link on the way.
    real: Path
    tree: WorkTree | None = None
    #: The real folder at which the search entered that tree.
    entrance: Path = Path()
    #: Whether it lies in a folder that a tool fills, where only what git tracks is the project's own.
    needs_tracking: bool = False

    def child(self, name: str) -> _Place:
        path = self.path / name
        real_path = path if self.real is self.path else self.real / name
        return _Place(path, real_path, self.tree, self.entrance, self.needs_tracking)

    @property
    def is_tracked(self) -> bool:
        return self.tree is not None and self.tree.tracks(self.real)


class Search:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._trees: dict[Path, WorkTree] = {}
        self._repository_around = cache(repository_around)
        #: The folders of tools that were skipped although git tracks source in them, such as a committed environment.
        self.skipped_though_tracked: list[Path] = []
        #: The source that a `.gitignore` hid where no repository could say whether it is the project's own.
        self.ignored_without_repository: list[Path] = []
        #: The links that were not followed, and that lead to source outside the searched folder.
        self.links_to_source: list[Path] = []

    @property
    def git_failures(self) -> dict[Path, str]:
        return {root: tree.failure for root, tree in self._trees.items() if tree.failure}

    def files(self, paths: Iterable[str | Path]) -> list[Path]:
        """A path that is named is checked whatever it is called, unless `force-exclude` is set."""
        found: set[Path] = set()
        for path in map(absolute, paths):
            if not self.is_forced_out(path):
                found.update(self.walk(path) if is_folder(path) else [path])
        return sorted(found)

    def is_forced_out(self, path: Path) -> bool:
        """From the top down, as a search would meet it, so that the settings in an excluded folder are never read."""
        needs_tracking = False
        for part in (*reversed(path.parents), path):
            if self._resolver.own.root.is_relative_to(part):
                continue
            settings = self._resolver.for_file(part)
            if settings.get("force-exclude"):
                folder = real(part.parent)
                root = self._repository_around(folder)
                tree = None if root is None else self._tree(root)
                place = _Place(part, folder / part.name, tree, needs_tracking=needs_tracking)
                if (admitted := self._admit(place, settings, is_folder(part))) is None:
                    return True
                needs_tracking = admitted.needs_tracking
        return False

    def _tree(self, root: Path) -> WorkTree:
        return self._trees.setdefault(root, WorkTree(root))

    def walk(self, top: Path) -> Iterator[Path]:
        """Links to folders are not followed, so a loop of them does no harm."""
        pending = [self._start(top)]
        while pending:
            folder = pending.pop()
            try:
                with os.scandir(folder.path) as listing:
                    listed = {entry.name: entry for entry in listing}
                entries = {name: entry.is_dir(follow_symlinks=False) for name, entry in listed.items()}
            except OSError:
                yield folder.path  # it is reported as unreadable
                continue
            settings = self._resolver.for_folder(folder.path)
            starts_tree = (
                is_repository(folder.path) if ".git" in entries else not folder.tree and ".gitignore" in entries
            )
            if starts_tree:
                folder = self._in_tree(folder, folder.real)._replace(needs_tracking=False)
            for link in (folder.child(name) for name, entry in listed.items() if entry.is_symlink()):
                has_source = not real(link.path).is_relative_to(real(top)) and any(link.path.glob("*.py"))
                if has_source and self._admit(link, settings, True) and not self._is_ignored(link, settings):
                    self.links_to_source.append(link.path)
            for name, is_subfolder in sorted(entries.items()):
                if not is_subfolder and not name.lower().endswith(SUFFIXES):
                    continue
                place = self._admit(folder.child(name), settings, is_subfolder)
                if place is None or self._is_ignored(place, settings):
                    continue
                if is_subfolder:
                    pending.append(place)
                elif is_listed_file(listed[name]) or not os.path.exists(place.path):  # noqa: PTH110
                    yield place.path  # a broken link is reported, a pipe is not

    def _start(self, top: Path) -> _Place:
        """The patterns above it apply from the top of the repository, or without one from the top of the project."""
        place = _Place(top, top if real(top) == top else real(top))
        project = real(self._resolver.for_folder(top).root)
        in_project = (folder for folder in reversed(place.real.parents) if folder.is_relative_to(project))
        root = self._repository_around(place.real) or next((f for f in in_project if is_file(f / ".gitignore")), None)
        return place if root is None or root == place.real else self._in_tree(place, root)

    def _in_tree(self, folder: _Place, root: Path) -> _Place:
        return folder._replace(tree=self._tree(root), entrance=folder.real)

    def _is_ignored(self, place: _Place, settings: Settings) -> bool:
        tree = place.tree if settings.get("respect-gitignore", True) else None
        if tree is None or not tree.ignores(place.real, place.entrance):
            return False
        if not tree.is_repository and (place.path.suffix in SUFFIXES or any(place.path.glob("*.py"))):
            self.ignored_without_repository.append(place.path)
        return True

    def _admit(self, place: _Place, settings: Settings, is_subfolder: bool) -> _Place | None:
        """None if it is excluded. The user's own patterns always hold, and the default ones yield to evidence."""
        path = place.path
        if settings.excludes(path) or (place.needs_tracking and not place.is_tracked):
            return None
        marks = [mark for mark in ENVIRONMENT_MARKS if is_subfolder and os.path.lexists(path / mark)]
        by_name = settings.excludes_by_default(path)
        if not marks and not by_name:
            return place
        if not is_subfolder:
            return None
        if (by_name and path.name not in AMBIGUOUS_NAMES) or any(place.child(mark).is_tracked for mark in marks):
            if place.tree and any(name.endswith(SUFFIXES) for name in place.tree.tracked_in(place.real)):
                self.skipped_though_tracked.append(path)
            return None
        if not marks and is_file(path / "__init__.py"):
            return place
        return place._replace(needs_tracking=True) if place.is_tracked else None
