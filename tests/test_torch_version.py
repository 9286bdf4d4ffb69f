"""Which torch a project is checked for, and what follows from that."""

import os
import sys
from pathlib import Path

import pytest
import torch
from drivers import BIN, BUGGY, places, run, write

import torchlint
from torchlint._core.torch_version import NEWEST, parse_version
from torchlint._run.settings.pins import PinFinder
from torchlint._run.target import target_of

#: TL001 at 2:1, from torch 2.0 on.
OLD_CODE = "import torch\ntorch.symeig(torch.eye(2))\n"
FOUND = ["main.py:2:1: TL001"]
SELECT = "--select=TL001"
POETRY = "[tool.poetry.dependencies]\ntorch = "


def target(folder):
    """The version, "newest" where the pins allow that, or None where they say nothing."""
    found = target_of(PinFinder().pins(folder))
    return None if not found.is_stated else "newest" if found.version == NEWEST else str(found.version)


def test_the_newest_release_is_the_installed_one():
    assert parse_version(torch.__version__) == NEWEST


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("torch==1.13.1", "1.13"),
        ("Torch == 1.10.0+cu113  # for the cluster", "1.10"),
        ("torch[opt-einsum]==2.1.*", "2.1"),
        ("torch (==1.4)", "1.4"),
        ("torch===1.0.1.post2", "1.0"),
        ("torch==0.1.12", "0.1"),
        ("torch==1.14.0a0+410ce96", "1.14"),
        ("torch==2.2.0.dev20231010+cu121", "2.2"),
        ("torch==2", "2.0"),
        ("torch>=1.0", "newest"),
        ("torch>=1.8.1+cu111", "newest"),
        ("torch>=2.0,<3", "newest"),
        ("torch>=2.20", "2.20"),
        ("torch>=1.7,<2", "1.13"),
        ("torch<=2.5.1", "2.5"),
        ("torch<2.6.0", "2.5"),
        ("torch>2.5.0,<2.7,!=2.6.*", "2.5"),
        ("torch~=1.8.1", "1.8"),
        ("torch~=1.8", "1.13"),
        ("torch==2.0.1 \\\n    --hash=sha256:ab \\\n    --hash=sha256:cd\n    # via -r in", "2.0"),
        ("torch==2.2.2; sys_platform == 'darwin'\ntorch==2.5.1; sys_platform != 'darwin'", "2.5"),
        ("torch>=2\ntorch<2.3; sys_platform == 'darwin'", "newest"),
        ("torch @ https://example.com/cu118/torch-2.1.0%2Bcu118-cp310-cp310-linux_x86_64.whl", "2.1"),
        ("./wheels/torch-0.4.1-cp36-cp36m-linux_x86_64.whl", "0.4"),
        ("pytorch=1.4.0=py3.7_cuda10.1.243_cudnn7.6.3_0", "1.4"),
        ("Package Version\n------- ---\ntorch    1.9.0+cu111", "1.9"),
        ("<<<<<<< HEAD\n\0\n--extra-index-url x\n-e .\npip install numpy\r\ntorch==1.7.1\r\n", "1.7"),
        ("numpy==1.21\r\ntorch==1.12.1\r\n".encode("utf-16"), "1.12"),
        ("torch==1.12.1\n".encode("utf-8-sig"), "1.12"),
        ("# café\ntorch==1.12.1\n".encode("latin-1"), "1.12"),
        ("torch", None),
        ("torch @ file:///croot/pytorch_1675190298929/work", None),
        ("torch==latest\ntorch>=\ntorch==1..2", None),
        ("# torch==1.4\ntorchvision==0.5.0\ntorch-geometric==1.4\npytorch-lightning==1.2\ntorch2trt==0.4", None),
        ("-r requirements.txt\n-r missing.txt\n-r .\n-r a\0b", None),
    ],
)
def test_a_requirements_file(tmp_path, text, version):
    write(tmp_path, {".git/HEAD": "", "requirements.txt": text})
    assert target(tmp_path) == version


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"pyproject.toml": "[project]\ndependencies = ['numpy', 'torch>=1.9,<2.1']"}, "2.0"),
        ({"pyproject.toml": "[project.optional-dependencies]\na = ['torch==2.4.1']\nb = ['torch==2.5.1']"}, "2.5"),
        (
            {"pyproject.toml": "[project]\ndependencies = ['torch>=2']\noptional-dependencies.a = ['torch<2.1']"},
            "newest",
        ),
        ({"pyproject.toml": "[dependency-groups]\ntrain = [{include-group = 'a'}, 'torch==2.3.0']"}, "2.3"),
        ({"pyproject.toml": POETRY + "'^1.10.2'"}, "1.13"),
        ({"pyproject.toml": POETRY + "'~2.1'"}, "2.1"),
        ({"pyproject.toml": POETRY + "{version = '2.0.1+cu118', source = 'x'}"}, "2.0"),
        ({"pyproject.toml": POETRY + "[{version = '>=1.8, <1.12'}, {version = '1.12.1 || 1.7'}]"}, "1.12"),
        ({"pyproject.toml": POETRY + "'*'"}, None),
        ({"pyproject.toml": "project = 'torch'\ntool = [1]\ndependency-groups = 2"}, None),
        ({"pyproject.toml": "{{ torch }}", "requirements.txt": "torch==1.5"}, "1.5"),
        ({"setup.py": "setup(install_requires=['numpy', 'torch>=1.4, <1.8'])  # 'torch==2.0'"}, "1.7"),
        ({"setup.cfg": "[options]\ninstall_requires =\n    torch==1.11.0\n"}, "1.11"),
        ({"environment.yml": "channels:\n  - pytorch\ndependencies:\n  - pytorch::pytorch=1.6.0=py3.8_0\n"}, "1.6"),
        ({"env.yaml": "dependencies:\n  - pip:\n    - torch==1.3.1\n"}, "1.3"),
        ({"requirements/base.txt": "torch==1.8.0"}, "1.8"),
        ({"requirements.txt": "-r deps/a.txt", "deps/a.txt": "--requirement=b.txt", "deps/b.txt": "torch<1.5"}, "1.4"),
        ({"requirements.txt": "torch>=1.2\n-c pins.txt", "pins.txt": "torch==2.1.2"}, "2.1"),
        ({"pyproject.toml": "[project]\ndependencies = ['torch<2.5']", "requirements.txt": "torch==2.1"}, "2.1"),
        ({"requirements-cpu.txt": "torch==1.7", "gpu_requirements.txt": "torch==2.1"}, "2.1"),
        ({"requirements.txt": "torch>=1.7", "requirements-min.txt": "torch==1.7"}, "newest"),
        ({"docs/requirements.txt": "torch==1.7"}, None),
    ],
)
def test_the_files_of_a_project(tmp_path, files, version):
    write(tmp_path, {".git/HEAD": "", **files})
    assert target(tmp_path) == version


