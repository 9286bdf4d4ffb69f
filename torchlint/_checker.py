"""Checks each file under its own settings. The CLI, flake8 and the Python API all come through here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from torchlint._finding import Finding
from torchlint._outcome import Accepted, Outcome
from torchlint._settings.settings import Resolver, Settings


class Checker:
    def __init__(
        self, resolver: Resolver, with_claims: bool = False, noqa: bool = True, with_baseline: bool = True
    ) -> None:
        self._resolver, self._with_claims, self._noqa, self._with_baseline = resolver, with_claims, noqa, with_baseline

    def check(self, files: Iterable[Path], contents: Mapping[Path, str | bytes] | None = None) -> Outcome:
        groups: dict[Settings, list[Path]] = {}
        for path in files:
            groups.setdefault(self._resolver.for_file(path), []).append(path)
        return sum((self._check(paths, settings, contents) for settings, paths in groups.items()), Outcome())

    def _check(self, paths: list[Path], settings: Settings, contents: Mapping[Path, str | bytes] | None) -> Outcome:
        from torchlint._linter import lint  # slow to import, and `--help` does without it

        baseline = settings.baseline if self._with_baseline else None
        confidence = settings.get("min-confidence", "likely")
        outcome = lint(
            paths, settings.rules, confidence, contents, self._with_claims, src=settings.src, noqa=self._noqa
        )
        outcome.findings = [finding for finding in outcome.findings if not settings.ignores(finding)]
        if baseline is not None:
            by_file: dict[Path, list[Finding]] = {path: [] for path in paths}
            for finding in outcome.findings:
                by_file[finding.path].append(finding)
            outcome.findings, ran = [], {rule.code for rule in settings.rules if confidence == "likely"}
            for path, findings in by_file.items():
                new, hidden, unused = baseline.sift(path, findings)
                outcome.findings += new
                outcome.accepted[path] = Accepted(hidden, sum(entry.code in ran for entry in unused))
        return outcome
