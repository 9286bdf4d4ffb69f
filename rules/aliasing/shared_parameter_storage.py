from __future__ import annotations

import itertools
from collections.abc import Iterator

from torchlint.api import (
    ALWAYS,
    REPRESENTATIVE,
    Backward,
    Change,
    Event,
    Gap,
    Guard,
    Note,
    Obj,
    Recall,
    Report,
    Rule,
    Share,
    Step,
    Store,
    Trace,
    Use,
    Write,
    call_chain,
    extent,
    given,
    is_weight,
    objects,
    part_of,
    root,
    seen_from,
    site,
    sources,
    subject,
    tables,
    text,
    views,
)

from ..wording import assumption, change_note, qualified, told
from .second_names import deciding_store, self_copies, stored_modules
from .stale_aliases import chosen_by_comparison, device_caveat


class SharedParameterStorage(Rule):
    """Two models or parameters that are meant to be separate share their storage.

    ## Why it matters
    `nn.Parameter(p.detach())`, `a.data = b.data`, `copy.copy(model)`, `load_state_dict(assign=True)`,
    `vector_to_parameters` and `target = online` copy nothing. Updating one side changes the other: a teacher
    or a target network follows its student, and an inner loop rewrites the outer weights.

    ## Example
    ```python
    import torch

    online, target = torch.nn.Linear(4, 1), torch.nn.Linear(4, 1)
    for mine, theirs in zip(target.parameters(), online.parameters()):
        mine.data = theirs.data
    optimizer = torch.optim.SGD(online.parameters(), lr=0.1)
    data = torch.randn(8, 4)
    online(data).square().mean().backward()
    optimizer.step()
    assert not torch.equal(target(data), online(data))
    ```

    ## Use instead
    ```python
    import torch

    online, target = torch.nn.Linear(4, 1), torch.nn.Linear(4, 1)
    for mine, theirs in zip(target.parameters(), online.parameters()):
        mine.data.copy_(theirs.data)
    optimizer = torch.optim.SGD(online.parameters(), lr=0.1)
    data = torch.randn(8, 4)
    online(data).square().mean().backward()
    optimizer.step()
    assert not torch.equal(target(data), online(data))
    ```

    ## Limits
    Tying weights by assigning the `Parameter` itself is left alone, and so is moving weights into a layer
    that replaces the old one. A second name for a model is reported only where the code treats the two names
    as two models.
    """

    code = "TL103"
    name = "shared-parameter-storage"

    def check(self, trace: Trace) -> Iterator[Report]:
        shares = [s for s in trace.of(Share) if trace.storage.device_condition(s.source)[0] != "copies"]
        for share in shares:
            yield from _expanded(trace, share) if _is_expanded(share) else _on_a_weight(trace, share)
        yield from _on_one_tensor(trace, shares)
        yield from _one_model_with_two_names(trace)


def _is_expanded(share: Share) -> bool:
    return any(view.operation in tables.EXPANDING for view in views(share.source))


def _updates(trace: Trace, share: Share, weights: Obj, since: int) -> Iterator[Change]:
    """The writes to `weights` while the sharing lasts."""
    for change in trace.storage.overwrites(weights, share.guard, since):
        ended = trace.storage.rebound(share.target, since, change.event.time) | trace.storage.rebound(
            share.source, since, change.event.time
        )
        if trace.possible(change.guard - ended):
            yield change._replace(guard=change.guard - ended)


def _report(
    trace: Trace, share: Share, change: Change, use: Event | None, message: str, condition: str | None = None
) -> Report:
    # The change belongs where the view is taken, if a constructor only wraps what it was given.
    cause = Note(
        seen_from(share, share.source)
        if share.source is not root(share.source)
        and share.source.time > 0
        and share.source.frame in share.frame.stack()
        else share,
        "copies nothing",
    )
    story = [cause, Note(share, "both now use one storage", "share"), *told(change_note(change), cause.at)]
    story += told(Note(use, "sees the other's update", "read"), cause.at) if use else []
    remark, device = device_caveat(trace, share.source)
    message, confidence = qualified(message + remark, assumption(change) or condition, device)
    help_ = (
        "copy the model: `copy.deepcopy`"
        if _is_shallow_copy(share)
        else "copy the values: add `.clone()`, or write them with `copy_`"
    )
    return Report(cause, message, help_, story, confidence)


