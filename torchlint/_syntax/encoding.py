"""From a file's bytes to its text, as Python does it, and back."""

from __future__ import annotations

import re
import tokenize
from pathlib import Path
from typing import NamedTuple

from torchlint._syntax.problems import OverLimit, Unreadable

LINE_END = re.compile(r"\r\n|\r|\n")
_NOTEBOOK_START = re.compile(r'\s*\{\s*"(?:cells|metadata|nbformat|nbformat_minor)"\s*:')
MEGABYTE = 1_000_000
MAX_BYTES = 10 * MEGABYTE
MAX_NOTEBOOK_BYTES = 200 * MEGABYTE  # mostly outputs


class Decoded(NamedTuple):
    """The text has its own line ends, and no byte order mark: encoding it puts that back."""

    text: str
    encoding: str


def is_notebook(path: Path, text: str = "") -> bool:
    """By its name or by its text. A notebook on stdin, or saved as `.py`, would parse as one harmless dictionary."""
    return path.suffix.lower() == ".ipynb" or (_NOTEBOOK_START.match(text) is not None and '"cell_type"' in text)


def size_limit(path: str | Path) -> int:
    return MAX_NOTEBOOK_BYTES if str(path).lower().endswith(".ipynb") else MAX_BYTES


def read_bytes(path: str | Path, limit: int) -> bytes:
    """Stops once it is past the limit, since a device may have no end."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (a warm run would build thousands of paths)
            return file.read(limit + 1)
    except OSError as error:
        raise Unreadable(f"cannot read the file: {error.strerror or error}") from error


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise OverLimit(f"the file is larger than the limit of {limit // MEGABYTE} MB")


def decode(data: bytes) -> Decoded:
    """By a byte order mark, a coding line, or else as UTF-8."""
    first_lines = (line + b"\n" for line in re.split(rb"\r\n|\r|\n", data, maxsplit=2)[:2])
    try:
        encoding, _ = tokenize.detect_encoding(first_lines.__next__)
        return Decoded(data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        row = len(data[: error.start + 1].splitlines())
        raise Unreadable(f"cannot decode the file as {error.encoding}: {error.reason}", row) from error
    except (SyntaxError, LookupError, ValueError) as error:
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise Unreadable("cannot decode the file: it is UTF-16", help="save it as UTF-8") from error
        if isinstance(error.__context__, UnicodeDecodeError):
            raise Unreadable(f"cannot decode the file as utf-8: {error.__context__.reason}") from error
        raise Unreadable(f"cannot decode the file: {error}") from error


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
