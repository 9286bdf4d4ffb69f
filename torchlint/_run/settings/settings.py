"""The settings of one part of a project: its file, with the flags on top."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from torchlint._core.errors import UsageError
from torchlint._core.input_rules import InputRule
from torchlint._core.paths import absolute, is_folder, lies_in, real
from torchlint._core.rule import Rule, matches
from torchlint._core.torch_version import parse_version
from torchlint._run.baseline import Baseline
from torchlint._run.cache import DEFAULT_FOLDER, Cache
from torchlint._run.registry import apply_selectors, check_selectors, load_rules
from torchlint._run.settings.consent import has_consent
from torchlint._run.settings.layers import Layer, given_layers, layer_in
from torchlint._run.settings.patterns import Patterns
from torchlint._run.settings.pins import PinFinder, Pins, pinned_to

DEFAULT_EXCLUDES = (
    ".bzr", ".direnv", ".eggs", ".git", ".git-rewrite", ".hg", ".ipynb_checkpoints", ".mypy_cache", ".nox", ".pants.d",
    ".pyenv", ".pytest_cache", ".pytype", ".ruff_cache", ".svn", ".tox", ".venv", ".vscode", "__pycache__",
    "__pypackages__", "_build", "buck-out", "dist", "node_modules", "site-packages", "venv", DEFAULT_FOLDER, "._*",
)  # fmt: skip
_BUILT_IN_CODE = re.compile(r"TL\d*", re.IGNORECASE)


def _selectors(layer: Layer) -> Iterator[str]:
    for key in ("select", "extend-select", "ignore"):
        yield from layer.values.get(key, ())
    for listed in layer.values.get("per-file-ignores", {}).values():
        yield from listed


class Settings:
    def __init__(
        self, file: Layer, overrides: Sequence[Layer], also_on: Sequence[str], may_cache: bool, allow_local_rules: bool
    ) -> None:
        """`also_on` selects further rules as if they were on by default."""
        self._file, self._layers, self._also_on, self._may_cache = file, [file, *overrides], also_on, may_cache
        self._allow_local_rules = allow_local_rules
        self.root = file.base

    def _last(self, key: str) -> Layer | None:
        return next((layer for layer in reversed(self._layers) if key in layer.values), None)

    def get(self, key: str, default: Any = None) -> Any:
        layer = self._last(key)
        return default if layer is None else layer.values[key]

    def file_that_sets(self, key: str) -> Layer | None:
        """None where the value is the default, or the user's own."""
        layer = self._last(key)
        return layer if layer is not None and layer.file is not None else None

    def path(self, key: str) -> Path | None:
        layer = self._last(key)
        return None if layer is None else absolute(layer.base / layer.values[key])

    def _folders(self, key: str) -> list[Path]:
        layer = self._last(key)
        if layer is None:
            return []
        folders: list[Path] = []
        for entry in layer.values[key]:
            whole = absolute(layer.base / entry)
            if is_folder(whole):
                folders.append(whole)
            elif "*" in entry:
                anchor = Path(whole.anchor) if not whole.is_relative_to(layer.base) else layer.base
                folders += sorted(filter(is_folder, anchor.glob(str(whole.relative_to(anchor)))))
            else:
                raise layer.error(f"`{key}` names `{entry}`, which is not a folder")
        return folders

    @cached_property
    def src(self) -> list[Path]:
        return self._folders("src")

    @cached_property
    def baseline(self) -> Baseline | None:
        path = self.path("baseline")
        return None if path is None else Baseline.read(path)

    @cached_property
    def _excludes(self) -> list[Patterns]:
        layer = self._last("exclude")
        first = [Patterns(layer.values["exclude"], layer.base)] if layer else []
        extending = (each for each in self._layers if "extend-exclude" in each.values)
        return [*first, *(Patterns(each.values["extend-exclude"], each.base) for each in extending)]

    @cached_property
    def _default_excludes(self) -> Patterns:
        return Patterns(() if self._last("exclude") else DEFAULT_EXCLUDES, self.root)

    def excludes(self, path: Path) -> bool:
        """By the user's own patterns."""
        return any(patterns.match(path) for patterns in self._excludes)

    def excludes_by_default(self, path: Path) -> bool:
        return self._default_excludes.match(path)

    @property
    def withheld_rules(self) -> Layer | None:
        """The layer that names local rules which the user has not allowed."""
        return self._last("local-rules") if self.get("local-rules") and not self._allow_local_rules else None

    @cached_property
    def local_rules(self) -> list[Path]:
        """The folders whose code is run."""
        if not self._allow_local_rules:
            return []
        folders, layer = self._folders("local-rules"), self._last("local-rules")
        if layer is not None and any(real(layer.base).is_relative_to(real(folder)) for folder in folders):
            raise layer.error("`local-rules` would run the project's own scripts; give the rules a folder of their own")
        return folders

    @property
    def _cache_folder(self) -> Path:
        return self.path("cache-dir") or self.root / DEFAULT_FOLDER

    @property
    def _user_chose_cache(self) -> bool:
        return self._last("cache-dir") is not None and self.file_that_sets("cache-dir") is None

    @property
    def _wants_cache(self) -> bool:
        return self._may_cache and not self.get("no-cache")

    @property
    def refused_cache(self) -> Path | None:
        """The cache's folder, if a settings file or a link in the project would lead it out of the project."""
        is_allowed = self._user_chose_cache or self._file.may_write(self._cache_folder)
        return self._cache_folder if self._wants_cache and not is_allowed else None

    @cached_property
    def cache(self) -> Cache | None:
        if not self._wants_cache or self.refused_cache:
            return None
        folder, projects = self._cache_folder, (self.root, Path.cwd())
        may_be_checked_out = any(folder.is_relative_to(each) or lies_in(folder, each) for each in projects)
        return Cache(folder, self.local_rules, is_sealed=may_be_checked_out or not self._user_chose_cache)

    @cached_property
    def loaded_rules(self) -> list[Rule]:
        """The installed rules, and the local ones."""
        return load_rules(self.local_rules)

    @cached_property
    def available(self) -> list[Rule]:
        """The same, to choose from and to explain. They may come from the cache, and so cannot be run."""
        return self.loaded_rules if self.cache is None else self.cache.rules(lambda: self.loaded_rules)

    @cached_property
    def rules(self) -> list[Rule]:
        """As in ruff, a layer's `select` starts afresh, and its other lists adjust what the layers below chose."""
        _check_rules(self._file, [self])
        chosen = apply_selectors(self.available, [r for r in self.available if r.default], self._also_on, ())
        for layer in self._layers:
            values = layer.values
            if "select" in values:
                chosen = [rule for rule in self.available if isinstance(rule, InputRule) and rule.default]
            wanted = [*values.get("select", ()), *values.get("extend-select", ())]
            chosen = apply_selectors(self.available, chosen, wanted, values.get("ignore", ()))
        return [rule for rule in chosen if not rule.preview or self.preview or rule.code in self.named_codes]

    @property
    def preview(self) -> bool:
        return bool(self.get("preview"))

    @cached_property
    def named_codes(self) -> tuple[str, ...]:
        """The codes of the rules that are selected by their own code or name. Such a rule holds nothing back."""
        selectors = [*self._also_on]
        for layer in self._layers:
            selectors = [*layer.values.get("select", selectors), *layer.values.get("extend-select", ())]
        named = {*selectors, *map(str.upper, selectors)}
        return tuple(rule.code for rule in self.available if rule.code in named or rule.name in named)

    @cached_property
    def _per_file_ignores(self) -> list[tuple[Patterns, bool, list[str]]]:
        layer = self._last("per-file-ignores")
        if layer is None:
            return []
        return [
            (Patterns([pattern.removeprefix("!")], layer.base), pattern.startswith("!"), selectors)
            for pattern, selectors in layer.values["per-file-ignores"].items()
        ]

    def reports(self, path: Path, code: str) -> bool:
        """Whether a rule runs, and is not hidden in this file."""
        return any(rule.code == code and not self.ignores(path, code, rule.name) for rule in self.rules)

    @property
    def shows_likely(self) -> bool:
        return bool(self.get("min-confidence", "likely") == "likely")

    def ignores(self, path: Path, code: str, name: str) -> bool:
        return any(
            patterns.cover(path) != negated
            for patterns, negated, selectors in self._per_file_ignores
            if any(matches(selector, code, name) for selector in selectors)
        )


