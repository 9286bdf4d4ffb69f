"""The probes tell a bug from its absence, and change nothing."""

import importlib.util
import sys

import pytest
import torch
from drivers import BUGGY, run, write
from programs import FIXTURES, ROOT
from switched import SWITCHED
from verifying import DEVICES, verdicts, verify

from torchlint._verify.verifier import verify_findings

#: `check` flags it and no script calls it, so a run goes on to its end.
UNREACHED = "def unreached(model, history):\n    history.append(model.fc.weight.data)\n"
RUN_ALL = "import runpy, sys\nfor name in sys.argv[1:]:\n    runpy.run_path(name, run_name='__main__')\n"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("bug", "verdict"), [("1", "confirmed"), ("0", "refuted")])
def test_the_verdict_follows_a_switch_that_only_a_run_can_see(tmp_path, device, bug, verdict):
    write(tmp_path, SWITCHED)
    entries = verify(tmp_path, device=device, env={"BUG": bug})
    assert verdicts(entries) == dict.fromkeys(SWITCHED, verdict), entries
    assert {entry["mode"] for entry in entries.values()} == {"script"}


@pytest.mark.parametrize(("bug", "verdict"), [("1", "confirmed"), ("0", "refuted")])
def test_seeded_scripts_end_with_the_same_weights_under_the_probes(tmp_path, bug, verdict):
    write(tmp_path, {**SWITCHED, "unreached.py": UNREACHED})
    bare, probed, command = tmp_path / "bare", tmp_path / "probed", [sys.executable, "-c", RUN_ALL, *SWITCHED]
    bare.mkdir()
    probed.mkdir()
    assert run(tmp_path, *command, env={"BUG": bug, "OUT": str(bare), "CUDA_VISIBLE_DEVICES": ""}).returncode == 0
    entries = verify(tmp_path, "--", *command, env={"BUG": bug, "OUT": str(probed)})
    assert verdicts(entries) == {**dict.fromkeys(SWITCHED, verdict), "unreached.py": "inconclusive"}, entries
    for name in SWITCHED:
        without, under = ({**torch.load(folder / f"{name}.pt"), "seconds": 0} for folder in (bare, probed))
        torch.testing.assert_close(under, without, rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_no_probe_confirms_a_corrected_twin(device):
    spec = importlib.util.spec_from_file_location("twins", ROOT / "benchmarks" / "corrected_twins.py")
    twins = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(twins)
    # The benchmark runs all of them. Frameworks take seconds to import, for each program.
    cases = [bad.parent for bad in sorted(FIXTURES.glob("cases/*/*/bad"))]
    plain = [
        case for case in cases if not any(w in (case / "bad/main.py").read_text() for w in ("ightning", "ccelerat"))
    ]
    findings = [finding for case in plain for finding in twins.findings_for_twin(case / "bad", case / "good")]
    files = [file for case in plain for file in (case / "good").rglob("*.py")]
    verified = verify_findings(findings, files, [device], (), 60)
    assert [f.label.path for f in verified if f.verification[0].verdict in ("confirmed", "conditional")] == []
    assert len({f.code for f in verified if f.verification[0].verdict == "refuted"}) == len(SWITCHED)


@pytest.mark.parametrize("device", DEVICES)
def test_what_depends_on_the_device(tmp_path, device):
    region = SWITCHED["tl401.py"].replace("data.device.type", '"cuda"')
    moved = BUGGY.replace("Linear(4, 1)", "Linear(4, 1).cuda()").replace("model(batch)", "model(batch.to('cuda'))")
    programs = {
        "to_cpu.py": BUGGY.replace(".data", ".detach().cpu()"),
        "cuda_region.py": region,
        "region_if_cuda.py": region.replace("cache_enabled=BUG", "enabled=torch.cuda.is_available()"),
        "moved.py": moved,
    }
    write(tmp_path, programs)
    entries = verify(tmp_path, device=device, env={"BUG": "1"})
    assert verdicts(entries) == {
        "to_cpu.py": "confirmed" if device == "cpu" else "refuted",
        "cuda_region.py": "confirmed",
        "region_if_cuda.py": "inconclusive" if device == "cpu" else "confirmed",
        "moved.py": "confirmed",
    }
    if device == "cpu":
        assert entries["cuda_region.py"]["stand_ins"] == ['`autocast("cuda")` runs as CPU bfloat16']
        assert "the CPU stands in for CUDA" in entries["moved.py"]["stand_ins"][0]


def test_relocation_moves_new_tensors_and_leaves_a_loader_able_to_shuffle():
    from torchlint._runtime.devices import MoveTo

    with MoveTo("meta"):
        layer, drawn, pinned = (
            torch.nn.Linear(2, 2),
            torch.rand(2, generator=torch.Generator()),
            torch.ones(1, device="cpu"),
        )
        batch = layer(torch.randn(3, 2))
    assert [each.device.type for each in (layer.weight, drawn, batch, pinned)] == ["meta", "meta", "meta", "cpu"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_handwritten_cell_is_watched_at_its_call(device):
    folder = FIXTURES / "cases/lost-state-update/conv-recurrent-video-frames/bad"
    assert verdicts(verify(folder, device=device)) == {"main.py": "confirmed"}
