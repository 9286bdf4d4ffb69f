"""Results and rules as JSON. Decoding forces each value to its type, since anyone may have written it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchlint._core.finding import Anchor, CallSite, Finding, Fix, Label, Position, TextEdit
from torchlint._core.input_rules import InputRule
from torchlint._core.outcome import Coverage, Effort
from torchlint._core.rule import Rule
from torchlint._judge.needs import Comment, Need, Suppressions
from torchlint._project.disk import Observed, Question
from torchlint._run.request import Request, Result

#: For the name of each file, what its analysis observed, and its result as JSON.
Records = dict[str, tuple[Observed, Any]]


def encode_records(records: Records) -> object:
    """Each question with its answer is written once, and so is each word of those."""
    facts: dict[tuple[Question, str], int] = {}
    files = {
        name: ([facts.setdefault(fact, len(facts)) for fact in observed.items()], record)
        for name, (observed, record) in records.items()
    }
    words: dict[str, int] = {}
    spelled = [words.setdefault(word, len(words)) for question, answer in facts for word in (*question, answer)]
    return [[*words], spelled, files]


def decode_records(entry: Any) -> Records:
    words, spelled, files = entry
    parts = [*map([*map(str, words)].__getitem__, spelled)]
    kinds, paths, names, answers = (parts[start::4] for start in range(4))
    facts = [*zip(zip(kinds, paths, names, strict=True), answers, strict=True)]
    return {name: (dict(map(facts.__getitem__, numbers)), record) for name, (numbers, record) in files.items()}


def encode_rules(rules: Sequence[Rule]) -> object:
    return [
        [rule.code, rule.name, bool(rule.default), bool(rule.preview), rule.explanation(), isinstance(rule, InputRule)]
        for rule in rules
    ]


def decode_rules(records: Any) -> list[Rule]:
    """They can be selected and explained, and find nothing."""
    rules = []
    for code, name, default, preview, explanation, is_about_input in records:
        fields = {"code": str(code), "name": str(name), "default": bool(default), "__doc__": str(explanation)}
        rules.append(type("Listed", (InputRule if is_about_input else Rule,), fields | {"preview": bool(preview)})())
    return rules


def encode_result(result: Result) -> object:
    return [
        [*map(_encode_finding, result.findings)],
        result.effort,
        result.coverage.value,
        _encode_suppressions(result.suppressions),
        result.names_used,
    ]


def decode_result(record: Any, path: Path, request: Request, observed: Observed) -> Result:
    findings = [*map(_finding, record[0])]
    if any(
        finding.code not in request.codes or any(c.label.path != path for c in finding.calls) for finding in findings
    ):
        raise ValueError("the entry is of another file or another rule")
    suppressions = _suppressions(path, *record[3])
    names_used = {file: str(names) for file, names in record[4].items()}
    return Result(findings, [], Effort(*map(int, record[1])), observed, Coverage(record[2]), suppressions, names_used)


def _encode_suppressions(suppressions: Suppressions) -> object:
    comments = [[_encode_label(comment.label), comment.is_line_removable] for comment in suppressions.comments]
    return [comments, [[str(need.path), *need[1:]] for need in suppressions.needs], suppressions.holding_back]


def _suppressions(path: Path, comments: Any, needs: Any, holding_back: Any) -> Suppressions:
    return Suppressions(
        tuple(Comment(_label(path, *label[1:]), bool(is_removable)) for label, is_removable in comments),
        tuple(Need(Path(file), _cell(cell), int(row), str(code)) for file, cell, row, code in needs),
        tuple(map(str, holding_back)),
    )


def _encode_finding(finding: Finding) -> object:
    labels = [*map(_encode_label, (finding.label, *finding.related))]
    calls = [[_encode_label(call.label), call.anchor] for call in finding.calls]
    fix = finding.fix and [
        finding.fix.message,
        [[str(edit.path), edit.cell, edit.start, edit.end, edit.content] for edit in finding.fix.edits],
        finding.fix.safe,
    ]
    words = [finding.code, finding.name, finding.message, finding.confidence, finding.help]
    return [*words, labels, fix, finding.anchor, finding.preview, calls, finding.is_silenced_at_cause]


def _encode_label(label: Label) -> object:
    return [str(label.path), label.start, label.end, label.line, label.message, label.cell, label.file_row]


def _finding(record: Any) -> Finding:
    code, name, message, confidence, help_, labels, fix, anchor, preview, calls, is_silenced = record
    label, *related = (_label(*each) for each in labels)
    return Finding(
        str(code),
        str(name),
        str(message),
        "certain" if confidence == "certain" else "likely",
        label,
        tuple(related),
        None if help_ is None else str(help_),
        None if fix is None else Fix(str(fix[0]), [_edit(*edit) for edit in fix[1]], safe=bool(fix[2])),
        Anchor(*map(str, anchor)),
        bool(preview),
        tuple(CallSite(_label(*at), Anchor(*map(str, where))) for at, where in calls),
        bool(is_silenced),
    )


def _label(path: Any, start: Any, end: Any, line: Any, message: Any, cell: Any, file_row: Any) -> Label:
    return Label(Path(path), _position(start), _position(end), str(line), str(message), _cell(cell), int(file_row))


def _edit(path: Any, cell: Any, start: Any, end: Any, content: Any) -> TextEdit:
    return TextEdit(Path(path), _cell(cell), _position(start), _position(end), str(content))


def _position(pair: Any) -> Position:
    return Position(*map(int, pair))


def _cell(number: Any) -> int | None:
    return None if number is None else int(number)
