from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.api import BuildOptimizer, Clip, Iterate, Note, Obj, Report, Trace, callee, site, text
from torchlint.provisional import is_call, is_weight, members, reuses_with_paths

from ...base import BuiltInRule
from .fix import keep_in_a_list


class ExhaustedParameters(BuiltInRule):
    """An iterator of parameters is consumed a second time, when it is empty.

    ## Why it matters
    `parameters()`, `filter`, `chain` and generator expressions can be gone through once. After that they are empty:
    clipping clips nothing, a parameter group trains nothing, and a loop runs zero times.

    ## Example
    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    trainable = filter(lambda p: p.requires_grad, model.parameters())
    optimizer = torch.optim.SGD(trainable, lr=0.1)
    model(torch.randn(8, 4)).sum().backward()
    torch.nn.utils.clip_grad_norm_(trainable, 1.0)
    optimizer.step()
    assert model.bias.grad.item() <= 1
    ```

    ## Use instead
    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    trainable = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.SGD(trainable, lr=0.1)
    model(torch.randn(8, 4)).sum().backward()
    torch.nn.utils.clip_grad_norm_(trainable, 1.0)
    optimizer.step()
    assert model.bias.grad.item() <= 1
    ```

    ## Limits
    A first use that may stop early (`break`, `next`, `islice`, a later column of `zip`) does not count, and neither
    does a call into code out of sight, unless it builds an optimizer. Nor does a use in a `try` count against its
    fallback, since it may have failed first.
    """

    code = "TL307"
    name = "exhausted-parameters"
    probe = ".probe:ExhaustedParametersProbe"
    needs = (Iterate,)

    def check(self, trace: Trace) -> Iterator[Report]:
        for path, (iterator, first, second) in reuses_with_paths(trace):
            training = {event.node for event in (*trace.of(BuildOptimizer), *trace.of(Clip))}
            if training.isdisjoint([first.node, second.node]) and not any(map(is_weight, members(iterator))):
                continue
            made = [iterator] if isinstance(iterator, Obj) else []
            what = f"`{text(made[0])}`" if made else "a generator of parameters"
            effect = f"`{text(callee(second))}` gets no parameters" if is_call(second) else "this loop runs zero times"
            is_one_spot = site(first) == site(second)
            cause = Note(second, "finds it empty on each later pass" if is_one_spot else "finds it empty", "reuse")
            origin = [Note(obj, "can be gone through once", "iterator") for obj in made]
            yield Report(
                cause,
                f"{what} is already used up here, so {effect}",
                "keep the parameters in a `list`",
                [*origin, Note(first, "uses it up", "first use"), cause],
                fix=partial(keep_in_a_list, trace, iterator, first, second),
                path=path,
                about=made,
            )
