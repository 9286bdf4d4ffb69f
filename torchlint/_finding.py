"""What a check returns: plain data, shared by every driver and output format."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from torchlint._claim import Claim, Verification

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


@dataclass(frozen=True)
class Finding:
    code: str
    name: str
    message: str
    confidence: Confidence
    label: Label
    related: tuple[Label, ...] = ()
    help: str | None = None
    #: What `verify` would watch. It is worked out only on request.
    claim: Claim | None = field(default=None, compare=False)
    verification: tuple[Verification, ...] = ()

    @property
    def sort_key(self) -> tuple[str, Position, str, str]:
        return str(self.label.path), self.label.start, self.code, self.message
