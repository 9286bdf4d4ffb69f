"""What torch's schedulers and Hugging Face's do. `tests/test_schedule_tables.py` checks torch's against torch."""

from __future__ import annotations

from torchlint._engine.values import Obj

#: The arguments, by position and name, that give the horizon: a number of the scheduler's own steps, or several.
HORIZONS: dict[str, tuple[int | None, str]] = {
    "StepLR": (1, "step_size"),
    "MultiStepLR": (1, "milestones"),
    "CosineAnnealingLR": (1, "T_max"),
    "OneCycleLR": (2, "total_steps"),
    "CyclicLR": (3, "step_size_up"),
    "LinearLR": (3, "total_iters"),
    "ConstantLR": (2, "total_iters"),
    "PolynomialLR": (1, "total_iters"),
    "SequentialLR": (2, "milestones"),
    "get_scheduler": (None, "num_training_steps"),
    "get_constant_schedule_with_warmup": (1, "num_warmup_steps"),
    "get_linear_schedule_with_warmup": (2, "num_training_steps"),
    "get_cosine_schedule_with_warmup": (2, "num_training_steps"),
    "get_polynomial_decay_schedule_with_warmup": (2, "num_training_steps"),
}
#: The argument by which it multiplies the rate.
FACTORS = {
    "ConstantLR": (1, "factor"),
    "ExponentialLR": (1, "gamma"),
    "StepLR": (2, "gamma"),
    "MultiStepLR": (2, "gamma"),
}
#: Without `total_steps`, the horizon of a `OneCycleLR` is the product of these.
CYCLE_FACTORS = ((3, "epochs"), (4, "steps_per_epoch"))

PLATEAU = "ReduceLROnPlateau"
#: They start at the full rate, so none is a warm-up for another scheduler.
DECAYING = frozenset({PLATEAU, "StepLR", "MultiStepLR", "ExponentialLR", "CosineAnnealingLR", "PolynomialLR"})
#: Their rate does not depend on the number of steps so far, or they may be any scheduler at all.
NOT_COUNTING = frozenset({PLATEAU, "get_constant_schedule", "MultiplicativeLR", "ChainedScheduler", "?"})
#: Building one overwrites the optimizer's rate. The first group goes on from that wrong rate; the second mends it with
#: its next step.
SPOIL_THE_RATE = frozenset({"LinearLR", "ConstantLR"})
RESET_THE_RATE = frozenset({"LambdaLR", "OneCycleLR", "CyclicLR", "CosineAnnealingWarmRestarts", "SequentialLR"})
#: They repeat one cycle, so starting over only shifts its phase.
PERIODIC = frozenset({"CosineAnnealingWarmRestarts", "CyclicLR"})
#: None of these is a subclass of another.
TORCH_SCHEDULERS = frozenset(
    f"torch.optim.lr_scheduler.{name}"
    for name in (*HORIZONS, *RESET_THE_RATE, PLATEAU, "ExponentialLR")
    if name[0].isupper()
)


def scheduler_name(scheduler: Obj) -> str:
    """Such as "StepLR". It is empty for a class of the project's own."""
    return (scheduler.kind or "").rpartition(".")[2]


def overwrites_the_rate(scheduler: Obj) -> bool:
    """Whether building it sets the optimizer's rate to the schedule's first. Hugging Face's are all `LambdaLR`s."""
    name = scheduler_name(scheduler)
    return name in SPOIL_THE_RATE | RESET_THE_RATE or (name.startswith("get_") and name not in NOT_COUNTING)


def keeps_a_wrong_rate(scheduler: Obj) -> bool:
    """Whether its steps go on from the rate that building it set, so that the damage lasts."""
    return scheduler_name(scheduler) in SPOIL_THE_RATE


def counts_its_steps(scheduler: Obj) -> bool:
    """Whether it is a library's scheduler whose rate follows from the number of steps that it has taken."""
    return scheduler.kind is not None and scheduler_name(scheduler) not in NOT_COUNTING
