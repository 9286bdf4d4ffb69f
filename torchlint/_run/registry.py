"""Loads the installed and the local rules, and picks those that a run asks for."""

from __future__ import annotations

import importlib
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import UnionType

from torchlint._core.errors import UsageError, nearest
from torchlint._core.input_rules import LimitExceeded, LocalRulesNotRun, UnreadableSource, UnusedSuppression
from torchlint._core.paths import relative
from torchlint._core.rule import SCOPES, Rule, matches

ENTRY_POINT_GROUP = "torchlint.rules"
PACK, LOCAL_FILE = "the rule pack", "the rule file"
CODE = re.compile(r"[A-Z]+[0-9]+")
NAME = re.compile(r"[a-z][a-z0-9]*(?:-[a-z0-9]+)*")
#: Tests and probes import pytest and torch, which `check` must do without.
NOT_RULES = re.compile(r"[._].*|conftest|test_.*|.*_test|probes?|.*_probes?")


def load_rules(local_folders: Iterable[Path] = ()) -> list[Rule]:
    """A pack is a module with a `RULES` list of `Rule` subclasses. A local file need not have the list."""
    rules: list[Rule] = [UnreadableSource(), LimitExceeded(), LocalRulesNotRun(), UnusedSuppression()]
    owners = {word: "torchlint" for rule in rules for word in (rule.code, rule.name)}
    for kind, owner, load in _sources(local_folders):
        try:
            # A local `__init__.py` may list the rules of the files beside it.
            known = [type(rule) for rule in rules if kind == LOCAL_FILE]
            loaded = [_instance(rule) for rule in load() if rule not in known]
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}{_row_in(owner, error)}"
            raise UsageError(f"{kind} `{owner}` failed to load: {cause}") from error
        for rule in loaded:
            for word in (rule.code, rule.name):
                if word in owners:
                    raise UsageError(f"{kind} `{owner}` defines `{word}`, which `{owners[word]}` already has")
                owners[word] = owner
            rules.append(rule)
    return sorted(rules, key=lambda rule: rule.code)


def installed_packs() -> list[EntryPoint]:
    """Ours comes first, so that a clash is laid at the other's door."""
    return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda pack: (pack.name != "torchlint", pack.name))


def _sources(local_folders: Iterable[Path]) -> Iterator[tuple[str, str, Callable[[], Iterable[object]]]]:
    for pack in installed_packs():
        yield PACK, pack.name, partial(_in_pack, pack)
    for folder in local_folders:
        files = [f for f in sorted(folder.glob("*.py")) if f.stem == "__init__" or not NOT_RULES.fullmatch(f.stem)]
        for file in files:
            yield LOCAL_FILE, str(relative(file, Path.cwd())), partial(_in_file, file)


def _in_pack(pack: EntryPoint) -> list[object]:
    return list(pack.load().RULES)


def _in_file(file: Path) -> list[object]:
    from torchlint._run.local_packs import package_name

    package = package_name(file.parent)
    module = importlib.import_module(package if file.stem == "__init__" else f"{package}.{file.stem}")
    if hasattr(module, "RULES"):
        return list(module.RULES)
    classes = [each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Rule)]
    own = [each for each in classes if each.__module__ == module.__name__]
    # A class with none of these is a base for others.
    return [each for each in own if hasattr(each, "code") or hasattr(each, "name") or not _is_base(each)]


def _is_base(rule: type[Rule]) -> bool:
    return rule.check is Rule.check or rule.__name__.startswith("_") or bool(rule.__subclasses__())


def _row_in(file: str, error: BaseException) -> str:
    rows = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(file)]
    return f" (line {rows[-1]})" if rows else ""


def _instance(rule: object) -> Rule:
    if not (isinstance(rule, type) and issubclass(rule, Rule)):
        raise TypeError("`RULES` must hold subclasses of `torchlint.api.Rule`")
    if not CODE.fullmatch(str(getattr(rule, "code", ""))):
        raise ValueError(f"`{rule.__name__}` needs a `code` like `ABC123`")
    if not isinstance(name := getattr(rule, "name", None), str) or not NAME.fullmatch(name):
        raise ValueError(f"`{rule.__name__}` needs a `name` like `aliased-snapshot`")
    if rule.scope not in SCOPES:
        raise ValueError(f"the `scope` of `{rule.__name__}` must be one of {', '.join(SCOPES)}")
    if not isinstance(rule.needs, tuple) or not all(isinstance(kind, type | UnionType) for kind in rule.needs):
        raise ValueError(f"the `needs` of `{rule.__name__}` must be a tuple of event types")
    if not isinstance(rule.words, frozenset):
        raise ValueError(f"the `words` of `{rule.__name__}` must be a frozenset of strings")
    return rule()


def find_rule(rules: Sequence[Rule], wanted: str) -> Rule:
    for rule in rules:
        if wanted == rule.name or wanted.upper() == rule.code:
            return rule
    raise _unknown(rules, wanted)


def check_selectors(rules: Sequence[Rule], selectors: Iterable[str]) -> None:
    for selector in selectors:
        if not any(matches(selector, rule.code, rule.name) for rule in rules):
            raise _unknown(rules, selector)


def apply_selectors(
    rules: Sequence[Rule], chosen: Sequence[Rule], wanted: Iterable[str], ignored: Iterable[str]
) -> list[Rule]:
    """As in ruff, the most specific selector decides, and `ignored` wins a tie. `chosen` holds where none applies."""
    votes = [(selector, False) for selector in wanted] + [(selector, True) for selector in ignored]

    def is_off(rule: Rule) -> bool:
        verdicts = [(-1, rule not in chosen)]
        for selector, off in votes:
            if matches(selector, rule.code, rule.name):
                reach = len(rule.code) if selector == rule.name else 0 if selector.upper() == "ALL" else len(selector)
                verdicts.append((reach, off))
        return max(verdicts)[1]

    return [rule for rule in rules if not is_off(rule)]


def _unknown(rules: Sequence[Rule], wanted: str) -> UsageError:
    words = [word for rule in rules for word in (rule.code, rule.name)]
    spelled = wanted.upper() if CODE.fullmatch(wanted.upper()) else wanted
    return UsageError(f"unknown rule `{wanted}`; {nearest(spelled, words, '`torchlint rule` lists them')}")
