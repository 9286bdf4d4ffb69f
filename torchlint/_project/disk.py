"""All that an analysis learns from the file system, as questions and answers.

A result holds for as long as each question that it asked gets the same answer, which is what the cache
checks. A `Disk` answers a question once, so a file that is saved during a run is seen in one state.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path

from torchlint._core.paths import is_file
from torchlint._syntax.encoding import read_bytes, size_limit
from torchlint._syntax.problems import Unreadable

#: What is asked, of which path, and for `HAS` of which name in that folder.
Question = tuple[str, str, str]
CONTENT, HAS, IS_FILE, IS_FILLED, MODULES = "content", "has", "is file", "is filled", "modules"
CONFIGS = "configs"
#: These have no answer. They note how much of a module is used: all of it, or only some names, with spaces between.
ALL_OF_IT, NAMES = "all of it", "names"
YAML = (".yaml", ".yml")
Observed = dict[Question, str]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Disk:
    def __init__(self) -> None:
        #: The questions of the innermost `recording`.
        self.asked: set[Question] = set()
        self._answers: Observed = {}
        self._listings: dict[str, frozenset[str]] = {}

    @contextmanager
    def recording(self, counts: bool = True) -> Iterator[set[Question]]:
        """Collects the questions asked inside. If they `count`, the recording around it gets them too."""
        outer, self.asked = self.asked, set()
        try:
            yield self.asked
        finally:
            outer.update(self.asked if counts else ())
            self.asked = outer

    def observed(self, questions: set[Question]) -> Observed:
        """Leaves out the files that were found but never read."""
        return {question: self._answers[question] for question in sorted(questions & self._answers.keys())}

    def names_used(self, questions: set[Question]) -> dict[str, str]:
        """For each file that was read but not used as a whole, the names that were looked up, with spaces between."""
        used = {path: set[str]() for kind, path, _ in questions & self._answers.keys() if kind == CONTENT}
        for kind, path, names in questions:
            if kind == ALL_OF_IT:
                used.pop(path, None)
            elif kind == NAMES and path in used:
                used[path].update(names.split())
        return {path: " ".join(sorted(names)) for path, names in used.items()}

    def has(self, folder: Path, name: str) -> bool:
        return bool(self._ask((HAS, str(folder), name)))

    def is_file(self, path: Path) -> bool:
        return bool(self._ask((IS_FILE, str(path), "")))

    def is_filled(self, folder: Path) -> bool:
        return bool(self._ask((IS_FILLED, str(folder), "")))

    def modules(self, folder: Path) -> list[str]:
        """The names in a folder that an import could mean."""
        return self._ask((MODULES, str(folder), "")).split()

    def configs(self, folder: Path) -> list[str]:
        """The names in a folder of YAML files, and of what may be folders."""
        return [*filter(None, self._ask((CONFIGS, str(folder), "")).split("/"))]

    def may_read(self, path: Path) -> None:
        self.asked.add((CONTENT, str(path), ""))

    def read(self, path: str | Path) -> bytes | Unreadable:
        """Call it once for each file."""
        try:
            data = read_bytes(path, size_limit(path))
        except Unreadable as problem:
            self._answers[CONTENT, str(path), ""] = str(problem)
            return problem.with_traceback(None)
        self._answers[CONTENT, str(path), ""] = digest(data)
        return data

    def answer(self, question: Question) -> str:
        if question not in self._answers:
            self._answers[question] = self._look_up(question)
        return self._answers[question]

    def still_holds(self, observed: Observed) -> bool:
        """Whether each question gets the same answer now. Most have been asked for another file."""
        unconfirmed = filterfalse(self._answers.items().__contains__, observed.items())
        return all(self.answer(question) == answer for question, answer in unconfirmed)

    def _ask(self, question: Question) -> str:
        self.asked.add(question)
        return self.answer(question)

    def _look_up(self, question: Question) -> str:
        kind, path, name = question
        if kind == HAS:
            return "yes" if name in self._listing(path) else ""
        if kind == IS_FILLED:
            return "yes" if self._listing(path) else ""
        if kind == MODULES:
            stems = {entry.removesuffix(".py") for entry in self._listing(path)} - {"__pycache__"}
            return " ".join(sorted(filter(str.isidentifier, stems)))
        if kind == CONFIGS:
            return "/".join(sorted(e for e in self._listing(path) if "." not in e or e.endswith(YAML)))
        if not is_file(path):
            return ""  # reading a pipe would never end
        if kind == IS_FILE:
            return "yes"
        self.read(path)
        return self._answers.get(question, "")

    def _listing(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset(os.listdir(folder))  # noqa: PTH208 (twice as fast)
            except (OSError, ValueError):
                self._listings[folder] = frozenset()
        return self._listings[folder]
