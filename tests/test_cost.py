"""The work, counted in steps, grows with the size of the code and no faster."""

import gc
import weakref

import libcst
import pytest
from programs import FIXTURES, findings

from torchlint._core import garbage
from torchlint._engine.budget import DEEP
from torchlint._engine.events import Computation
from torchlint._engine.guards import meter
from torchlint._engine.limits import LIMITS
from torchlint._engine.machine import Machine
from torchlint._engine.roots import Roots
from torchlint._facts import backpropagation
from torchlint._models.library import TorchLibrary
from torchlint._project import reachable, summaries
from torchlint._project.keepers import keepers_in
from torchlint._project.modules import Project, ProjectModule
from torchlint._run.linter import lint
from torchlint._syntax.parser import with_normal_names
from torchlint.api import Discard, Note, Report, Rule


def steps(path, text, skipping=True):
    project = Project(contents={path: text})
    machine = Machine(project, project.module(path), TorchLibrary, skipping)
    roots = Roots(machine, lambda run: None)
    roots.run()
    assert roots.abandoned == 0
    return machine.budget.steps


def runs(path, text, skipping=True):
    """The kind of each run, and whether it is a plain method's."""
    project, found = Project(contents={path: text}), []
    machine = Machine(project, project.module(path), TorchLibrary, skipping)
    Roots(machine, lambda run: found.append((run.kind, run.is_plain))).run()
    return found


def doubling_calls(size):
    calls = "".join(f"def f{i}(x):\n    return f{i + 1}(x) + f{i + 1}(x)\n" for i in range(size))
    return f"{calls}def f{size}(x):\n    x.backward()\n"


def nested_loops(size):
    loops = "".join(f"{' ' * depth}for x in data:\n" for depth in range(1, size))
    return f"def train(data, optimizer):\n{loops}{' ' * size}data.backward(); optimizer.step()\n"


def crossed_flags(size):
    tests = "".join(
        f"    if a.f{i % 23} and not a.f{i * 7 % 23}:\n        x = x.g{i}\n    if x in (1, 2, y):\n        y = x\n"
        for i in range(size)
    )
    return f"def train(a, x, y):\n{tests}    x.backward()\n"


@pytest.mark.parametrize(("program", "size"), [(doubling_calls, 20), (nested_loops, 9), (crossed_flags, 40)])
def test_twice_the_code_costs_at_most_four_times_the_steps(tmp_path, program, size):
    small, large = (steps(tmp_path / "main.py", program(n)) for n in (size, 2 * size))
    assert large <= 4 * small


def test_a_long_ladder_of_constants_costs_in_proportion(tmp_path):
    def guard_work(length):
        rungs = "".join(f"    elif mode == {n}:\n        x = x.f{n}()\n" for n in range(length))
        (tmp_path / "main.py").write_text(f"def train(x, mode):\n    if x: pass\n{rungs}    x.backward()\n")
        before = meter.work
        assert findings(tmp_path / "main.py") == []
        return meter.work - before

    assert guard_work(600) <= 15 * guard_work(60)


def test_deep_expressions_do_not_hide_a_finding(tmp_path):
    bug = (FIXTURES / "cases/aliased-snapshot/minimal-helper/bad/main.py").read_text()
    ladder = "if x == 0: pass\n" + "".join(f"elif x == {i}: y = {i}\n" for i in range(1, 300))
    (tmp_path / "main.py").write_text(f"{bug}total = {' + '.join(['x'] * 600)}\n{ladder}")
    assert [finding.code for finding in findings(tmp_path / "main.py")] == ["TL101"]


def test_plain_methods_run_only_for_rules_that_want_them(tmp_path):
    class AnyDiscard(Rule):
        code, name = "ACME1", "any-discard"

        def check(self, trace):
            return [Report(Note(event, ""), "dropped", "") for event in trace.of(Discard)]

    class Hurried(AnyDiscard):
        code, name, scope = "ACME2", "hurried", "training"

    (tmp_path / "main.py").write_text(
        "class A:\n    def plain(self, x):\n        x.abs()\n\n    def loop(self, xs):\n        for x in xs: x.abs()\n"
    )
    found = lint([tmp_path / "main.py"], [AnyDiscard(), Hurried()]).findings
    assert [(finding.code, finding.label.start.row) for finding in found] == [("ACME1", 3), ("ACME1", 6), ("ACME2", 6)]


