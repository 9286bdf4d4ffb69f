"""The one library call behind every driver: from files to findings.

A finding belongs to the file whose code, with what it imports, is enough to show the bug. A cause in
an imported helper is reported at the call, unless the helper's own file shows the bug.
"""

from __future__ import annotations

import gc
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchlint._deep_stack import with_deep_stack
from torchlint._engine.guards import TooComplex
from torchlint._engine.machine import Machine
from torchlint._engine.project import Project, ProjectModule
from torchlint._engine.roots import Roots, Run
from torchlint._facts.places import Located, call_chain, site
from torchlint._facts.trace import Trace
from torchlint._finding import MAX_RELATED, Anchor, Confidence, Finding, Fix, Label
from torchlint._fixing.code import Unfixable
from torchlint._input_rules import LimitExceeded, UnreadableSource
from torchlint._models.library import TorchLibrary
from torchlint._outcome import Effort, Failure, Outcome
from torchlint._rule import Report, Rule
from torchlint._suppression import silences, skips_file
from torchlint._syntax.problems import OverLimit

Site = tuple[ProjectModule, int]


@dataclass(frozen=True)
class _Candidate:
    finding: Finding
    place: Site
    cause: Site
    sites: frozenset[Site]


@dataclass
class _Analysis:
    candidates: dict[tuple[str, Site], _Candidate] = field(default_factory=dict)
    #: The first traceback of each rule that raised.
    crashes: dict[str, str] = field(default_factory=dict)
    effort: Effort = field(default_factory=Effort)

    @contextmanager
    def guarding(self, rule: Rule) -> Iterator[None]:
        try:
            yield
        except (TooComplex, RecursionError):
            raise  # the engine gives the root up
        except BaseException:  # a rule's `sys.exit` must not pass for a clean run
            self.crashes.setdefault(f"{rule.code} ({rule.name})", traceback.format_exc())


def lint(
    paths: Iterable[Path],
    rules: Sequence[Rule],
    min_confidence: Confidence = "likely",
    contents: Mapping[Path, str | bytes] | None = None,
    with_claims: bool = False,
    *,
    src: Sequence[Path] = (),
    noqa: bool = True,
) -> Outcome:
    """Checks files by their absolute paths. `contents` stands in for what is on the disk."""
    linter, outcome = _Linter(Project(src), rules, with_claims, noqa), Outcome()
    for path, content in (contents or {}).items():
        linter.project.module(path, content)
    interrupted = threading.Event()

    def check_all() -> None:
        for path in paths:
            if interrupted.is_set():
                return
            try:
                linter.check(linter.project.module(path), outcome)
            except BaseException:
                outcome.failures.append(Failure(path, None, traceback.format_exc()))
            gc.collect(0)

    try:
        with_deep_stack(check_all)
    finally:
        interrupted.set()
    wanted = [f for f in outcome.findings if min_confidence == "likely" or f.confidence == "certain"]
    outcome.findings = sorted(wanted, key=lambda finding: finding.sort_key)
    outcome.imported = linter.project.imported
    return outcome


def _label(located: Located, message: str) -> Label:
    return located.frame.module.source.label(located.node.id, message)


def _fix(report: Report) -> Fix | None:
    try:
        fix = report.fix() if report.fix else None
    except Unfixable:
        return None
    return fix if fix and fix.edits else None


