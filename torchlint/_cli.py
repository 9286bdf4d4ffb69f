"""The `torchlint` command. Findings go to stdout, and summaries to stderr."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

from torchlint import __version__
from torchlint._discovery import DEFAULT_EXCLUDES, Excludes, absolute, discover
from torchlint._finding import Confidence
from torchlint._output import FORMATS, display_path, printable
from torchlint._registry import UsageError, find_rule, load_rules, select_rules

FINDINGS, ERROR = 1, 2


def _split(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return [word.strip() for value in values for word in value.split(",") if word.strip()] if values else None


def _list_option(name: str, metavar: str, help: str) -> Callable[[Any], Any]:
    return click.option(name, metavar=metavar, multiple=True, callback=_split, help=help)


def _fail(message: object) -> NoReturn:
    click.echo(f"{click.style('error:', 'red', bold=True)} {printable(str(message))}", err=True)
    sys.exit(ERROR)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _write(report: str, output_file: Path | None) -> None:
    if output_file is not None:
        try:
            output_file.parent.mkdir(parents=True, exist_ok=True)
            output_file.write_text(click.unstyle(report), encoding="utf-8")
        except OSError as error:
            _fail(f"cannot write {output_file}: {error.strerror}")
        return
    colour = False if os.environ.get("NO_COLOR") else True if os.environ.get("FORCE_COLOR") else None
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(report.encode(encoding, "backslashreplace").decode(encoding), nl=False, color=colour)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, "-V", "--version", message="torchlint %(version)s")
def main() -> None:
    """Finds the PyTorch bugs that waste a training run without a useful error."""


@main.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@_list_option("--select", "RULES", "Run only these rules: codes, prefixes or names, separated by commas.")
@_list_option("--extend-select", "RULES", "Run these rules as well.")
@_list_option("--ignore", "RULES", "Do not run these rules.")
@click.option("--min-confidence", type=click.Choice(["likely", "certain"]), default="likely", help="Hide weaker findings.")
@_list_option("--exclude", "PATTERNS", "Skip these files and folders, in place of the default ones.")
@_list_option("--extend-exclude", "PATTERNS", "Skip these files and folders as well.")
@click.option("--force-exclude", is_flag=True, help="Apply the excludes to the paths named here too.")
@click.option("--stdin-filename", metavar="PATH", help="Read stdin, and treat it as this file.")
@click.option("--output-format", type=click.Choice(list(FORMATS)), default="full", show_default=True)
@click.option("-o", "--output-file", type=click.Path(path_type=Path), help="Write the findings here, not to stdout.")
@click.option("-e", "--exit-zero", is_flag=True, help="Exit with 0 even if there are findings.")
@click.option("--isolated", is_flag=True, expose_value=False, help="Read no settings file (none is read yet).")
@click.option("-n", "--no-cache", is_flag=True, expose_value=False, help="Use no cache (none is kept yet).")
def check(
    paths: tuple[str, ...],
    select: list[str] | None,
    extend_select: list[str] | None,
    ignore: list[str] | None,
    min_confidence: Confidence,
    exclude: list[str] | None,
    extend_exclude: list[str] | None,
    force_exclude: bool,
    stdin_filename: str | None,
    output_format: str,
    output_file: Path | None,
    exit_zero: bool,
) -> None:
    """Checks files and folders: the working directory by default, and stdin for `-`."""
    from torchlint._linter import lint

    try:
        rules = select_rules(load_rules(), select, extend_select or (), ignore or ())
    except UsageError as error:
        _fail(error)
    excludes = Excludes([*(DEFAULT_EXCLUDES if exclude is None else exclude), *(extend_exclude or ())])
    contents = {}
    if "-" in paths or stdin_filename is not None:
        if set(paths) - {"-"}:
            _fail("stdin cannot be checked together with other paths")
        path = absolute(stdin_filename or "-")
        contents[path] = click.get_binary_stream("stdin").read()
        files = [] if force_exclude and excludes.cover(path) else [path]
    else:
        files = discover(paths or ["."], excludes, force_exclude)
    outcome = lint(files, rules, min_confidence, contents)
    _write(FORMATS[output_format](outcome.findings), output_file)
    for path, details in outcome.internal_errors.items():
        click.echo(f"error: internal error while checking {display_path(path)}\n{details}", err=True)
    if not files:
        click.echo("warning: no Python files found", err=True)
    elif output_format != "json":
        found = _count(len(outcome.findings), "finding") if outcome.findings else "No findings"
        click.echo(f"{found} in {_count(len(files), 'file')}.", err=True)
    sys.exit(ERROR if outcome.internal_errors else FINDINGS if outcome.findings and not exit_zero else 0)


@main.command()
@click.argument("wanted", required=False, metavar="[CODE or NAME]")
def rule(wanted: str | None) -> None:
    """Explains one rule, or lists them all."""
    try:
        rules = load_rules()
        found = None if wanted is None else find_rule(rules, wanted)
    except UsageError as error:
        _fail(error)
    if found is not None:
        click.echo(found.page(), nl=False)
        return
    width = max(len(each.name) for each in rules)
    for each in rules:
        click.echo(f"{each.code}  {each.name:{width}}  {each.summary()}")
