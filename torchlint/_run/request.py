"""What a file is checked with, and what comes of it. Both are plain data, for the cache and for workers."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from torchlint._core.finding import Finding
from torchlint._core.outcome import Coverage, Effort, Failure
from torchlint._judge.needs import Suppressions
from torchlint._project.disk import Observed
from torchlint._run.settings.pins import Pins


class Options(NamedTuple):
    #: Further folders that imports may start from.
    src: tuple[Path, ...] = ()
    noqa: bool = True
    #: Whether each finding says what `verify` would watch.
    with_claims: bool = False
    #: Whether code that no rule can report in is passed over. Findings are the same either way.
    skipping: bool = True
    preview: bool = False
    #: The codes of the rules that were selected by their own code or name, and so report all that they find.
    named: tuple[str, ...] = ()
    #: What the project asks of torch, which decides the target version.
    pins: Pins = ()


class Request(NamedTuple):
    codes: tuple[str, ...]
    local_rules: tuple[Path, ...]
    options: Options


class Result(NamedTuple):
    findings: list[Finding]
    failures: list[Failure]
    effort: Effort
    observed: Observed
    coverage: Coverage
    suppressions: Suppressions = Suppressions()
    #: For each file of which it used only some definitions, their names.
    names_used: Mapping[str, str] = {}

    @property
    def may_lead_to_edits(self) -> bool:
        return bool(self.findings or self.suppressions.comments)

    @classmethod
    def failed(cls, path: Path, account: str) -> Result:
        return cls([], [Failure(path, None, account)], Effort(), {}, Coverage.NONE)
