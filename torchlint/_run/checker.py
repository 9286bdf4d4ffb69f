"""Checks each file under its own settings. The CLI, flake8 and the Python API all come through here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from os.path import dirname
from pathlib import Path
from typing import TYPE_CHECKING

from torchlint._core.input_rules import UnusedSuppression
from torchlint._core.outcome import Coverage, Outcome
from torchlint._core.paths import real
from torchlint._judge.suppression import silences
from torchlint._project.disk import CONTENT, YAML, Disk
from torchlint._run import broken
from torchlint._run.entry_points import EntryPoints
from torchlint._run.request import Options, Request, Result
from torchlint._run.settings.consent import not_run
from torchlint._run.settings.pins import Pins
from torchlint._run.settings.settings import Resolver, Settings
from torchlint._run.showing import Showing
from torchlint._run.unused import UnusedSuppressions

if TYPE_CHECKING:
    from torchlint._run.linter import Linter
    from torchlint._syntax.source import Store

Contents = Mapping[Path, str | bytes]
#: Is told how many files have been analysed, and how many need it.
Progress = Callable[[int, int], None]


@dataclass
class _Group:
    """The files that share their settings and their pins of torch."""

    settings: Settings
    request: Request
    paths: list[Path] = field(default_factory=list)
    results: dict[Path, Result] = field(default_factory=dict)

    @property
    def pending(self) -> list[Path]:
        return [path for path in self.paths if path not in self.results]


@dataclass(frozen=True)
class Analysed:
    """The results of the checked files, and of the entry points that were followed for them."""

    checked: list[Path]
    results: dict[Path, Result]

    def imports_of(self, path: Path) -> list[Path]:
        """The other source files that the analysis of a file read."""
        read = (file for kind, file, _ in self.results[path].observed if kind == CONTENT)
        return [Path(file) for file in read if file != str(path) and not file.endswith(YAML)]

    def is_whole(self, path: Path) -> bool:
        result = self.results.get(path)
        return (
            result is not None
            and result.coverage is Coverage.WHOLE
            and not (result.failures or result.effort.roots_given_up)
        )


@dataclass
class Checker:
    resolver: Resolver
    options: Options = field(default_factory=Options)
    with_baseline: bool = True
    jobs: int = 1
    #: Whether findings and the IR may come from the cache. Code is never edited or run on the cache's word.
    reports_only: bool = True
    #: Tells whether an imported file cannot be parsed. The language server asks its buffers.
    is_broken: Callable[[Path], bool] = broken.is_broken
    #: The linter that was used last, so that a series of calls parses what its files import once.
    _latest: tuple[tuple[Request, Store | None], Linter] | None = field(default=None, init=False)

    @cached_property
    def entry_points(self) -> EntryPoints:
        return EntryPoints(self.resolver)

    def analyse(
        self,
        files: Sequence[Path],
        contents: Contents | None = None,
        progress: Progress | None = None,
        searched: Sequence[Path] = (),
    ) -> Analysed:
        """`contents` stands in for what is on the disk. `files` has all that lie in the `searched` folders."""
        entries = (EntryPoints(self.resolver, contents) if contents else self.entry_points).of(files, searched)
        return Analysed([*files], self.results([*dict.fromkeys((*files, *entries))], contents, progress))

    def analyse_again(self, earlier: Analysed, files: Iterable[Path], contents: Contents) -> Analysed:
        """After an edit: the files, and those that showed a bug whose story leads through one of them."""
        wanted = set(files)
        edited = set(map(real, wanted))
        for path, result in earlier.results.items():
            if any(label.path in wanted for finding in result.findings for label in (finding.label, *finding.related)):
                wanted.add(path)
            if any(real(need.path) in edited for need in result.suppressions.needs):  # the comment may have moved
                wanted.add(path)
        return Analysed(earlier.checked, earlier.results | self.results(sorted(wanted), contents))

    def results(
        self,
        files: Iterable[Path],
        contents: Contents | None = None,
        progress: Progress | None = None,
        disk: Disk | None = None,
    ) -> dict[Path, Result]:
        """The calls of one run may share a `disk`, so that the cache's check reads each file once."""
        groups, disk = self._groups(files), disk or Disk()
        cached = [(group, cache) for group in groups if not contents and (cache := group.settings.cache)]
        for group, cache in cached:
            kept = cache.results(group.request, group.paths, disk).items()
            group.results = {path: result for path, result in kept if self.reports_only or not result.may_lead_to_edits}
        stale = [group.pending for group, _ in cached]
        for group, cache in cached if self.reports_only else ():
            group.results |= cache.spared_results(group.request, group.pending, disk)
        if any(group.pending for group in groups):
            self._analyse(groups, contents or {}, progress)
        for (group, cache), paths in zip(cached, stale, strict=True):
            cache.keep(group.request, {path: group.results[path] for path in paths})
        return {path: group.results[path] for group in groups for path in group.paths}

    def check_settings(self, files: Iterable[Path]) -> Outcome:
        """What there is to report of the settings that the files are checked under. No baseline hides that."""
        findings = []
        for settings in self.resolver.used_by(files):
            if (layer := settings.withheld_rules) is not None:
                finding = not_run(layer)
                is_silenced = silences(finding.label.line, finding.code, finding.name, True, self.options.noqa)
                if settings.reports(finding.path, finding.code) and not is_silenced:
                    findings.append(finding)
        return Outcome([*dict.fromkeys(findings)])

    def would_show(self, analysed: Analysed, path: Path, code: str) -> bool:
        """Whether any finding of a rule in a file would be in the outcome, so that the lack of one means something."""
        settings = self.resolver.for_file(path)
        if not (analysed.is_whole(path) and settings.shows_likely and settings.reports(path, code)):
            return False
        if code == UnusedSuppression.code and not UnusedSuppressions(self, analysed).are_all_judged(path):
            return False
        return all(map(analysed.is_whole, self.entry_points.importers(path)))

    def request_for(self, path: Path) -> Request:
        """All that decides a file's result, but for the files that it reads."""
        return self._groups([path])[0].request

    def options_for(self, path: Path) -> Options:
        settings, pins = self.resolver.for_file(path), self.resolver.torch_pins(path)
        return self.options._replace(
            src=(*settings.src,), preview=settings.preview, named=settings.named_codes, pins=pins
        )

    def _groups(self, files: Iterable[Path]) -> list[_Group]:
        groups: dict[tuple[Settings, Pins], _Group] = {}
        for _, neighbours in groupby(files, key=dirname):
            path, *others = neighbours
            settings, _ = key = self.resolver.for_file(path), self.resolver.torch_pins(path)
            if key not in groups:
                codes = [rule.code for rule in settings.rules]
                groups[key] = _Group(settings, Request((*codes,), (*settings.local_rules,), self.options_for(path)))
            groups[key].paths += (path, *others)
        return [*groups.values()]

    def _analyse(self, groups: list[_Group], contents: Contents, progress: Progress | None) -> None:
        owners = {(group.request, path): group for group in groups for path in group.pending}
        finished = 0

        def done(request: Request, path: Path, result: Result) -> None:
            nonlocal finished
            owners[request, path].results[path] = result
            finished += 1
            if progress is not None:
                progress(finished, len(owners))

        if not contents and self.jobs > 1 and len(owners) > 1:
            from torchlint._run.workers import Pool, Task, workers_worth_starting

            tasks = [Task(request, path, self._store(group)) for (request, path), group in owners.items()]
            if (workers := workers_worth_starting(tasks, self.jobs)) > 1:
                Pool(tasks, workers).run(done)
                return
        for group in groups:
            if pending := group.pending:
                self._linter(group, contents).check_each(pending, partial(done, group.request))

    def _store(self, group: _Group) -> Store | None:
        cache = group.settings.cache
        return cache.lowered if cache and self.reports_only else None

    def _linter(self, group: _Group, contents: Contents) -> Linter:
        from torchlint._run.linter import Linter  # slow to import, and a warm run does without it
        from torchlint._syntax.source import Source

        store = self._store(group)
        if not contents and self._latest is not None and self._latest[0] == (group.request, store):
            return self._latest[1]
        rules = [rule for rule in group.settings.loaded_rules if rule.code in group.request.codes]
        linter = Linter(rules, group.request.options, contents, partial(Source, store=store))
        self._latest = None if contents else ((group.request, store), linter)
        return linter

    def outcome(self, analysed: Analysed) -> Outcome:
        """What the user is shown."""
        results = analysed.results
        skipped = {path for path in analysed.checked if results[path].coverage is Coverage.SKIPPED}
        showing = Showing(self.resolver, {*analysed.checked} - skipped, self.with_baseline)
        found, unused = {path: result.findings for path, result in results.items()}, UnusedSuppressions(self, analysed)
        found |= {path: [*found[path], *unused.of(path)] for path in analysed.checked}
        outcome = Outcome(showing.findings(found))
        outcome.failures = [failure for result in results.values() for failure in result.failures]
        for path in analysed.checked:
            result = results[path]
            has_crashed = result.failures and result.coverage is Coverage.WHOLE
            outcome.coverage[path] = Coverage.PART if has_crashed else result.coverage
            outcome.efforts[path] = result.effort
            outcome.stale_entries += sum(self.would_show(analysed, path, entry.code) for entry in showing.unused(path))
        outcome.accepted = showing.accepted
        return Outcome() + outcome
