"""What the models say of schedulers and monitors, against torch and Lightning."""

import inspect

import pytest
import torch
from lightning.pytorch import callbacks
from torch.optim import lr_scheduler

from torchlint._models import monitors, schedulers

ARGUMENTS = {
    "StepLR": (2,),
    "MultiStepLR": ([2],),
    "ExponentialLR": (0.5,),
    "CosineAnnealingLR": (9,),
    "CosineAnnealingWarmRestarts": (9,),
    "OneCycleLR": (0.1, 20),
    "CyclicLR": (0.01, 0.1, 9),
    "LinearLR": (0.5, 1.0, 9),
    "ConstantLR": (0.5, 9),
    "PolynomialLR": (9,),
    "LambdaLR": (lambda step: 0.5**step,),
}


def position(cls, name):
    return [*inspect.signature(cls).parameters].index(name)


def test_arguments_stand_where_the_tables_say():
    claims = [(name, *place) for name, place in schedulers.HORIZONS.items() if name[0].isupper()]
    claims += [("OneCycleLR", *place) for place in schedulers.CYCLE_FACTORS]
    claims += [(name, *place) for name, place in schedulers.FACTORS.items()]
    assert [(name, position(getattr(lr_scheduler, name), given), given) for name, _, given in claims] == claims
    for kind, at in monitors.MONITORING_CALLBACKS.items():
        assert position(getattr(callbacks, kind.rpartition(".")[2]), "monitor") == at


def test_monitors_minimize_by_default():
    for cls in (lr_scheduler.ReduceLROnPlateau, callbacks.ModelCheckpoint, callbacks.EarlyStopping):
        assert inspect.signature(cls).parameters["mode"].default == "min"


def test_no_scheduler_is_an_instance_of_another():
    classes = [getattr(lr_scheduler, kind.rpartition(".")[2]) for kind in schedulers.TORCH_SCHEDULERS]
    assert [(a, b) for a in classes for b in classes if a is not b and issubclass(a, b)] == []


@pytest.mark.parametrize("name", ARGUMENTS)
def test_which_schedulers_overwrite_a_loaded_rate_and_for_how_long(name):
    def rates(optimizer, scheduler):
        for _ in range(3):
            yield optimizer.param_groups[0]["lr"]
            optimizer.step()
            scheduler.step()

    first, second = (torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1) for _ in range(2))
    running = getattr(lr_scheduler, name)(first, *ARGUMENTS[name])
    list(rates(first, running))
    second.load_state_dict(first.state_dict())
    late = getattr(lr_scheduler, name)(second, *ARGUMENTS[name])
    late.load_state_dict(running.state_dict())
    differs = [a != pytest.approx(b) for a, b in zip(rates(first, running), rates(second, late), strict=True)]
    lasts = name in schedulers.SPOIL_THE_RATE
    assert differs == [lasts or name in schedulers.RESET_THE_RATE, lasts, lasts]


@pytest.mark.parametrize("name", sorted(schedulers.DECAYING))
def test_a_decaying_schedule_starts_at_the_full_rate(name):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
    getattr(lr_scheduler, name)(optimizer, *ARGUMENTS.get(name, ()))
    assert optimizer.param_groups[0]["lr"] == 0.1
