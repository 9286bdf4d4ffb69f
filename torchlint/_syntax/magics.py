"""Turns a cell of IPython into Python, with its code in the same rows and columns."""

from __future__ import annotations

import re

from torchlint._syntax.parser import parse
from torchlint._syntax.problems import Unreadable
from torchlint._syntax.scan import logical_lines

#: These run the rest of their cell as part of the notebook's program.
PYTHON_CELL_MAGICS = frozenset({"time", "timeit", "capture", "prun", "debug", "ipytest", "memit", "wandb"})
_CELL_MAGIC = re.compile(r"\s*%%(?P<name>\w*)[^\n]*")
#: IPython takes these for magics without their `%`.
_AUTOMAGICS = (
    "alias autoreload cat cd conda cp env history less ll load load_ext ls lsmagic mamba man matplotlib mkdir more mv "
    "pip pwd pylab reload_ext reset rm rmdir run set_env store time timeit uv who whos"
).replace(" ", "|")
_TARGETS = r"[\w.,*()\[\] \t]+=[ \t]*"
_MAGIC = re.compile(
    rf"""(?P<indent>[ \t]*)(?:
        (?P<targets>{_TARGETS})?(?:
            (?P<timer>%(?:time|timeit|prun)(?:[ \t]+-[nrp][ \t]*\d+|[ \t]+-[qotc]\b)*[ \t]+) | [%!]
        )
        | [?,;/]
        | [\w.*%\[\]]+\?\??[ \t]*$
        | (?:{_AUTOMAGICS})[ \t]+(?:[\w~$"']|[-./]\S)(?<![-/]=)
    )(?:\\\n|[^\n])*\n?""",
    re.VERBOSE | re.MULTILINE,
)


def cell_as_python(text: str) -> str | None:
    """None for a cell in another language, such as `%%bash`. Raises `Unreadable` for a broken one."""
    start = 0
    while magic := _CELL_MAGIC.match(text, start):
        if magic["name"] not in PYTHON_CELL_MAGICS:
            return None
        start = magic.end()
    text = "\n" * text.count("\n", 0, start) + text[start:]
    if _parses(text):
        return text
    text = _without_line_magics(text)
    try:
        parse(opening_line(text) + "\n" + text)
    except Unreadable as problem:
        problem.position = problem.position._replace(row=max(problem.position.row - 1, 1))
        raise
    return text


def opening_line(text: str) -> str:
    """IPython lets a whole cell be indented. Under this line, Python does too."""
    first = next((line for line in text.split("\n") if line.strip()[:1] not in "#"), "")
    return "if True:" if first[:1] in (" ", "\t") else ""


def _parses(text: str) -> bool:
    try:
        parse(text)
    except Unreadable:
        return False
    return True


def _without_line_magics(text: str) -> str:
    pieces, start = [], 0
    while start < len(text):
        magic = _MAGIC.match(text, start)
        line = magic[0] if magic else next(logical_lines(text, start))
        if magic and magic["timer"]:
            whole = next(logical_lines(text, start))
            # What is timed stays in its columns. A statement needs something in front, or it would be indented.
            head = magic["indent"] + (magic["targets"] or "0;")
            timed = head.ljust(magic.end("timer") - start) + whole[magic.end("timer") - start :]
            if _parses(timed.lstrip()):
                pieces.append(timed)
                start += len(whole)
                continue
        pieces.append(_opaque(magic) if magic else line)
        start += len(line)
    return "".join(pieces)


def _opaque(magic: re.Match[str]) -> str:
    statement = f"{magic['targets']}get_ipython()" if magic["targets"] else "pass"
    return magic["indent"] + statement + "\n" * magic[0].count("\n")
