"""The `torchlint` command. Findings go to stdout, and summaries to stderr."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from torchlint import __version__
from torchlint._discovery import DEFAULT_EXCLUDES, Excludes, absolute, discover
from torchlint._finding import Confidence
from torchlint._output import FORMATS, display_path, printable
from torchlint._registry import UsageError, find_rule, load_rules, select_rules

if TYPE_CHECKING:
    from torchlint._outcome import Outcome

FINDINGS, ERROR, INTERRUPTED = 1, 2, 130
DEVICES = ("cpu", "cuda")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Left alone, click and Python end every failure with 1, which here means findings."""
        try:
            return super().invoke(ctx)
        except UsageError as error:
            _fail(str(error))
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception:
            _fail("internal error", traceback.format_exc())


def _split(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return [word.strip() for value in values for word in value.split(",")] if values else None


def _list_option(name: str, metavar: str, help: str) -> Callable[[Any], Any]:
    return click.option(name, metavar=metavar, multiple=True, callback=_split, help=help)


def _error(message: str, details: str = "") -> None:
    click.echo(f"{click.style('error:', 'red', bold=True)} {printable(message)}\n{details}", nl=False, err=True)


def _fail(message: str, details: str = "") -> NoReturn:
    _error(message, details)
    sys.exit(ERROR)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _write(report: str, output_file: Path | None = None) -> None:
    if output_file is None:
        encoding = sys.stdout.encoding or "utf-8"
        click.echo(report.encode(encoding, "backslashreplace").decode(encoding), nl=False)
        return
    try:
        output_file.parent.mkdir(parents=True, exist_ok=True)
        output_file.write_text(click.unstyle(report), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {output_file}: {error.strerror}") from error


def _colour() -> bool | None:
    """None leaves it to click, which colours terminals only."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return False if os.environ.get("TERM") == "dumb" else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, "-V", "--version", message="torchlint %(version)s")
def main() -> None:
    """Finds the PyTorch bugs that waste a training run without a useful error."""
    click.get_current_context().color = _colour()


_CHECK_OPTIONS = [
    click.argument("paths", nargs=-1, metavar="[PATH]..."),
    _list_option("--select", "RULES", "Run only these rules: codes, prefixes or names, separated by commas."),
    _list_option("--extend-select", "RULES", "Run these rules as well."),
    _list_option("--ignore", "RULES", "Do not run these rules."),
    click.option(
        "--min-confidence",
        type=click.Choice(["likely", "certain"]),
        default="likely",
        show_default=True,
        help="Hide findings that are less sure than this.",
    ),
    _list_option("--exclude", "PATTERNS", "Skip these files and folders, in place of the default ones."),
    _list_option("--extend-exclude", "PATTERNS", "Skip these files and folders as well."),
    click.option("--force-exclude/--no-force-exclude", help="Apply the excludes to the paths named here too."),
    click.option("--stdin-filename", metavar="PATH", help="Read stdin, and treat it as this file."),
    click.option(
        "--output-format",
        type=click.Choice(list(FORMATS)),
        default="full",
        show_default=True,
        help="How to print findings.",
    ),
    click.option(
        "-o", "--output-file", type=click.Path(path_type=Path), help="Write the findings here, not to stdout."
    ),
    click.option("-e", "--exit-zero", is_flag=True, help="Exit with 0 even if there are findings."),
    click.option("--isolated", is_flag=True, expose_value=False, help="Accepted as in ruff: no settings file is read."),
    click.option("-n", "--no-cache", is_flag=True, expose_value=False, help="Accepted as in ruff: no cache is kept."),
]
_DEVICE_OPTION = _list_option("--device", "DEVICES", "Use these devices: cpu, cuda or both, which is the default.")


def _check_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_CHECK_OPTIONS):
        command = option(command)
    return command


def _lint(
    paths: tuple[str, ...],
    select: list[str] | None,
    extend_select: list[str] | None,
    ignore: list[str] | None,
    min_confidence: Confidence,
    exclude: list[str] | None,
    extend_exclude: list[str] | None,
    force_exclude: bool,
    stdin_filename: str | None,
    with_claims: bool = False,
) -> tuple[list[Path], Outcome]:
    from torchlint._linter import lint  # slow to import, and `--help` does without it

    rules = select_rules(load_rules(), select, extend_select or (), ignore or ())
    excludes = Excludes([*(DEFAULT_EXCLUDES if exclude is None else exclude), *(extend_exclude or ())])
    contents = {}
    if "-" in paths or stdin_filename is not None:
        if set(paths) - {"-"}:
            raise UsageError("stdin cannot be checked together with other paths")
        path = absolute(stdin_filename or "-")
        contents[path] = sys.stdin.buffer.read()
        files = [] if force_exclude and excludes.cover(path) else [path]
    else:
        files = discover(paths or ["."], excludes, force_exclude)
    return files, lint(files, rules, min_confidence, contents, with_claims)


def _report(files: list[Path], outcome: Outcome, output_format: str, output_file: Path | None) -> None:
    _write(FORMATS[output_format](outcome.findings), output_file)
    for path, details in outcome.internal_errors.items():
        _error(f"internal error while checking {display_path(path)}", details)
    if not files:
        click.echo("warning: no Python files found", err=True)
    elif output_format != "json":
        found = _count(len(outcome.findings), "finding") if outcome.findings else "No findings"
        failed = len(outcome.internal_errors)
        unchecked = f" {_count(failed, 'file')} could not be checked." if failed else ""
        click.echo(f"{found} in {_count(len(files) - failed, 'file')}.{unchecked}", err=True)


@main.command()
@_check_options
def check(output_format: str, output_file: Path | None, exit_zero: bool, **selection: Any) -> None:
    """Checks files and folders.

    The default is the working directory, and `-` reads stdin. Exits with 1 if there are findings, and with 2 on an
    error.
    """
    files, outcome = _lint(**selection)
    _report(files, outcome, output_format, output_file)
    sys.exit(ERROR if outcome.internal_errors else FINDINGS if outcome.findings and not exit_zero else 0)


class _WithTrailingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click drops the `--`, which here tells the paths from the user's command."""
        end = args.index("--") if "--" in args else len(args)
        if end == len(args) - 1:
            raise UsageError("`--` must be followed by a command")
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = tuple(args[end + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


def _devices(named: list[str] | None) -> list[str]:
    for device in named or ():
        if device not in DEVICES:
            raise UsageError(f"unknown device `{device}`; choose from {', '.join(DEVICES)}")
    return [device for device in DEVICES if named is None or device in named]


def _require_torch(command: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise UsageError(f"`torchlint {command}` needs torch: run `pip install torch`, or install `torchlint[verify]`")


@main.command(cls=_WithTrailingCommand)
@_check_options
@_DEVICE_OPTION
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="End each run of your code after this long.",
)
def verify(
    command: tuple[str, ...],
    device: list[str] | None,
    timeout: float,
    output_format: str,
    output_file: Path | None,
    exit_zero: bool,
    **selection: Any,
) -> None:
    """Checks, then RUNS the flagged code to confirm or refute each finding.

    It runs COMMAND if one is given, and otherwise the flagged scripts, or snippets cut from them. This is no security
    sandbox: verify only code that you would run yourself. Exits with 0 only if every finding is refuted.
    """
    from torchlint._verify.verifier import is_cleared, tally, verify_findings

    devices = _devices(device)
    _require_torch("verify")
    if "-" in selection["paths"] or selection["stdin_filename"] is not None:
        raise UsageError("`verify` runs files, so it cannot read stdin")
    if command and shutil.which(command[0]) is None:
        raise UsageError(f"cannot find the command `{command[0]}`")
    files, outcome = _lint(**selection, with_claims=True)
    outcome.findings = verify_findings(outcome.findings, files, devices, command, timeout)
    _report(files, outcome, output_format, output_file)
    if outcome.findings and output_format != "json":
        click.echo(tally(outcome.findings), err=True)
    stands = not all(map(is_cleared, outcome.findings))
    sys.exit(ERROR if outcome.internal_errors else FINDINGS if stands and not exit_zero else 0)


@main.command()
@_DEVICE_OPTION
@click.option(
    "--output-format", type=click.Choice(["full", "json"]), default="full", show_default=True, help="How to print."
)
def doctor(device: list[str] | None, output_format: str) -> None:
    """Tests whether the devices keep weights intact and compute correctly.

    Exits with 1 if a device is at fault.
    """
    devices = _devices(device)
    _require_torch("doctor")
    try:
        from torchlint._doctor import examine
    except (ImportError, OSError) as error:
        raise UsageError(f"torch cannot be imported: {error}") from error
    report = examine(devices)
    _write(report.as_json() if output_format == "json" else report.as_text())
    if all(each.status == "unavailable" for each in report.devices):
        raise UsageError("there is no such device to test")
    sys.exit(FINDINGS if any(each.status == "faulty" for each in report.devices) else 0)


@main.command()
@click.argument("wanted", required=False, metavar="[CODE or NAME]")
def rule(wanted: str | None) -> None:
    """Explains one rule, or lists them all."""
    rules = load_rules()
    if wanted is not None:
        _write(find_rule(rules, wanted).page())
        return
    code_width, name_width = max(len(each.code) for each in rules), max(len(each.name) for each in rules)
    for each in rules:
        remark = "" if each.default else " [off by default]"
        _write(f"{each.code:{code_width}}  {each.name:{name_width}}  {each.summary()}{remark}\n")
