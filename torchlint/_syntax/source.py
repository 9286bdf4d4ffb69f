"""One file's text and IR. A file that cannot be read is an empty program with a problem."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from torchlint._core.finding import Anchor, Label
from torchlint._syntax import cst, ir
from torchlint._syntax.document import Document, open_document
from torchlint._syntax.encoding import is_notebook
from torchlint._syntax.parser import parse, with_normal_names
from torchlint._syntax.problems import OverLimit, Unreadable
from torchlint._syntax.scan import without_comments

if TYPE_CHECKING:  # these modules import libcst, so they wait until something is parsed
    from torchlint._syntax.layout import Layout, Span
    from torchlint._syntax.quoting import Quoter

#: How much of a file that cannot be parsed is searched for a comment that skips it.
REMNANT = 1_000_000


class Store(Protocol):
    """Keeps the IR of a file between runs, for as long as its `origin` stays the same."""

    def load(self, path: Path, origin: str | bytes) -> ir.Module | None: ...

    def keep(self, path: Path, origin: str | bytes, module: ir.Module) -> None: ...


class Source:
    def __init__(self, path: Path, content: str | bytes | Unreadable, store: Store | None = None) -> None:
        self.path, self._store = path, store
        self._lowered: tuple[cst.Module, list[cst.CSTNode]] | None = None
        self._excerpts: dict[int, str] = {}
        #: The start of a file that gave no program, as well as it can be decoded.
        self.remnant = ""
        try:
            if isinstance(content, Unreadable):
                raise content
            document = open_document(path, content)
            self._load(document, document.text if is_notebook(path) else content)  # its outputs change often
        except Unreadable as problem:
            self._load(Document(""), "")
            self.document.problems.append(problem.with_traceback(None))
            start = "" if isinstance(content, Unreadable) else content[:REMNANT]
            self.remnant = start if isinstance(start, str) else start.decode("latin-1")

    def _load(self, document: Document, origin: str | bytes) -> None:
        self.document, self.text = document, document.text
        if not self.text:
            self.module = ir.Module(0, (), ir.Summary(), (), frozenset())
        elif self._store and (stored := self._store.load(self.path, origin)):
            self.module = stored
        else:
            self._parse()
            if self._store:
                self._store.keep(self.path, origin, self.module)

    def _parse(self) -> None:
        from torchlint._syntax.lower import lower

        try:
            tree = parse(self.text)
            normal = with_normal_names(tree, self.text)
            self.module, nodes = lower(normal)
            self._lowered = (tree, nodes) if normal is tree else None
        except RecursionError:
            raise OverLimit("the code nests too deeply") from None
        except Unreadable as problem:
            problem.cell, row = self.document.locate(problem.position.row)
            problem.position = problem.position._replace(row=max(row, 1))
            raise

    @property
    def lines(self) -> list[str]:
        return self.document.lines

    @cached_property
    def layout(self) -> Layout:
        from torchlint._syntax.layout import Layout

        return Layout(self.text, *self._concrete())

    def _concrete(self) -> tuple[cst.Module, list[cst.CSTNode]]:
        """The concrete tree, and for each id of the IR the node that it came from."""
        from torchlint._syntax.lower import lower

        if self._lowered is None:
            tree = cst.parse_module(self.text)
            self._lowered = (tree, lower(tree)[1])
        return self._lowered

    def drop_tree(self) -> None:
        """The concrete tree takes ten times the memory of the IR. If it is needed again, it is parsed again."""
        self._lowered = None
        self.__dict__.pop("layout", None)
        self.__dict__.pop("_quoter", None)

    @property
    def comments(self) -> dict[int, str]:
        """The comment on each row that has one."""
        return self.layout.comments

    def comments_for(self, node_id: int) -> dict[int, str]:
        """The comments that can silence a finding at a node, by their rows."""
        start, end = self.span(node_id)
        rows = self.layout.rows_covering(start.row, end.row) if self.comments else ()
        return {row: self.comments[row] for row in rows if row in self.comments}

    def ends_in_python(self, row: int) -> bool:
        """Whether a row of the program ends as the user's line does. That holds for `%time f()`, but not `!ls`."""
        code, line = self._program_lines[row - 1], self.lines[row - 1]
        return len(code) == len(line) and code.split()[-1:] == line.split()[-1:]

    @cached_property
    def _program_lines(self) -> list[str]:
        return self.text.split("\n")

    def span(self, node_id: int) -> Span:
        """In the rows of the program, which for a notebook run through all its cells."""
        return self.layout.span(self.layout.nodes[node_id])

    def excerpt(self, node_id: int) -> str:
        """The code of one node, but for its indentation. Many reports are withdrawn, so it needs no layout."""
        if node_id not in self._excerpts:
            try:
                self._excerpts[node_id] = self._print(node_id)
            except RecursionError:
                return self.between(self.span(node_id))
        return self._excerpts[node_id]

    def _print(self, node_id: int) -> str:
        from torchlint._syntax.printer import code_of

        if self._lowered is None and (code := self._quoter.code(node_id)) is not None:
            return code
        tree, nodes = self._concrete()
        return code_of(nodes[node_id], tree)

    @cached_property
    def _quoter(self) -> Quoter:
        from torchlint._syntax.quoting import Quoter

        return Quoter(self.module, self.text)

    def between(self, span: Span) -> str:
        start, end = span
        rows = self.lines[start.row - 1 : end.row] or [""]
        rows[-1] = rows[-1][: end.column - 1]
        rows[0] = rows[0][start.column - 1 :]
        return "\n".join(rows)

    def label(self, node_id: int, message: str) -> Label:
        start, end = self.span(node_id)
        cell, row = self.document.locate(start.row)
        row, line = max(row, 1), self.lines[start.row - 1]
        start, end = start._replace(row=row), end._replace(row=row + end.row - start.row)
        return Label(self.path, start, end, line, message, cell, self.document.file_row(cell, row))

    def anchor(self, node_id: int) -> Anchor:
        lineage = list(self.layout.lineage(self.layout.nodes[node_id]))
        scope = [node.name.value for node in reversed(lineage) if isinstance(node, cst.FunctionDef | cst.ClassDef)]
        statement = next((node for node in lineage if isinstance(node, cst.BaseSmallStatement)), lineage[0])
        return Anchor(".".join(scope), " ".join(without_comments(self.between(self.layout.span(statement))).split()))