def _check_rules(layer: Layer, used: Sequence[Settings]) -> None:
    """Where local rules were not loaded, a selector that is unknown may be one of theirs."""
    knows_all = not any(settings.withheld_rules for settings in used)
    selectors = (each for each in _selectors(layer) if knows_all or _BUILT_IN_CODE.fullmatch(each))
    rules = [rule for settings in used for rule in settings.available]
    try:
        check_selectors(rules, selectors)
    except UsageError as error:
        raise layer.error(str(error)) from None


class Resolver:
    """Gives each file the settings of the nearest settings file. Files further up are not merged in."""

    def __init__(
        self,
        flags: dict[str, Any],
        config: Iterable[str] = (),
        isolated: bool = False,
        also_on: Sequence[str] = (),
        may_cache: bool = False,
        allow_local_rules: bool | None = None,
    ) -> None:
        self.here = Path.cwd()
        file, pairs = given_layers(list(config), self.here)
        if file is not None and isolated:
            raise UsageError("`--isolated` reads no settings file, so it cannot go with `--config FILE`")
        given = {key.replace("_", "-"): value for key, value in flags.items() if value is not None}
        self._overrides = [*pairs, Layer(given, self.here)]
        self._settings = partial(
            Settings,
            overrides=self._overrides,
            also_on=also_on,
            may_cache=may_cache,
            allow_local_rules=has_consent(allow_local_rules),
        )
        self._searches = file is None and not isolated
        self._fallback = self._settings(file or Layer({}, self.here))
        self._by_folder: dict[Path, Settings] = {}
        self._pin_finder = PinFinder()

    @property
    def own(self) -> Settings:
        """Those of the working directory, which decide what holds for a whole run, such as the output format."""
        return self.for_folder(self.here)

    def for_file(self, path: Path) -> Settings:
        return self.for_folder(path.parent)

    def torch_pins(self, path: Path) -> Pins:
        """The setting, or else what the file's project asks for. All files of a folder have the same."""
        version = parse_version(self.for_file(path).get("torch-version", ""))
        return self._pin_finder.pins(path.parent) if version is None else pinned_to(version)

    def for_folder(self, folder: Path) -> Settings:
        if not self._searches:
            return self._fallback
        passed: list[Path] = []
        found = self._fallback
        while folder not in passed[-1:]:
            if folder in self._by_folder:
                found = self._by_folder[folder]
                break
            passed.append(folder)
            if (layer := layer_in(folder)) is not None:
                found = self._settings(layer)
                break
            folder = folder.parent
        self._by_folder.update(dict.fromkeys(passed, found))
        return found

    def used_by(self, files: Iterable[Path]) -> list[Settings]:
        return [*dict.fromkeys(map(self.for_file, files))]

    def rules_of(self, files: Iterable[Path]) -> list[Rule]:
        """The rules that run on any of the files. A flag may name a rule that only some of them have."""
        used = self.used_by(files) or [self.own]
        for layer in self._overrides:
            _check_rules(layer, used)
        running = {rule.code: rule for settings in used for rule in settings.rules}
        return [running[code] for code in sorted(running)]