class _Linter:
    def __init__(self, project: Project, rules: Sequence[Rule], with_claims: bool, noqa: bool) -> None:
        self.project = project
        self._rules, self._with_claims, self._noqa = rules, with_claims, noqa
        self._analyses: dict[ProjectModule, _Analysis] = {}

    def check(self, module: ProjectModule, outcome: Outcome) -> None:
        if skips_file(module.source.text or module.source.remnant):
            return
        outcome.findings += self._problems(module)
        analysis = self._analyse(module)
        kept: dict[object, Finding] = {}
        for candidate in analysis.candidates.values():
            finding, label = candidate.finding, candidate.finding.label
            if not self._belongs_elsewhere(candidate, module) and not self._is_suppressed(candidate):
                kept.setdefault((finding.code, label.cell, label.start, label.end), finding)
        outcome.findings += kept.values()
        outcome.failures += [Failure(module.path, rule, details) for rule, details in analysis.crashes.items()]
        outcome.efforts[module.path] = analysis.effort

    def _problems(self, module: ProjectModule) -> Iterator[Finding]:
        document = module.source.document
        for problem in document.problems:
            rule = LimitExceeded if isinstance(problem, OverLimit) else UnreadableSource
            selected = any(isinstance(each, rule) for each in self._rules)
            if selected and not silences(problem.line, rule.code, rule.name, only_if_named=True, noqa=self._noqa):
                at, cell = problem.position, problem.cell
                label = Label(module.path, at, at, problem.line, "", cell, document.file_row(cell, at.row))
                anchor = Anchor("", " ".join(problem.line.split()))
                yield Finding(rule.code, rule.name, str(problem), "certain", label, help=problem.help, anchor=anchor)

    def _analyse(self, module: ProjectModule) -> _Analysis:
        if module not in self._analyses:
            analysis = _Analysis()

            def inspect(run: Run) -> None:
                trace = Trace(run)
                for rule in self._rules:
                    if rule.plain_methods or not run.is_plain:
                        with analysis.guarding(rule):
                            for report in rule.check(trace):
                                self._consider(rule, report, run, module, analysis)

            machine = Machine(self.project, module, TorchLibrary)
            roots = Roots(machine, inspect, any(rule.plain_methods for rule in self._rules))
            roots.run()
            analysis.effort = Effort(machine.budget.refusals, roots.abandoned)
            self._analyses[module] = analysis
        return self._analyses[module]

    def _consider(self, rule: Rule, report: Report, run: Run, module: ProjectModule, analysis: _Analysis) -> None:
        key = (rule.code, site(report.cause.at))
        known = analysis.candidates.get(key)
        better = known is None or (known.finding.confidence, report.confidence) == ("likely", "certain")
        if not better or (candidate := self._candidate(rule, report, module)) is None:
            return
        finding = candidate.finding
        if self._with_claims:
            from torchlint._verify.claims import claim_of

            finding = replace(finding, claim=claim_of(rule, report, run.kind == "script"))
        with analysis.guarding(rule):  # a fix that raises must not cost the finding
            finding = replace(finding, fix=_fix(report))
        analysis.candidates[key] = replace(candidate, finding=finding)

    @staticmethod
    def _candidate(rule: Rule, report: Report, module: ProjectModule) -> _Candidate | None:
        notes = [report.cause, *report.story]
        here = ((note, place) for note in notes for place in call_chain(note.at) if place.frame.module is module)
        note, place = next(here, (None, None))
        if note is None or place is None:
            return None
        if report.confidence not in ("certain", "likely"):
            raise ValueError(f"a report's confidence must be 'certain' or 'likely', not {report.confidence!r}")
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
            anchor=module.source.anchor(place.node.id),
        )
        return _Candidate(finding, site(place), site(report.cause.at), frozenset(site(n.at) for n in notes))

    def _belongs_elsewhere(self, candidate: _Candidate, module: ProjectModule) -> bool:
        helpers = {helper for helper, _ in candidate.sites if helper is not module}
        return any(
            own.finding.code == candidate.finding.code and own.cause == candidate.cause and own.cause[0] is not module
            for helper in helpers
            for own in self._analyse(helper).candidates.values()
        )

    def _is_suppressed(self, candidate: _Candidate) -> bool:
        code, name = candidate.finding.code, candidate.finding.name
        for (module, node), only_if_named in ((candidate.place, False), (candidate.cause, True)):
            start, end = module.source.span(node)
            comments = (module.source.comments.get(row, "") for row in range(start.row, end.row + 1))
            if any(silences(comment, code, name, only_if_named, self._noqa) for comment in comments):
                return True
        return False