def test_two_backward_passes_are_compared_once(tmp_path, monkeypatch):
    searches, search = [], backpropagation._parts_in_the_graph
    monkeypatch.setattr(backpropagation, "_parts_in_the_graph", lambda *given: searches.append(given) or search(*given))
    layers = "    x = net(x).relu()\n" * 50
    start = "import torch\ndef f(x):\n    net = torch.nn.Linear(4, 4)\n"
    program = f"{start}{layers}    x.sum().backward()\n    x.mean().backward()\n"
    (tmp_path / "main.py").write_text(program)
    findings(tmp_path / "main.py")
    assert len(searches) == 2


def test_star_imports_parse_only_the_files_that_may_have_the_name(tmp_path):
    (tmp_path / "zoo").mkdir()
    (tmp_path / "zoo/__init__.py").write_text("".join(f"from .model{n} import *\n" for n in range(20)))
    for n in range(20):
        (tmp_path / f"zoo/model{n}.py").write_text(f"def make_{n}_():\n    return print(__name__)\n")
    (tmp_path / "main.py").write_text("from zoo import *\nprint(__name__)\nmake_7_().backward()\n")
    project = Project()
    Roots(Machine(project, project.begin(tmp_path / "main.py"), TorchLibrary), lambda run: None).run()
    parsed = {module.path.name for module in project._modules.values() if module.is_parsed}
    assert parsed == {"main.py", "__init__.py", "model7.py"}


def test_a_shallow_look_ends_once_a_deep_one_is_sure_to_follow(tmp_path):
    large = "def prepare(x):\n" + "    x.a()\n" * 30
    script = f"import torch\n{large}prepare(x)\ntorch.optim.SGD(x.parameters()).step()\n" + "x.b()\n" * 200
    early, whole = (steps(tmp_path / "main.py", script, skipping) for skipping in (True, False))
    assert early < 0.6 * whole


MAIN = """\
def main(args):
    verbose = False
    if verbose or args.verbose is None:
        pass
    if verbose:
        print(args, rate)
    args.loss.backward()
"""


@pytest.mark.parametrize(
    ("script", "kinds"),
    [
        ("main(parse())", ["script"]),
        ("args = parse()\nmain(args=args)", ["script"]),
        ("args = parse()\nargs.verbose = True\nmain(args)", ["script", "function"]),
        ("args = parse()\nif args.verbose is None:\n    main(args)", ["script", "function"]),
        ("rate = 1\nrate = 2\nmain(parse())", ["script", "function"]),
        ("main(None)", ["script", "function"]),
        ("other = 1\nother = 2\nmain(parse())", ["script"]),
        ("import os as rate\nrate.environ['A'] = '1'\nmain(parse())", ["script"]),
        ("args = parse()\nif args.file:\n    args = load()\n    args.file = name()\nmain(args)", ["script"]),
        ("args = parse()\nif args.file:\n    args = load()\n    args.nets = []\nmain(args)", ["script", "function"]),
        ("args = parse()\nif args.file:\n    args = None\nmain(args)", ["script", "function"]),
        ("import sys\nargs = parse()\nif args.a and args.b:\n    sys.exit()\nmain(args)", ["script"]),
        ("import sys\nargs = parse()\nif args.a:\n    sys.exit()\nmain(args)", ["script", "function"]),
    ],
)
def test_main_is_a_root_only_if_the_script_knows_more(tmp_path, script, kinds):
    assert [kind for kind, _ in runs(tmp_path / "main.py", f"{MAIN}{script}\n")] == kinds


@pytest.mark.parametrize(
    ("helper", "acts"),
    [
        ("def helper(step):\n    log(step)", False),
        ("def helper(path):\n    state_dict = load(path)\n    return state_dict", False),
        ("def helper(update):\n    log(update)", False),
        ("def helper(step):\n    step()", True),
        ("def helper(state_dict, net):\n    state_dict = net.state_dict()", True),
        ("def helper(batches):\n    for step in batches:\n        kit.advance(step)", True),
        ("def helper(optim):\n    kit.advance(optim)", True),
        ("def helper():\n    spawn(update)", True),
    ],
)
def test_a_variable_that_is_named_as_an_action_is_none(tmp_path, helper, acts):
    path = tmp_path / "main.py"
    module = Project(contents={path: f"def update(x):\n    x.step()\n{helper}\n"}).module(path)
    words = TorchLibrary.actions, TorchLibrary.telling_variables
    acting = [function for function in module.source.module.functions if module.is_using(function, *words)]
    assert {function.name for function in acting} == ({"update", "helper"} if acts else {"update"})


