from __future__ import annotations

from collections.abc import Iterator

from torchlint.api import (
    Change,
    Event,
    Note,
    Obj,
    Read,
    Recall,
    Report,
    Rule,
    Store,
    Trace,
    given,
    names_in,
    site,
    subject,
    text,
    views,
)

from ..wording import assumption, change_note, qualified, told
from .second_names import self_copies, stored_modules
from .stale_aliases import StaleAlias, chosen_by_comparison, device_caveat, outlives, stale_aliases, story_of


class AliasedCheckpoint(Rule):
    """A `state_dict()` or a model is kept as an earlier state, but follows the training.

    ## Why it matters
    `state_dict()` returns the live tensors, and `best = model` is only a second name. When training goes on,
    the "best" or "initial" state changes with it. Loading it back does nothing, and what is saved or
    evaluated is the last state.

    ## Example
    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = torch.randn(8, 4)
    before = model(data).sum().item()
    start = model.state_dict()
    model(data).square().mean().backward()
    optimizer.step()
    model.load_state_dict(start)
    assert model(data).sum().item() == before
    ```

    ## Use instead
    ```python
    import copy

    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = torch.randn(8, 4)
    before = model(data).sum().item()
    start = copy.deepcopy(model.state_dict())
    model(data).square().mean().backward()
    optimizer.step()
    model.load_state_dict(start)
    assert model(data).sum().item() == before
    ```

    ## Limits
    A state dict that is serialised at once, taken after the last update, written through, or read on every
    pass as a live view is left alone.
    """

    code = "TL102"
    name = "aliased-checkpoint"

    def check(self, trace: Trace) -> Iterator[Report]:
        yield from (_state_dict_report(trace, stale) for stale in stale_aliases(trace) if stale.is_checkpoint)
        yield from _kept_models(trace)
        for copy in self_copies(trace):
            change = next(
                (
                    c
                    for c in trace.storage.changes(copy.write.target)
                    if copy.store.time < c.event.time < copy.write.time
                ),
                None,
            )
            if change is not None and not copy.into_second_name:
                yield _model_report(copy.store, change, copy.write)


def _state_dict_report(trace: Trace, stale: StaleAlias) -> Report:
    owner = text(subject(list(views(stale.alias))[-1]))
    consequence = {
        "restored": "loading it back does nothing",
        "compared": "it always equals the current state",
        "recorded": "every kept state will equal the last one",
        "read": "it will hold the last state and not this one",
    }[stale.use]
    remark, device = device_caveat(trace, stale.alias)
    condition = (assumption(stale.change) if stale.change else None) or stale.assumption
    message, confidence = qualified(
        f"this state shares its tensors with `{owner}`, so {consequence}{remark}", condition, device
    )
    help_ = "keep a copy: `copy.deepcopy(...)` of the state dict, or `.clone()` of each tensor"
    return Report(Note(stale.place, "shares storage with the weights"), message, help_, story_of(stale), confidence)


def _kept_models(trace: Trace) -> Iterator[Report]:
    kept = [(guard, module, store) for guard, module, store in stored_modules(trace) if store.loop is not None]
    for guard, module, store in kept:
        if store.into == "append" and outlives(store.holder, store.loop):
            again = next(
                (
                    s
                    for _, m, s in kept
                    if m is module and s.holder is store.holder and s.time > store.time and site(s) == site(store)
                ),
                None,
            )
            until = again.time if again else 0
        else:
            until = float("inf") if chosen_by_comparison(store) and outlives(module, store.loop) else 0
        change = next(trace.storage.overwrites(module, guard, store.time, until), None) if until else None
        if change is not None and (change.evidence == "seen" or _is_model(trace, module)):
            read = _first_use(trace, store, change)
            if read is not None or store.into == "attribute":
                yield _model_report(store, change, read)


def _is_model(trace: Trace, module: Obj) -> bool:
    """Datasets and environments have `train()` and `eval()` too."""
    return any(use.seen and trace.containment.within(use.weights, module) for use in trace.graph.all_uses)


def _first_use(trace: Trace, store: Store, change: Change) -> Event | None:
    """Where the model is used under the kept name, once the loop has moved on."""
    after = change.event.time
    uses: list[Event] = [recall for recall in trace.between(Recall, after) if recall.store is store]
    uses += [read for read in trace.between(Read, after) if any(store in names_in(value) for value in read.operands)]
    return min((use for use in uses if use.guard & change.guard), key=lambda use: use.time, default=None)


def _model_report(store: Store, change: Change, read: Event | None) -> Report:
    model = text(given(store))
    cause = Note(given(store), "is the model itself, not a copy", "second name")
    story = [cause, *told(change_note(change), store)]
    story += told(Note(read, "uses the last weights, not the kept ones", "read"), store) if read else []
    message = f"`{text(subject(store))}` keeps `{model}` itself, so it will have the last weights and not these"
    message, confidence = qualified(message, assumption(change) or (None if read else "it is used later"))
    return Report(cause, message, f"keep a copy: `copy.deepcopy({model})`", story, confidence)
