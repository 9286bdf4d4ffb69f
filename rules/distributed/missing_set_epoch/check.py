from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.api import Iterate, Note, Operation, Report, Trace, callee, text

from ...base import BuiltInRule
from .fix import set_epoch


class MissingSetEpoch(BuiltInRule):
    """A shuffling `DistributedSampler` is read again without `set_epoch`.

    ## Why it matters
    The sampler shuffles by its seed and its epoch, and only `set_epoch` changes the epoch. Without it, each rank
    sees the same batches in the same order for the whole run.

    ## Example
    ```python
    import torch

    sampler = torch.utils.data.DistributedSampler(range(100), num_replicas=2, rank=0)
    loader = torch.utils.data.DataLoader(range(100), batch_size=50, sampler=sampler)
    weight, orders = torch.ones(1, requires_grad=True), []
    for epoch in range(2):
        for batch in loader:
            (weight * batch).sum().backward()
            orders.append(batch.tolist())
    assert orders[0] != orders[1]
    ```

    ## Use instead
    ```python
    import torch

    sampler = torch.utils.data.DistributedSampler(range(100), num_replicas=2, rank=0)
    loader = torch.utils.data.DataLoader(range(100), batch_size=50, sampler=sampler)
    weight, orders = torch.ones(1, requires_grad=True), []
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for batch in loader:
            (weight * batch).sum().backward()
            orders.append(batch.tolist())
    assert orders[0] != orders[1]
    ```

    ## Limits
    The sampler's construction must be in sight. It is silent where the loader goes to accelerate, Fabric, Lightning
    or other code out of sight, and for a loader whose batches train nothing, since their order does not matter.
    A loop over a dict is not taken for the epochs. A sampler that a helper builds only under a condition is left alone
    in a script with no sign of several processes.

    ## Preview
    - A method that reads the loader once, where its unseen caller could set the epoch.
    - A loop whose training is out of sight.
    """

    code = "TL701"
    name = "missing-set-epoch"
    probe = ".probe:MissingSetEpochProbe"
    needs = (Iterate, Operation)

    def check(self, trace: Trace) -> Iterator[Report]:
        samplers = trace.samplers
        for reread in samplers.rereads():
            sampler, _, read, epochs, path = reread
            trains = samplers.trains(reread)
            if not trains and not samplers.may_train_unseen(reread):
                continue
            is_up_to_the_caller = trace.is_repeated_by_the_caller(epochs)
            condition = "the caller repeats this for each epoch, and does not call `set_epoch` itself"
            cause = Note(sampler, "shuffles by an epoch that stays 0", "sampler")
            yield Report(
                cause,
                f"`{text(callee(sampler))}` is never told the epoch, so every epoch has the same order",
                "call `sampler.set_epoch(epoch)` at the start of each epoch",
                [cause, Note(epochs.loop, "repeats"), Note(read, "reads it again", "read")],
                fix=partial(set_epoch, trace, sampler, epochs, read),
                path=path,
                about=[sampler],
                absent=[samplers.is_told_the_epoch(reread).assuming(condition)],
                assumes=[condition if is_up_to_the_caller else None],
                preview=is_up_to_the_caller or not trains,
            )
