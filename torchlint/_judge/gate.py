"""Judges every report by its witness: the path, the objects, the absences that it claims, and what it assumes.

Knowing less must never add a `certain` finding or a claim of absence. So a loss of information that touches the witness
withdraws a claim of absence, and makes any other claim `likely` at best.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchlint._core.finding import Confidence
from torchlint._core.rule import Report
from torchlint._engine.events import Event
from torchlint._engine.guards import ALWAYS, Guard, Unknown
from torchlint._engine.losses import FROM_LIMITS, InformationLoss, LossKind
from torchlint._engine.paths import has_path
from torchlint._engine.values import Obj
from torchlint._facts.answers import Answer
from torchlint._facts.conditions import tested, where_all_happen
from torchlint._facts.finished_loops import as_finished_loops_allow
from torchlint._facts.fixed_flags import as_the_flags_allow
from torchlint._facts.losses import subjects_of
from torchlint._facts.places import text
from torchlint._facts.roles import has_conflicting_roles, is_ruled_out_by_a_test
from torchlint._facts.trace import Trace
from torchlint._models.library import TorchLibrary
from torchlint._models.tables import TENSOR
from torchlint._project.summaries import effects_of

#: Code that reaches none of these leaves weights, gradients and modes as they are.
_ACTIONS = TorchLibrary.actions | {"data", "copy_"}


class Witness(NamedTuple):
    path: Guard
    objects: Sequence[Obj]
    absences: Sequence[Answer]
    assumptions: Sequence[str]
    #: The time of the last event of its story.
    end: int
    #: The time of its cause.
    cause_time: int


class Verdict(NamedTuple):
    message: str
    confidence: Confidence
    #: A claim that needs two assumptions is too weak to be on by default.
    is_preview: bool


class Withdrawal(NamedTuple):
    #: It is worded to follow "as".
    reason: str
    loss: InformationLoss | None = None


_NO_PATH = Withdrawal("its path is impossible, or raises")


def witness_of(report: Report) -> Witness:
    """What the report does not name comes from its story."""
    places = [note.at for note in (report.cause, *report.story)]
    events = [place for place in places if isinstance(place, Event)]
    path = report.path
    if path is None:
        path = ALWAYS
        for event in events:  # a story may point at another branch too
            path = (path & event.guard) or path
    objects = report.about if report.about is not None else [obj for event in events for obj in subjects_of(event)]
    assumptions = [*filter(None, report.assumes)]
    assumptions += [words for answer in report.absent for when, words in answer.assumptions if when.meets(path)]
    end = max((place.time for place in places if isinstance(place, Event | Obj)), default=0)
    cause_time = report.cause.at.time if isinstance(report.cause.at, Event) else 0
    return Witness(path, objects, report.absent, [*dict.fromkeys(assumptions)], end, cause_time)


def judge(trace: Trace, report: Report) -> Verdict | None:
    """None if the report is withdrawn."""
    verdict = weigh(trace, report)
    return verdict if isinstance(verdict, Verdict) else None


def weigh(trace: Trace, report: Report) -> Verdict | Withdrawal:
    if report.confidence not in ("certain", "likely"):
        raise ValueError(f"a report's confidence must be 'certain' or 'likely', not {report.confidence!r}")
    witness = witness_of(report)
    if not trace.possible(witness.path):
        return _NO_PATH
    if any(has_conflicting_roles(obj) or is_ruled_out_by_a_test(obj, witness.path) for obj in witness.objects):
        return Withdrawal("the uses or tests of an object conflict with its role")
    for answer in witness.absences:
        if trace.possible(witness.path & answer.yes):
            return Withdrawal("what it claims never happens does happen")
        if doubt := next((doubt for doubt in answer.doubts if doubt.guard.meets(witness.path)), None):
            return Withdrawal("what it claims never happens may happen out of sight", doubt.loss)
    places = [note.at for note in (report.cause, *report.story)]
    files = dict.fromkeys(frame.module for place in places for frame in place.frame.stack())
    path = where_all_happen(witness.path, [place for place in places if isinstance(place, Event)])
    allowed = as_the_flags_allow(path, files)
    if isinstance(report.cause.at, Event):
        allowed = as_finished_loops_allow(trace, allowed, report.cause.at)
    # Last, since the search may use up the rule's work.
    if not _holds_when_spelled_out(allowed):
        return _NO_PATH
    assumptions = [*witness.assumptions, *filter(None, [trace.assumption])]
    if (loss := next(_limits_reached(trace, witness._replace(path=path)), None)) is not None:
        if witness.absences or assumptions or report.confidence == "likely":
            return Withdrawal("a limit hides what it rests on", loss)
        assumptions.append(f"what was not followed of `{text(loss)}` changes nothing")
    message = f"{report.message}, if {' and '.join(assumptions)}" if assumptions else report.message
    return Verdict(message, "likely" if assumptions else report.confidence, report.preview or len(assumptions) > 1)


def _holds_when_spelled_out(path: Guard) -> bool:
    is_plain = all(unknown.definition is None for unknown in path.unknowns())
    return bool(path) if is_plain else bool(has_path([path]))


def _limits_reached(trace: Trace, witness: Witness) -> Iterator[InformationLoss]:
    """The limits without which the analysis might have seen that the witness is none."""
    losses = trace.losses
    if not any(loss.kind in FROM_LIMITS for loss in losses.all):
        return
    yield from filter(None, map(losses.made_by_a_limit, witness.objects))
    for when, loss, _ in losses.doubts(witness.objects, -(10**18), witness.end, _ACTIONS):
        if loss is not None and loss.kind in FROM_LIMITS and when.meets(witness.path):
            yield loss
    for loss in losses.all:
        if loss.time < witness.end and _may_end_the_path(loss) and loss.guard.meets(witness.path):
            yield loss
        if loss.kind is LossKind.SKIPPED_PASSES and loss.time < witness.cause_time:
            yield from (loss for obj in witness.objects if _may_make_another(loss, obj))

    def hidden_answer(unknown: Unknown) -> InformationLoss | None:
        return next(filter(None, map(losses.made_by_a_limit, tested(unknown))), None)

    hidden = [*filter(None, map(hidden_answer, witness.path.unknowns()))]
    if hidden and not has_path([witness.path], lambda unknown: hidden_answer(unknown) is None):
        yield hidden[0]


def _may_make_another(loss: InformationLoss, obj: Obj) -> bool:
    """Whether skipped passes are of the loop that computed a tensor, so that another may come out of it."""
    is_its_loop = obj.loop is not None and obj.loop.loop.node is loss.node
    return is_its_loop and TENSOR in obj.roles and obj.time <= loss.time and loss.frame in obj.frame.stack()


def _may_end_the_path(loss: InformationLoss) -> bool:
    """Whether a refused call is there to raise or to exit."""
    if loss.kind is not LossKind.REFUSED_CALL or loss.call is None or loss.call.skipped is None:
        return False
    effects = effects_of(loss.call.skipped.node)
    return effects.ends_paths and not effects.returns and not effects.keeps
