"""The one library call behind every driver: from files to findings.

A finding belongs to the file whose code, with what it imports, is enough to show the bug. A cause in
an imported helper is reported at the call, unless the helper's own file shows the bug.
"""

from __future__ import annotations

import gc
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchlint._engine.machine import Machine
from torchlint._engine.project import Project, ProjectModule
from torchlint._engine.roots import Roots, Run
from torchlint._facts.places import Located, call_chain, site
from torchlint._facts.trace import Trace
from torchlint._finding import MAX_RELATED, Confidence, Finding, Label
from torchlint._models.library import TorchLibrary
from torchlint._registry import UnreadableSource
from torchlint._rule import Report, Rule
from torchlint._suppression import SKIP_FILE, silences
from torchlint._verify.claims import claim_of

RECURSION_LIMIT = 30_000
STACK_BYTES = 255 * 1024 * 1024  # just under what Windows allows

Site = tuple[ProjectModule, int]


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    #: For each file whose check failed inside torchlint or a rule, the traceback.
    internal_errors: dict[Path, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Candidate:
    finding: Finding
    cause: Site
    cause_label: Label
    sites: frozenset[Site]


def lint(
    paths: Iterable[Path],
    rules: Sequence[Rule],
    min_confidence: Confidence = "likely",
    contents: Mapping[Path, str | bytes] | None = None,
    with_claims: bool = False,
) -> Outcome:
    """Checks files by their absolute paths. `contents` stands in for what is on the disk."""
    linter, outcome = _Linter(rules, with_claims), Outcome()
    for path, content in (contents or {}).items():
        linter.project.module(path, content)

    def check_all() -> None:
        for path in paths:
            try:
                outcome.findings += linter.findings(linter.project.module(path))
            except BaseException:  # a rule's `sys.exit` must not pass for a clean run
                outcome.internal_errors[path] = traceback.format_exc()
            gc.collect(0)

    _with_deep_stack(check_all)
    wanted = [f for f in outcome.findings if min_confidence == "likely" or f.confidence == "certain"]
    outcome.findings = sorted(wanted, key=lambda finding: finding.sort_key)
    return outcome


def _with_deep_stack(work: Callable[[], None]) -> None:
    """Long sums and `elif` ladders nest deeply. The collector is held back, as it slows parsing by half."""
    limit, size, collecting = sys.getrecursionlimit(), threading.stack_size(STACK_BYTES), gc.isenabled()
    sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
    gc.disable()
    try:
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join()
    finally:
        threading.stack_size(size)
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()


def _label(located: Located, message: str) -> Label:
    source = located.frame.module.source
    start, end = source.span(located.node.id)
    return Label(source.path, start, end, source.lines[start.row - 1], message)


class _Linter:
    def __init__(self, rules: Sequence[Rule], with_claims: bool = False) -> None:
        self.project = Project()
        self._rules = rules
        self._with_claims = with_claims
        self._candidates: dict[ProjectModule, list[_Candidate]] = {}

    def findings(self, module: ProjectModule) -> list[Finding]:
        source = module.source
        if module.error is not None:
            return self._unreadable(module)
        if SKIP_FILE.search(source.text) and any(map(SKIP_FILE.search, source.comments.values())):
            return []
        kept: dict[object, Finding] = {}
        for candidate in self._analyse(module):
            finding = candidate.finding
            if not self._belongs_elsewhere(candidate, module) and not self._is_suppressed(candidate, module):
                kept.setdefault((finding.code, finding.label.start, finding.label.end), finding)
        return list(kept.values())

    def _unreadable(self, module: ProjectModule) -> list[Finding]:
        error, rule = module.error, UnreadableSource
        if error is None or not any(isinstance(selected, rule) for selected in self._rules):
            return []
        label = Label(module.path, error.position, error.position, error.line, "")
        return [Finding(rule.code, rule.name, str(error), "certain", label)]

    def _analyse(self, module: ProjectModule) -> list[_Candidate]:
        if module not in self._candidates:
            found: dict[tuple[str, Site], _Candidate] = {}

            def inspect(run: Run) -> None:
                trace = Trace(run)
                for rule in self._rules:
                    for report in rule.check(trace) if rule.plain_methods or not run.is_plain else ():
                        key = (rule.code, site(report.cause.at))
                        known = found.get(key)
                        better = known is None or (known.finding.confidence, report.confidence) == ("likely", "certain")
                        if better and (candidate := self._candidate(rule, report, module)) is not None:
                            found[key] = self._with_claim(candidate, rule, report, run)

            with_plain = any(rule.plain_methods for rule in self._rules)
            Roots(Machine(self.project, module, TorchLibrary), inspect, with_plain).run()
            self._candidates[module] = list(found.values())
        return self._candidates[module]

    def _with_claim(self, candidate: _Candidate, rule: Rule, report: Report, run: Run) -> _Candidate:
        if not self._with_claims:
            return candidate
        claim = claim_of(rule, report, run.kind == "script")
        return replace(candidate, finding=replace(candidate.finding, claim=claim))

    @staticmethod
    def _candidate(rule: Rule, report: Report, module: ProjectModule) -> _Candidate | None:
        notes = [report.cause, *report.story]
        here = ((note, place) for note in notes for place in call_chain(note.at) if place.frame.module is module)
        note, place = next(here, (None, None))
        if note is None or place is None:
            return None
        direct = site(place) == site(note.at)
        label = _label(place, note.message if direct else "through this call")
        story = report.story if any(site(n.at) == site(report.cause.at) for n in report.story) else notes
        related: dict[Site, Label] = {}
        for step in story:
            related.setdefault(site(step.at), _label(step.at, step.message))
        if direct and note is report.cause:
            del related[site(place)]
        finding = Finding(
            rule.code,
            rule.name,
            report.message,
            report.confidence,
            label,
            (*related.values(),)[:MAX_RELATED],
            report.help,
        )
        cause = report.cause.at
        return _Candidate(finding, site(cause), _label(cause, ""), frozenset(site(n.at) for n in notes))

    def _belongs_elsewhere(self, candidate: _Candidate, module: ProjectModule) -> bool:
        helpers = {helper for helper, _ in candidate.sites if helper is not module}
        return any(
            own.finding.code == candidate.finding.code and own.cause == candidate.cause and own.cause[0] is not module
            for helper in helpers
            for own in self._analyse(helper)
        )

    @staticmethod
    def _is_suppressed(candidate: _Candidate, module: ProjectModule) -> bool:
        finding = candidate.finding
        spots = ((module, finding.label, False), (candidate.cause[0], candidate.cause_label, True))
        return any(
            silences(owner.source.comments.get(row, ""), finding.code, finding.name, only_if_named)
            for owner, label, only_if_named in spots
            for row in range(label.start.row, label.end.row + 1)
        )
