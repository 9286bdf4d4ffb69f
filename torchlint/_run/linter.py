"""Checks one file after another in this process.

A file's result does not depend on which other files are checked, or in which order. It holds each bug that the file's
code shows, with what it imports, at the line to change. `_judge/placement.py` decides where the user sees it.
"""

from __future__ import annotations

import re
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from torchlint._core.deep_stack import with_deep_stack
from torchlint._core.finding import Anchor, CallSite, Finding, Label
from torchlint._core.garbage import garbage
from torchlint._core.input_rules import InputRule, LimitExceeded, UnreadableSource, UnusedSuppression
from torchlint._core.outcome import Coverage, Effort, Failure, Outcome
from torchlint._core.rule import SCOPES, Report, Rule, RuleScope
from torchlint._engine.budget import GUARD_WORK
from torchlint._engine.guards import TooComplex, meter
from torchlint._engine.machine import Machine
from torchlint._engine.roots import Omission, Roots, Run
from torchlint._facts.mentions import mentions_in, run_of
from torchlint._facts.places import site
from torchlint._facts.trace import Trace, take_apart
from torchlint._judge.candidates import Candidate, Site, candidate_of, fix_of, place_in
from torchlint._judge.gate import judge
from torchlint._judge.needs import Suppressions, comments_with_lists, may_name_a_rule, needs_at
from torchlint._judge.placement import placed
from torchlint._judge.suppression import silences, skips_file
from torchlint._models.cues import CUES
from torchlint._models.library import TorchLibrary
from torchlint._project.disk import Question
from torchlint._project.modules import Parse, Project, ProjectModule
from torchlint._project.screen import Screen
from torchlint._run.request import Options, Result
from torchlint._run.target import target_of
from torchlint._syntax import ir
from torchlint._syntax.problems import OverLimit, Unreadable
from torchlint._syntax.source import Source

#: Once this many nodes of the IR are held, all files are dropped, and read again as they are needed.
MAX_HELD_NODES = 1_500_000


@dataclass
class _Analysis:
    candidates: dict[tuple[str, Site], Candidate] = field(default_factory=dict)
    #: Where a comment would hide a report that the gate let through, in preview or not: the rule and the place.
    silenceable: set[tuple[str, str, Site]] = field(default_factory=set)
    #: The first traceback of each rule that raised.
    crashes: dict[str, str] = field(default_factory=dict)
    effort: Effort = field(default_factory=Effort)
    #: The roots that train and were not analysed in full.
    incomplete: list[ir.Node] = field(default_factory=list)
    omissions: dict[ir.Node, Omission] = field(default_factory=dict)
    asked: set[Question] = field(default_factory=set)
    coverage: Coverage = Coverage.WHOLE

    def guarded(self, rule: Rule, work: Callable[[], object]) -> None:
        try:
            work()
        except (TooComplex, RecursionError):
            raise  # a limit, and no fault of the rule's
        except BaseException:  # a rule's `sys.exit` must not pass for a clean run
            self.crashes.setdefault(f"{rule.code} ({rule.name})", traceback.format_exc())


def lint(
    paths: Iterable[Path],
    rules: Sequence[Rule],
    contents: Mapping[Path, str | bytes] | None = None,
    with_claims: bool = False,
    preview: bool = False,
) -> Outcome:
    """Checks files by their absolute paths, with no settings, cache or workers."""
    results: dict[Path, Result] = {}
    Linter(rules, Options(with_claims=with_claims, preview=preview), contents).check_each(paths, results.__setitem__)
    findings = placed(
        (finding for result in results.values() for finding in result.findings), lambda finding: finding.path in results
    )
    return Outcome() + Outcome(findings, [failure for result in results.values() for failure in result.failures])


