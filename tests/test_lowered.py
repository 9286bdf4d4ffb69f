"""The IR that the cache gives back is the IR that was lowered, and only what has changed is parsed."""

import argparse
import inspect
import json
import os
import sys
import time
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
from drivers import BUGGY, CALLER, CLEAN, HELPER, notebook, run
from test_positions import ODD

from torchlint._run import workers
from torchlint._run.cache import folder
from torchlint._run.cache.folder import Folder
from torchlint._run.cache.lowered import Lowered
from torchlint._syntax import columns, ir
from torchlint._syntax.source import Source
from torchlint._syntax.walk import walk

CACHE = Path(".torchlint_cache")
SAFE_HELPER = HELPER.replace(".data", ".detach().clone()")
REST = """
import a.b
from . import c as d
def g(n: int):
    global x
    assert not 0 < n < 1e999 and (m := -0.0), ...
    for i in {*n}: continue
    while n: n += {1: 1.0, **n}[True if n else None]; del n.a; g(*n, k=b"\\0", **n)
    return 1j, {k: "\U0001f600" for k in n}
"""


def assert_same(left, right, twins):
    """`twins` pairs the nodes, so that what is shared on one side is shared on the other."""
    assert type(left) is type(right)
    if is_dataclass(left):
        assert twins.setdefault(left, right) is right
        for field in fields(left):
            assert_same(getattr(left, field.name), getattr(right, field.name), twins)
    elif isinstance(left, tuple):
        for pair in zip(left, right, strict=True):
            assert_same(*pair, twins)
    else:
        assert left == right if isinstance(left, set | frozenset) else repr(left) == repr(right)


@pytest.mark.parametrize("text", [ODD + REST, inspect.getsource(argparse)], ids=["odd", "large"])
def test_what_is_loaded_is_what_was_lowered(tmp_path, text):
    store, path, twins = Lowered(Folder(tmp_path, True), "build"), tmp_path / "main.py", {}
    lowered = Source(path, text, store).module
    assert_same(lowered, store.load(path, text), twins)
    assert len({*twins.values()}) == len(twins) > 100
    assert store.load(path, text + "\n") is store._replace(build="other").load(path, text) is None


def test_that_sample_has_every_kind_of_node():
    found = {*map(type, walk([Source(Path("main.py"), ODD + REST).module]))}
    assert {*ir.KINDS.values()} - found == {ir.Node, ir.Expr, ir.Stmt}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"Assign",1', '"Assign",2'),
        ('"Assign"', '"dataclass"'),
        ('"Assign"', '"Stmt"'),
        ('["name"]', "[7]"),
        ('["name"]', "[]"),
        ('["value"]', "[{}]"),
        ("[[1],[2]]", "[[1],[99]]"),
        ("[[1],[2]]", "[[1],[1]]"),
        ("[[1],[2]]", "[[2],[2]]"),
    ],
)
def test_columns_of_another_shape_are_refused(old, new):
    text = json.dumps(columns.encode(Source(Path("main.py"), "name = 'value'").module), separators=(",", ":"))
    assert old in text
    with pytest.raises(folder.MALFORMED):
        columns.decode(json.loads(text.replace(old, new)))


@pytest.fixture
def parsed(monkeypatch):
    """Gives the names of the files that were lowered since it was last called."""
    names, parse = [], Source._parse
    monkeypatch.setattr(Source, "_parse", lambda self: (names.append(self.path.name), parse(self))[1])
    return lambda: sorted(names.pop() for _ in list(names))


def test_only_the_edited_file_is_parsed(project, parsed):
    project.write({"main.py": CALLER, "helper.py": "from deep import record\n", "deep.py": SAFE_HELPER})
    assert (project.findings(), parsed()) == ([], ["deep.py", "helper.py", "main.py"])
    project.write({"deep.py": HELPER})
    assert (project.findings(), parsed()) == (["deep.py:2:20: TL101"], ["deep.py"])
    project.write({"main.py": "\n" + CALLER})
    assert (kept := project.records()) and parsed() == ["main.py"]
    assert kept == project.records("--no-cache")


def test_a_notebook_whose_code_is_the_same_is_not_parsed_again(project, parsed):
    for title in ("old", "new"):
        project.write({"main.ipynb": notebook(CLEAN, title=title)})
        assert project.findings() == []
    assert parsed() == ["main.ipynb"]


def test_workers_store_what_they_parse(project, parsed, monkeypatch):
    monkeypatch.setattr(workers, "MIN_BYTES_PER_WORKER", 1)
    project.write({"main.py": CALLER, "helper.py": HELPER})
    assert project.findings("--jobs=2") == project.findings("--jobs=1", "--select=TL101") == ["helper.py:2:20: TL101"]
    assert parsed() == []


def test_no_code_is_fixed_from_a_stored_ir(project, parsed):
    project.write({"main.py": BUGGY})
    project.check()
    parsed()
    project.check("--diff", "--select=TL102")
    assert parsed() == ["main.py"]


def test_an_analysis_that_parses_nothing_does_not_import_libcst(project):
    project.write({"main.py": CALLER, "helper.py": SAFE_HELPER, "plain.py": "x = 1\n"})
    project.check()
    done = run(".", sys.executable, "-X", "importtime", "-m", "torchlint", "check", "--select=TL101")
    assert done.returncode == 0 and "torchlint._engine.roots" in done.stderr and "libcst" not in done.stderr


def test_a_number_that_cannot_be_stored(project):
    project.write({"main.py": f"{BUGGY}x = 0x{'f' * 5000}\n"})
    assert project.findings() == project.findings("--select=TL101") == ["main.py:10:20: TL101"]


def test_edits_add_no_entries(project):
    counts = set()
    for number in range(3):
        project.write({"main.py": f"{CLEAN}x = {number}\n"})
        project.check()
        counts.add(len([*CACHE.iterdir()]))
    assert len(counts) == 1


def test_idle_entries_go_and_the_rest_must_fit(tmp_path, monkeypatch):
    kept, foreign = Folder(tmp_path, True), tmp_path / ("a" * 32)
    ages = {"used": 40, "idle": 31, "old": 3, "new": 2}
    for key, days in ages.items():
        kept.write(key, "", "x" * 1000)
        os.utime(kept._file(key), (0, time.time() - days * folder.DAY))
    foreign.touch()
    os.utime(foreign, (0, 0))
    assert kept.read("used", "")
    kept.prune()
    assert [key for key in ages if kept._file(key).exists()] == ["used", "old", "new"]
    monkeypatch.setattr(folder, "MAX_TOTAL_BYTES", 2500)
    kept.prune()
    assert [key for key in ages if kept._file(key).exists()] == ["used", "new"] and foreign.exists()


def test_a_run_that_writes_prunes(project):
    project.write({"main.py": CLEAN})
    project.check()
    (draft := CACHE / f"{'0' * 32}.torchlint-{'0' * 16}").touch()
    os.utime(draft, (0, 0))
    project.write({"main.py": BUGGY})
    project.check()
    assert not draft.exists()
