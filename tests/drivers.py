"""Small programs, a third-party rule pack, and ways to run the real commands on them."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from torchlint._cli import main

BIN = Path(sys.executable).parent

SETUP = """\
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
history = []
for batch in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
"""
#: A certain TL101 at 10:20.
BUGGY = f"import torch\n\n{SETUP}    history.append(model.weight.data)\nprint(history)\n"
CLEAN = BUGGY.replace(".data", ".detach().clone()")
#: A likely TL101 at 2:20.
LIKELY = "def record(model, history):\n    history.append(model.fc.weight.data)\n"
#: A TL101 at 10:5 of the caller, with its cause on line 2 of a helper that is innocent on its own.
CALLER = f"import torch\nfrom helper import record\n{SETUP}    record(history, model.weight)\nprint(history)\n"
HELPER = "def record(history, value):\n    history.append(value.data)\n"

#: Tests of the output use these rules, so that they do not depend on the wording of the built-in ones.
PACK = '''\
from torchlint.api import Backward, Note, Report, Rule, Step, ZeroGrad, text


class AnyStep(Rule):
    """An optimizer takes a step.

    ## Why it matters
    The weights change.
    """

    code = "ACME101"
    name = "any-step"

    def check(self, trace):
        for step in trace.of(Step):
            story = [Note(backward, "the gradients") for backward in trace.of(Backward)]
            yield Report(Note(step, "the step"), f"`{text(step)}` steps", "stand still", story)


class AnyZeroGrad(Rule):
    """Gradients are cleared."""

    code = "ACME201"
    name = "any-zero-grad"
    default = False

    def check(self, trace):
        for event in trace.of(ZeroGrad):
            yield Report(Note(event, "here"), "gradients are cleared", "keep them", confidence="likely")


RULES = [AnyStep, AnyZeroGrad]
'''


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def install_pack(site, source=PACK, name="acme"):
    """Lays a pack out as pip would, and returns the environment that finds it."""
    files = {
        f"{name}_rules.py": textwrap.dedent(source),
        f"{name}-1.0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{name}-1.0.dist-info/entry_points.txt": f"[torchlint.rules]\n{name} = {name}_rules\n",
    }
    write(site, files)
    return {"PYTHONPATH": str(site)}


def environment(extra=None):
    """Without colour settings, and without the variables that point git at an outer repository in a hook."""
    dropped = ("NO_COLOR", "FORCE_COLOR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    kept = {key: value for key, value in os.environ.items() if key not in dropped}
    return {**kept, "TERM": "xterm", "PYTHONIOENCODING": "utf-8", **(extra or {})}


def run(cwd, *command, stdin="", env=None, timeout=120):
    return subprocess.run(
        command, cwd=cwd, input=stdin, env=environment(env), capture_output=True, encoding="utf-8", timeout=timeout
    )


def torchlint(cwd, *arguments, stdin="", env=None, **options):
    """In this process where that makes no difference, which is many times faster."""
    if arguments[0] not in ("check", "rule") or set(env or ()) - {"PYTHONPATH"}:
        return run(cwd, BIN / "torchlint", *arguments, stdin=stdin, env=env, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(cwd)
        for site in (env or {}).values():
            patch.syspath_prepend(site)
            for pack in Path(site).glob("*_rules.py"):
                sys.modules.pop(pack.stem, None)
        result = invoke(arguments, stdin)
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


def invoke(arguments, stdin=None, env=None):
    unset = dict.fromkeys(("NO_COLOR", "FORCE_COLOR", "GITHUB_ACTIONS", "GITHUB_WORKSPACE", "CI_PROJECT_DIR"))
    words = list(map(str, arguments))
    return CliRunner().invoke(main, words, stdin, unset | (env or {}), catch_exceptions=False, prog_name="torchlint")


def records(cwd, *arguments, **options):
    done = torchlint(cwd, "check", "--output-format", "json", *arguments, **options)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def findings(cwd, *arguments, **options):
    """Each finding as `file:row:column: code`."""
    done = torchlint(cwd, "check", "--output-format", "concise", *arguments, **options)
    assert done.returncode == (1 if done.stdout else 0), done.stderr
    return places(done.stdout)


def places(output):
    return [" ".join(line.split(" ")[:2]) for line in output.splitlines()]
