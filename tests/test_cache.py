"""A warm run gives what a cold one gives, whatever has changed or broken."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from drivers import BIN, BUGGY, CALLER, CLEAN, HELPER, PACK, environment, install_pack, notebook, run

from torchlint._run.cache import FEW_RESULTS
from torchlint._run.cache.folder import SEAL, Folder

CACHE = Path(".torchlint_cache")
SAFE_HELPER = HELPER.replace(".data", ".detach().clone()")
AT_THE_CALL, IN_THE_FILE = "main.py:10:5: TL101", "main.py:10:20: TL101"


def entries():
    return [path for path in CACHE.iterdir() if path.name not in (".gitignore", "CACHEDIR.TAG", SEAL)]


@pytest.mark.parametrize("output_format", ["full", "json", "sarif", "gitlab"])
def test_a_warm_run_prints_the_same_and_analyses_nothing(project, analysed, output_format):
    project.write({"main.py": CALLER, "helper.py": HELPER, "é.ipynb": notebook(BUGGY), "broken.py": "def (:\n"})
    flags = (f"--output-format={output_format}", "--statistics") if output_format == "sarif" else ()
    runs = [project.check(f"--output-format={output_format}", *flags, *more) for more in (["--no-cache"], [])]
    assert len(analysed()) == 8
    assert project.check(f"--output-format={output_format}", *flags) == runs[0] == runs[1]
    assert (analysed(), runs[0].returncode) == ([], 1)


def test_a_warm_run_imports_neither_libcst_nor_the_rules(project):
    project.write({"main.py": BUGGY})
    project.check()
    done = run(".", sys.executable, "-X", "importtime", "-m", "torchlint", "check", "--output-format=concise")
    assert done.stdout.startswith(IN_THE_FILE)
    assert "libcst" not in done.stderr and "torchlint_rules" not in done.stderr


def test_editing_a_helper_refreshes_its_importers_alone(project, analysed):
    project.write({"main.py": CALLER, "helper.py": "from deep import record\n", "deep.py": SAFE_HELPER, "z.py": CLEAN})
    assert project.findings() == []
    analysed()
    before = Path("deep.py").stat()
    project.write({"deep.py": HELPER.ljust(len(SAFE_HELPER))})
    os.utime("deep.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.findings() == ["deep.py:2:20: TL101"]
    assert "z.py" not in analysed()


def test_a_second_importer_depends_on_what_the_first_has_read(project):
    project.write({"a.py": CALLER, "main.py": CALLER, "helper.py": "from deep import record\n", "deep.py": SAFE_HELPER})
    assert project.findings() == []
    project.write({"deep.py": HELPER})
    assert project.findings("main.py") == [AT_THE_CALL]


def test_an_import_that_starts_or_stops_resolving(project):
    project.write({"main.py": CALLER})
    assert project.findings() == []
    project.write({"src/helper.py": HELPER})
    assert project.findings() == ["src/helper.py:2:20: TL101"]
    project.write({"helper/__init__.py": SAFE_HELPER})
    assert project.findings() == []
    Path("helper/__init__.py").unlink()
    assert project.findings() == ["src/helper.py:2:20: TL101"]


def test_a_comment_at_the_cause_counts(project):
    project.write({"main.py": CALLER, "helper.py": HELPER})
    assert project.findings() == ["helper.py:2:20: TL101"]
    project.write({"helper.py": HELPER.replace("data)", "data)  # noqa: TL101")})
    assert project.findings() == []


def test_a_new_file_that_nothing_imports_refreshes_nothing_else(project, analysed):
    project.write({"main.py": CALLER, "helper.py": "import torch\n" + HELPER})
    project.check()
    analysed()
    project.write({"other.py": CLEAN})
    assert (project.findings(), analysed()) == (["helper.py:3:20: TL101"], ["other.py"])


def test_the_results_of_many_files_share_an_entry_and_later_ones_overrule_it(project, analysed):
    names = [f"f{number}.py" for number in range(FEW_RESULTS + 1)]
    project.write(dict.fromkeys(names, CLEAN))
    assert (project.findings(), analysed(), len(entries())) == ([], names, len(names) + 2)
    project.write({"f0.py": BUGGY})
    assert project.findings() == project.findings() == ["f0.py:10:20: TL101"]
    project.write({"f0.py": CLEAN})
    assert (project.findings(), analysed()) == ([], ["f0.py"])


def test_settings_count(project):
    project.write({"main.py": CALLER, "far/away/helper.py": HELPER})
    assert project.findings() == []
    project.write({"torchlint.toml": 'src = ["far/away"]'})
    assert project.findings("--ignore=TL101") == []
    assert project.findings() == ["far/away/helper.py:2:20: TL101"]
    assert project.findings("--per-file-ignores=main.py:TL101") == []


def test_an_edited_local_rule_counts(project):
    project.write({"main.py": CLEAN})
    for word in ("steps", "goes on"):
        project.add_rule(PACK.replace("` steps", f"` {word}"))
        assert word in project.check("main.py", own_process=True).stdout


def test_a_pack_that_is_installed_or_edited_counts(project, tmp_path_factory):
    project.write({"main.py": CLEAN})
    assert project.findings() == []
    site = tmp_path_factory.mktemp("site")
    for word in ("steps", "goes on"):
        assert word in project.check(env=install_pack(site, PACK.replace("` steps", f"` {word}"))).stdout


def test_a_pack_in_an_archive_counts(project, tmp_path_factory):
    project.write({"main.py": CLEAN})
    assert project.findings() == []
    install_pack(site := tmp_path_factory.mktemp("site"))
    assert "ACME101" in project.check(env={"PYTHONPATH": shutil.make_archive(site, "zip", site)}).stdout


def test_a_crash_is_not_kept(project):
    project.write({"main.py": BUGGY})
    project.add_rule(PACK.replace("for step in trace.of(Step)", "for step in 1 / 0"))
    assert [project.check("main.py").returncode for _ in range(2)] == [2, 2]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data.replace(b"TL101", b"TL102"),
        lambda data: pickle.dumps(Trap()),
    ],
    ids=["empty", "cut short", "altered", "pickle"],
)
def test_a_damaged_cache_is_ignored_and_mended(project, analysed, damage):
    project.write({"main.py": BUGGY})
    project.check()
    for path in entries():
        path.write_bytes(damage(path.read_bytes()))
    assert project.findings() == [IN_THE_FILE]
    analysed()
    assert (project.findings(), analysed(), Path("ran").exists()) == ([IN_THE_FILE], [], False)


@pytest.mark.parametrize("body", ["7", "[[], []]", '[[1], [0, 0, 0, 0], {"main.py": [[0], 1]}]', "[" * 100_000])
def test_a_record_of_another_shape_is_ignored(project, monkeypatch, body):
    project.write({"main.py": BUGGY})
    monkeypatch.setattr(Folder, "_checksum", lambda *_: b"good")
    project.check()
    for path in entries():
        path.write_text(f"good\n{body}")
    assert project.findings() == [IN_THE_FILE]


def test_a_fix_is_never_taken_from_the_cache(project, monkeypatch):
    project.write({"main.py": BUGGY})
    monkeypatch.setattr(Folder, "_checksum", lambda *_: b"good")
    project.check()
    for path in entries():
        path.write_text(path.read_text().replace('".clone()"', '".planted()"'))
    assert "planted" in json.dumps(project.records())
    assert project.fixed(BUGGY) == BUGGY.replace(".data", ".data.clone()")


def test_a_cache_that_cannot_be_written_or_read(project):
    project.write({"main.py": BUGGY, "taken": ""})
    assert project.findings("--cache-dir=taken/cache") == [IN_THE_FILE]
    project.check()
    for position, path in enumerate(entries()):
        path.unlink()
        (os.mkfifo if position else os.mkdir)(path)
    assert (project.findings(), len(entries())) == ([IN_THE_FILE], 3)


def test_runs_at_the_same_time(project):
    names = [f"f{number}.py" for number in range(4)]
    project.write(dict.fromkeys(names, BUGGY))
    runs = [
        subprocess.Popen([BIN / "torchlint", "check", "-o", f"{name}.out", name], env=environment()) for name in names
    ]
    assert [process.wait() for process in runs] == [1] * 4
    assert project.findings() == [f"{name}:10:20: TL101" for name in names]


def test_where_the_cache_goes(project):
    project.write({"main.py": BUGGY, "mine/notes.txt": "", "part/torchlint.toml": "", "part/a.py": ""})
    project.check("--no-cache")
    project.check("-", stdin=BUGGY)
    project.check("--config", "no-cache = true")
    assert list(Path().rglob(CACHE.name)) == []
    project.check(env={"TORCHLINT_CACHE_DIR": "mine"})
    assert len(list(Path("mine").iterdir())) > 1 and not Path("mine/.gitignore").exists()
    project.check()
    assert project.read(CACHE / ".gitignore") == project.read("part" / CACHE / ".gitignore") == "*\n"


@pytest.mark.parametrize("flags", [[], ["--config=cache.toml"], ["--cache-dir=.torchlint_cache"]])
def test_a_cache_that_comes_with_a_checkout_hides_nothing(project, monkeypatch, tmp_path_factory, flags):
    project.write({"main.py": BUGGY, "cache.toml": 'cache-dir = ".torchlint_cache"'})
    with monkeypatch.context() as forger:
        forger.setattr("torchlint._run.cache.encode_result", lambda _: [[], [0, 0], "whole", [[], [], []], {}])
        project.check(*flags)
    assert project.findings(*flags) == []
    archive = shutil.make_archive(tmp_path_factory.mktemp("archive") / "cache", "tar", CACHE)
    shutil.rmtree(CACHE)
    assert run(".", "sh", "-c", 'mkdir "$0" && tar -xf "$1" -C "$0"', CACHE, archive).returncode == 0
    assert project.findings(*flags) == [IN_THE_FILE]


def test_the_users_own_cache_outside_the_project_may_be_restored(project, analysed, tmp_path_factory):
    project.write({"main.py": BUGGY})
    saved, restored = tmp_path_factory.mktemp("saved"), tmp_path_factory.mktemp("restored")
    project.check(f"--cache-dir={saved}")
    analysed()
    shutil.copytree(saved, restored, dirs_exist_ok=True)
    assert (project.findings(f"--cache-dir={restored}"), analysed()) == ([IN_THE_FILE], [])
