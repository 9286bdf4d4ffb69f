"""Asks git what it ignores and what it tracks, in a way that lets no repository make it run a program."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from torchlint._core.paths import is_file, lies_in, real

TIMEOUT_SECONDS = 120
#: Listing files runs no hook and no filter. It can start a pager, a file monitor or, in a partial clone, a fetch.
_FLAGS = ("--no-pager", "-c", "core.fsmonitor=", "-c", f"core.excludesFile={os.devnull}")
_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}
_SUBMODULE_MODE, _OUTSIDE_SPARSE_CHECKOUT = "160000", "S"


def is_repository(folder: Path) -> bool:
    """In a submodule and in a linked worktree, `.git` is a file."""
    return is_file(folder / ".git") or is_file(folder / ".git" / "HEAD")


def repository_around(folder: Path) -> Path | None:
    return next(filter(is_repository, (folder, *folder.parents)), None)


class WorkTree:
    """A repository's files, or a folder that has only a `.gitignore`. All paths are real ones.

    Where git gives no answer, nothing counts as ignored or as tracked, and `failure` says why.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.is_repository = is_repository(root)
        self.failure: str | None = None
        self._ignored: dict[Path, frozenset[Path]] = {}

    def ignores(self, path: Path, searched: Path) -> bool:
        """Whether it is untracked and matches a pattern. In a `searched` folder that is itself ignored, nothing is."""
        if searched not in self._ignored:
            self._ignored[searched] = self._ignored_in(searched)
        return path in self._ignored[searched]

    def _ignored_in(self, folder: Path) -> frozenset[Path]:
        inside = folder.relative_to(self.root)
        # git fails on a path that lies deeper than an ignored folder, so only its first part narrows the search.
        part = [f":(literal){name}" for name in inside.parts[:1]]
        names = self._ask("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--", *part)
        if names and part and self._ask("check-ignore", "--no-index", "--", f"./{inside.as_posix()}"):
            return frozenset()
        return frozenset(self.root / name for name in names)

    def tracks(self, path: Path) -> bool:
        """Whether it tracks this file, or any in this folder."""
        return path.relative_to(self.root).as_posix() in self._tracked

    def tracked_in(self, folder: Path) -> list[str]:
        start = f"{folder.relative_to(self.root).as_posix()}/"
        return [name for name in self._index if name.startswith(start)] if self.tracks(folder) else []

    def has_left_out(self, path: Path) -> bool:
        """Whether a file lies outside a sparse checkout, or in a submodule that was not fetched."""
        name = path.relative_to(self.root)
        tags = (self._index.get(part.as_posix(), "").split() for part in (name, *name.parents))
        return any(_SUBMODULE_MODE in words or _OUTSIDE_SPARSE_CHECKOUT in words for words in tags)

    @cached_property
    def _index(self) -> dict[str, str]:
        """Each tracked path, with its status, mode, object and stage."""
        entries = self._ask("ls-files", "-z", "-t", "--stage") if self.is_repository else []
        return {name: tags for tags, _, name in (entry.partition("\t") for entry in entries)}

    @cached_property
    def _tracked(self) -> set[str]:
        names: set[str] = set()
        for name in self._index:
            while name and name not in names:
                names.add(name)
                name = name.rpartition("/")[0]
        return names

    def _ask(self, *arguments: str) -> list[str]:
        """The folders are spelled out, so that neither a hook's variables nor `core.worktree` lead elsewhere.

        That also serves a checkout that another user owns, as in a container. git would not search for that one,
        for fear of the programs that are turned off here.
        """
        import subprocess

        if (program := self._program()) is None:
            self.failure = "git is not installed"
            return []
        variables = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")} | _VARIABLES
        try:
            with self._git_folder() as git_folder:
                done = subprocess.run(
                    [program, *_FLAGS, f"--git-dir={git_folder}", f"--work-tree={self.root}", *arguments],
                    cwd=self.root,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=TIMEOUT_SECONDS,
                )
        except (OSError, subprocess.TimeoutExpired) as error:
            self.failure = f"git failed ({getattr(error, 'strerror', 'it timed out')})"
            return []
        if done.returncode not in (0, 1):  # 1 is the "no" of `check-ignore`
            self.failure = f"git failed ({' '.join(done.stderr.decode(errors='replace').split())})"
            return []
        return [*filter(None, os.fsdecode(done.stdout).split("\0"))]

    def _program(self) -> Path | None:
        """The installed git. `PATH` may lead into the checked folder, and a `git` there is not it."""
        import shutil

        checked = [folder for folder in (self.root, Path.cwd()) if folder.name]  # the top folder holds every program
        for folder in filter(Path.is_absolute, map(Path, os.get_exec_path())):
            found = shutil.which(str(folder / ("git.exe" if os.name == "nt" else "git")))
            if found and not any(lies_in(folder, each) for each in checked):
                return Path(found)
        return None

    @contextmanager
    def _git_folder(self) -> Iterator[Path]:
        """git reads `.gitignore` only for a repository, so a folder without one is lent an empty one."""
        if self.is_repository:
            yield self.root / ".git"
            return
        import tempfile

        with tempfile.TemporaryDirectory(prefix="torchlint-") as folder:
            Path(folder, "objects").mkdir()
            Path(folder, "refs").mkdir()
            Path(folder, "HEAD").write_text("ref: refs/heads/main\n")
            yield Path(folder)


def is_left_out_of_checkout(path: Path) -> bool:
    """Whether a file that is not on the disk is part of the project all the same."""
    root = repository_around(real(path).parent)
    return root is not None and WorkTree(root).has_left_out(real(path))
