"""Paths as the user wrote them, and writes that lose nothing."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from pathlib import Path

SOURCE_SUFFIXES = (".py", ".pyi", ".pyw", ".pyx", ".ipy", ".ipynb")


def absolute(path: str | Path) -> Path:
    """Keeps symbolic links as the user wrote them."""
    return Path(os.path.normpath(Path(path).absolute()))


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def is_file(path: str | Path) -> bool:
    """Unlike `Path.is_file`, it does not raise where permission is lacking."""
    return os.path.isfile(path)  # noqa: PTH113


def is_listed_file(entry: os.DirEntry[str]) -> bool:
    """As `is_file`. Only for a link does it have to ask the disk."""
    return is_file(entry.path) if entry.is_symlink() else entry.is_file()


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112


def is_source(path: Path) -> bool:
    """By its own name, or that of the file that it links to."""
    return any(each.suffix.lower() in SOURCE_SUFFIXES for each in (path, real(path)))


def lies_in(path: Path, folder: Path) -> bool:
    """Whether it still does once all links are followed."""
    return real(path).is_relative_to(real(folder))


def relative(path: Path, folder: Path) -> Path:
    """A path outside the folder stays absolute."""
    return path.relative_to(folder) if path.is_relative_to(folder) else path


def check_writable(path: Path) -> None:
    """Replacing a file needs no right to write to it, but one that is marked read-only is meant to stay."""
    if not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")


def write_atomically(path: Path, data: bytes) -> None:
    """A link stays a link, and the file keeps its mode and, where that is allowed, its owner."""
    import shutil
    import tempfile

    target = real(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # A file made in a folder of its own gets the usual mode, which one from `mkstemp` would not.
    with tempfile.TemporaryDirectory(prefix=".torchlint-", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            old = target.stat()
            with suppress(OSError, AttributeError):
                os.chown(draft, old.st_uid, old.st_gid)
            shutil.copystat(target, draft)
            os.utime(draft)
        draft.replace(target)
