"""The default of a batch size can make TL801 and TL802 weak forms, however it is declared."""

import pytest
from programs import DEFAULT_RULES, findings

from torchlint._run.linter import lint

SCORING = """
import torch
from torch.utils.data import DataLoader
{imports}

@torch.no_grad()
def score(model, dataset, {parameter}):
    loader, total = DataLoader(dataset, batch_size={size}, drop_last=True), 0.0
    for inputs, targets in loader:
        total += torch.nn.functional.mse_loss(model(inputs), targets).item()
    return total / len(loader.dataset)
"""
FLAG = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('-b', '--eval-size', default={n})\n"
FIELD = "from dataclasses import dataclass\n@dataclass\nclass Settings:\n    eval_size: int = {n}\n    runs: int = 1\n"
#: The imported settings, the script's own lines, the parameter, and how the size is read.
WAYS = {
    "flag": ("", FLAG, "args", "args.eval_size"),
    "flag under another name": ("", FLAG.replace("-size'", "-size', dest='rows'"), "args", "args.rows"),
    "imported flag": (FLAG, "import settings", "args", "args.eval_size"),
    "field": (FIELD, "from settings import Settings", "args", "args.eval_size"),
    "entry": (FLAG, "import settings", "args", "args['eval_size']"),
    "parameter": ("", "", "size={n}", "size"),
    "lookup": ("", "from outside import get", "args", "int(get(args, 'eval_size', {n}))"),
}


@pytest.mark.parametrize(("default", "shown"), [(1, set()), (100, {"TL802"}), (16, {"TL801", "TL802"})])
@pytest.mark.parametrize("way", WAYS)
def test_the_default_decides_what_is_held_back(tmp_path, way, default, shown):
    settings, imports, parameter, size = (text.format(n=default) for text in WAYS[way])
    (tmp_path / "settings.py").write_text(settings)
    (tmp_path / "main.py").write_text(SCORING.format(imports=imports, parameter=parameter, size=size))
    main_forms = {finding.code for finding in lint([tmp_path / "main.py"], DEFAULT_RULES).findings}
    assert {finding.code for finding in findings(tmp_path / "main.py")} == {"TL801", "TL802"}
    assert main_forms == shown
