"""The model of Lightning's loop against the real Trainer."""

import lightning
import pytest
import torch

from torchlint._models.lightning import HOOK_ORDER


@pytest.mark.filterwarnings("ignore")
def test_hooks_run_in_the_modelled_order(tmp_path):
    calls = []

    class Recorded(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            return self.layer(batch).sum()

        def validation_step(self, batch, _):
            assert not torch.is_grad_enabled()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def recording(name, hook):
        def record(self, *arguments, **keywords):
            calls.append(name)
            return hook(self, *arguments, **keywords)

        return record

    for name in HOOK_ORDER:
        setattr(Recorded, name, recording(name, getattr(Recorded, name)))
    data = torch.utils.data.DataLoader(torch.ones(1, 1))
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    lightning.Trainer(max_epochs=1, accelerator="cpu", default_root_dir=tmp_path, **options).fit(Recorded(), data, data)
    assert tuple(calls) == HOOK_ORDER
