"""What is kept between runs. Whatever is wrong with the cache costs time, and changes no result.

A result is kept with the questions that its analysis asked of the disk, and is used only if each still gets the same
answer, or if the files that differ are edited only where it did not look. The files of a folder ask much the same, so
they share one entry for each request.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchlint._core.paths import is_file
from torchlint._core.rule import Rule
from torchlint._project.disk import CONTENT, Disk, Observed, Question
from torchlint._run.cache.build import own_fingerprint, rules_fingerprint
from torchlint._run.cache.folder import MALFORMED, Folder
from torchlint._run.cache.records import (
    Records,
    decode_records,
    decode_result,
    decode_rules,
    encode_records,
    encode_result,
    encode_rules,
)
from torchlint._run.request import Request, Result

if TYPE_CHECKING:
    from torchlint._run.cache.edited import EditedFiles
    from torchlint._run.cache.lowered import Lowered

DEFAULT_FOLDER = ".torchlint_cache"
FOLDER_VARIABLE = "TORCHLINT_CACHE_DIR"
#: Up to this many results get an entry each. flake8's processes bring a file and its entry points at a time, and would
#: write a folder's entry again for each, and over one another's.
FEW_RESULTS = 4


def _by_folder(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    found: dict[Path, list[Path]] = {}
    for path in paths:
        found.setdefault(path.parent, []).append(path)
    return found


class Cache:
    def __init__(self, folder: Path, local_rules: Iterable[Path], is_sealed: bool) -> None:
        self._folder, self._local_rules = Folder(folder, is_sealed), tuple(local_rules)
        self._shared: dict[tuple[Request, Path], Records] = {}
        self._is_pruned = False

    @cached_property
    def _own_build(self) -> str:
        return own_fingerprint()

    @cached_property
    def _build(self) -> str:
        return self._own_build + rules_fingerprint(self._local_rules)

    @cached_property
    def lowered(self) -> Lowered:
        from torchlint._run.cache.lowered import Lowered  # a warm run does without the IR

        return Lowered(self._folder, self._own_build)

    @cached_property
    def _edited(self) -> EditedFiles:
        from torchlint._run.cache.edited import EditedFiles

        return EditedFiles(self.lowered)

    def rules(self, load: Callable[[], list[Rule]]) -> list[Rule]:
        """The rules' codes, names and explanations. Importing the rules would take longer than a warm run."""
        key = ("rules", self._local_rules)
        with suppress(*MALFORMED):
            return decode_rules(self._folder.read(key, self._build))
        rules = load()
        self._folder.write(key, self._build, encode_rules(rules))
        return rules

    def results(self, request: Request, paths: Iterable[Path], disk: Disk) -> dict[Path, Result]:
        """Those that still hold."""
        found = {}
        for path in paths:
            for observed, record in self._records_of(request, path):
                with suppress(*MALFORMED):
                    if observed and disk.still_holds(observed):
                        found[path] = decode_result(record, path, request, observed)
                        break
        return found

    def spared_results(self, request: Request, paths: Iterable[Path], disk: Disk) -> dict[Path, Result]:
        """Those that hold although files that they read have been edited, with the answers of today."""
        found = {}
        for path in paths:
            for observed, record in self._records_of(request, path):
                with suppress(*MALFORMED):
                    result = decode_result(record, path, request, observed)
                    changed = {q: now for q, answer in observed.items() if (now := disk.answer(q)) != answer}
                    if changed and self._is_spared(result, changed):
                        found[path] = result._replace(observed=observed | changed)
                        break
        return found

    def _is_spared(self, result: Result, changed: Observed) -> bool:
        def is_spared_by(question: Question) -> bool:
            file = question[1]
            return self._edited.spares(file, result.observed[question], changed[question], result.names_used[file])

        are_edits = all(kind == CONTENT and file in result.names_used for kind, file, _ in changed)
        return are_edits and all(map(is_spared_by, changed))

    def keep(self, request: Request, results: Mapping[Path, Result]) -> None:
        new = {path: (r.observed, encode_result(r)) for path, r in results.items() if not r.failures}
        if len(new) <= FEW_RESULTS:
            for path, record in new.items():
                self._write(request, path, {path.name: record})
        else:
            for folder, files in _by_folder(new).items():
                records = {name: old for name, old in self._read(request, folder).items() if is_file(folder / name)}
                self._shared[request, folder] = records = records | {path.name: new[path] for path in files}
                self._write(request, folder, records)
        if results and not self._is_pruned:
            self._folder.prune()
            self._is_pruned = True

    def _records_of(self, request: Request, path: Path) -> Iterator[tuple[Observed, Any]]:
        """From its folder's entry, and then from its own."""
        key = (request, path.parent)
        if (shared := self._shared.get(key)) is None:
            shared = self._shared[key] = self._read(*key)
        if path.name in shared:
            yield shared[path.name]
        yield from self._read(request, path).values()

    def _read(self, request: Request, place: Path) -> Records:
        with suppress(*MALFORMED):
            return decode_records(self._folder.read(_key(request, place), self._build))
        return {}

    def _write(self, request: Request, place: Path, records: Records) -> None:
        self._folder.write(_key(request, place), self._build, encode_records(records))


def _key(request: Request, place: Path) -> object:
    return place, request._replace(options=request.options._replace(with_claims=False))