def test_the_nearest_folder_that_names_torch_decides(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    pins = {"": "torch==1.0", "repo/": "torch==1.4", "repo/new/": "torch", "repo/web/": "flask"}
    write(tmp_path, {f"{folder}requirements.txt": text for folder, text in pins.items()} | {"repo/vendored/.git": ""})
    found = {name: target(tmp_path / name) for name in ("repo/a/b", "repo/new", "repo/web", "repo/vendored", "other")}
    assert found == {"repo/a/b": "1.4", "repo/new": None, "repo/web": "1.4", "repo/vendored": None, "other": None}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs pipes")
def test_a_pipe_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "requirements.txt")
    write(tmp_path, {".git/HEAD": "", "requirements-dev.txt": "-r requirements.txt\ntorch==1.6"})
    assert target(tmp_path) == "1.6"


def test_the_flag_beats_the_setting_and_that_beats_the_pins(project):
    project.write({"main.py": OLD_CODE, "requirements.txt": "torch==1.13.1"})
    assert project.findings(SELECT) == []
    project.write({"torchlint.toml": 'torch-version = "2.0.1+cu118"'})
    assert project.findings(SELECT) == FOUND
    assert project.findings(SELECT, "--torch-version=1.9") == []


def test_each_part_of_a_repository_has_its_own(project):
    project.write({"a/main.py": OLD_CODE, "a/requirements.txt": "torch<2", "b/main.py": OLD_CODE})
    assert project.findings(SELECT) == ["b/main.py:2:1: TL001"]


@pytest.mark.parametrize("value", ["banana", "2", ">=2.0", "", "2.x", "21.0"])
def test_a_bad_value_is_an_error(project, value):
    expected = f'`torch-version` must be a release of torch as a string, such as "2.1" or "1.13.1", not {value!r}'
    assert project.error(f"--torch-version={value}") == expected


def test_a_number_is_refused_since_it_cannot_tell_2_10_from_2_1(project):
    project.write({"torchlint.toml": "torch-version = 2.10"})
    assert project.error().startswith("torchlint.toml: `torch-version` must be a release of torch as a string")


def test_an_edit_of_the_pins_takes_effect_in_spite_of_the_cache(project):
    project.write({"main.py": OLD_CODE, "requirements.txt": "-r base.txt"})
    for pin, found in (("torch==2.0", FOUND), ("torch==1.9", []), ("", FOUND), ("torch==1.9", [])):
        project.write({"base.txt": pin})
        assert project.findings(SELECT) == found
    assert project.findings(SELECT, "--torch-version=2.0") == FOUND


def test_a_warm_run_does_not_import_packaging(project):
    project.write({"main.py": OLD_CODE, "requirements.txt": "torch>=2.0"})
    project.check(SELECT)
    done = run(".", sys.executable, "-X", "importtime", "-m", "torchlint", "check", SELECT, "--output-format=concise")
    assert places(done.stdout) == FOUND
    assert "packaging" not in done.stderr


def test_a_baseline_outlasts_a_change_of_the_target(project):
    project.write({"main.py": OLD_CODE})
    project.check(SELECT, "--write-baseline=known.json")
    assert project.findings(SELECT, "--baseline=known.json", "--torch-version=2.4") == []


