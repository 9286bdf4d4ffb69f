import shutil
import textwrap
from pathlib import Path

import pytest
from drivers import BUGGY, CLEAN, notebook

STATEMENT = "    history.append(model.weight.data)\n"
#: As it stands in users' repositories. It must go on being read, whatever is written in future.
VERSION_1 = """\
{
  "tool": "torchlint",
  "version": 1,
  "findings": [
    {"path": "src/train.py", "code": "TL101", "scope": "", "statement": "history.append(model.weight.data)"}
  ]
}
"""


def in_function(name, source=BUGGY):
    return f"def {name}():\n{textwrap.indent(source, '    ')}"


@pytest.fixture
def accepted(project):
    project.write({"src/train.py": BUGGY, "base.json": VERSION_1})
    return project


def test_the_written_format(project):
    project.write({"src/train.py": BUGGY})
    assert project.check("--write-baseline=base.json")[:3] == (0, "", "The baseline now has 1 finding.\n")
    assert project.read("base.json") == VERSION_1


@pytest.mark.parametrize(
    "edited",
    [
        "import os\n\n\n" + BUGGY,
        BUGGY.replace("append(model.weight.data)", "append(\n        model.weight.data,  # kept\n    )"),
        BUGGY.replace("\n", "\r\n"),
        in_function("main"),
    ],
    ids=["moved", "formatted", "crlf", "in-a-function"],
)
def test_an_accepted_finding_stays_hidden(accepted, edited):
    accepted.write({"src/train.py": edited})
    expected = 0, "", "No findings in 1 file.\nThe baseline hides 1 finding.\n"
    assert accepted.check("--baseline=base.json")[:3] == expected


def test_new_findings_fail(accepted):
    other = BUGGY.replace(STATEMENT, STATEMENT.replace("weight", "bias") + STATEMENT)
    accepted.write({"src/train.py": other, "src/copy.py": BUGGY})
    assert accepted.findings("--baseline=base.json") == ["src/copy.py:10:20: TL101", "src/train.py:10:20: TL101"]


def test_a_copy_of_an_accepted_statement_is_the_new_one(project):
    project.write({"a.py": in_function("old")})
    project.check("--write-baseline=base.json")
    project.write({"a.py": in_function("new") + in_function("old")})
    assert project.findings("--baseline=base.json") == ["a.py:11:24: TL101"]


def test_it_holds_in_another_checkout_and_from_another_folder(accepted, monkeypatch):
    shutil.copytree("src", "clone/src")
    accepted.write({"clone/base.json": VERSION_1, "clone/torchlint.toml": 'baseline = "base.json"'})
    assert accepted.findings("clone") == []
    monkeypatch.chdir("clone/src")
    assert accepted.findings() == []
    assert accepted.findings("--isolated") == ["train.py:10:20: TL101"]


def test_cells_may_move_and_unreadable_files_can_be_accepted(project):
    project.write({"a.ipynb": notebook(BUGGY), "old.py": "print 'x'\n"})
    project.check("--write-baseline=base.json")
    project.write({"a.ipynb": notebook("x = 1", BUGGY), "old.py": "\nprint 'x'\n"})
    assert project.findings("--baseline=base.json") == []


def test_mended_findings_are_pointed_out_and_dropped(accepted):
    accepted.write({"src/train.py": CLEAN})
    done = accepted.check("--baseline=base.json")
    assert (done.returncode, "1 entry of the baseline matches nothing now" in done.stderr) == (0, True)
    assert accepted.check("--write-baseline=base.json").stderr == "The baseline now has 0 findings.\n"
    assert accepted.findings("--baseline=base.json") == []


@pytest.mark.parametrize("part", ["other.py", "--select=TL2", "--baseline=base.json"])
def test_writing_keeps_what_the_run_did_not_look_at(accepted, part):
    accepted.write({"other.py": CLEAN})
    accepted.check("--write-baseline=base.json", part)
    assert accepted.read("base.json") == VERSION_1


def test_writing_drops_a_deleted_file(accepted):
    Path("src/train.py").unlink()
    assert accepted.check("--write-baseline=base.json").stderr.endswith("The baseline now has 0 findings.\n")


def test_accepted_findings_are_not_fixed(accepted):
    accepted.fix("--baseline=base.json")
    assert accepted.read("src/train.py") == BUGGY


def test_another_file_is_not_overwritten(accepted):
    assert accepted.error("--write-baseline", "src/train.py").endswith("To replace that file, delete it first")
    assert accepted.read("src/train.py") == BUGGY


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no baseline b.json; create it with `--write-baseline b.json`"),
        ("<<<<<<< HEAD", "b.json is not a baseline: it is not valid JSON"),
        ("[]", "b.json is not a baseline: it lacks"),
        (VERSION_1.replace(": 1", ": 2"), "the baseline b.json has version 2, and this torchlint reads version 1"),
        (VERSION_1.replace('"code"', '"kode"'), "entry 1 of the baseline b.json needs the strings path, code"),
    ],
    ids=["missing", "conflict", "other-json", "newer", "bad-entry"],
)
def test_a_bad_baseline(accepted, content, message):
    accepted.write({} if content is None else {"b.json": content})
    assert accepted.error("--baseline=b.json").startswith(message)