def _expanded(trace: Trace, share: Share) -> Iterator[Report]:
    for change in itertools.islice(_updates(trace, share, share.target, share.time), 1):
        message = (
            f"the expanded elements of `{text(share)}` are one memory location, so they cannot be updated separately"
        )
        yield _report(trace, share, change, None, message)


def _on_a_weight(trace: Trace, share: Share) -> Iterator[Report]:
    if (
        tables.GRADIENT in root(share.source).roles
        or tables.GRADIENT in root(share.target).roles
        or not is_weight(share.source)
    ):
        return
    if _replaces_a_layer(trace, share):
        return
    message = f"`{text(share)}` puts two sets of weights on one storage, so updating one changes the other"
    for written, other in ((share.target, share.source), (share.source, share.target)):
        for change in itertools.islice(_updates(trace, share, root(written), share.time), 3):
            use = _next_use(trace, share, root(other), change)
            if use is not None:
                yield _report(trace, share, change, use, message)
                return
            trains = isinstance(change.event, Step) or REPRESENTATIVE in root(other).roles
            if written is share.target and trains and (_is_callers(trace, other) or _is_shallow_copy(share)):
                yield _report(trace, share, change, None, message, "the original is still in use")
                return


def _replaces_a_layer(trace: Trace, share: Share) -> bool:
    """Whether weights pass from each layer of a model to a new layer of the same model."""
    targets = trace.containment.ancestors(root(share.target))
    layers = (h for h in trace.containment.ancestors(root(share.source)) if {REPRESENTATIVE, tables.MODULE} <= h.roles)
    return any(layer.owner in targets and layer not in targets for layer in layers)


def _is_shallow_copy(share: Share) -> bool:
    return share.source is root(share.source) and REPRESENTATIVE in share.source.roles


def _is_callers(trace: Trace, weights: Obj) -> bool:
    """Whether weights were there before a root that has no caller in sight, and stay after it."""
    holders = trace.containment.ancestors(root(weights))
    start = max((gap.time for gap in trace.of(Gap)[:1]), default=0)
    return (
        trace.kind != "script"
        and not trace.has_caller
        and any(h.time < start or (h.origin is None and h.owner is None) for h in holders)
    )


def _next_use(trace: Trace, share: Share, weights: Obj, change: Change) -> Event | None:
    """Where the other side is read, or updated in its turn, while it still shares the storage."""
    after = change.event.time
    uses: list[tuple[Guard, Event]] = [
        (c.guard, c.event)
        for c in trace.storage.changes(weights)
        if c.evidence == "seen"
        and isinstance(c.event, Step)
        and c.event.optimizer is not getattr(change.event, "optimizer", None)
    ]
    uses += [(guard, read) for guard, read in trace.storage.reads(weights)]
    uses += [
        (trace.containment.overlap((use.guard, use.weights), (ALWAYS, weights)), use.event)
        for use in trace.graph.all_uses
        if use.event.time > after and use.seen
    ]
    for guard, event in sorted(uses, key=lambda use: use[1].time):
        if event.time > after and (guard := guard & change.guard):
            ended = trace.storage.rebound(share.target, share.time, event.time) | trace.storage.rebound(
                share.source, share.time, event.time
            )
            if guard - ended and site(event) != site(share):
                return event
    return None


def _on_one_tensor(trace: Trace, shares: list[Share]) -> Iterator[Report]:
    first: dict[tuple[Obj, object], Share] = {}
    for share in shares:
        earlier = first.setdefault((root(share.source), part_of(share.source)), share)
        separate = root(earlier.target) is not root(share.target) and not trace.containment.may_overlap(
            earlier.target, share.target
        )
        known = tables.TENSOR in root(share.source).roles or root(share.source) is not share.source
        if not separate or not known or not earlier.guard & share.guard or tables.BUFFER in share.target.roles:
            continue
        if trace.storage.rebound(earlier.target, earlier.time, share.time) or _is_expanded(share):
            continue
        if is_weight(share.source) and (site(earlier) != site(share) or REPRESENTATIVE in root(share.source).roles):
            continue
        for written, other in ((earlier, share), (share, earlier)):
            for change in itertools.islice(_updates(trace, written, root(written.target), share.time), 1):
                use = _next_use(trace, share, root(other.target), change)
                if use is not None or (site(earlier) == site(share) and other.target.owner is not None):
                    message = (
                        f"`{text(share)}` puts several sets of weights on one storage, so updating one changes them all"
                    )
                    yield _report(trace, share, change, use, message)