class Linter:
    def __init__(
        self,
        rules: Sequence[Rule],
        options: Options,
        contents: Mapping[Path, str | bytes] | None = None,
        parse: Parse = Source,
    ) -> None:
        """`contents` stands in for what is on the disk."""
        self._rules, self._options, self._contents = rules, options, contents or {}
        self._parse = parse
        self._analysing = [rule for rule in rules if not isinstance(rule, InputRule) and not rule.words]
        self._reading = [rule for rule in rules if rule.words]
        self._words = frozenset().union(*(rule.words for rule in self._reading))
        self._selections: dict[tuple[frozenset[type], bool, bool], list[Rule]] = {}
        self._torch = target_of(options.pins)
        scopes = (rule.scope for rule in self._analysing)
        self._scope: RuleScope = min(scopes, key=SCOPES.index, default="training") if options.skipping else "everything"
        self._passes_over_tests = options.skipping and not any(map(self._checks_tests, self._analysing))
        in_tests = TorchLibrary.weight_words.sources.union(*(r.words for r in self._reading if self._checks_tests(r)))
        self._test_words = re.compile("|".join(map(re.escape, in_tests)))
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._project = Project(self._options.src, self._contents, self._torch, parse=self._parse)
        self._screen = Screen(self._project, CUES)
        self._analyses: dict[ProjectModule, _Analysis] = {}

    def check_each(self, paths: Iterable[Path], done: Callable[[Path, Result], None]) -> None:
        interrupted = threading.Event()

        def check_all() -> None:
            for path in paths:
                result = self.check(path)
                if interrupted.is_set():
                    return
                done(path, result)
            garbage.before_the_host_resumes()

        try:
            with_deep_stack(check_all)
        finally:
            interrupted.set()

    def check(self, path: Path) -> Result:
        """It needs `with_deep_stack`, which leaves the collecting of garbage to it."""
        if is_full := self._project.held_nodes > MAX_HELD_NODES:
            self._start_afresh()
        garbage.collect_after_a_file(in_full=is_full)
        disk = self._project.disk
        try:
            with disk.recording(counts=False) as asked:
                module = self._project.begin(path)
                findings, analysis = self._findings(module)
                suppressions = self._suppressions(module, analysis)
        except BaseException:
            return Result.failed(path, traceback.format_exc())
        failures = [Failure(path, rule, details) for rule, details in analysis.crashes.items()]
        findings.sort(key=lambda finding: finding.sort_key)
        observed, names_used = disk.observed(asked), disk.names_used(asked)
        return Result(findings, failures, analysis.effort, observed, analysis.coverage, suppressions, names_used)

    def _findings(self, module: ProjectModule) -> tuple[list[Finding], _Analysis]:
        if self._is_cleared(module):
            return [], _Analysis()
        source = module.source
        garbage.pass_over()  # a syntax tree is large, and has no cycles
        if skips_file(source.text or source.remnant):
            return [], _Analysis(coverage=Coverage.SKIPPED)
        analysis = self._analyse(module)
        analysis.coverage = Coverage.PART if analysis.incomplete else module.source.document.coverage
        sightings = (self._sighting(candidate, module) for candidate in analysis.candidates.values())
        return [*self._problems(module), *self._given_up(module, analysis), *filter(None, sightings)], analysis

    def _suppressions(self, module: ProjectModule, analysis: _Analysis) -> Suppressions:
        needs = {
            need
            for code, name, (home, node) in analysis.silenceable
            for need in needs_at(home.source, node, code, name)
        }
        found = Suppressions(needs=tuple(sorted(needs, key=str)))
        is_wanted = analysis.coverage is not Coverage.SKIPPED and any(
            isinstance(r, UnusedSuppression) for r in self._rules
        )
        if not is_wanted or isinstance(module.content, Unreadable) or not may_name_a_rule(module.content, self._rules):
            return found
        holding_back = (rule.code for rule in self._rules if module.is_test and not self._checks_tests(rule))
        return found._replace(comments=(*comments_with_lists(module.source),), holding_back=(*holding_back,))

    def _sighting(self, candidate: Candidate, module: ProjectModule) -> Finding | None:
        finding, (home, _) = candidate.finding, candidate.cause
        if any(self._is_silenced(finding, call) for call in candidate.calls):
            return None
        if home is module:
            return finding
        if self._is_silenced(finding, candidate.cause, only_if_named=True):
            return None
        is_silenced = self._is_silenced(finding, candidate.cause)
        calls = () if self._needs_no_caller(candidate, module) else candidate.calls
        sites = (
            CallSite(module.source.label(node, "through this call"), module.source.anchor(node)) for _, node in calls
        )
        return replace(finding, calls=tuple(sites), is_silenced_at_cause=is_silenced)

    def _given_up(self, module: ProjectModule, analysis: _Analysis) -> Iterator[Finding]:
        for root in (
            dict.fromkeys(analysis.incomplete) if any(isinstance(r, LimitExceeded) for r in self._rules) else ()
        ):
            what = f"`{root.name}`" if isinstance(root, ir.FunctionDef | ir.ClassDef) else "this script"
            node = root.body[-1].id if isinstance(root, ir.Module) else root.id
            message = f"{what} trains, and is too large or has too many conditions to be analysed in full"
            help_ = "move a part of it into a function of its own, which is then analysed by itself"
            label, anchor = module.source.label(node, ""), module.source.anchor(node)
            finding = Finding(
                LimitExceeded.code, LimitExceeded.name, message, "certain", label, (), help_, anchor=anchor
            )
            if not self._is_silenced(finding, (module, node), only_if_named=True):
                yield finding

    def _is_cleared(self, module: ProjectModule) -> bool:
        disk = self._project.disk
        with disk.recording(counts=False) as asked:
            is_cleared = (self._passes_over_tests and self._screen.clears_test(module, self._test_words)) or (
                self._scope != "everything" and self._screen.clears(module)
            )
        disk.asked.update(asked if is_cleared else ())
        return is_cleared

    def _problems(self, module: ProjectModule) -> Iterator[Finding]:
        document = module.source.document
        for problem in document.problems:
            rule = LimitExceeded if isinstance(problem, OverLimit) else UnreadableSource
            selected = any(isinstance(each, rule) for each in self._rules)
            if selected and not silences(
                problem.line, rule.code, rule.name, only_if_named=True, noqa=self._options.noqa
            ):
                at, cell = problem.position, problem.cell
                label = Label(module.path, at, at, problem.line, "", cell, document.file_row(cell, at.row))
                anchor = Anchor("", " ".join(problem.line.split()))
                yield Finding(rule.code, rule.name, str(problem), "certain", label, help=problem.help, anchor=anchor)

    def _analyse(self, module: ProjectModule) -> _Analysis:
        disk = self._project.disk
        if module not in self._analyses:
            analysis = _Analysis()
            with disk.recording() as analysis.asked:
                machine = Machine(self._project, module, TorchLibrary, self._options.skipping)
                only_keepers = self._passes_over_tests and module.is_test
                roots = Roots(machine, partial(self._inspect, module, analysis), self._scope, only_keepers)
                roots.run()
                mentions = mentions_in(module, self._words)
                for rule in self._reading if mentions else ():
                    self._apply([rule], Trace(run_of(mentions, rule.words)), module, analysis)
            machine.remains.take_apart()
            analysis.effort = Effort(machine.budget.refusals, roots.abandoned)
            analysis.omissions = roots.omissions
            analysis.incomplete = [] if module.is_test else roots.incomplete
            self._analyses[module] = analysis
        disk.asked |= self._analyses[module].asked
        return self._analyses[module]

    def _inspect(self, module: ProjectModule, analysis: _Analysis, run: Run) -> None:
        trace = Trace(run)
        self._apply(self._rules_for(trace.kinds, run.is_plain, module.is_test), trace, module, analysis)
        take_apart(trace)

    def _apply(self, rules: Iterable[Rule], trace: Trace, module: ProjectModule, analysis: _Analysis) -> None:
        def apply(rule: Rule) -> None:
            for report in rule.check(trace):
                self._consider(rule, report, trace, module, analysis)

        given_up = False
        for rule in rules:
            meter.limit = meter.work + GUARD_WORK  # its own, so that no rule's findings depend on the others
            try:
                analysis.guarded(rule, partial(apply, rule))
            except (TooComplex, RecursionError):
                given_up = True
        if given_up:
            raise TooComplex

    def _rules_for(self, kinds: frozenset[type], is_plain: bool, is_test: bool) -> list[Rule]:
        """Those that can report on a trace. Thousands of traces have a few dozen sets of kinds among them."""
        if (key := (kinds, is_plain, is_test)) not in self._selections:
            rules = [rule for rule in self._analysing if not is_plain or rule.scope != "training"]
            if self._options.skipping:
                rules = [rule for rule in rules if rule.needs_are_met_by(kinds)]
                rules = [rule for rule in rules if not is_test or rule.may_defeat_tests or self._checks_tests(rule)]
            self._selections[key] = rules
        return self._selections[key]

    def _checks_tests(self, rule: Rule) -> bool:
        return rule.checks_tests or rule.code in self._options.named

    def _consider(self, rule: Rule, report: Report, trace: Trace, module: ProjectModule, analysis: _Analysis) -> None:
        key, place = (rule.code, site(report.cause.at)), place_in(report, module)
        known = analysis.candidates.get(key)
        if place is None or (module.is_test and not (report.defeats_a_test or self._checks_tests(rule))):
            return
        if known and place in known.calls and (known.finding.preview, known.finding.confidence) == (False, "certain"):
            return
        verdict = judge(trace, report)
        if verdict is not None and verdict.confidence == "likely" and module.is_test and not self._checks_tests(rule):
            verdict = verdict._replace(is_preview=True)  # a test often asserts just what the report assumes away
        if verdict is not None:
            analysis.silenceable.update((rule.code, rule.name, at) for at in (key[1], place))
        if verdict is None or (verdict.is_preview and not (self._options.preview or rule.code in self._options.named)):
            return
        calls = tuple(dict.fromkeys((*known.calls, place))) if known else (place,)
        if known and (known.finding.preview, known.finding.confidence) <= (
            rule.preview or verdict.is_preview,
            verdict.confidence,
        ):
            analysis.candidates[key] = replace(known, calls=calls)
            return
        candidate = replace(candidate_of(rule, report, verdict, place), calls=calls)
        finding = candidate.finding
        if self._options.with_claims:
            from torchlint._judge.claims import claim_of

            finding = replace(finding, claim=claim_of(rule, report, trace.kind == "script", trace.assumption))

        def add_fix() -> None:
            analysis.candidates[key] = replace(candidate, finding=replace(finding, fix=fix_of(report)))

        analysis.candidates[key] = replace(candidate, finding=finding)
        if trace.assumption is None:  # an edit would change the runs of the other classes too
            analysis.guarded(rule, add_fix)  # a fix that raises must not cost the finding

    def _needs_no_caller(self, candidate: Candidate, module: ProjectModule) -> bool:
        """Whether an imported file shows the bug by itself, so that it is none of this file's business."""
        key = (candidate.finding.code, candidate.cause)
        return any(key in self._analyse(helper).candidates for helper in candidate.modules - {module})

    def _is_silenced(self, finding: Finding, at: Site, only_if_named: bool = False) -> bool:
        comments = at[0].source.comments_for(at[1]).values()
        return any(
            silences(comment, finding.code, finding.name, only_if_named, self._options.noqa) for comment in comments
        )
