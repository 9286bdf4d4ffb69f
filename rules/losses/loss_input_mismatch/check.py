from __future__ import annotations

from collections.abc import Iterator

from torchlint.api import Computation, Forward, Guard, Note, Report, Trace, callee, constant, site, text
from torchlint.provisional import endings, function_of, is_chosen_with_the_model, is_paired_by_two_settings

from ...base import BuiltInRule

TAKES_LOGARITHMS = frozenset({"nll_loss", "kl_div"})
TAKES_LOGITS = frozenset({"cross_entropy", "binary_cross_entropy_with_logits"})


class LossInputMismatch(BuiltInRule):
    """A loss is given probabilities where it takes logits, or no logarithm where it takes one.

    ## Why it matters
    Cross entropy and BCE with logits apply softmax or sigmoid themselves. Applied twice, it flattens the gradients,
    and the loss cannot fall below a floor. `NLLLoss` and `KLDivLoss` take log-probabilities; given anything else,
    they optimize another quantity, which may have no minimum.

    ## Example
    ```python
    import torch

    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Softmax(dim=1))
    perfect = 100 * torch.eye(3)
    assert torch.nn.functional.cross_entropy(model(perfect), torch.arange(3)) < 0.01
    ```

    ## Use instead
    ```python
    import torch

    model = torch.nn.Sequential(torch.nn.Identity())
    perfect = 100 * torch.eye(3)
    assert torch.nn.functional.cross_entropy(model(perfect), torch.arange(3)) < 0.01
    ```

    ## Limits
    The last operation before the loss must be in sight. Where a flag of the model decides on the activation, it is
    left alone. So is `nll_loss` without a reduction, which is a way to pick each row's entry.
    """

    code = "TL601"
    name = "loss-input-mismatch"
    probe = ".probe:LossInputMismatchProbe"
    scope = "torch"
    needs = (Computation,)

    def check(self, trace: Trace) -> Iterator[Report]:
        for loss in trace.computing(TAKES_LOGARITHMS | TAKES_LOGITS):
            found = [] if _picks_entries(loss) else endings(trace, loss)
            wrong = [(when, last, got) for when, last in found if last and (got := _wrong_input(trace, loss, last))]
            for when, last, got in wrong:
                is_the_only_way = len(wrong) == len(found) and not is_paired_by_two_settings(last, loss)
                if is_the_only_way or is_chosen_with_the_model(last, loss):
                    yield _report(loss, last, got, when)


def _picks_entries(loss: Computation) -> bool:
    settings = (loss.module.origin if isinstance(loss, Forward) and loss.module.origin else loss).arguments
    is_unreduced = (
        constant(settings.get(None, "reduction")) == "none" or constant(settings.get(None, "reduce")) is False
    )
    return is_unreduced and function_of(loss) == "nll_loss"


def _wrong_input(trace: Trace, loss: Computation, last: Computation) -> str | None:
    """What a computation gives, if the loss takes something else."""
    function, made = function_of(loss), function_of(last)
    if made in ("softmax", "sigmoid"):
        return "probabilities"
    if made == "log_softmax" and function in ("nll_loss", "cross_entropy"):
        before = {inner and function_of(inner) for _, inner in endings(trace, last)}
        return "the logarithm of a second softmax" if before == {"softmax"} else None
    is_a_score = made.startswith(("torch.nn.Linear", "torch.nn.Conv"))
    return "raw scores" if is_a_score and function in TAKES_LOGARITHMS else None


def _report(loss: Computation, last: Computation, got: str, path: Guard) -> Report:
    takes_logarithms = function_of(loss) in TAKES_LOGARITHMS
    wanted = "log-probabilities" if takes_logarithms else "logits"
    taking, giving = Note(loss, f"takes {wanted}", "loss"), Note(last, f"gives {got}", "activation")
    layers = [
        Note(each.module, "is the layer") for each in (last, loss) if isinstance(each, Forward) and each.module.origin
    ]
    # One activation may feed several losses, and is then the one place to change.
    cause = giving if got == "probabilities" else taking
    if cause is giving and isinstance(last, Forward) and site(last.module)[0] is site(loss)[0]:
        cause = Note(last.module, giving.message)
    lacks_a_logarithm = takes_logarithms and function_of(last) != "log_softmax"
    return Report(
        cause,
        f"`{text(callee(loss))}` takes {wanted}, but is given {got}, so the loss comes out wrong",
        "give it the result of `log_softmax`" if lacks_a_logarithm else "give it the scores from before the activation",
        [*layers, giving, taking],
        path=path,
        about=[last.result],
    )
