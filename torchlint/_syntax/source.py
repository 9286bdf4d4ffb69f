"""One file's text and IR. Positions cost more than parsing, so they wait until a finding needs one."""

from __future__ import annotations

import ast
import io
import re
import tokenize
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from torchlint._finding import Position
from torchlint._syntax import ir
from torchlint._syntax.lower import lower

LINE_END = re.compile(r"\r\n?")


class UnreadableSource(Exception):
    def __init__(self, cause: str, row: int = 1, column: int = 1, line: str = "") -> None:
        super().__init__(cause)
        self.position = Position(row, column)
        self.line = line


@dataclass(frozen=True)
class _Layout:
    spans: list[CodeRange | None]
    comments: dict[int, str]


class Source:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = LINE_END.sub("\n", text.removeprefix("\ufeff"))
        self.module: ir.Module = lower(_parse(self.text))[0]

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @property
    def comments(self) -> dict[int, str]:
        """The comment on each row that has one."""
        return self._layout.comments

    def span(self, node_id: int) -> tuple[Position, Position]:
        span = self._layout.spans[node_id]
        if span is None:
            return Position(1, 1), Position(1, 1)
        return Position(span.start.line, span.start.column + 1), Position(span.end.line, span.end.column + 1)

    def excerpt(self, node_id: int) -> str:
        start, end = self.span(node_id)
        rows = self.lines[start.row - 1 : end.row] or [""]
        rows[-1] = rows[-1][: end.column - 1]
        rows[0] = rows[0][start.column - 1 :]
        return "\n".join(rows)

    @cached_property
    def _layout(self) -> _Layout:
        tree = _parse(self.text)
        spans = MetadataWrapper(tree, unsafe_skip_copy=True).resolve(PositionProvider)
        comments = {span.start.line: node.value for node, span in spans.items() if isinstance(node, cst.Comment)}
        return _Layout([spans.get(node) for node in lower(tree)[1]], comments)


def read_text(path: Path, content: str | bytes | None = None) -> str:
    if isinstance(content, str):
        return content
    try:
        return _decode(path.read_bytes() if content is None else content)
    except OSError as error:
        raise UnreadableSource(f"cannot read the file: {error.strerror or error}") from error


def _decode(data: bytes) -> str:
    """Decodes as Python does: a byte order mark, a coding line, or UTF-8."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        row = data.count(b"\n", 0, error.start) + 1
        raise UnreadableSource(f"cannot decode the file as {error.encoding}: {error.reason}", row) from error
    except (SyntaxError, LookupError) as error:
        if isinstance(error.__context__, UnicodeDecodeError):
            raise UnreadableSource(f"cannot decode the file as utf-8: {error.__context__.reason}") from error
        raise UnreadableSource(f"cannot decode the file: {error}") from error


def _parse(text: str) -> cst.Module:
    try:
        return cst.parse_module(text)
    except (cst.ParserSyntaxError, cst.CSTValidationError, SyntaxError, ValueError) as error:
        raise _syntax_error(text, error) from error


def _syntax_error(text: str, error: Exception) -> UnreadableSource:
    """Python words and places a syntax error better than libcst does, so it is asked for its account."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except SyntaxError as exact:
        row = max(exact.lineno or 1, 1)
        line = "".join(text.split("\n")[row - 1 : row])
        return UnreadableSource(f"syntax error: {exact.msg}", row, max(exact.offset or 1, 1), line)
    except (ValueError, RecursionError, MemoryError) as exact:
        return UnreadableSource(f"syntax error: {exact}")
    cause = " ".join(str(getattr(error, "message", error)).split())
    return UnreadableSource(f"libcst cannot parse the file: {cause}", getattr(error, "raw_line", 1))
