from __future__ import annotations

from collections.abc import Iterator

from torchlint.api import Note, Report, Store, Trace, Write, text
from torchlint.provisional import is_call, lost_writes, subject

from ...base import BuiltInRule


class WriteToCopy(BuiltInRule):
    """A write goes into the copy that indexing with a mask, a list or an index tensor makes.

    ## Why it matters
    An integer or a slice gives a view of a tensor. A mask, a list or a tensor of positions gives a copy. So
    `t[mask][j] = v` and `t[:, [0, 2]].clamp_()` change a temporary, and `t` stays as it was. `t[mask] = v` and
    `t[mask] += v` do work, which makes the slip easy.

    ## Example
    ```python
    import torch

    boxes = torch.tensor([[-3.0, 1.0, 40.0, 9.0]])
    boxes[:, [0, 2]].clamp_(0, 20)
    assert boxes.max() == 20
    ```

    ## Use instead
    ```python
    import torch

    boxes = torch.tensor([[-3.0, 1.0, 40.0, 9.0]])
    boxes[:, [0, 2]] = boxes[:, [0, 2]].clamp(0, 20)
    assert boxes.max() == 20
    ```

    ## Limits
    The code must show what the index is: one of unknown kind may be an integer. Where a comparison of unknown values
    indexes an unknown object, the finding is `likely`. The index and the write must be in one statement, so a copy
    that is kept or handed to a helper is left alone. NumPy's arrays copy in the same way, and are reported too.
    `a[index].data[key] = value` is left alone unless `a` is shown to be a tensor.
    """

    code = "TL509"
    name = "write-to-copy"
    probe = ".probe:WriteToCopyProbe"
    scope = "torch"
    needs = (Store | Write,)

    def check(self, trace: Trace) -> Iterator[Report]:
        for lost in lost_writes(trace):
            copy, original = text(lost.indexing), text(subject(lost.indexing))
            cause = Note(lost.write, "writes to the copy", "write")
            yield Report(
                cause,
                f"`{copy}` is a copy, since it is indexed with {lost.index_kind}, "
                f"so the write never reaches `{original}`",
                f"assign to it: `{copy} = ...`" if is_call(lost.write) else "put all the indices in one subscript",
                [Note(lost.indexing, "makes a copy", "copy"), cause],
                path=lost.guard,
                about=[],
                assumes=[None if lost.is_sure else f"`{original}` is a tensor"],
            )
