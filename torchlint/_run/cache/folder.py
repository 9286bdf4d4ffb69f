"""The cache's files. Each is JSON under a checksum, and nothing in it is ever run.

A file is replaced in one step, so of two runs that write at once the later wins.

A checkout may bring a cache that says "no findings". So the checksum also covers the inode and the change time of an
empty file, the seal. Neither git nor an archive can set those, and a cache that was made elsewhere does not match.
"""

from __future__ import annotations

import json
import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from torchlint._project.disk import digest

SEAL = "torchlint.seal"
MARKERS = {".gitignore": "*\n", "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n"}
MAX_FILE_BYTES = 200_000_000
MAX_TOTAL_BYTES = 250_000_000
DAY = 24 * 60 * 60
MAX_IDLE_SECONDS = 30 * DAY
#: What comes of reading a record that has a good checksum and another shape.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError, MemoryError)
#: An entry, or the draft of one. The folder may hold the user's own files too.
_OUR_NAME = re.compile(r"[0-9a-f]{32}\.torchlint(?:-[0-9a-f]{16})?")


class Folder(NamedTuple):
    path: Path
    #: One that is not sealed may be copied, as a CI host does between jobs.
    is_sealed: bool

    def read(self, key: object, version: str) -> Any:
        """None if the file is missing or damaged, or was written for another version or in another place."""
        file = self._file(key)
        try:
            status = file.lstat()
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
                return None
            checksum, _, body = file.read_bytes().partition(b"\n")
            if checksum != self._checksum(key, version, body):
                return None
        except OSError:
            return None
        if status.st_mtime < time.time() - DAY:
            with suppress(OSError):
                os.utime(file)  # `prune` goes by this
        return json.loads(body)

    def write(self, key: object, version: str, content: object) -> None:
        """It replaces any other version, so an edit adds no file."""
        file, body = self._file(key), json.dumps(content, separators=(",", ":"), check_circular=False).encode()
        draft = file.with_name(f"{file.name}-{os.urandom(8).hex()}")
        try:
            self._create()
            with draft.open("xb") as stream:
                stream.write(self._checksum(key, version, body) + b"\n" + body)
            draft.replace(file)
        except OSError:
            with suppress(OSError):
                draft.unlink()

    def prune(self) -> None:
        """Deletes the entries that have lain idle, and the longest idle ones that do not fit."""
        entries = []
        with suppress(OSError), os.scandir(self.path) as listing:
            for entry in listing:
                with suppress(OSError):
                    if _OUR_NAME.fullmatch(entry.name):
                        entries.append((entry.stat(follow_symlinks=False), entry.name))
        total, oldest = 0, time.time() - MAX_IDLE_SECONDS
        for status, name in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if total > MAX_TOTAL_BYTES or status.st_mtime < oldest:
                with suppress(OSError):
                    (self.path / name).unlink()

    def _file(self, key: object) -> Path:
        return self.path / f"{digest(ascii(key).encode())}.torchlint"

    def _checksum(self, key: object, version: str, body: bytes) -> bytes:
        seal = (self.path / SEAL).lstat() if self.is_sealed else None
        return digest(ascii((key, version, seal and (seal.st_ino, seal.st_ctime_ns))).encode() + body).encode()

    def _create(self) -> None:
        """A folder that holds other things is not marked, since git and backups would then pass over those."""
        if self.is_sealed and os.path.lexists(self.path / SEAL):
            return
        self.path.mkdir(parents=True, exist_ok=True)
        with os.scandir(self.path) as listing:
            is_empty = next(listing, None) is None
        for name, text in MARKERS.items() if is_empty else ():
            with suppress(FileExistsError), (self.path / name).open("x") as file:
                file.write(text)
        if self.is_sealed:
            with suppress(FileExistsError):
                (self.path / SEAL).touch(exist_ok=False)