def _one_model_with_two_names(trace: Trace) -> Iterator[Report]:
    for copy in self_copies(trace):
        if copy.into_second_name:
            yield _names_report(copy.store, [Note(copy.write, "copies the weights onto themselves")])
    yield from _replaced_copies(trace)
    yield from _two_roles(trace)


def _names_report(store: Store, story: list[Note], condition: str | None = None) -> Report:
    model = text(given(store))
    cause = Note(store, "gives the same model a second name", "second name")
    message, confidence = qualified(
        f"`{text(subject(store))}` is the same model as `{model}`, so it follows every update", condition
    )
    return Report(
        cause,
        message,
        f"copy it: `copy.deepcopy({model})`, and later `load_state_dict`",
        [cause, *(n for note in story for n in told(note, store))],
        confidence,
    )


def _replaced_copies(trace: Trace) -> Iterator[Report]:
    """`target.load_state_dict(online.state_dict())`, and then `target = online`."""
    for guard, module, store in stored_modules(trace):
        previous = {obj for _, obj in objects(store.previous, guard)} - {module}
        for load in trace.between(Write, 0, store.time) if previous and store.into == "attribute" else ():
            if extent(load.target) in previous and any(
                extent(source) is module for _, source in objects(load.operands)
            ):
                story = [Note(load, "made a real copy, which the assignment drops")]
                yield _names_report(store, story, f"`{text(given(store))}` is trained afterwards")


def _two_roles(trace: Trace) -> Iterator[Report]:
    """Both names are called after an update, and one of them only to compare against."""
    calls: dict[Obj, dict[tuple[Store, ...], list[Use]]] = {}
    if not trace.of(Step) or not trace.of(Recall):
        return
    recalls: dict[object, list[Recall]] = {}
    for recall in trace.of(Recall):
        recalls.setdefault((recall.frame, recall.node), []).append(recall)
    named = {obj for recall in trace.of(Recall) for _, obj in objects(recall.store.value)}
    for use in trace.graph.all_uses:
        for module in (
            named.intersection(trace.containment.ancestors(use.weights))
            if tables.PARAMETER not in use.weights.roles
            else ()
        ):
            earlier = [r for place in call_chain(use.event) for r in recalls.get(place, ()) if r.time < use.event.time]
            names = {site(r.store): r.store for r in earlier if any(obj is module for _, obj in objects(r.store.value))}
            calls.setdefault(module, {}).setdefault(tuple(names.values()), []).append(use)
    for module, routes in calls.items():
        for (first, first_uses), (second, second_uses) in itertools.combinations(list(routes.items())[:6], 2):
            store = deciding_store(trace, first, second)
            if (
                store is not None
                and not chosen_by_comparison(store)
                and (story := _compared(trace, module, store, first_uses, second_uses))
            ):
                yield _names_report(store, *story)


def _compared(
    trace: Trace, module: Obj, store: Store, first: list[Use], second: list[Use]
) -> tuple[list[Note], str | None] | None:
    change = next(
        (c for c in trace.storage.overwrites(module, store.guard, store.time) if isinstance(c.event, Step)), None
    )
    if change is None:
        return None
    first_events, second_events = (
        {use.event for use in uses if use.event.time > store.time} for uses in (first, second)
    )
    for backward in trace.between(Backward, store.time):
        inputs = {obj.origin for obj in sources(backward.operands, store.time)}
        trained = {use.event for use in trace.graph.uses(backward)}
        for live, reference in ((first_events, second_events), (second_events, first_events)):
            fixed = sorted((reference & inputs) - trained, key=lambda event: event.time)
            if fixed and live & trained and not reference & trained:
                return [
                    change_note(change),
                    Note(fixed[0], "is meant as a fixed reference, but uses the updated weights"),
                ], assumption(change)
    trained = {use.event for backward in trace.of(Backward) for use in trace.graph.uses(backward)}
    late = [
        [e for e in sorted(events, key=lambda e: e.time) if e.time > change.event.time and e not in trained]
        for events in (first_events, second_events)
    ]
    graphs = [
        {b for b in trace.of(Backward) if any(use.event in events for use in trace.graph.uses(b))}
        for events in (first_events, second_events)
    ]
    apart = all(graphs) and graphs[0].isdisjoint(graphs[1]) and len({step.optimizer for step in trace.of(Step)}) > 1
    if all(late) or apart:
        later = max(first_events | second_events, key=lambda event: event.time)
        return [
            change_note(change),
            Note(later, "runs the same weights under the other name"),
        ], "the two are meant to differ"
    return None
