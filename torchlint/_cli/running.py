"""The commands that need torch: `torchlint verify` and `torchlint doctor`."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

import click

from torchlint._cli.options import CHECKING, DEVICE, applying
from torchlint._cli.session import Session
from torchlint._cli.streams import FINDINGS, write
from torchlint._core.errors import UsageError
from torchlint._run.settings.layers import DEVICES

DEFAULT_TIMEOUT = 60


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


@click.command(cls=_WithTrailingCommand)
@applying([*CHECKING, DEVICE])
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help=f"End each run of your code after this long.  [default: {DEFAULT_TIMEOUT}]",
)
def verify(command: tuple[str, ...], **flags: Any) -> None:
    """Checks, then RUNS the flagged code to confirm or refute each finding.

    It runs COMMAND if one is given, and otherwise the flagged scripts and notebooks, or snippets cut from them. Those
    write only to a scratch copy and stay off the network, but this is no security sandbox: verify only code that you
    would run yourself. Exits with 0 only if every finding is refuted.
    """
    import shutil

    from torchlint._verify.verifier import is_cleared, tally, verify_findings

    _devices(flags["device"])
    _require_torch("verify")
    if "-" in flags["paths"] or flags["stdin_filename"] is not None:
        raise UsageError("`verify` runs files, so it cannot read stdin")
    if command and shutil.which(command[0]) is None:
        raise UsageError(f"cannot find the command `{command[0]}`")
    session = Session(**flags, with_claims=True)
    devices, timeout = _devices(session.settings.get("device")), session.settings.get("timeout", DEFAULT_TIMEOUT)
    outcome = session.check()
    if roots := [] if command else session.import_roots():  # a user's own command brings its own path
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *map(str, roots)]))
    outcome.findings = verify_findings(outcome.findings, session.files, devices, command, timeout)
    session.report(outcome)
    if outcome.findings:
        session.say(tally(outcome.findings))
    if session.new_baseline is not None:
        sys.exit(session.accept(session.new_baseline, outcome))
    sys.exit(session.status(outcome, not all(map(is_cleared, outcome.findings))))


@click.command()
@DEVICE
@click.option(
    "--output-format", type=click.Choice(["full", "json"]), default="full", show_default=True, help="How to print."
)
def doctor(device: list[str] | None, output_format: str) -> None:
    """Tests whether the devices keep weights intact and compute correctly.

    Exits with 1 if a device is at fault. A problem of the setup is no fault, and gets its own advice.
    """
    devices = _devices(device)
    _require_torch("doctor")
    try:
        from torchlint._verify.doctor import examine
    except (ImportError, OSError) as error:
        raise UsageError(f"torch cannot be imported: {error}") from error
    report = examine(devices)
    write(report.as_json() if output_format == "json" else report.as_text())
    if all(each.status == "unavailable" for each in report.devices):
        raise UsageError("there is no such device to test")
    sys.exit(FINDINGS if any(each.status == "faulty" for each in report.devices) else 0)