@pytest.mark.parametrize(("base", "is_followed"), [("torch.nn.Module", True), ("object", False)])
def test_such_a_variable_still_counts_in_a_model(tmp_path, monkeypatch, base, is_followed):
    monkeypatch.setattr(LIMITS, "deep_calls", 1)
    method = f"    def run(self, step):\n        {'log(step); ' * 30}\n"
    path, lengths = tmp_path / "main.py", []
    project = Project(contents={path: f"import torch\nclass A({base}):\n{method}A().run(1).backward()\n"})
    roots = Roots(Machine(project, project.module(path), TorchLibrary), lambda run: lengths.append(len(run.events)))
    roots.run()
    assert (lengths[0] > 30) == is_followed


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ("net.weight.abs()", []),
        ("net.weight.data.mul_(2)", ["TL401"]),
    ],
)
@pytest.mark.parametrize("call", ["adjust(net)", "adjuster.adjust()"])
def test_autocast_earns_a_deep_look_only_where_a_weight_may_change(tmp_path, call, change, codes):
    path, depths, chatter = tmp_path / "main.py", [], "; ".join(["log()"] * 60)
    path.write_text(f"""\
import torch
def adjust(net):
    {chatter}; {change}
class Adjuster:
    def __init__(self, net):
        self.net = net
    def adjust(self):
        adjust(self.net)
def make(net):
    {chatter}; return Adjuster(net)
net = torch.nn.Linear(2, 2)
adjuster = make(net)
with torch.autocast("cpu"):
    net(x)
    {call}
    net(x)
""")
    project = Project()
    Roots(Machine(project, project.module(path), TorchLibrary), lambda run: depths.append(run.depth)).run()
    assert (depths[0] is DEEP) == bool(codes)
    assert [finding.code for finding in findings(path) if finding.code == "TL401"] == codes


def test_a_file_leaves_little_to_the_garbage_collector(tmp_path):
    layers = "".join(f"    if x.f{n} and x.g{n}:\n        x = net(x).relu()\n    kept.append(x)\n" for n in range(40))
    (tmp_path / "main.py").write_text(f"def train(net, x, kept):\n{layers}    x.backward()\n")

    def computations():
        return sum(issubclass(type(each), Computation) for each in gc.get_objects())

    gc.disable()
    try:
        before = computations()
        findings(tmp_path / "main.py")
        assert computations() - before < 10
    finally:
        gc.enable()


def test_a_constructor_is_not_run_again_as_a_plain_method(tmp_path):
    text = "class A:\n    def __init__(self, x):\n        self.x = x\n    def f(self):\n        self.x.grad.abs()\n"
    assert runs(tmp_path / "main.py", text) == [("method", False)] * 2
    assert runs(tmp_path / "main.py", text, skipping=False) == [("method", True), *[("method", False)] * 2]


@pytest.mark.parametrize(("builtin", "keeps"), [("len", False), ("tuple", True)])
def test_counting_weights_puts_none_aside(tmp_path, builtin, keeps):
    path = tmp_path / "test_net.py"
    module = Project(contents={path: f"def test(net):\n    x = {builtin}(list(net.parameters()))\n"}).module(path)
    assert bool(keepers_in(module, TorchLibrary.weight_words)) == keeps


def test_an_object_keeps_all_of_its_holders(tmp_path):
    path, holders = tmp_path / "main.py", []
    project = Project(contents={path: "shared = make()\n" + "make().part = shared\n" * 20})
    machine = Machine(project, project.module(path), TorchLibrary)
    Roots(machine, lambda run: holders.extend(run.events[0].result.holders)).run()
    assert len(holders) == 20


def test_imports_are_scanned_once_and_still_depend_on_the_disk(tmp_path, monkeypatch):
    scans, scan = [], reachable.imports_in
    monkeypatch.setattr(reachable, "imports_in", lambda text: scans.append(text) or scan(text))
    (tmp_path / "main.py").write_text("import kit\n")
    (tmp_path / "kit.py").write_text("x = 1\n")
    project = Project()
    for _ in range(2):
        module = project.begin(tmp_path / "main.py")
        with project.disk.recording() as asked:
            assert [each.path.name for each in reachable.imported_with([module], 10)] == ["main.py", "kit.py"]
        assert str(tmp_path / "kit.py") in {path for _, path, _ in asked}
    assert scans == ["import kit\n", "x = 1\n"]


def test_what_code_can_reach_is_searched_once_and_still_depends_on_the_disk(tmp_path, monkeypatch):
    searches, search = [], summaries._words_reached
    monkeypatch.setattr(summaries, "_words_reached", lambda *given: searches.append(given) or search(*given))
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/__init__.py").write_text("")
    (tmp_path / "kit/loop.py").write_text("def run(x):\n    x.step()\n")
    (tmp_path / "main.py").write_text("from kit import loop\ndef main(x):\n    loop.run(x)\n")
    project = Project()
    module = project.begin(tmp_path / "main.py")
    for _ in range(2):
        with project.disk.recording() as asked:
            assert "step" in summaries.words_reached([(module, module.bindings["main"][0])], [], 10)
        assert str(tmp_path / "kit/loop.py") in {path for _, path, _ in asked}
    assert len(searches) == 1