def test_the_python_api(project):
    project.write({"requirements.txt": "torch==1.9"})
    assert torchlint.check_source(OLD_CODE, select=["TL001"]) == []
    assert [f.confidence for f in torchlint.check_source(OLD_CODE, select=["TL001"], torch_version="2.0")] == [
        "certain"
    ]
    with pytest.raises(torchlint.UsageError, match="torch-version"):
        torchlint.check_source(OLD_CODE, torch_version=2.1)


def test_flake8(project):
    def flake8(*flags):
        return run(".", BIN / "flake8", "-j1", *flags, "main.py")

    project.write({"main.py": OLD_CODE + "torch.load('a')\n", "requirements.txt": "torch==1.9"})
    assert places(flake8("--select=TL").stdout) == []
    assert places(flake8("--select=TL0").stdout) == ["main.py:2:1: TL002", "main.py:3:1: TL003"]
    project.write({".flake8": "[flake8]\ntorch-version = 2.10"})
    assert places(flake8("--select=TL001").stdout) == FOUND
    assert flake8("--torch-version=new").stderr.startswith("torchlint: `torch-version` must be")


SCHEDULER_FIRST = """\
import torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
for epoch in range(9):
    scheduler.step()
    for batch in torch.randn(5, 8, 4):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
"""
KEPT_GRADIENT = BUGGY.replace("weight.data", "weight.grad")


def test_the_scheduler_came_first_before_1_1(project):
    project.write({"main.py": SCHEDULER_FIRST})
    assert project.findings("--torch-version=1.0.1") == []
    assert project.findings("--torch-version=1.1") == ["main.py:6:5: TL309"]


STEP_BEFORE_BACKWARD = """\
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
out = model(torch.randn(8, 4))
out.sum().backward(retain_graph=True)
optimizer.step()
optimizer.zero_grad()
out.square().sum().backward()
optimizer.step()
"""


@pytest.mark.parametrize(("version", "outcome"), [("1.4", "silently wrong"), ("1.5", "backward will raise")])
def test_backward_did_not_notice_a_step_before_1_5(project, version, outcome):
    project.write({"main.py": STEP_BEFORE_BACKWARD})
    assert outcome in project.records("--select=TL201", f"--torch-version={version}")[0]["message"]


@pytest.mark.parametrize(
    ("logged", "pin", "is_old"),
    [
        ("loss.data[0]", "torch", True),
        ("loss.cpu().data.numpy()[0]", "torch>=0.3", True),
        ("loss.data[0]", "torch>=1.6", False),
        ("loss.data[0] if is_old() else loss.item()", "torch", False),
        ("out.data[0]", "torch", False),
    ],
)
def test_indexing_a_loss_shows_a_release_before_1_0(project, logged, pin, is_old):
    script = f"""\
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
for batch in torch.randn(3, 8, 4):
    scheduler.step()
    out = model(batch)
    out.sum().backward(retain_graph=True)
    optimizer.step()
    loss = out.square().sum()
    loss.backward()
    print({logged})
"""
    project.write({"main.py": script, "requirements.txt": pin})
    messages = {record["code"]: record["message"] for record in project.records("--select=TL201,TL309")}
    assert ("TL309" not in messages, "silently wrong" in messages["TL201"]) == (is_old, is_old)


STEP_ON_ZEROS = """\
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1{settings})
model(torch.ones(4)).backward()
optimizer.step()
out = model(torch.randn(8, 4))
optimizer.zero_grad()
optimizer.step()
out.sum().backward()
optimizer.step()
"""


@pytest.mark.parametrize(("settings", "moves"), [("", False), (", momentum=0.9", True), (", weight_decay=0.1", True)])
def test_before_1_5_a_step_on_zeros_spoiled_a_graph_only_if_it_moved_the_weights(project, settings, moves):
    project.write({"main.py": STEP_ON_ZEROS.format(settings=settings)})
    assert project.findings("--select=TL201", "--torch-version=1.4") == ["main.py:8:1: TL201"] * moves


@pytest.mark.parametrize("clear", ["optimizer.zero_grad", "model.zero_grad"])
def test_a_kept_gradient_was_overwritten_before_2_0(project, clear):
    source = KEPT_GRADIENT.replace("optimizer.zero_grad", clear)
    project.write({"main.py": source, "dropped.py": source.replace("zero_grad()", "zero_grad(set_to_none=True)")})
    assert project.findings("--torch-version=2.0") == []
    assert project.findings("--torch-version=1.13") == ["main.py:10:20: TL101"]


def test_verify_clears_as_the_target_does_and_runs_nothing_for_a_name(project):
    from verifying import verify

    old_name = "open('ran', 'w').close()\nimport torch\ntorch.rfft\n"
    project.write({"main.py": KEPT_GRADIENT, "name.py": old_name, "requirements.txt": "torch==1.13.1"})
    entries = verify(Path.cwd(), "--preview")
    assert (entries["main.py"]["verdict"], entries["main.py"]["stand_ins"]) == (
        "confirmed",
        ["`zero_grad()` as before torch 2.0"],
    )
    assert (entries["name.py"]["verdict"], entries["name.py"]["mode"]) == ("inconclusive", None)
