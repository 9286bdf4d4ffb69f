"""Finds what a project's packaging files ask of torch. It runs none of them, and passes over what it cannot read.

Pins stay text here, and go into the cache's key as that. `_run/target.py` works out what they allow.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from torchlint._core.paths import absolute, is_file, real
from torchlint._core.torch_version import TorchVersion
from torchlint._run.settings.toml import parse_toml

MAX_BYTES = 1_000_000
MAX_INCLUDED = 50
_TOP_MARKS = (".git", ".hg")
_PIN_FILE = re.compile(
    r"pyproject\.toml|setup\.(?:py|cfg)|.*(?:requirements?|constraints).*\.(?:txt|in)|(?:.*env.*|conda.*)\.ya?ml",
    re.IGNORECASE,
)
#: Such a file serves a test of the oldest release that is supported.
_OF_THE_OLDEST = re.compile(r"(?<![a-z])(?:min|minimum|oldest|lowest)(?![a-z])", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(\S.*)")
_WHEEL = re.compile(r"(?:^|[/\\])torch-(\d+\.\d+)[^/\\\s]*\.whl")
#: As pip and conda write it, with a list's dash, a channel or extras. Markers and options are cut off before.
_REQUIREMENT = re.compile(r"(?:-\s*)?(?:[\w-]+::)?(?:py)?torch\s*(?:\[[^\]]*\]\s*)?((?:[<>=!~(@]|(?<=\s)\d).*)?", re.I)
_QUOTED = re.compile(r"""(["'])(torch\s*[<>=!~\[].*?)\1""")
#: conda's `=1.4`, which a build may follow, and the bare `1.4.0` of `pip list` and `conda list`.
_PREFIX = re.compile(r"(?:=\s*)?(\d+(?:\.\d+)?)")
_POETRY_RANGE = re.compile(r"([~^])\s*(\d+)(\.\d+)?\S*")


class Requirement(NamedTuple):
    #: Such as ">=1.8,<2". It may be junk.
    specifier: str
    #: Whether it holds only under a marker, or in an extra or a group.
    is_optional: bool = False


#: For each file that names torch, its requirements and those of the files that it includes.
Pins = tuple[tuple[Requirement, ...], ...]


def pinned_to(version: TorchVersion) -> Pins:
    return ((Requirement(f"=={version}.*"),),)


class PinFinder:
    def __init__(self) -> None:
        self._by_folder: dict[Path, Pins] = {}
        self._home = Path(os.path.expanduser("~"))  # noqa: PTH111 (`Path.home` raises for a user who has none)

    def pins(self, folder: Path) -> Pins:
        """Those of the nearest folder that has any, up to the repository's top."""
        if folder in self._by_folder:
            return self._by_folder[folder]
        passed: list[Path] = []
        found: Pins = ()
        for each in (folder, *folder.parents):
            if each == self._home and passed:  # what lies about there is of no project
                break
            if each in self._by_folder:
                found = self._by_folder[each]
                break
            passed.append(each)
            names = _listing(each)
            found = tuple(pins for file in _pin_files(each, names) if (pins := tuple(_requirements_of(file))))
            if found or any(mark in names for mark in _TOP_MARKS):
                break
        self._by_folder.update(dict.fromkeys(passed, found))
        return found


def pin_files_in(folder: Path) -> list[Path]:
    return _pin_files(folder, _listing(folder))


def _listing(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return os.listdir(folder)  # noqa: PTH208 (twice as fast)
    return []


def _pin_files(folder: Path, names: list[str]) -> list[Path]:
    files = [folder / name for name in names if _PIN_FILE.fullmatch(name)]
    if "requirements" in names:
        listed = folder / "requirements"
        files += [listed / name for name in _listing(listed) if name.endswith((".txt", ".in"))]
    return sorted(file for file in files if not _OF_THE_OLDEST.search(file.name))


def _text(file: Path) -> str:
    """PowerShell writes UTF-16. A pipe has no size, nor has a file of the kernel's, and reading one may never end."""
    with suppress(OSError, ValueError):
        if is_file(file) and 0 < file.stat().st_size <= MAX_BYTES:
            data = file.read_bytes()
            is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return ""


def _lines(file: Path) -> list[str]:
    lines = (_COMMENT.sub("", line).rstrip() for line in _text(file).splitlines())
    return [line.strip() for line in "\n".join(lines).replace("\\\n", " ").split("\n")]


def _requirements_of(file: Path) -> Iterator[Requirement]:
    if file.name == "pyproject.toml":
        return _in_pyproject(_text(file))
    if file.name == "setup.py":  # the code decides which of its strings count
        quoted = (match[2] for line in _lines(file) for match in _QUOTED.finditer(line))
        return (found for line in quoted for found in _in_line(line, is_optional=True))
    return _in_list(file)


def _in_list(start: Path) -> Iterator[Requirement]:
    files, seen = [start], {real(start)}
    for file in files:
        for line in _lines(file):
            if not (include := _INCLUDE.fullmatch(line.removeprefix("- "))):
                yield from _in_line(line, is_optional=start.name == "setup.cfg")
            elif len(files) < MAX_INCLUDED and is_file(named := absolute(file.parent / include[1].strip("'\""))):
                files += [named] if real(named) not in seen else []
                seen.add(real(named))


def _in_line(line: str, is_optional: bool = False) -> Iterator[Requirement]:
    wanted, _, marker = line.partition(";")
    is_optional = is_optional or bool(marker.strip())
    if wheel := _WHEEL.search(wanted):
        yield Requirement(f"=={wheel[1]}.*", is_optional)
    elif match := _REQUIREMENT.fullmatch(wanted.partition(" -")[0].strip()):
        specifier = (match[1] or "").strip("() ")
        yield Requirement(f"=={prefix[1]}.*" if (prefix := _PREFIX.match(specifier)) else specifier, is_optional)


def _in_pyproject(text: str) -> Iterator[Requirement]:
    try:
        content = parse_toml(text) if "torch" in text.lower() else {}
    except (ValueError, RecursionError):
        return
    project, poetry = _table(content, "project"), _table(content, "tool", "poetry")
    groups = [*_table(project, "optional-dependencies").values(), *_table(content, "dependency-groups").values()]
    for position, listed in enumerate([project.get("dependencies"), *groups]):
        for line in listed if isinstance(listed, list) else ():
            yield from _in_line(line, is_optional=position > 0) if isinstance(line, str) else ()
    holders = [poetry, *_table(poetry, "group").values()]
    for position, holder in enumerate(holders):
        wanted = _table(holder, "dependencies").get("torch", [])
        for choice in wanted if isinstance(wanted, list) else [wanted]:
            yield from _in_poetry(choice, is_optional=position > 0 or isinstance(wanted, list))


def _in_poetry(wanted: object, is_optional: bool) -> Iterator[Requirement]:
    if isinstance(wanted, dict):
        if isinstance(url := wanted.get("url"), str):
            yield from _in_line(url, is_optional)
        wanted = wanted.get("version")
    choices = [each.strip() for each in wanted.split("||")] if isinstance(wanted, str) else []
    for choice in choices:
        if match := _POETRY_RANGE.fullmatch(choice):
            sign, major, minor = match.groups("")
            choice = f"=={major}{minor}.*" if sign == "~" or major == "0" else f">={major}{minor},=={major}.*"
        yield from _in_line(f"torch {choice.lstrip('*')}", is_optional or len(choices) > 1)


def _table(content: object, *keys: str) -> dict[str, Any]:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content if isinstance(content, dict) else {}
