"""Runs the switched programs, which have a second finding that keeps each run going to its end."""

import json

import torch
from drivers import torchlint


def verify_all(folder, rules, device):
    """For each file, the verification of its own finding, and that of the unreached one. Results go to `probed`."""
    (folder / "probed").mkdir()
    arguments = ["--output-format", "json", "--device", device, "--select", f"TL507,{rules}"]
    done = torchlint(folder, "verify", *arguments, env={"OUT": str(folder / "probed")}, timeout=600)
    assert done.returncode == 1, done.stderr
    own, unreached = {}, {}
    for finding in json.loads(done.stdout):
        entries = unreached if "spare.clamp" in finding["message"] else own
        name = finding["filename"].removeprefix(f"{folder}/")
        assert name not in entries, finding
        entries[name] = finding["verification"][0]
    return own, unreached


def assert_same_results(bare, probed, count):
    names = [path.name for path in bare.glob("*.pt")]
    assert len(names) == count
    for name in names:
        torch.testing.assert_close(torch.load(probed / name), torch.load(bare / name), rtol=0, atol=0)