def test_only_a_name_that_needs_it_has_the_tree_rebuilt():
    def is_rebuilt(text):
        tree = libcst.parse_module(text)
        return with_normal_names(tree, text) is not tree

    assert not is_rebuilt('print(f"loss\N{FULLWIDTH COLON}{loss}")')
    assert is_rebuilt('print(f"{\N{MICRO SIGN}}")')


def test_garbage_waits_only_until_the_spare_memory_is_used(monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    def survives_a_file(collector):
        cycle = weakref.ref(Cycle())
        collector.collect_after_a_file(in_full=False)
        return cycle() is not None

    gc.disable()
    try:
        collector = garbage._Garbage()
        assert survives_a_file(collector)
        monkeypatch.setattr(garbage, "SPARE_BLOCKS", -(10**9))
        collector.collect_after_a_file(in_full=False)
        assert not survives_a_file(collector)
    finally:
        gc.enable()


def test_star_imports_are_followed_once_and_still_depend_on_the_disk(tmp_path, monkeypatch):
    asked_of, exports = [], ProjectModule.exports
    monkeypatch.setattr(ProjectModule, "exports", lambda *given: asked_of.append(given[1]) or exports(*given))
    (tmp_path / "zoo.py").write_text("from nets import *\n")
    (tmp_path / "nets.py").write_text("def make():\n    return 1\n")
    project = Project()
    for name in ("one.py", "two.py"):
        (tmp_path / name).write_text("from zoo import make\nmake().backward()\n")
        with project.disk.recording() as asked:
            Roots(Machine(project, project.begin(tmp_path / name), TorchLibrary), lambda run: None).run()
        assert str(tmp_path / "nets.py") in {path for _, path, _ in asked}
    assert asked_of == ["make"]


@pytest.mark.parametrize(("last", "listed"), [("('z', 1)", 0), ("('z', model)", 301)])
def test_a_globals_long_table_lists_its_members_only_if_one_is_no_constant(tmp_path, last, listed):
    path = tmp_path / "main.py"
    project = Project(contents={path: f"table = [{''.join(f'({n}, None), ' for n in range(300))}{last}]\n"})
    module = project.module(path)
    table = Machine(project, module, TorchLibrary).names.global_value(module, "table", module.source.module)
    assert (len(table.items), table.open) == (listed, not listed)


@pytest.mark.parametrize(("given", "keepers"), [("torch.zeros(3)", set()), ("net.weight", {"test"})])
def test_a_variable_is_no_weight_by_its_name_alone(tmp_path, given, keepers):
    path = tmp_path / "test_net.py"
    text = f"def show(weight):\n    shown = weight\ndef test(net):\n    show({given})\n"
    found = keepers_in(Project(contents={path: text}).module(path), TorchLibrary.weight_words)
    assert {function.name for function in found} == keepers


MOVE = """\
def move(data):
    if isinstance(data, (list, tuple)):
        return [move(member) for member in data]
    return data.abs()
"""


@pytest.mark.parametrize(("data", "depths"), [("load()", {1}), ("(load(), load())", {2})])
def test_a_recursion_is_followed_only_into_data_that_is_in_sight(tmp_path, data, depths):
    path, events = tmp_path / "main.py", []
    project = Project(contents={path: f"{MOVE}move({data}).backward()\n"})
    machine = Machine(project, project.module(path), TorchLibrary)
    Roots(machine, lambda run: events.extend(run.events if run.kind == "script" else ())).run()
    assert {event.frame.depth for event in events if getattr(event, "name", "") == "abs"} == depths


@pytest.mark.parametrize(("limit", "parsed"), [(4, 3), (3, 0)])
def test_words_are_not_searched_through_too_many_star_imports(tmp_path, monkeypatch, limit, parsed):
    monkeypatch.setattr(summaries, "MAX_STARRED", limit)
    for n in range(3):
        (tmp_path / f"net{n}.py").write_text(f"def run{n}(x):\n    x.step()\n")
    stars = "".join(f"from net{n} import *\n" for n in range(3))
    (tmp_path / "main.py").write_text(f"{stars}def main(x):\n    run2(x)\n")
    project = Project()
    module = project.begin(tmp_path / "main.py")
    words = summaries.words_reached([(module, module.bindings["main"][0])], [], 10)
    assert "step" in words if parsed else words is None
    assert sum(each.is_parsed for each in project._modules.values()) == 1 + parsed
