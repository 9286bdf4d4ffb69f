from __future__ import annotations

from collections.abc import Iterator

from torchlint.api import Note, Operation, Report, Trace, callee, text
from torchlint.provisional import repeated_by_ranks, repeated_by_workers

from ...base import BuiltInRule


class UnshardedData(BuiltInRule):
    """Every worker of a loader, or every rank, reads the same samples.

    ## Why it matters
    Each worker runs its own copy of an `IterableDataset` from the start, so with four workers every batch comes four
    times in a row. Ranks that share a seed and have no `DistributedSampler` all draw the same batch, so they average
    equal gradients, and the further GPUs add nothing.

    ## Example
    ```python
    import torch


    class Numbers(torch.utils.data.IterableDataset):
        def __iter__(self):
            yield from range(8)


    loader = torch.utils.data.DataLoader(Numbers(), num_workers=2, multiprocessing_context="fork")
    assert len(list(loader)) == 8
    ```

    ## Use instead
    ```python
    import torch


    class Numbers(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            yield from range(worker.id, 8, worker.num_workers) if worker else range(8)


    loader = torch.utils.data.DataLoader(Numbers(), num_workers=2, multiprocessing_context="fork")
    assert len(list(loader)) == 8
    ```

    ## Limits
    For workers, the dataset's class must be in sight. It is silent for one that asks `get_worker_info`, draws at
    random, or goes through a stream that is out of sight or left to a subclass, and for a loader with a
    `worker_init_fn`.

    For ranks, the loader, the seed and `DistributedDataParallel` must be in sight. It is silent without a seed, with
    one that is computed, may depend on the rank or is set only in the process that calls `spawn`, for a loader with
    any sampler, a dataset that can know the rank, and under Lightning or accelerate, which shard loaders themselves.
    A launcher that gives each rank other settings, such as its own seed or folder, is not seen.
    """

    code = "TL704"
    name = "unsharded-data"
    probe = ".probe:UnshardedDataProbe"
    preview = True
    scope = "torch"
    needs = (Operation,)

    def check(self, trace: Trace) -> Iterator[Report]:
        for loader, dataset, path, workers, tells_workers_apart in repeated_by_workers(trace):
            cause = Note(loader, "runs a copy of the dataset in each worker", "workers")
            times = f"{workers} times" if workers else "once for each worker"
            yield Report(
                cause,
                f"`{text(callee(dataset))}` never asks which worker it is in, so every sample comes {times}",
                "in `__iter__`, take this worker's share by `torch.utils.data.get_worker_info()`",
                [Note(dataset, "yields the same samples in each"), cause],
                path=path,
                about=[loader],
                absent=[tells_workers_apart],
                assumes=[None if workers else "`num_workers` is above 1"],
            )
        for loader, wrapper, seed, training, path, depends_on_the_rank in repeated_by_ranks(trace):
            cause = Note(loader, "does not depend on the rank", "ranks")
            yield Report(
                cause,
                f"`{text(callee(loader))}` gives every rank the same batches, so more ranks train on no more data",
                "give it a `DistributedSampler`, and call its `set_epoch` in each epoch",
                [
                    Note(seed, "seeds all ranks alike"),
                    cause,
                    Note(wrapper, "averages the ranks' gradients"),
                    Note(training, "trains on it"),
                ],
                path=path,
                about=[loader],
                absent=[depends_on_the_rank],
            )
