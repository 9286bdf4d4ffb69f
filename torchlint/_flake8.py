"""The flake8 plugin. flake8 owns selection and output; the findings are those of `torchlint check`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from functools import cache
from typing import Protocol

from torchlint._discovery import absolute
from torchlint._linter import lint
from torchlint._output import headline
from torchlint._registry import UsageError, load_rules, matches
from torchlint._rule import Rule


class _OptionManager(Protocol):
    def extend_default_select(self, error_codes: list[str]) -> None: ...


@cache
def _installed() -> list[Rule]:
    try:
        return load_rules()
    except UsageError as error:
        raise SystemExit(f"torchlint: {error}") from error


class Plugin:
    def __init__(self, tree: object, filename: str, lines: list[str], options: Namespace) -> None:
        # Asking for `tree` is what makes flake8 call a plugin once for each file.
        self._path = absolute(filename)
        self._text = "".join(lines)
        named = [*(options.select or ()), *(options.extend_select or ())]
        self._rules = [r for r in _installed() if r.default or any(matches(word, r.code, r.name) for word in named)]

    @staticmethod
    def add_options(manager: _OptionManager) -> None:
        """By default flake8 shows only the entry point's prefix, which would hide the codes of other packs."""
        manager.extend_default_select([rule.code for rule in _installed() if rule.default])

    def run(self) -> Iterator[tuple[int, int, str, type]]:
        outcome = lint([self._path], self._rules, contents={self._path: self._text})
        for details in outcome.internal_errors.values():
            raise RuntimeError(f"internal error in torchlint while checking {self._path}\n{details}")
        for finding in outcome.findings:
            start = finding.label.start
            yield start.row, start.column - 1, f"{finding.code} {headline(finding)}", type(self)
