"""The flake8 plugin. flake8 owns selection and output; the findings are those of `torchlint check`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from torchlint import __version__
from torchlint._discovery import absolute
from torchlint._output import headline
from torchlint._registry import load_rules, select_rules
from torchlint._rule import Rule


@cache
def _rules() -> list[Rule]:
    return select_rules(load_rules())


class Plugin:
    name = "torchlint"
    version = __version__

    def __init__(self, tree: object, filename: str, lines: list[str]) -> None:
        # Asking for `tree` is what makes flake8 call a plugin once for each file.
        self._path = absolute(filename)
        self._text = "".join(lines)

    def run(self) -> Iterator[tuple[int, int, str, type]]:
        from torchlint._linter import lint

        outcome = lint([self._path], _rules(), contents={self._path: self._text})
        for details in outcome.internal_errors.values():
            raise RuntimeError(f"internal error in torchlint while checking {self._path}\n{details}")
        for finding in outcome.findings:
            start = finding.label.start
            yield start.row, start.column - 1, f"{finding.code} {headline(finding)}", type(self)
