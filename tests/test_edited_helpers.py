"""A result outlasts an edit to a part of a helper that it did not use, and no other edit."""

import random
from pathlib import Path

import pytest
from drivers import SETUP
from programs import FIXTURES, RULES, files_of

from torchlint._core.deep_stack import with_deep_stack
from torchlint._project.changes import touched_names
from torchlint._project.disk import ALL_OF_IT
from torchlint._project.modules import Project, ProjectModule
from torchlint._run.linter import Linter
from torchlint._run.request import Options
from torchlint._syntax.source import Source

#: The parts of a helper, each with the forms that it may take. With the first forms no caller has a finding.
PARTS = {
    "head": ["import torch", '"""Helps."""\n\nimport torch  # all of it', "import torch\nfrom other import *"],
    "imported": ["from copy import deepcopy as copied", "from other import same as copied", ""],
    "flag": ["COPIES = True", "COPIES = False", "COPIES: bool = 1"],
    "switch": ["", "def switch():\n    global COPIES\n    COPIES = False"],
    "builtin": ["", "def print(kept, value):\n    kept.append(value.data)"],
    "log": ["def log(kept, value):\n    show(kept, value)", "def log(kept, value):\n    pass"],
    "show": [
        "def show(kept, value):\n    print(kept, value)",
        "def show(kept, value):\n    kept.append(value.data)",
        "def show(kept, value):\n    kept.append(value.data)  # noqa: TL101",
    ],
    "view": [
        "def view(value):\n    return copied(value.data) if COPIES else value.data",
        "def view(value):\n    return value.data",
        "def view(value: torch.Tensor):\n    # a copy\n    return value.clone().data",
    ],
    "base": [
        "class Base:\n    def take(self, value):\n        return value.detach().clone()",
        "class Base:\n    def take(self, value):\n        return value.detach()",
    ],
    "keeper": ["class Keeper(Base):\n    pass", "class Keeper(Base):\n    take = staticmethod(view)"],
    "unused": ["", "def unused():\n    return 1", "def unused():\n    return 2\n\n\nx = 1", "def broken(:"],
}
USES = {
    "logs.py": "helper.log(history, model.weight)",
    "logs_too.py": "helper.log(history, model.bias)",
    "takes.py": "history.append(helper.Keeper().take(model.weight))",
    "views.py": "history.append(helper.view(model.weight))",
}
CALLERS = {name: f"import torch\nimport helper\n{SETUP}    {use}\nprint(history)\n" for name, use in USES.items()}
OTHERS = {**CALLERS, "other.py": "def same(value):\n    return value\n\n\ncopied = same\n"}
FIRST_FORMS = {part: forms[0] for part, forms in PARTS.items()}


def helper(forms, line_end="\n"):
    return {"helper.py": "\n\n\n".join([*forms.values(), ""]).replace("\n", line_end)}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_only_the_users_of_what_is_edited_are_analysed_again(project, analysed, line_end):
    forms = {**FIRST_FORMS}
    project.write(OTHERS | helper(forms, line_end))
    assert project.findings() == []
    for part, form, users in [
        ("head", 1, []),
        ("unused", 1, []),
        ("view", 2, ["views.py"]),
        ("base", 1, ["takes.py"]),
        ("builtin", 1, ["logs.py", "logs_too.py"]),
    ]:
        analysed()
        forms[part] = PARTS[part][form]
        project.write(helper(forms, line_end))
        found = project.findings()
        assert analysed() == ["helper.py", *users]
    assert (project.findings(), analysed()) == (found, [])
    assert [place.partition(":")[0] for place in found] == ["helper.py", "takes.py"]


@pytest.mark.parametrize("seed", range(3))
def test_after_random_edits_the_findings_are_those_of_a_fresh_run(project, seed):
    chance, forms, outputs = random.Random(seed), {**FIRST_FORMS}, set()
    project.write(OTHERS)
    for _ in range(15):
        # Most parts go back to their first form, since a result with a finding in the helper outlasts no edit.
        forms = {part: form if chance.random() < 0.5 else FIRST_FORMS[part] for part, form in forms.items()}
        part = chance.choice([*PARTS])
        forms[part] = chance.choice(PARTS[part][1:])
        project.write(helper(forms))
        fresh = project.check("--no-cache", "--no-skipping", "--jobs=1").stdout
        assert project.check().stdout == fresh, forms
        outputs.add(fresh)
    assert len(outputs) > 3


def test_a_file_that_was_skipped_for_its_helpers_text_depends_on_all_of_that(project):
    project.write({"a.py": "import helper\n", "b.py": "import helper\n", "helper.py": "x = 1\n"})
    linter = Linter(RULES, Options())
    results = [with_deep_stack(lambda name=name: linter.check(Path(name).absolute())) for name in ("a.py", "b.py")]
    assert [(len(result.observed) > 2, result.names_used) for result in results] == [(True, {})] * 2


def test_each_reading_of_what_comes_from_a_whole_module_is_noted(tmp_path):
    project = Project(contents={tmp_path / "helper.py": "def f(): pass\n"})
    module = project.module(tmp_path / "helper.py")
    properties = [name for name, each in vars(ProjectModule).items() if not callable(each) and name[0] != "_"]
    for name in 2 * [name for name in properties if name != "is_parsed"]:
        with project.disk.recording() as asked:
            getattr(module, name)
        assert (ALL_OF_IT, str(module.path), "") in asked, name


def test_what_a_file_uses_is_noted_although_another_file_has_worked_it_out():
    def used_whole(linter, path):
        result = with_deep_stack(lambda: linter.check(path))
        return {file for kind, file, _ in result.observed if kind == "content"} - result.names_used.keys()

    files, shared = [*files_of(FIXTURES / "project")], Linter(RULES, Options())
    after_others = [used_whole(shared, path) for path in files]
    assert after_others == [used_whole(Linter(RULES, Options()), path) for path in files]


def test_a_word_in_a_helper_counts_however_python_lets_it_be_spelled(project):
    project.write({"main.py": "from helper import go\ndef main(): go()\n", "helper.py": "def go(): x.\uff53tep()\n"})
    assert Project().module(Path("main.py").absolute()).imported_functions_mentioning(frozenset({"step"})) == {"go"}


@pytest.mark.parametrize(
    ("before", "after", "touched"),
    [
        ("def f(): return 1", "a = [2]\ndef f():\n    '''One.'''\n    return (1)", {"a"}),
        ("a = 1", "a = True", {"a"}),
        ("a = 1", "a = 1\na = 1", {"a"}),
        ("a = 1", "if b:\n    a = 1", {"a"}),
        ("def f(): g()\ndef h(): pass", "def f(): g()\ndef h(): pass\nfrom m import g", {"f", "g"}),
        ("def f(x): x.m()", "def f(x): x.m()\nclass C:\n    def m(self): pass", {"f", "m", "C"}),
        ("a = 1", "a = 1\ndef f():\n    global a", {"a", "f"}),
        ("a = 1\na = 2", "a = 2\na = 1", None),
        ("from m import *", "", None),
    ],
)
def test_the_names_that_an_edit_touches(before, after, touched):
    assert touched_names(*(Source(Path("helper.py"), text).module for text in (before, after))) == touched
