"""Finds strings, comments and logical lines without parsing, so it copes with broken and with future syntax."""

from __future__ import annotations

import re
from collections.abc import Iterator


def _string(quote: str) -> str:
    """The closing quotes are optional, so an unclosed string never makes the search go back."""
    long = rf"{quote * 3}[^{quote}\\]*(?:(?:\\.|{quote}(?!{quote * 2}))[^{quote}\\]*)*(?:{quote * 3})?"
    return rf"{long}|{quote}[^{quote}\\\n]*(?:\\.[^{quote}\\\n]*)*{quote}?"


STRING = _string('"') + "|" + _string("'")
COMMENT = r"#[^\n]*"
_STRUCTURE = re.compile(rf"\n|\(|\)|\[|\]|\{{|\}}|{STRING}|{COMMENT}|\\\n", re.DOTALL)
_TEXT = re.compile(rf"{STRING}|{COMMENT}", re.DOTALL)
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def logical_lines(text: str, start: int = 0) -> Iterator[str]:
    """Each has its line end. Blank lines and comments are logical lines too."""
    depth = 0
    for match in _STRUCTURE.finditer(text, start):
        token = match[0]
        if token in _NESTING:
            depth += _NESTING[token]
        elif token == "\n" and depth <= 0:
            yield text[start : match.end()]
            start, depth = match.end(), 0
    if start < len(text):
        yield text[start:]


def comments(text: str) -> Iterator[str]:
    return (match[0] for match in _TEXT.finditer(text) if match[0].startswith("#"))


def without_comments(text: str) -> str:
    return _TEXT.sub(lambda match: "" if match[0].startswith("#") else match[0], text)


def without_prose(text: str) -> str:
    """Drops comments, and the strings that cannot hold an expression."""
    return _TEXT.sub(lambda match: match[0] if match[0][0] != "#" and "{" in match[0] else "", text)
