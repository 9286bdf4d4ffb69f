"""The formats for people: `full` and `concise`."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from torchlint._core.finding import Finding, Label
from torchlint._core.plain import headline, place, printable

if TYPE_CHECKING:
    from torchlint._core.claim import Verification

TAB_WIDTH = 4
VERDICT_COLOURS = {"confirmed": "red", "conditional": "yellow", "refuted": "green"}


def _first_line(finding: Finding) -> str:
    where, code = click.style(f"{place(finding.label)}:", bold=True), click.style(finding.code, "red", bold=True)
    return f"{where} {code} {headline(finding)}"


def _verdict(entry: Verification) -> str:
    verdict = click.style(entry.verdict, VERDICT_COLOURS.get(entry.verdict), bold=True)
    mode = f" ({entry.mode})" if entry.mode else ""
    return f"{click.style(f'{entry.device}:', bold=True)} {verdict}{mode}: {printable(entry.evidence)}"


def _to_try(entry: Verification) -> tuple[str, ...]:
    return (f"-- {entry.command_to_try}",) if entry.command_to_try else ()


def verdict_in_line(entry: Verification) -> str:
    lists = {"ran": entry.scripts, "stand-ins": entry.stand_ins, "refused": entry.refused, "try": _to_try(entry)}
    details = "".join(f" [{title}: {printable('; '.join(items))}]" for title, items in lists.items() if items)
    return f" | {_verdict(entry)}{details}"


def concise(findings: Sequence[Finding]) -> str:
    return "".join(_first_line(f) + "".join(map(verdict_in_line, f.verification)) + "\n" for f in findings)


def full(findings: Sequence[Finding]) -> str:
    return "".join("\n".join(_frame(finding)) + "\n\n" for finding in findings)


def _shown(source: str) -> str:
    return printable(source.replace("\t", " " * TAB_WIDTH))


def _width(source: str) -> int:
    """The cells that a terminal uses: none for a combining mark, and two for a wide character."""
    spacing = (c for c in _shown(source) if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)


def _unit(label: Label) -> tuple[Path, int | None]:
    return label.path, label.cell


def _frame(finding: Finding) -> Iterator[str]:
    yield _first_line(finding)
    labels = [label for label in (finding.label, *finding.related) if label.line]
    files = list(dict.fromkeys(_unit(label) for label in (finding.label, *labels)))
    margin = max((len(str(label.start.row)) for label in labels), default=1)

    def gutter(row: object = "", mark: str = "|") -> str:
        return click.style(f"{row:>{margin}} {mark}", "blue", bold=True)

    previous: Label | None = None
    for label in sorted(labels, key=lambda label: (files.index(_unit(label)), label.start)):
        if previous is None or _unit(label) != _unit(previous):
            if _unit(label) != _unit(finding.label):
                yield f"{gutter(mark='-->')} {place(label)}"
            yield gutter()
        elif label.start.row > previous.start.row + 1:
            yield click.style("...", "blue", bold=True)
        if previous is None or (_unit(label), label.start.row) != (_unit(previous), previous.start.row):
            yield f"{gutter(label.start.row)} {_shown(label.line)}".rstrip()
        start = label.start.column - 1
        end = label.end.column - 1 if label.end.row == label.start.row else len(label.line)
        mark, colour = ("^", "red") if label is finding.label else ("-", "blue")
        underline = f"{mark * max(_width(label.line[start:end]), 1)} {printable(label.message)}".rstrip()
        yield f"{gutter()} {' ' * _width(label.line[:start])}{click.style(underline, colour, bold=True)}"
        previous = label
    if finding.help:
        yield f"{gutter(mark='=')} {click.style('help:', bold=True)} {printable(finding.help)}"
    if finding.fix:
        title = "fix:" if finding.fix.safe else "unsafe fix:"
        yield f"{gutter(mark='=')} {click.style(title, bold=True)} {printable(finding.fix.message)}"
    for entry in finding.verification:
        yield f"{gutter(mark='=')} {_verdict(entry)}"
        lists = {"ran": entry.scripts, "stand-in": entry.stand_ins, "refused": entry.refused, "try": _to_try(entry)}
        for title, items in lists.items():
            yield from (f"{' ' * margin}     {title}: {printable(item)}" for item in items)
