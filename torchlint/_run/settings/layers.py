"""Reads and checks one source of settings: a file, a `--config` value, or the flags."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torchlint._core.errors import UsageError, nearest
from torchlint._core.paths import absolute, is_file, lies_in, real
from torchlint._core.plain import display_path
from torchlint._core.torch_version import parse_version
from torchlint._run.settings.toml import parse_toml

OWN_FILE, SHARED_FILE = "torchlint.toml", "pyproject.toml"
CONFIDENCES = ("likely", "certain")
DEVICES = ("cpu", "cuda")


class _Kind(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


def _one_of(*choices: str) -> _Kind:
    return _Kind(f"one of {', '.join(f'`{choice}`' for choice in choices)}", lambda value: value in choices)


def _is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) and "\0" not in each for each in value)


_SWITCH = _Kind("`true` or `false`", lambda value: isinstance(value, bool))
_STRING = _Kind("a string", lambda value: _is_strings([value]))
_STRINGS = _Kind("a list of strings", _is_strings)
KEYS = {
    **dict.fromkeys("select extend-select ignore exclude extend-exclude src local-rules".split(), _STRINGS),
    **dict.fromkeys("force-exclude respect-gitignore fix unsafe-fixes statistics no-cache preview".split(), _SWITCH),
    **dict.fromkeys("exit-zero exit-non-zero-on-fix".split(), _SWITCH),
    **dict.fromkeys("baseline cache-dir output-file".split(), _STRING),
    "min-confidence": _one_of(*CONFIDENCES),
    "output-format": _one_of("full", "concise", "json", "github", "gitlab", "sarif"),
    "per-file-ignores": _Kind(
        "a table of patterns, each with a list of rules",
        lambda value: isinstance(value, dict) and all(map(_is_strings, value.values())),
    ),
    "device": _Kind("a list of `cpu` and `cuda`", lambda value: _is_strings(value) and {*value} <= {*DEVICES}),
    "torch-version": _Kind(
        'a release of torch as a string, such as "2.1" or "1.13.1"',
        lambda value: isinstance(value, str) and parse_version(value) is not None,
    ),
    "jobs": _Kind("a whole number above 0", lambda value: type(value) is int and value > 0),
    "timeout": _Kind("a number of seconds above 0", lambda value: type(value) in (int, float) and value > 0),
}
ONLY_FLAGS = ("allow-local-rules", "config", "diff", "isolated", "stdin-filename", "write-baseline")


@dataclass(frozen=True)
class Layer:
    values: Mapping[str, Any]
    #: The folder that its paths and patterns start from.
    base: Path
    #: What errors call it. The flags have no name.
    origin: str = ""
    #: The settings file, unless the user gave the values directly.
    file: Path | None = None

    def __post_init__(self) -> None:
        for key, value in self.values.items():
            if key in ONLY_FLAGS:
                raise self.error(f"`{key}` is no setting; give it as `--{key}`")
            if key == "lint":
                raise self.error("there is no `lint` table; put its settings one level up")
            if key not in KEYS:
                hint = nearest(key, KEYS, f"the settings are {', '.join(sorted(KEYS))}")
                raise self.error(f"unknown setting `{key}`; {hint}")
            if not KEYS[key].accepts(value):
                raise self.error(f"`{key}` must be {KEYS[key].description}, not {value!r}")

    def may_write(self, path: Path) -> bool:
        """Whether a write that a settings file asks for stays in its folder, and out of the files of git."""
        folders = [self.base] if self.file is None else [self.base, self.file.parent]  # they differ under `--config`
        ways = (real(path).relative_to(real(folder)) for folder in folders if lies_in(path, folder))
        return any(".git" not in map(str.lower, way.parts) for way in ways)

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self.origin}: {message}" if self.origin else message)


def layer_in(folder: Path) -> Layer | None:
    """`torchlint.toml` comes first. A `pyproject.toml` without our table does not count."""
    for name in (OWN_FILE, SHARED_FILE):
        if is_file(folder / name) and (values := _read(folder / name)) is not None:
            return Layer(values, folder, display_path(folder / name), folder / name)
    return None


def given_layers(config: list[str], here: Path) -> tuple[Layer | None, list[Layer]]:
    """The file and the `KEY = VALUE` pairs that `--config` gives. As in ruff, their paths start from `here`."""
    files = [each for each in config if "=" not in each or is_file(here / each)]
    if len(files) > 1:
        raise UsageError("`--config` takes at most one file")
    pairs = [Layer(_parse(each, "--config"), here, "--config") for each in config if each not in files]
    if not files:
        return None, pairs
    file = here / files[0]
    return Layer(_read(file) or {}, here, display_path(file), absolute(file)), pairs


def _parse(text: str, origin: str) -> dict[str, Any]:
    try:
        return parse_toml(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin}: not valid TOML: {error}") from error


def _read(path: Path) -> Mapping[str, Any] | None:
    origin = display_path(path)
    try:
        data = path.read_bytes()
        if path.name == SHARED_FILE and b"torchlint" not in data:
            return None  # it may be a template, or broken, and is not our business
        content = _parse(data.decode("utf-8-sig"), origin)
    except OSError as error:
        raise UsageError(f"cannot read {origin}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{origin}: not valid TOML: it is not UTF-8") from error
    tools = content.get("tool")
    table = tools.get("torchlint") if isinstance(tools, dict) else None
    if table is None:
        return None if path.name == SHARED_FILE else content
    if not isinstance(table, dict):
        raise UsageError(f"{origin}: `tool.torchlint` must be a table")
    if path.name != SHARED_FILE and len(content) > 1:
        raise UsageError(f"{origin}: put the settings either at the top or under `[tool.torchlint]`, not both")
    return table
