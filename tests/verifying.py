"""Runs `torchlint verify` on each device that is present."""

import json

import pytest
import torch
from drivers import torchlint

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_GPU)]


def verify(folder, *arguments, device="cpu", **options):
    """The one verification of each file, by the file's path in the folder."""
    done = torchlint(
        folder, "verify", "--output-format", "json", "--device", device, *arguments, timeout=600, **options
    )
    assert done.returncode in (0, 1), done.stderr
    findings = json.loads(done.stdout)
    entries = {f["filename"].removeprefix(f"{folder}/"): f["verification"][0] for f in findings}
    assert len(entries) == len(findings)
    return entries


def verdicts(entries):
    return {name: entry["verdict"] for name, entry in entries.items()}
