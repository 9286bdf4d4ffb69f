"""A file's concrete tree with its positions. It costs more than parsing, so it waits until a finding needs it."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import fields
from functools import cache, cached_property

import libcst as cst
from libcst.metadata import CodePosition, MetadataWrapper, PositionProvider

from torchlint._finding import Position
from torchlint._syntax.lower import lower
from torchlint._syntax.relay import relayed

Span = tuple[Position, Position]
_SIGNIFICANT = re.compile(r"[^\s\\]")
_NOT_VARIABLES = ("attr", "keyword", "module")
_TRIVIA = re.compile("whitespace|leading_lines|header|footer|lpar|rpar|comma|semicolon")


@cache
def _code_fields(kind: type[cst.CSTNode]) -> list[str]:
    return [field.name for field in fields(kind) if not _TRIVIA.search(field.name)]


class _Grid:
    """Numbers the characters of a text that are not white space."""

    def __init__(self, text: str) -> None:
        self._rows = [0, *(match.end() for match in re.finditer("\n", text))]
        self.offsets = [match.start() for match in _SIGNIFICANT.finditer(text)]

    def count_before(self, position: CodePosition) -> int:
        return bisect_left(self.offsets, self._rows[min(position.line, len(self._rows)) - 1] + position.column)

    def position(self, number: int, shift: int) -> Position:
        offset = self.offsets[min(max(number, 0), len(self.offsets) - 1)] + shift
        row = bisect_right(self._rows, offset)
        return Position(row, offset - self._rows[row - 1] + 1)


class Layout:
    def __init__(self, text: str) -> None:
        self.tree = cst.parse_module(text)
        #: For each id of the IR, the node that it came from.
        self.nodes = lower(self.tree)[1]
        with relayed(self.parents):
            self._ranges = MetadataWrapper(self.tree, unsafe_skip_copy=True).resolve(PositionProvider)
            # The positions are those of the text that libcst prints, which lacks the odd form feed or space.
            printed = self.tree.code
        same = printed.rstrip() == text.rstrip()
        #: False if libcst dropped more than white space, so that no position is good enough for an edit.
        self.is_exact = same or _SIGNIFICANT.findall(printed) == _SIGNIFICANT.findall(text)
        self._grids = (_Grid(printed), _Grid(text)) if self.is_exact and not same else None

    def span(self, node: cst.CSTNode) -> Span:
        found = self._ranges.get(node)
        if found is None:
            return Position(1, 1), Position(1, 1)
        start, end = found.start, found.end
        if self._grids is None:
            return Position(start.line, start.column + 1), Position(end.line, end.column + 1)
        printed, actual = self._grids
        return actual.position(printed.count_before(start), 0), actual.position(printed.count_before(end) - 1, 1)

    @cached_property
    def comments(self) -> dict[int, str]:
        """The comment on each row that has one."""
        return {self.span(node)[0].row: node.value for node in self._ranges if isinstance(node, cst.Comment)}

    @cached_property
    def parents(self) -> dict[cst.CSTNode, cst.CSTNode]:
        """Of all but white space and punctuation. libcst's own provider takes several times as long."""
        parents: dict[cst.CSTNode, cst.CSTNode] = {}
        pending: list[cst.CSTNode] = [self.tree]
        while pending:
            node = pending.pop()
            for name in _code_fields(type(node)):
                value = getattr(node, name)
                for child in value if isinstance(value, tuple | list) else (value,):
                    if isinstance(child, cst.CSTNode):
                        parents[child] = node
                        pending.append(child)
        return parents

    @cached_property
    def imports(self) -> list[cst.Import | cst.ImportFrom]:
        return sorted((node for node in self.parents if isinstance(node, cst.Import | cst.ImportFrom)), key=self.span)

    @cached_property
    def variables(self) -> dict[str, list[cst.Name]]:
        """Each mention of a name, other than as an attribute, a keyword or the module of a `from`."""
        found: dict[str, list[cst.Name]] = {}
        for node, parent in self.parents.items():
            if isinstance(node, cst.Name) and all(getattr(parent, role, None) is not node for role in _NOT_VARIABLES):
                found.setdefault(node.value, []).append(node)
        return found

    def lineage(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The node, and then each node around it."""
        current: cst.CSTNode | None = node
        while current is not None:
            yield current
            current = self.parents.get(current)
