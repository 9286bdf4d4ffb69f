import pytest
from drivers import CONSENT, Project

from torchlint._run.linter import Linter


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(CONSENT, "0")  # which also undoes what `add_rule` sets
    return Project()


@pytest.fixture
def analysed(monkeypatch):
    """Gives the names of the files that were analysed since it was last called."""
    names, check = [], Linter.check
    monkeypatch.setattr(Linter, "check", lambda self, path: (names.append(path.name), check(self, path))[1])
    return lambda: sorted(names.pop() for _ in list(names))
