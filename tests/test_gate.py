"""The gate works out the confidence of every rule's reports, a third party's too."""

import pytest

from torchlint._engine.budget import DEEP
from torchlint._engine.guards import TooComplex
from torchlint._engine.limits import LIMITS
from torchlint._engine.roots import Roots
from torchlint._judge import gate
from torchlint._run.linter import lint
from torchlint._run.registry import load_rules
from torchlint.api import Backward, Note, Report, Rule, Step, ZeroGrad, role_source, tables

HEAD = "import sys, torch\nnet = torch.nn.Linear(1, 1)\nsolver = torch.optim.SGD(net.parameters())\n"


class AnyStep(Rule):
    """It names no witness."""

    code, name = "ACME1", "any-step"

    def check(self, trace):
        for step in trace.of(Step):
            earlier = [Note(backward, "") for backward in trace.between(Backward, 0, step.time)]
            yield Report(Note(step, ""), "it steps", "", earlier)


class NeverCleared(Rule):
    code, name = "ACME2", "never-cleared"

    def check(self, trace):
        for step in trace.of(Step):
            clears = [clear for clear in trace.of(ZeroGrad) if clear.holder is step.optimizer]
            cleared = trace.happens(clears, [step.optimizer], by=["zero_grad"])
            yield Report(Note(step, ""), "never cleared", "", absent=[cleared.assuming("no caller clears it")])


class TwoPasses(Rule):
    code, name = "ACME3", "two-passes"

    def check(self, trace):
        first, *others = trace.of(Backward)
        return [Report(Note(other, ""), "twice", "", path=first.guard & other.guard) for other in others]


@pytest.fixture
def said(tmp_path):
    def messages(rule, source, head=HEAD, preview=False):
        (tmp_path / "main.py").write_text(head + source)
        outcome = lint([tmp_path / "main.py"], [rule()], preview=preview)
        assert outcome.failures == []
        return [(finding.confidence, finding.message) for finding in outcome.findings]

    return messages


@pytest.mark.parametrize(
    ("first", "second", "is_possible"),
    [
        ("n > 5", "n < 2", False),
        ("n > 5", "n == 3", False),
        ("n == 3", "5 < n", False),
        ("n >= 5", "n < 5", False),
        ("n > 5", "n <= 5.0", False),
        ("n < 2", "not n < 3", False),
        ("n == 'a'", "n in ('b', 'c')", False),
        ("n >= 5", "n <= 5", True),
        ("n >= 5", "n == 5", True),
        ("n > 1", "n < 2", True),
        ("n > 5", "m < 2", True),
    ],
)
@pytest.mark.parametrize("kept_consistent", [24, 0])
def test_comparisons_with_constants_rule_paths_out(said, monkeypatch, first, second, is_possible, kept_consistent):
    monkeypatch.setattr(LIMITS, "compared_constants", kept_consistent)
    source = f"if {first}:\n    a.backward()\nif {second}:\n    b.backward()\n"
    assert bool(said(TwoPasses, source)) == is_possible


@pytest.mark.parametrize(
    ("between", "is_possible"),
    [
        ("assert not (p and q)", False),
        ("if p: sys.exit()", False),
        ("def stop(): sys.exit(0)\nif p: stop()", False),
        ("assert p or q", True),
    ],
)
def test_assertions_and_exits_rule_paths_out(said, between, is_possible):
    assert bool(said(TwoPasses, f"if p:\n    a.backward()\n{between}\nif q:\n    b.backward()\n")) == is_possible


def test_an_abbreviated_test_is_spelled_out_again(said, monkeypatch):
    monkeypatch.setattr(LIMITS, "test_size", 1)
    assert said(TwoPasses, "if p and q:\n    a.backward()\nif r and not p:\n    b.backward()\n") == []
    assert said(TwoPasses, "if p and q:\n    a.backward()\nif r and p:\n    b.backward()\n") == [("certain", "twice")]


def test_a_report_without_a_witness_gets_one_from_its_story(said, monkeypatch):
    source = "def is_on(): return False\nif is_on():\n    solver.step()\n"
    assert said(AnyStep, source) == []
    assert said(AnyStep, source.replace("False", "True")) == [("certain", "it steps")]
    monkeypatch.setattr(LIMITS, "call_depth", -1)
    assert said(AnyStep, source) == [("likely", "it steps, if what was not followed of `is_on()` changes nothing")]


