from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from torchlint.api import Answer, Backward, Guard, Note, Report, Step, Trace, any_of, route, site, text
from torchlint.provisional import Overlap, Stepped, overlaps, subject

from ...base import BuiltInRule
from ...wording import weights_name


class ParameterInTwoOptimizers(BuiltInRule):
    """Two optimizers update the same parameters.

    ## Why it matters
    An inner optimizer on the outer one's parameters trains the real model, where a scratch copy was meant.
    Two optimizers that overlap side by side apply one gradient twice, each with its own learning rate and
    state. A new optimizer for each task or fold does not reset the weights, so each starts where the last ended.

    ## Example
    ```python
    import torch

    encoder = torch.nn.Linear(4, 4)
    model = torch.nn.Sequential(encoder, torch.nn.Linear(4, 1))
    slow = torch.optim.SGD(encoder.parameters(), lr=0.0)
    fast = torch.optim.SGD(model.parameters(), lr=0.1)
    start = encoder.weight.detach().clone()
    model(torch.randn(8, 4)).square().mean().backward()
    slow.step()
    fast.step()
    assert torch.equal(encoder.weight, start)
    ```

    ## Use instead
    ```python
    import torch

    encoder = torch.nn.Linear(4, 4)
    model = torch.nn.Sequential(encoder, torch.nn.Linear(4, 1))
    slow = torch.optim.SGD(encoder.parameters(), lr=0.0)
    fast = torch.optim.SGD(model[1].parameters(), lr=0.1)
    start = encoder.weight.detach().clone()
    model(torch.randn(8, 4)).square().mean().backward()
    slow.step()
    fast.step()
    assert torch.equal(encoder.weight, start)
    ```

    ## Limits
    Filtered parameter lists, wrappers such as Lookahead, successive phases, and weights that are restored afterwards
    are left alone. So is an overlap that both optimizers spell out, each with its own backward pass. So is an encoder
    at the start of one network that a second loss trains too. An outer optimizer whose parameters are out of sight
    counts only where its gradients reach no other model than the inner one's.

    ## Preview
    A new optimizer for each task, where the loop collects results but nothing shows that it compares or averages
    them. Continual learning has that shape on purpose. A grid, scikit-learn's folds, averaged clients and a
    `forward` that adapts its own weights are reported by default.

    An optimizer that takes in another's weights, where it gets `parameters()` of an argument of unknown type. An
    agent or a trainer may have a method of that name that lists only some of its networks.
    """

    code = "TL301"
    name = "parameter-in-two-optimizers"
    probe = ".probe:TwoOptimizersProbe"
    needs = (Step,)

    def check(self, trace: Trace) -> Iterator[Report]:
        reported = set()
        for overlap in overlaps(trace):
            # Where a flag picks among several kinds of optimizer, they share their steps and their fault.
            stepped_at = frozenset(route(each.steps[0]) for each in (overlap.first, overlap.second))
            forms = [_nested] if overlap.is_presumed else [_nested, _same_gradient, _taken_in, _never_reset]
            for report in chain.from_iterable(form(overlap) for form in forms if stepped_at not in reported):
                if report.path and trace.possible(report.path):
                    reported.add(stepped_at)
                    yield report
                    break


def _nested(overlap: Overlap) -> Iterator[Report]:
    inner = overlap.second.steps[0]
    for outer, restored in () if overlap.take_turns() else overlap.nestings():
        yield _report(
            overlap,
            overlap.second,
            f"the outer optimizer owns {weights_name(overlap.weights)}, so this inner one trains the real model",
            "adapt a `copy.deepcopy` of the model, or restore the weights afterwards",
            [(inner, "changes them for good"), (outer[0], "the outer optimizer steps them too")],
            overlap.updated_by(inner) & any_of(map(overlap.updated_by, outer)),
            restored | overlap.lacks_gradients(inner),
            assumes=f"`{text(subject(outer[0]))}` updates these weights" if overlap.is_presumed else None,
        )


def _same_gradient(overlap: Overlap) -> Iterator[Report]:
    trace, weights = overlap.trace, overlap.weights
    for one, other in overlap.consecutive_steps():
        seen = any_of(backward.guard for backward in trace.between(Backward, one.time, other.time))
        if not (path := (overlap.updated_by(one) & overlap.updated_by(other)) - seen):
            continue
        renewed = trace.happens(trace.of(Backward), [weights], one, other, ["backward"])
        # A model that is out of sight may use any of the weights that both were given.
        is_hidden = overlap.is_exact and trace.gradients.cross_unseen_layers(one)
        lacking = Answer() if is_hidden else overlap.lacks_gradients(one)
        yield _report(
            overlap,
            overlap.wider,
            f"two optimizers own {weights_name(weights)}, so each gradient is applied twice",
            "give each parameter to one optimizer",
            [(one, "applies the gradient"), (other, "applies it again")],
            path,
            renewed | lacking | trace.gradients.are_cleared(weights, other.optimizer, one, other),
        )


def _taken_in(overlap: Overlap) -> Iterator[Report]:
    name = weights_name(overlap.weights)
    is_spelled_out = overlap.is_exact or site(overlap.first.build) == site(overlap.second.build)
    for wide, narrow in () if is_spelled_out else overlap.side_by_side():
        if overlap.is_a_trunk(wide):
            return
        yield _report(
            overlap,
            overlap.wider,
            f"this optimizer takes in {name}, which another one owns, so both losses train them",
            "leave them out of this optimizer's parameters",
            [(narrow, "steps them for one loss"), (wide, "steps them for the other")],
            overlap.updated_by(wide) & overlap.updated_by(narrow),
            overlap.lacks_gradients(wide),
            assumes="only the other optimizer is meant to train them",
            preview=overlap.is_in_an_unknown_argument(wide),
        )


def _never_reset(overlap: Overlap) -> Iterator[Report]:
    step, later, name = overlap.first.steps[0], overlap.second.steps[0], weights_name(overlap.weights)
    for run in overlap.runs():
        is_compared = overlap.compares_runs(run)
        if is_compared or (overlap.results(run) and overlap.has_data_of_its_own(run)):
            yield _report(
                overlap,
                overlap.first,
                f"a new optimizer does not reset {name}, so each pass starts where the last ended",
                "start each pass from a fresh model or a `copy.deepcopy`",
                [(step, "changes them for good")],
                overlap.updated_by(step) & overlap.updated_by(later),
                overlap.trace.optimizers.are_restored(overlap.weights, step.time, later.time)
                | overlap.lacks_gradients(step),
                assumes="the passes are meant to be independent",
                preview=not is_compared,
            )


def _report(
    overlap: Overlap,
    culprit: Stepped,
    message: str,
    advice: str,
    steps: Sequence[tuple[Step, str]],
    path: Guard,
    absent: Answer,
    assumes: str | None = None,
    preview: bool = False,
) -> Report:
    other = overlap.second if culprit is overlap.first else overlap.first
    cause = Note(culprit.build, f"takes {weights_name(overlap.weights)}", "optimizer")
    story = [Note(other.build, "owns them too", "other optimizer")] if other.is_made_in_the_trace else []
    story += [cause, *(Note(step, words, "step") for step, words in steps)]
    about = [overlap.weights, *(each.steps[0].optimizer for each in (culprit, other))]
    path &= absent.no
    return Report(
        cause, message, advice, story, path=path, about=about, absent=[absent], assumes=[assumes], preview=preview
    )
