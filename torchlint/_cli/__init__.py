"""The `torchlint` command."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from torchlint import __version__
from torchlint._cli.check import check
from torchlint._cli.options import SETTINGS, applying
from torchlint._cli.running import doctor, verify
from torchlint._cli.server import server
from torchlint._cli.streams import INTERRUPTED, colour, fail, remark, write
from torchlint._cli.trace import trace
from torchlint._core.deep_stack import is_working
from torchlint._core.errors import UsageError
from torchlint._run.registry import find_rule
from torchlint._run.settings.consent import FLAG, consent_by_flag
from torchlint._run.settings.settings import Resolver


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Left alone, click and Python end every failure with 1, which here means findings."""
        try:
            return super().invoke(ctx)
        except UsageError as error:
            fail(str(error))
        except KeyboardInterrupt:
            if is_working():
                os._exit(INTERRUPTED)  # shutting down under the native parser can abort the process
            sys.exit(INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception:
            import traceback

            fail("internal error", traceback.format_exc())


@click.group(
    cls=_Commands,
    commands=[check, verify, doctor, trace, server],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, "-V", "--version", message="torchlint %(version)s")
def main() -> None:
    """Finds the PyTorch bugs that waste a training run without a useful error."""
    click.get_current_context().color = colour()


@main.command()
@click.argument("wanted", required=False, metavar="[CODE or NAME]")
@applying(SETTINGS)
def rule(wanted: str | None, config: tuple[str, ...], isolated: bool, allow_local_rules: bool) -> None:
    """Explains one rule, or lists them all."""
    settings = Resolver({}, config, isolated, allow_local_rules=consent_by_flag(allow_local_rules)).own
    if settings.withheld_rules:
        remark(f"The local rules are left out; `{FLAG}` loads them.")
    rules = settings.available
    if wanted is not None:
        write(find_rule(rules, wanted).page())
        return
    code_width, name_width = max(len(each.code) for each in rules), max(len(each.name) for each in rules)
    for each in rules:
        note = " [preview]" if each.preview else "" if each.default else " [off by default]"
        write(f"{each.code:{code_width}}  {each.name:{name_width}}  {each.summary()}{note}\n")
