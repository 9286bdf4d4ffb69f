"""What a check returns: plain data, shared by every driver and output format."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from torchlint._core.claim import Claim, Verification

#: How sure a finding is.
Confidence = Literal["certain", "likely"]
MAX_RELATED = 8


class Position(NamedTuple):
    """Rows and columns start at 1, and columns count code points."""

    row: int
    column: int


@dataclass(frozen=True)
class Label:
    """A span of a file, its first line's text, and what happens there. The end is exclusive."""

    path: Path
    start: Position
    end: Position
    line: str
    message: str
    #: In a notebook, the cell's number among all cells, from 1. Rows then count within the cell.
    cell: int | None = None
    #: The line of the file itself, which in a notebook is a line of its JSON.
    file_row: int = 1


class Anchor(NamedTuple):
    """What identifies a finding when lines move: the definitions around it, and its statement on one line."""

    scope: str = ""
    statement: str = ""


class CallSite(NamedTuple):
    """A call through which a file shows a bug of another."""

    label: Label
    anchor: Anchor


@dataclass(frozen=True)
class TextEdit:
    """`content` takes the place of a span."""

    path: Path
    cell: int | None
    start: Position
    end: Position
    content: str

    @property
    def sort_key(self) -> tuple[str, int, Position, Position]:
        return str(self.path), self.cell or 0, self.start, self.end


@dataclass(frozen=True, init=False)
class Fix:
    """A repair. It is `safe` only if the program computes the same with it, as in ruff."""

    message: str
    edits: tuple[TextEdit, ...]
    safe: bool

    def __init__(self, message: str, *edits: Iterable[TextEdit], safe: bool = False) -> None:
        distinct = dict.fromkeys(part for edit in edits for part in edit)
        object.__setattr__(self, "message", message)
        object.__setattr__(self, "edits", tuple(sorted(distinct, key=lambda edit: edit.sort_key)))
        object.__setattr__(self, "safe", safe)


@dataclass(frozen=True)
class Finding:
    """One problem in a checked file, with its place and its story."""

    code: str
    name: str
    message: str
    confidence: Confidence
    label: Label
    related: tuple[Label, ...] = ()
    help: str | None = None
    fix: Fix | None = None
    anchor: Anchor = field(default_factory=Anchor)
    #: Whether its rule, or this form of it, is not stable yet.
    preview: bool = False
    #: Where the cause lies in another file than the analysed one: the calls at which the finding can be shown instead.
    calls: tuple[CallSite, ...] = field(default=(), compare=False)
    #: Whether a comment that names no rule silences it, which counts only where the finding is shown there.
    is_silenced_at_cause: bool = field(default=False, compare=False)
    #: Where it is shown at a call: the file and the anchor of its cause, by which a baseline knows it.
    cause: tuple[Path, Anchor] | None = field(default=None, compare=False)
    #: What `verify` would watch. It is worked out only on request.
    claim: Claim | None = field(default=None, compare=False)
    verification: tuple[Verification, ...] = ()

    @property
    def path(self) -> Path:
        return self.label.path

    @property
    def cell(self) -> int | None:
        return self.label.cell

    @property
    def row(self) -> int:
        return self.label.start.row

    @property
    def column(self) -> int:
        return self.label.start.column

    @property
    def sort_key(self) -> tuple[str, int, Position, str, str]:
        return str(self.label.path), self.label.cell or 0, self.label.start, self.code, self.message
