from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.api import Clip, Note, Report, Scaling, Step, Trace, Write, callee, text

from ...base import BuiltInRule
from .fix import unscale_first


class ClipBeforeUnscale(BuiltInRule):
    """Gradients are clipped while they are still scaled.

    ## Why it matters
    After `scaler.scale(loss).backward()` the gradients are 65,536 times too large, at first. Clipping them there,
    and unscaling afterwards, makes the limit that many times smaller, and training all but stops.

    ## Example
    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler("cpu")
    before = model.bias.item()
    scaler.scale(model(torch.zeros(8, 4)).mean()).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    scaler.step(optimizer)
    scaler.update()
    assert abs(model.bias.item() - before) > 0.09
    ```

    ## Use instead
    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler("cpu")
    before = model.bias.item()
    scaler.scale(model(torch.zeros(8, 4)).mean()).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    scaler.step(optimizer)
    scaler.update()
    assert abs(model.bias.item() - before) > 0.09
    ```

    ## Limits
    It is silent where the limit is computed from the scaler or only measures the norm, where gradients are rewritten
    by hand first, and for the clipping methods of accelerate and Fabric, which unscale first. Under Lightning, the
    Trainer that asks for float16 must be in sight.
    """

    code = "TL402"
    name = "clip-before-unscale"
    probe = ".probe:ClipBeforeUnscaleProbe"
    needs = (Scaling, Step, Clip | Write)

    def check(self, trace: Trace) -> Iterator[Report]:
        scalers = trace.scalers
        for clipping in trace.gradients.clippings:
            if clipping.unscales or not clipping.weights or trace.clips.only_measures(clipping):
                continue
            clip, step = clipping.event, trace.clips.next_step(clipping)
            if step is None or scalers.reads_the_scale([clipping.limit]):
                continue
            cause = Note(clip, "clips the scaled gradients", "clip")
            for scaled, backward in scalers.scaled_before(clip, step):
                yield Report(
                    cause,
                    f"`{text(callee(clip))}` clips gradients that are still scaled, so the limit is far too low",
                    _advice(trace),
                    [
                        Note(backward, "computes scaled gradients", "backward"),
                        cause,
                        Note(step, "applies what is left after unscaling", "step"),
                    ],
                    fix=partial(unscale_first, trace, backward, clip, step),
                    path=scaled & clip.guard & step.guard,
                    absent=[scalers.are_unscaled(backward, clip, step)],
                )


def _advice(trace: Trace) -> str:
    if any(scaling.scaler.kind == "lightning.Trainer" for scaling in trace.of(Scaling)):
        return "clip in `on_before_optimizer_step`, which runs after the gradients are unscaled"
    return "call `scaler.unscale_(optimizer)` before clipping"
