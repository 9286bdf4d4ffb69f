"""The output formats."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from torchlint._claim import Verification
from torchlint._finding import Finding, Fix, Label, Position

TAB_WIDTH = 4
VERDICT_COLOURS = {"confirmed": "red", "conditional": "yellow", "refuted": "green"}


def printable(text: str) -> str:
    """Spells out control characters, so that a name or a line of source cannot steer a terminal."""
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)


def display_path(path: Path) -> str:
    here = Path.cwd()
    return printable(str(path.relative_to(here) if path.is_relative_to(here) else path))


def headline(finding: Finding) -> str:
    return printable(finding.message) + (" [likely]" if finding.confidence == "likely" else "")


def _place(label: Label) -> str:
    return f"{display_path(label.path)}:{label.start.row}:{label.start.column}"


def _first_line(finding: Finding) -> str:
    place, code = click.style(f"{_place(finding.label)}:", bold=True), click.style(finding.code, "red", bold=True)
    return f"{place} {code} {headline(finding)}"


def _verdict(entry: Verification) -> str:
    verdict = click.style(entry.verdict, VERDICT_COLOURS.get(entry.verdict), bold=True)
    mode = f" ({entry.mode})" if entry.mode else ""
    return f"{click.style(f'{entry.device}:', bold=True)} {verdict}{mode}: {printable(entry.evidence)}"


def _verdict_in_line(entry: Verification) -> str:
    stand_ins = f" [stand-ins: {printable('; '.join(entry.stand_ins))}]" if entry.stand_ins else ""
    return f" | {_verdict(entry)}{stand_ins}"


def concise(findings: Sequence[Finding]) -> str:
    return "".join(_first_line(f) + "".join(map(_verdict_in_line, f.verification)) + "\n" for f in findings)


def full(findings: Sequence[Finding]) -> str:
    return "".join("\n".join(_frame(finding)) + "\n\n" for finding in findings)


def _shown(source: str) -> str:
    return printable(source.replace("\t", " " * TAB_WIDTH))


def _width(source: str) -> int:
    """The cells that a terminal uses: none for a combining mark, and two for a wide character."""
    spacing = (c for c in _shown(source) if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)


def _frame(finding: Finding) -> Iterator[str]:
    yield _first_line(finding)
    labels = [label for label in (finding.label, *finding.related) if label.line]
    files = list(dict.fromkeys(label.path for label in (finding.label, *labels)))
    margin = max((len(str(label.start.row)) for label in labels), default=1)

    def gutter(row: object = "", mark: str = "|") -> str:
        return click.style(f"{row:>{margin}} {mark}", "blue", bold=True)

    previous: Label | None = None
    for label in sorted(labels, key=lambda label: (files.index(label.path), label.start)):
        if previous is None or label.path != previous.path:
            if label.path != finding.label.path:
                yield f"{gutter(mark='-->')} {_place(label)}"
            yield gutter()
        elif label.start.row > previous.start.row + 1:
            yield click.style("...", "blue", bold=True)
        if previous is None or (label.path, label.start.row) != (previous.path, previous.start.row):
            yield f"{gutter(label.start.row)} {_shown(label.line)}".rstrip()
        start = label.start.column - 1
        end = label.end.column - 1 if label.end.row == label.start.row else len(label.line)
        mark, colour = ("^", "red") if label is finding.label else ("-", "blue")
        underline = f"{mark * max(_width(label.line[start:end]), 1)} {printable(label.message)}".rstrip()
        yield f"{gutter()} {' ' * _width(label.line[:start])}{click.style(underline, colour, bold=True)}"
        previous = label
    if finding.help:
        yield f"{gutter(mark='=')} {click.style('help:', bold=True)} {printable(finding.help)}"
    for entry in finding.verification:
        yield f"{gutter(mark='=')} {_verdict(entry)}"
        for stand_in in entry.stand_ins:
            yield f"{' ' * margin}     stand-in: {printable(stand_in)}"


def _position(position: Position) -> dict[str, int]:
    return {"row": position.row, "column": position.column}


def _fix(fix: Fix) -> dict[str, object]:
    edits = [
        {
            "filename": str(edit.path),
            "cell": edit.cell,
            "content": edit.content,
            "location": _position(edit.start),
            "end_location": _position(edit.end),
        }
        for edit in fix.edits
    ]
    return {"applicability": "safe" if fix.safe else "unsafe", "message": fix.message, "edits": edits}


def as_json(findings: Sequence[Finding]) -> str:
    records = [
        {
            "code": finding.code,
            "name": finding.name,
            "message": finding.message,
            "confidence": finding.confidence,
            "filename": str(finding.label.path),
            "cell": None,
            "location": _position(finding.label.start),
            "end_location": _position(finding.label.end),
            "related": [
                {
                    "filename": str(label.path),
                    "cell": None,
                    "location": _position(label.start),
                    "message": label.message,
                }
                for label in finding.related
            ],
            "help": finding.help,
            "fix": _fix(finding.fix) if finding.fix else None,
            **({"verification": list(map(asdict, finding.verification))} if finding.verification else {}),
        }
        for finding in findings
    ]
    return json.dumps(records, indent=2) + "\n"


FORMATS: dict[str, Callable[[Sequence[Finding]], str]] = {"full": full, "concise": concise, "json": as_json}