@pytest.mark.parametrize(
    ("code", "is_reported"),
    [
        ("print(solver)", True),
        ("elsewhere(1)", True),
        ("others = [1, torch.ones(1)]\nothers[n].zero_grad()", True),
        ("solver.zero_grad()", False),
        ("elsewhere(solver)", False),
        ("elsewhere({'a': [solver]})", False),
        ("runner = Runner(solver)\nrunner.advance()", False),
        ("kept = {key: solver}\nkept['a'].zero_grad()", False),
        ("kept = [solver, 1, 2]\nkept.pop()\nkept[0].zero_grad()", False),
        ("next(iter([solver])).zero_grad()", False),
        ("CLEARS = False\nif CLEARS:\n    solver.zero_grad()", False),
    ],
)
def test_a_loss_that_touches_its_objects_withdraws_a_claim_of_absence(said, code, is_reported):
    assert said(NeverCleared, f"{code}\nsolver.step()\n") == [("certain", "never cleared")] * is_reported


def test_what_only_the_caller_could_do_is_assumed_and_named(said):
    source = "class A:\n    def __init__(self): self.o = torch.optim.SGD([])\n    def go(self): self.o.step()\n"
    assert said(NeverCleared, source) == [("likely", "never cleared, if no caller clears it")]
    assert said(NeverCleared, source + "    def reset(self):\n        self.o.zero_grad()\n") == []


def test_two_assumptions_are_for_the_preview(said):
    class Doubtful(Rule):
        code, name = "ACME4", "doubtful"

        def check(self, trace):
            return [Report(Note(step, ""), "bad", "", assumes=["this", None, "that"]) for step in trace.of(Step)]

    assert said(Doubtful, "solver.step()") == []
    assert said(Doubtful, "solver.step()", preview=True) == [("likely", "bad, if this and that")]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("solver.step()", "seen"),
        ("def f(o: torch.optim.Adam):\n    o.step()", "seen"),
        ("def f(o):\n    o.zero_grad()\n    o.step()", "inferred"),
    ],
)
def test_a_role_says_where_it_came_from(said, source, expected):
    class Sources(Rule):
        code, name = "ACME5", "sources"

        def check(self, trace):
            return [Report(Note(s, ""), role_source(s.optimizer, tables.OPTIMIZER), "") for s in trace.of(Step)]

    assert said(Sources, source) == [("certain", expected)]


def test_an_inert_call_is_skipped_at_no_loss(said, monkeypatch):
    source = "def show(what):\n    print('now', what)\nshow(solver)\nsolver.step()\n"
    monkeypatch.setattr(LIMITS, "call_depth", -1)
    assert said(NeverCleared, source) == [("certain", "never cleared")]
    assert said(NeverCleared, source.replace("print", "elsewhere")) == []


def test_a_training_function_past_the_limits_gets_tl902(tmp_path, monkeypatch):
    source = "def advance(loss):\n    loss.backward()\n\ndef train(losses):\n    for x in losses: advance(x)\n"
    (tmp_path / "main.py").write_text(source)
    assert lint([tmp_path / "main.py"], load_rules()).findings == []
    monkeypatch.setattr(LIMITS, "call_depth", 0)
    assert [(f.code, f.row) for f in lint([tmp_path / "main.py"], load_rules()).findings] == [("TL902", 4)]


@pytest.mark.parametrize(("last", "codes"), [("return y", []), ("y.backward()", ["TL902"])])
def test_only_a_function_that_trains_gets_tl902_when_it_is_given_up(tmp_path, monkeypatch, last, codes):
    def give_up(*_):
        raise TooComplex

    source = f"import torch\ndef run(x):\n    y, _ = torch.nn.GRU(4, 4)(x)\n    {last}\n"
    (tmp_path / "main.py").write_text(source)
    monkeypatch.setattr(Roots, "_first_depth", lambda *_: DEEP)
    monkeypatch.setattr(Roots, "_call", give_up)
    assert [f.code for f in lint([tmp_path / "main.py"], load_rules()).findings] == codes


def test_no_path_is_searched_for_a_report_that_a_doubt_withdraws(said, monkeypatch):
    searched = []
    monkeypatch.setattr(gate, "_holds_when_spelled_out", lambda path: searched.append(path) or True)
    assert (said(NeverCleared, "elsewhere(solver)\nsolver.step()\n"), searched) == ([], [])
    assert (said(NeverCleared, "solver.step()\n"), len(searched)) == ([("certain", "never cleared")], 1)


@pytest.mark.parametrize(("body", "codes"), [("torch.save(state, 'best.pt')", []), ("upload(state)", ["TL102"])])
def test_a_best_state_may_be_saved_by_a_call_that_is_refused(tmp_path, monkeypatch, body, codes):
    source = f"def put_away(state):\n    {body}\n" + (
        "lowest = 9\nfor x in batches:\n    solver.zero_grad()\n    loss = net(x).sum()\n    loss.backward()\n"
        "    solver.step()\n    if loss < lowest:\n        lowest, best = loss.item(), {'net': net.state_dict()}\n"
        "        put_away(best)\n"
    )
    (tmp_path / "main.py").write_text(HEAD + source)
    monkeypatch.setattr(LIMITS, "call_depth", -1)
    assert [finding.code for finding in lint([tmp_path / "main.py"], load_rules()).findings] == codes
