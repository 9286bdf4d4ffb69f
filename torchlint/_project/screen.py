"""Tells from text alone that a file cannot hold a PyTorch bug, so that it need not be parsed with libcst.

Roles come from use, so a file can hold a bug without the word `torch`. But some cue, such as `.backward` or
`.weight`, must stand in the file or in one that its imports can reach. Every guess here errs towards reaching more.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from torchlint._core.outcome import Coverage
from torchlint._project.modules import Project, ProjectModule
from torchlint._syntax.document import open_document
from torchlint._syntax.encoding import is_notebook
from torchlint._syntax.limits import check_limits
from torchlint._syntax.parser import python_error
from torchlint._syntax.problems import Unreadable

#: Past this many modules, the search would cost more than it saves.
MAX_REACHED = 64
#: Most files have a cue among their imports, which is found without decoding all of the text.
HEAD_BYTES = 2_000
#: A star import may bring `nn` or `F`, and an edited path or a name in a string may lead anywhere.
_OPEN_ENDED = re.compile(r"\bimport\s*\*|\bsys\s*\.\s*path\b|import_module|hydra|pydoc")
_FROM = re.compile(r"\bfrom\b([\w. \t\f]*?)\bimport\b")
_IMPORT = re.compile(r"(?:^|[;:])[ \t\f]*import\b([\w., \t\f]*)", re.MULTILINE)
_WORD = re.compile(r"\w+")


class _Quiet(NamedTuple):
    """A module without a cue."""

    text: str
    words: frozenset[str]
    imports: list[tuple[str, int]]


class Screen:
    def __init__(self, project: Project, cues: re.Pattern[str]) -> None:
        self._project, self._cues = project, cues
        self._modules: dict[ProjectModule, _Quiet | None] = {}

    def clears(self, module: ProjectModule) -> bool:
        """False too for a file that may not parse, which must get its TL901."""
        own = self._quiet(module)
        return own is not None and self._reaches_no_cue(module) and _parses(own.text)

    def clears_test(self, module: ProjectModule, words: re.Pattern[str]) -> bool:
        """Whether a file lies among tests, and has none of the words that matter there."""
        text = _text(module) if self._project.is_among_tests(module.folder) else None
        return text is not None and not words.search(_joined(text)) and _parses(text)

    def _reaches_no_cue(self, start: ProjectModule) -> bool:
        project, reached, new = self._project, {start}, [start]
        words: set[str] = set()
        while new:
            found: list[ProjectModule | None] = []
            for module in new:
                quiet = self._quiet(module)
                if quiet is None or len(reached) > MAX_REACHED:
                    return False
                words |= quiet.words
                found += (project.resolve(module, dotted, level) for dotted, level in quiet.imports)
            # A submodule is reached as an attribute too, by any module that gets hold of its package.
            for package in (module for module in reached if module.is_package):
                found += (project.submodule(package, n) for n in project.disk.modules(package.folder) if n in words)
            new = [module for module in dict.fromkeys(found) if module is not None and module not in reached]
            reached.update(new)
        return True

    def _quiet(self, module: ProjectModule) -> _Quiet | None:
        module.use_all_of_it()
        if module not in self._modules:
            self._modules[module] = _read(module, self._cues)
        return self._modules[module]


def _parses(text: str) -> bool:
    try:
        check_limits(text)
    except Unreadable:
        return False
    return python_error(text) is None


def _text(module: ProjectModule) -> str | None:
    content = module.content
    if isinstance(content, Unreadable) or is_notebook(module.path):
        return None
    try:
        document = open_document(module.path, content)
    except Unreadable:
        return None
    return document.text if document.coverage is Coverage.WHOLE else None


def _joined(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\\\n", " ")


def _read(module: ProjectModule, cues: re.Pattern[str]) -> _Quiet | None:
    if isinstance(module.content, bytes) and cues.search(module.content[:HEAD_BYTES].decode("latin-1")):
        return None
    text = _text(module)
    if text is None:
        return None
    if cues.search(joined := _joined(text)) or _OPEN_ENDED.search(joined):
        return None
    return _Quiet(text, frozenset(_WORD.findall(joined)), [*dict.fromkeys(imports_in(joined))])


def imports_in(text: str) -> Iterator[tuple[str, int]]:
    text = "\n".join([line for line in text.split("\n") if "import" in line])  # the patterns are slow on the rest
    for source in _FROM.findall(text):
        dotted = "".join(source.split())
        yield dotted.lstrip("."), len(dotted) - len(dotted.lstrip("."))
    for listed in _IMPORT.findall(text):
        for entry in listed.split(","):
            dotted = "".join(re.split(r"\bas\b", entry)[0].split())
            yield from ((dotted, 0), (dotted.partition(".")[0], 0))
