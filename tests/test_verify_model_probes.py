"""The probes of the rules on modules, modes and losses tell a bug from its absence, and change nothing."""

import runpy

import pytest
import torch
from drivers import write
from switched_models import EVIDENCE, MOVES, SNIPPETS, SWITCHED
from verifying import DEVICES, verdicts
from verifying_switched import assert_same_results, verify_all


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("device", DEVICES)
def test_the_verdict_follows_a_switch_and_the_weights_stay_the_same(tmp_path, monkeypatch, device):
    """Snippets, and a fault that needs CUDA, share the run, since loading torch takes most of its time."""
    write(tmp_path, {**SWITCHED, **{name: source for name, (source, _) in SNIPPETS.items()}, "moves.py": MOVES})
    entries, _ = verify_all(tmp_path, "TL104,TL5,TL6", device)
    assert verdicts(entries) == {
        **{name: "confirmed" if name.startswith("on/") else "refuted" for name in SWITCHED},
        **{name: verdict for name, (_, verdict) in SNIPPETS.items()},
        "moves.py": "inconclusive" if device == "cpu" else "confirmed",
    }, entries
    for name, evidence in EVIDENCE.items():
        assert evidence in entries[name]["evidence"]
    assert {entries[name]["mode"] for name in SWITCHED} == {"script"}
    assert {entries[name]["mode"] for name in SNIPPETS} == {"snippet"}
    assert any("`eval()`" in stand_in for stand_in in entries["drops.py"]["stand_ins"])

    if device == "cpu":
        monkeypatch.setenv("OUT", str(tmp_path))
        with torch.random.fork_rng(devices=[]):
            for name in SWITCHED:
                runpy.run_path(str(tmp_path / name))
        assert_same_results(tmp_path, tmp_path / "probed", len(SWITCHED))
