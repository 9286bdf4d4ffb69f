from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.api import ALWAYS, NEVER, Backward, Note, Report, Step, Trace, any_of, role_source, tables, text
from torchlint.provisional import subject

from ...base import BuiltInRule
from ..leaked_gradient.check import leaks
from .fix import clear_gradients


class MissingZeroGrad(BuiltInRule):
    """An optimizer steps again on gradients that were not cleared since its last step.

    ## Why it matters
    `backward` adds to `.grad`, and `step` leaves it as it is. Without `zero_grad`, each step applies the sum of all
    gradients so far, which grows until training diverges.

    ## Example
    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.randn(3, 8, 4):
        model(batch).sum().backward()
        optimizer.step()
    assert model.bias.grad.item() == 8
    ```

    ## Use instead
    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    assert model.bias.grad.item() == 8
    ```

    ## Limits
    A clear on any path between the two steps silences the rule, as does code out of sight that is given the model
    or the optimizer. Assigning or overwriting `.grad` counts as a clear. A loop that is only timed, on dummy data, is
    left alone. Where TL302 fits too, that rule alone reports.

    ## Preview
    What is stepped is out of sight, and has other methods than an optimizer's.
    """

    code = "TL303"
    name = "missing-zero-grad"
    probe = ".probe:MissingZeroGradProbe"
    needs = (Backward, Step)

    def check(self, trace: Trace) -> Iterator[Report]:
        leaking = {step.optimizer for step, leak in trace.shared(leaks) if leak.path and trace.possible(leak.path)}
        for step in trace.of(Step):
            again = trace.optimizers.next_step(step)
            is_repeated = trace.gradients.applied(again) if again else trace.optimizers.outlives_the_call(step)
            if step.by is None and step.optimizer not in leaking and is_repeated:
                for backward in trace.gradients.applied(step):
                    yield from _uncleared(trace, backward, step, again)


def _uncleared(trace: Trace, backward: Backward, step: Step, again: Step | None) -> Iterator[Report]:
    """Without `again`, it is the caller of a method that brings about the next step."""
    gradients, last, optimizer = trace.gradients, again or step, step.optimizer
    if trace.purposes.is_a_benchmark(backward):
        return
    # A second step on the very same gradients is no sum of old and new ones.
    adding = any_of(later.guard for later in gradients.applied(again)) if again else ALWAYS
    for owned in trace.training.owned(step):
        is_seen = owned.seen and role_source(optimizer, tables.OPTIMIZER) == "seen"
        for when, use in trace.training.sample_received(backward, (owned.guard, owned.weights)):
            path = when & step.guard & last.guard & adding
            if not trace.possible(path):
                continue
            if path.meets(gradients.cleared_in_sight(use.weights, optimizer, backward, again)):
                continue
            cleared = gradients.are_cleared_elsewhere(use.weights, step, backward, again)
            # The next call of the method also clears what this one cleared before its backward pass.
            starts_over = again is None and is_seen
            earlier = gradients.cleared_in_sight(use.weights, optimizer, optimizer, backward) if starts_over else NEVER
            if trace.possible(path & (cleared.yes | earlier)):
                continue
            cleared |= gradients.are_cleared(use.weights, optimizer, backward, again)
            if starts_over:
                cleared |= gradients.are_cleared(use.weights, optimizer, optimizer, backward)
                cleared = cleared.assuming("this method is called again with no `zero_grad()` in between")
            yield Report(
                Note(last, "applies the old gradients along with the new", "step"),
                f"`{text(last)}` also applies the gradients of all earlier steps",
                "call `zero_grad()` on the optimizer before each backward pass",
                [Note(backward, "adds to `.grad`", "backward"), Note(step, "leaves `.grad` as it is", "earlier step")],
                fix=partial(clear_gradients, trace, last),
                path=path,
                absent=[cleared],
                assumes=[None if is_seen else f"`{text(subject(step))}` is an ordinary optimizer of that model"],
                preview=not is_seen and trace.optimizers.has_an_interface_of_its_own(optimizer),
            )
