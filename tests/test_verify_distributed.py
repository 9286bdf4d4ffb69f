"""The probes of the rules on ranks, in gloo processes on loopback."""

import sys

import pytest
import torch
from drivers import run, write
from switched_ranks import CRASHES, EVIDENCE, HANGS, SWITCHED, UNGROUPED
from verifying import DEVICES, assert_same_results, saving, verdicts, verify_to_the_end, with_variables

from torchlint._verify.child.launch import gist_of

#: An optimizer imports dynamo, which each fork would otherwise do anew.
RUN_ALL = "import runpy, sys, torch._dynamo\nfor name in sys.argv[1:]:\n    runpy.run_path(name, run_name='__main__')\n"


@pytest.mark.parametrize("device", DEVICES)
def test_the_verdict_follows_what_the_ranks_do_and_the_weights_stay_the_same(tmp_path, device):
    ungrouped = {name: source for name, source in UNGROUPED.items() if device == "cpu" or "device_count" not in source}
    out = tmp_path / "out"
    write(tmp_path, with_variables({**SWITCHED, **ungrouped, **HANGS, "crashes.py": CRASHES}, OUT=out))
    with saving(out) as probed:
        entries, unreached = verify_to_the_end(tmp_path, "--select", "TL507,TL7", device=device)
    assert verdicts(entries) == {
        **{name: "confirmed" if name.startswith("on/") else "refuted" for name in SWITCHED},
        **dict.fromkeys([*ungrouped, *HANGS], "confirmed"),
        "crashes.py": "inconclusive",
    }, "\n".join(f"{name}: {entry['evidence']}" for name, entry in entries.items())
    for name, evidence in EVIDENCE.items():
        assert evidence in entries[name]["evidence"]
    del entries["crashes.py"]  # its other rank may be ended before the flagged line, and then a snippet is tried
    for name, entry in entries.items():
        assert ("a process group of 2 gloo ranks on this machine" in entry["stand_ins"]) == (name in ungrouped)
    for name in HANGS:
        assert "rank 1 made `barrier`" in entries[name]["evidence"]
        assert "its ranks made different collective calls" in unreached[name]["evidence"]

    if device == "cpu":
        finishing = [name for name in SWITCHED if name != "on/tl702.py"]
        with saving(out) as bare:
            done = run(tmp_path, sys.executable, "-c", RUN_ALL, *finishing, env={"CUDA_VISIBLE_DEVICES": ""})
        assert done.returncode == 0, done.stderr
        assert_same_results(bare, probed, 2 * len(finishing))


def fail(rank):
    raise ValueError(f"rank {rank} has no data\nand more to say")


def test_a_ranks_own_error_is_given_as_the_reason():
    with pytest.raises(torch.multiprocessing.ProcessRaisedException) as raised:
        torch.multiprocessing.start_processes(fail, start_method="fork")
    assert gist_of(raised.value) == "ValueError: rank 0 has no data"
    assert gist_of(ValueError("\n  first\nsecond")) == "first"
