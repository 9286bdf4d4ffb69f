from __future__ import annotations

from collections.abc import Iterator

from torchlint.api import BuildScheduler, Note, Obj, Report, Trace, callee, options, text
from torchlint.provisional import Metrics, Monitor, mode_of, picks_nothing

from ...base import BuiltInRule

#: For each mode, what it is wrong for.
WRONG_FOR = {"min": "hits", "max": "loss"}
CONSEQUENCES = {
    "ReduceLROnPlateau": "it cuts the rate while the model improves",
    "ModelCheckpoint": "it keeps the worst epoch",
    "EarlyStopping": "it stops the run while the model improves",
}


class InvertedMonitor(BuiltInRule):
    """A plateau scheduler, a checkpoint or an early stop minimizes an accuracy, or maximizes a loss.

    ## Why it matters
    `ReduceLROnPlateau`, `ModelCheckpoint` and `EarlyStopping` take the lowest value for the best, unless they are
    told `mode="max"`. Given an accuracy, they count each improvement as a setback: the rate is cut or the run is
    stopped while the model still learns, and the checkpoint that is kept as the best is the worst.

    ## Example
    ```python
    import torch

    labels = torch.arange(4)
    optimizer = torch.optim.SGD(torch.nn.Linear(4, 4).parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
    for learnt in range(1, 5):
        scores = torch.eye(4) * (labels < learnt)
        scheduler.step((scores.argmax(1) == labels).float().mean())
    assert optimizer.param_groups[0]["lr"] == 0.1
    ```

    ## Use instead
    ```python
    import torch

    labels = torch.arange(4)
    optimizer = torch.optim.SGD(torch.nn.Linear(4, 4).parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode="max", patience=1)
    for learnt in range(1, 5):
        scores = torch.eye(4) * (labels < learnt)
        scheduler.step((scores.argmax(1) == labels).float().mean())
    assert optimizer.param_groups[0]["lr"] == 0.1
    ```

    ## Limits
    The metric must be seen to be computed. A share of hits is a sum or mean of `prediction == label`, or an accuracy,
    F1, precision, recall or AUC of scikit-learn, torchmetrics or timm. A loss is one of torch's, or what is
    backpropagated. A callback counts only where its Trainer is seen to fit the module that logs the metric. Before
    1.3, Lightning guessed the mode from the metric's name, so there a finding on a callback may be false. These are
    left alone:

    - A negated value, an error rate, a mix of both kinds, and a value known only by its name.
    - A mode that comes from settings.
    - A checkpoint that keeps every epoch.
    """

    code = "TL805"
    name = "inverted-monitor"
    probe = ".probe:InvertedMonitorProbe"
    needs = (Monitor,)

    def check(self, trace: Trace) -> Iterator[Report]:
        metrics = Metrics(trace)
        for shown in trace.of(Monitor):
            monitor, mode = shown.monitor, mode_of(shown.monitor)
            if mode is None or picks_nothing(monitor) or _has_a_twin(trace, monitor):
                continue
            for when, metric in options(shown.metric, shown.guard & monitor.birth):
                measure = metrics.measure(metric)
                if measure is not None and measure.source is not None and measure.of == WRONG_FOR[mode]:
                    cause, message, advice, story = _wording(shown, mode, measure.source)
                    yield Report(cause, message, advice, story, path=when, about=[monitor])


def _has_a_twin(trace: Trace, monitor: Obj) -> bool:
    """Whether settings choose between it and one with another mode, which is a mode from settings too."""
    built = [build.scheduler for build in trace.of(BuildScheduler)]
    built += [build.result for build in trace.computing([monitor.kind or ""])]
    rivals = (other for other in built if other.kind == monitor.kind and not other.birth.meets(monitor.birth))
    return any(mode_of(other) != mode_of(monitor) for other in rivals)


def _wording(shown: Monitor, mode: str, source: Obj) -> tuple[Note, str, str, list[Note]]:
    monitor, minimizes = shown.monitor, mode == "min"
    cause = Note(monitor, f"takes the {'lowest' if minimizes else 'highest'} value for the best", f"wrongly {mode}")
    handing = Note(shown.log, "logs it") if shown.log else Note(shown, "passes it on", "metric")
    return (
        cause,
        f"`{text(callee(monitor))}` {'minimizes a share of hits' if minimizes else 'maximizes a loss'}, "
        f"so {CONSEQUENCES[(monitor.kind or '').rpartition('.')[2]]}",
        f'give it `mode="{"max" if minimizes else "min"}"`',
        [cause, Note(source, "is higher for a better model" if minimizes else "is lower for a better model"), handing],
    )
