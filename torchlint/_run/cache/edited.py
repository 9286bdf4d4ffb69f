"""Compares an edited file with the IR that the cache still has of it."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from torchlint._core.deep_stack import with_deep_stack
from torchlint._core.paths import is_file
from torchlint._project.changes import touched_names
from torchlint._project.disk import Disk, digest
from torchlint._project.modules import may_change_imports
from torchlint._run.cache.lowered import Lowered
from torchlint._syntax.source import Source

#: After a change of branch, the parsing is better left to the workers.
MAX_COMPARED = 20


class EditedFiles:
    def __init__(self, store: Lowered) -> None:
        self._store = store
        self._touched: dict[tuple[str, str, str], set[str] | None] = {}

    def spares(self, file: str, before: str, after: str, names: str) -> bool:
        """Whether the edit from one digest to the other touches none of the names."""
        if (key := (file, before, after)) not in self._touched and len(self._touched) < MAX_COMPARED:
            self._touched[key] = with_deep_stack(partial(self._compare, Path(file), before, after))
        touched = self._touched.get(key)
        return touched is not None and touched.isdisjoint(names.split())

    def _compare(self, path: Path, before: str, after: str) -> set[str] | None:
        old = self._store.load_by_digest(path, before)  # first, since the new IR takes its place
        content = Disk().read(path) if old is not None and is_file(path) else None
        if old is None or not isinstance(content, bytes) or digest(content) != after or may_change_imports(content):
            return None
        try:
            return touched_names(old, Source(path, content, self._store).module)
        except BaseException:  # the analysis runs into it too, and reports it
            return None
