"""A file as one Python program, and the way back from the program's rows to what the user wrote."""

from __future__ import annotations

from bisect import bisect_right
from functools import cached_property
from pathlib import Path

from torchlint._syntax.encoding import (
    LINE_END,
    MAX_BYTES,
    Decoded,
    check_size,
    decode,
    is_notebook,
    size_limit,
    with_plain_line_ends,
)
from torchlint._syntax.magics import cell_as_python, opening_line
from torchlint._syntax.notebook import Notebook
from torchlint._syntax.problems import Unreadable


class Document:
    """A file of plain Python."""

    def __init__(self, text: str) -> None:
        #: The program, with plain line ends.
        self.text = with_plain_line_ends(text)
        first_end = LINE_END.search(text)
        self.line_end = first_end[0] if first_end else "\n"
        #: What is wrong with the parts that were left out of the program.
        self.problems: list[Unreadable] = []

    @cached_property
    def lines(self) -> list[str]:
        """For each row of the program, the line that the user wrote."""
        return self.text.split("\n")

    def locate(self, row: int) -> tuple[int | None, int]:
        """The cell of a row of the program, and the row in that cell. It is 0 for a row that the user did not write."""
        return None, row

    def file_row(self, cell: int | None, row: int) -> int:
        return row


class NotebookDocument(Document):
    """The code cells from top to bottom, each after one row of our own."""

    def __init__(self, text: str) -> None:
        super().__init__("")
        self._notebook = notebook = Notebook(text)
        check_size(sum(map(len, notebook.cells.values())), MAX_BYTES)
        self._cells: list[int] = []
        self._starts: list[int] = []
        program: list[str] = []
        self.lines = []
        for cell in notebook.malformed:
            self._leave_out(cell, Unreadable("the cell's `source` is not text"), [""])
        for cell, source in notebook.cells.items():
            source = with_plain_line_ends(source)
            written = source.split("\n")
            try:
                python = cell_as_python(source)
            except Unreadable as problem:
                self._leave_out(cell, problem, written)
                python = None
            rows = [""] * len(written) if python is None else python.split("\n")
            self._cells.append(cell)
            self._starts.append(len(program) + 1)
            program += [opening_line(python or ""), *rows]
            self.lines += ["", *written]
        self.text = "\n".join([*program, ""])
        self.lines.append("")

    def _leave_out(self, cell: int, problem: Unreadable, written: list[str]) -> None:
        problem.cell = cell
        problem.position = problem.position._replace(row=min(problem.position.row, len(written)))
        problem.line = problem.line and written[problem.position.row - 1]
        self.problems.append(problem)

    def locate(self, row: int) -> tuple[int | None, int]:
        index = bisect_right(self._starts, row) - 1
        if index < 0:
            return None, row
        return self._cells[index], 0 if row >= len(self.lines) else row - self._starts[index]

    def file_row(self, cell: int | None, row: int) -> int:
        return row if cell is None else self._notebook.file_row(cell, row)


def decode_file(path: Path, content: str | bytes) -> Decoded:
    check_size(len(content), size_limit(path))
    return Decoded(content.removeprefix("\ufeff"), "utf-8") if isinstance(content, str) else decode(content)


def open_document(path: Path, content: str | bytes) -> Document:
    text = decode_file(path, content).text
    return NotebookDocument(text) if is_notebook(path) else Document(text)
