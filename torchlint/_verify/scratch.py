"""The working directory of a script or snippet: it has copies of the small files that the real one has."""

from __future__ import annotations

import os
import shutil
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MAX_ENTRIES = 2000
MAX_BYTES = 64 * 1024 * 1024
SKIPPED = frozenset({"__pycache__", "node_modules", "site-packages"})


def furnish(scratch: Path, originals: Iterable[Path]) -> None:
    """Copies, and never links, since a write would go through a link. Files near the top come first."""
    scratch.mkdir()
    pending = deque((folder, scratch) for folder in dict.fromkeys(originals))
    entries_left, bytes_left = MAX_ENTRIES, MAX_BYTES
    while pending and entries_left > 0:
        source, target = pending.popleft()
        try:
            entries = sorted(os.scandir(source), key=lambda entry: entry.name)[:entries_left]
        except OSError:
            continue
        entries_left -= len(entries)
        for entry in entries:
            original, copy = Path(entry.path), target / entry.name
            if entry.name.startswith(".") or entry.name in SKIPPED or original in scratch.parents:
                continue
            with suppress(OSError):
                if entry.is_dir() and not (original / "pyvenv.cfg").exists():
                    copy.mkdir(exist_ok=True)
                    pending.append((original, copy))
                elif entry.is_file() and not copy.exists() and (size := entry.stat().st_size) <= bytes_left:
                    bytes_left -= size
                    shutil.copyfile(original, copy)
