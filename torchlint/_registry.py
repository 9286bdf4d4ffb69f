"""Loads the installed rule packs, and picks the rules that a run asks for."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import EntryPoint, entry_points

from torchlint._input_rules import InputRule, LimitExceeded, UnreadableSource
from torchlint._rule import Rule

ENTRY_POINT_GROUP = "torchlint.rules"
CODE = re.compile(r"[A-Z]+[0-9]+")
NAME = re.compile(r"[a-z][a-z0-9]*(?:-[a-z0-9]+)*")


class UsageError(Exception):
    """The user asked for something that cannot be done."""


def load_rules() -> list[Rule]:
    """A pack is a module with a `RULES` list of `Rule` subclasses."""
    rules: list[Rule] = [UnreadableSource(), LimitExceeded()]
    owners = {word: "torchlint" for rule in rules for word in (rule.code, rule.name)}
    # Ours come first, so that a clash is laid at the other pack's door.
    for pack in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda pack: (pack.name != "torchlint", pack.name)):
        for rule in _load_pack(pack):
            for word in (rule.code, rule.name):
                if word in owners:
                    raise UsageError(
                        f"the rule pack `{pack.name}` defines `{word}`, which `{owners[word]}` already has"
                    )
                owners[word] = pack.name
            rules.append(rule)
    return sorted(rules, key=lambda rule: rule.code)


def _load_pack(pack: EntryPoint) -> list[Rule]:
    try:
        return [_instance(rule) for rule in pack.load().RULES]
    except Exception as error:
        raise UsageError(f"the rule pack `{pack.name}` failed to load: {type(error).__name__}: {error}") from error


def _instance(rule: object) -> Rule:
    if not (isinstance(rule, type) and issubclass(rule, Rule)):
        raise TypeError("`RULES` must hold subclasses of `torchlint.api.Rule`")
    if not CODE.fullmatch(getattr(rule, "code", "")):
        raise ValueError(f"`{rule.__name__}` needs a `code` like `ABC123`")
    if not NAME.fullmatch(getattr(rule, "name", "")):
        raise ValueError(f"`{rule.__name__}` needs a `name` like `aliased-snapshot`")
    return rule()


def matches(selector: str, code: str, name: str) -> bool:
    """A prefix holds all the letters of a code, so `TL` does not reach into a pack whose codes start with `TLX`."""
    prefix = selector.upper()
    return (
        selector == name
        or prefix == "ALL"
        or (code.startswith(prefix) and code[len(prefix) :].isdigit())
        or code == prefix
    )


def find_rule(rules: Sequence[Rule], wanted: str) -> Rule:
    for rule in rules:
        if wanted == rule.name or wanted.upper() == rule.code:
            return rule
    raise _unknown(rules, wanted)


def select_rules(
    rules: Sequence[Rule], select: Sequence[str] | None = None, extend: Iterable[str] = (), ignore: Iterable[str] = ()
) -> list[Rule]:
    """As in ruff, the most specific selector decides, and `ignore` wins a tie."""
    votes = [(selector, True) for selector in (*(select or ()), *extend)] + [(selector, False) for selector in ignore]
    for selector, _ in votes:
        if not any(matches(selector, rule.code, rule.name) for rule in rules):
            raise _unknown(rules, selector)
    chosen = []
    for rule in rules:
        # A file that was not checked is reported whichever rules were asked for.
        verdicts = [(-1, not ((select is None and rule.default) or isinstance(rule, InputRule)))]
        for selector, wanted in votes:
            if matches(selector, rule.code, rule.name):
                reach = len(rule.code) if selector == rule.name else 0 if selector.upper() == "ALL" else len(selector)
                verdicts.append((reach, not wanted))
        if not max(verdicts)[1]:
            chosen.append(rule)
    return chosen


def _unknown(rules: Sequence[Rule], wanted: str) -> UsageError:
    near = difflib.get_close_matches(wanted, [word for rule in rules for word in (rule.code, rule.name)], n=1)
    hint = f"did you mean `{near[0]}`?" if near else "`torchlint rule` lists them"
    return UsageError(f"unknown rule `{wanted}`; {hint}")
