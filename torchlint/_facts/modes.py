"""The gradient mode and the autocast state at an event."""

from __future__ import annotations

from collections.abc import Iterable

from torchlint._engine.events import EnterUnknown, Event
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.timeline import Timeline
from torchlint._models.contexts import INFERENCE_MODE, SET_CACHE_ENABLED, grad_enabled, switched
from torchlint._models.events import Autocast, Backward


def are_gradients_off(timeline: Timeline, event: Event) -> Answer:
    """Whether an event records no graph. A function that runs no backward pass may be called under `no_grad`."""
    is_up_to_the_caller = timeline.kind != "script" and not timeline.of(Backward)
    return Answer(~grad_enabled(event), (Doubt(ALWAYS, None, True),) if is_up_to_the_caller else ())


def are_gradients_off_unseen(event: Event | None, with_a_graph: Iterable[Event | None]) -> Answer:
    """Whether an unknown context manager around an event is a `no_grad`. It is none if it holds one `with_a_graph`."""
    unknown = {entered for entered in event.contexts if isinstance(entered, EnterUnknown)} if event else set()
    unknown.difference_update(*(other.contexts for other in with_a_graph if unknown and other))
    return Answer(doubts=tuple(Doubt(entered.guard, None) for entered in unknown))


def autocast_regions(event: Event) -> list[Autocast]:
    """The open regions, outermost first. One that is switched off still keeps the cache alive."""
    return [entered for entered in event.contexts if isinstance(entered, Autocast)]


def uses_autocast_cache(event: Event) -> Guard:
    """The paths on which an event takes its low-precision weights from the cache."""
    casting, caching = NEVER, ALWAYS
    for entered in event.contexts:
        if isinstance(entered, Autocast):
            casting = switched(casting, entered.guard, entered.enabled)
            caching = caching if entered.cached is None else switched(caching, entered.guard, entered.cached)
        elif entered.manager.kind == SET_CACHE_ENABLED:
            caching = switched(caching, entered.guard, entered.enabled)
    inference = any_of(e.guard & e.enabled for e in event.contexts if e.manager.kind == INFERENCE_MODE)
    return (casting & caching) - inference
