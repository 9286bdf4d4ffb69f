"""Checks each file under its own settings. The CLI, flake8 and the Python API all come through here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from torchlint._outcome import Outcome
from torchlint._settings.settings import Resolver, Settings


class Checker:
    def __init__(self, resolver: Resolver, with_claims: bool = False, noqa: bool = True) -> None:
        self._resolver, self._with_claims, self._noqa = resolver, with_claims, noqa

    def check(self, files: Iterable[Path], contents: Mapping[Path, str | bytes] | None = None) -> Outcome:
        from torchlint._linter import lint  # slow to import, and `--help` does without it

        groups: dict[Settings, list[Path]] = {}
        for path in files:
            groups.setdefault(self._resolver.for_file(path), []).append(path)
        total = Outcome()
        for settings, paths in groups.items():
            confidence = settings.get("min-confidence", "likely")
            rules, src = settings.rules, settings.src
            outcome = lint(paths, rules, confidence, contents, self._with_claims, src=src, noqa=self._noqa)
            outcome.findings = [finding for finding in outcome.findings if not settings.ignores(finding)]
            total += outcome
        return total
