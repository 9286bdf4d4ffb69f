"""A linter that also puts into words what it does with one file. The analysis is that of `check`."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchlint._core.deep_stack import with_deep_stack
from torchlint._core.outcome import Coverage
from torchlint._core.plain import display_path
from torchlint._core.rule import Report, Rule
from torchlint._engine.budget import DEEP, GUARD_WORK
from torchlint._engine.events import Event
from torchlint._engine.guards import TooComplex, meter
from torchlint._engine.losses import InformationLoss, LossKind
from torchlint._engine.roots import Omission, Run
from torchlint._facts.places import site
from torchlint._facts.trace import Trace
from torchlint._judge.candidates import place_in
from torchlint._judge.gate import Withdrawal, weigh
from torchlint._judge.suppression import silences
from torchlint._project.modules import ProjectModule
from torchlint._run.checker import Analysed
from torchlint._run.linter import Linter, _Analysis
from torchlint._run.request import Options, Result
from torchlint._run.tracing.listing import Line, listing
from torchlint._run.tracing.words import Words, place, place_of, quoted
from torchlint._syntax import ir

_OMISSIONS = {
    Omission.LOOK_ALIKE: "the file imports a framework that only looks like PyTorch, so nothing in it is analysed",
    Omission.TEST: "skipped: in a test file, only code that puts a weight aside is run, unless a rule is named",
    Omission.PLAIN: "skipped: it is a plain method, which lies outside the `scope` of every rule that runs",
    Omission.NO_EVENTS: "run, and gave no event",
    Omission.GIVEN_UP: "given up: its conditions or its nesting outgrew the limit, in the analysis or in a rule",
}
_SKIPPED_FILES = {
    Coverage.SKIPPED: "The file says `torchlint: skip-file`.",
    Coverage.NOT_PYTHON: "The notebook is not in Python.",
    Coverage.PART: "Some of the file's Python was not analysed.",
}
_SCREENED = (
    "The file was skipped: neither it nor a file that it can import has a word that the models know, such as `torch` "
    "or `.backward`. `--no-skipping` traces it all the same."
)
_SCREENED_TEST = "The file was skipped: it is a test that names no weight. Select a rule by its code to run it there."


@dataclass
class Section:
    title: str
    #: The function, method or class that it is about, as in `Trainer.fit`.
    name: str
    remarks: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    #: What became of each report of a rule.
    reports: list[Line] = field(default_factory=list)


class Tracer(Linter):
    def __init__(
        self,
        rules: Sequence[Rule],
        options: Options,
        contents: Mapping[Path, str | bytes],
        kinds: Collection[str],
        show: Callable[[Section], None],
    ) -> None:
        """`show` gets each root as it ends. `kinds` are the names of the types of event to list, if not all."""
        super().__init__(rules, options, contents)
        self._kinds, self._show = kinds, show
        self._run: Run | None = None
        self._reports: list[tuple[Rule, Report]] = []
        #: The events and losses of the latest constructor, with which the trace of each of its methods starts.
        self._constructed: set[Event | InformationLoss] = set()
        self._listed: set[ir.Node] = set()
        self._inlined: set[ir.Node] = set()
        #: Why all or some of the file was not analysed.
        self.remarks: list[str] = []
        #: The definitions that gave no trace of their own, each with its name and the reason.
        self.omitted: list[tuple[str, Line]] = []

    def trace(self, path: Path) -> Result:
        def work() -> Result:
            result, module = self.check(path), self._project.module(path)
            if module in self._analyses:
                self.omitted = [*self._omitted(module, self._analyses[module])]
                self.remarks += self._about_imports(module, result)
            elif result.coverage is Coverage.WHOLE:
                self.remarks.append(_SCREENED_TEST if self._passes_over_tests and module.is_test else _SCREENED)
            self.remarks += filter(None, [_SKIPPED_FILES.get(result.coverage)])
            return result

        return with_deep_stack(work)

    def _inspect(self, module: ProjectModule, analysis: _Analysis, run: Run) -> None:
        self._run = run
        try:
            super()._inspect(module, analysis, run)
        finally:
            self._run = None

    def _apply(self, rules: Iterable[Rule], trace: Trace, module: ProjectModule, analysis: _Analysis) -> None:
        rules, self._reports = [*rules], []
        try:
            super()._apply(rules, trace, module, analysis)
        finally:
            if module.path == self._project.checked and trace.of(Event):
                work, limit, meter.limit = meter.work, meter.limit, math.inf
                self._show(self._section(rules, trace, module))
                meter.work, meter.limit = work, limit  # the roots that follow must have the budget that `check` gives

    def _consider(self, rule: Rule, report: Report, trace: Trace, module: ProjectModule, analysis: _Analysis) -> None:
        super()._consider(rule, report, trace, module, analysis)
        self._reports.append((rule, report))

    def _section(self, rules: Sequence[Rule], trace: Trace, module: ProjectModule) -> Section:
        run, events, losses = self._run, trace.of(Event), trace.losses.all
        section = Section("the names of torch in the source", "") if run is None else self._heading(run, module)
        section.remarks.append(f"It is given to {', '.join(rule.code for rule in rules) or 'no rule'}.")
        if run is not None and run.kind == "method" and isinstance(run.root, ir.ClassDef):
            self._constructed = {*events, *losses}
        elif not self._constructed.isdisjoint(events):
            section.remarks.append(
                "It starts with the constructor's events that outlast it, which are not listed again."
            )
            events = [event for event in events if event not in self._constructed]
            losses = [loss for loss in losses if loss not in self._constructed]
        self._inlined.update(f.function.node for e in trace.of(Event) for f in e.frame.stack() if f.function)
        section.lines = [*listing(Words(trace.of(Event)), events, losses, self._kinds)]
        fates = (
            Line(place(report.cause.at), 0, f"{rule.code} {self._fate(rule, report, trace, module)}: {report.message}")
            for rule, report in self._reports
        )
        section.reports = [*dict.fromkeys(fates)]
        return section

    def _heading(self, run: Run, module: ProjectModule) -> Section:
        root = run.root
        if not isinstance(root, ir.FunctionDef | ir.ClassDef):
            section = Section("script", "<module>")
        else:
            is_own = root in module.source.module.functions or isinstance(root, ir.ClassDef)
            name = _qualified(module, root) if is_own else root.name
            kind = "constructor of" if isinstance(root, ir.ClassDef) else run.kind
            where = f"at {place_of(module, root)}" if is_own else "which is inherited"
            section = Section(f"{'hooks of' if run.kind == 'hooks' else kind} `{name}`, {where}", name)
        if root in self._listed and not run.assumption:
            section.remarks.append("This is a further look at it.")
        if root is not None:
            self._listed.add(root)
        if isinstance(root, ir.ClassDef) and run.kind == "method":
            self._listed.update(each for each in root.body if getattr(each, "name", None) == "__init__")
        if run.depth is not DEEP and any(loss.kind is LossKind.REFUSED_CALL for loss in run.losses):
            section.remarks.append("No training turned up in it, so it got a brief look, which follows few calls.")
        if run.assumption:
            section.remarks.append(f"It holds if {run.assumption}.")
        return section

    def _fate(self, rule: Rule, report: Report, trace: Trace, module: ProjectModule) -> str:
        """Follows `Linter._consider`."""
        if (call := place_in(report, module)) is None:
            return "is dropped, as no part of its story leads through this file"
        is_held_in_tests = module.is_test and not self._checks_tests(rule)
        if is_held_in_tests and not report.defeats_a_test:
            return "is held back in a test file, unless the rule is named"
        meter.limit = meter.work + GUARD_WORK
        try:
            verdict = weigh(trace, report)
        except TooComplex:
            return "is too complex to explain"
        finally:
            meter.limit = math.inf
        if isinstance(verdict, Withdrawal):
            loss = verdict.loss
            by = "" if loss is None else f" ({loss.kind.value} at {place(loss)}, {quoted(loss)})"
            return f"is withdrawn, as {verdict.reason}{by}"
        is_preview = verdict.is_preview or (is_held_in_tests and verdict.confidence == "likely")
        if is_preview and not (self._options.preview or rule.code in self._options.named):
            return "is held back for `--preview`"
        for (home, node), only_if_named in ((call, False), (site(report.cause.at), True)):
            comments = home.source.comments_for(node).values()
            if any(silences(comment, rule.code, rule.name, only_if_named) for comment in comments):
                return "is silenced by a comment"
        return f"passes as {verdict.confidence}"

    def _omitted(self, module: ProjectModule, analysis: _Analysis) -> Iterator[tuple[str, Line]]:
        tree, omissions = module.source.module, analysis.omissions
        if tree in omissions:
            yield "<module>", Line("", 0, f"the script: {_OMISSIONS[omissions[tree]]}")
            if omissions[tree] is Omission.LOOK_ALIKE:
                return
        classes = [node for node in omissions if isinstance(node, ir.ClassDef)]
        functions = [node for node in tree.functions if node.name.isidentifier()]
        definitions: list[ir.FunctionDef | ir.ClassDef] = [*classes, *functions]
        for node in sorted(definitions, key=lambda node: module.source.span(node.id)):
            if node in omissions and (node not in self._listed or omissions[node] is Omission.GIVEN_UP):
                why = _OMISSIONS[omissions[node]]
            elif node in self._listed:
                continue
            elif node in self._inlined:
                why = "run only where it is called"
            else:
                why = "not run by itself, and no call of it gave an event"
            name = _qualified(module, node)
            yield name, Line(place_of(module, node), 0, f"`{name}`: {why}")

    def _about_imports(self, module: ProjectModule, result: Result) -> Iterator[str]:
        for path in Analysed([module.path], {module.path: result}).imports_of(module.path):
            imported = self._project.module(path)
            if imported.is_parsed and imported.source.document.problems:
                yield f"{display_path(path)} is imported, and is out of sight: {imported.source.document.problems[0]}"


def _qualified(module: ProjectModule, node: ir.FunctionDef | ir.ClassDef) -> str:
    return module.source.anchor(node.id).scope
