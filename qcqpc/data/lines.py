"""The lines of a text file of numbers, each with its place for messages."""

from __future__ import annotations

import csv
from dataclasses import dataclass, replace

import numpy as np

from qcqpc.data.text import PathLike, read_text, shown
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.errors import ModelError, Span

MAX_LINES = 5_000_000

_FILLER = ' \t,;"\x1a\xa0'  # What a spreadsheet leaves in an empty row.


@dataclass(frozen=True)
class Lines:
    """The lines that hold something. A separator of None stands for any white space."""

    file: str
    texts: list[str]
    places: list[int]  # Line numbers, from 1.
    separator: str | None = None

    @staticmethod
    def read(path: PathLike, comments: tuple[str, ...]) -> Lines:
        """Read a file, leaving out empty lines and those that start with a comment mark."""
        text = read_text(path)
        if text.count("\n") > MAX_LINES:
            raise ModelError(f"`{path}` has more lines than the limit of {MAX_LINES:,}.")
        lines = text.split("\n")
        starts = (line.lstrip(_FILLER) for line in lines)
        places = [
            n for n, start in enumerate(starts, 1) if start and not is_comment(start, comments)
        ]
        if not places:
            raise ModelError(f"`{path}` holds no data.")
        return Lines(str(path), [lines[n - 1] for n in places], places)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, part: slice) -> Lines:
        return replace(self, texts=self.texts[part], places=self.places[part])

    def error(self, row: int, fault: str, remedy: str = "") -> ModelError:
        return ModelError(fault, remedy, Span(self.file, self.places[row], text=self.texts[row]))

    def with_separator(self) -> Lines:
        """Take the separator from the last line, since the first ones may be titles."""
        last = self.texts[-1].strip()
        found = (mark for mark in ";\t," if mark in last)
        separator = next(found, None)
        if separator == "\t" and ",\t" in last:
            separator = ","
        return replace(self, separator=separator)

    def cells(self, row: int) -> list[str]:
        """Return the cells of a line, without the empty ones at its end."""
        text = self.texts[row].strip() if self.separator is None else self.texts[row]
        if '"' not in text:
            cells = [cell.strip() for cell in text.split(self.separator)]
        else:
            reader = csv.reader([text], delimiter=self.separator or " ", skipinitialspace=True)
            try:
                cells = [cell.strip() for cell in next(reader)]
            except csv.Error as error:
                raise self.error(row, f"Cannot split this line: {error}.") from None
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def table(self, columns: int, remedy: str = "") -> Floats:
        """Return the numbers, of which every line must hold so many."""
        if not self.texts:
            return np.zeros((0, columns))
        texts = [text.rstrip(" \t,;") for text in self.texts]
        try:
            table = np.loadtxt(texts, delimiter=self.separator, comments=None, ndmin=2)
            if table.shape == (len(self), columns):
                return table
        except ValueError:
            pass  # Cell by cell is slower, but reads quotes and finds the place of a fault.
        rows = (self.full_row(row, columns, remedy) for row in range(len(self)))
        return np.array([[self.number(i, cell) for cell in cells] for i, cells in enumerate(rows)])

    def finite_table(self, columns: int, remedy: str = "") -> Floats:
        table = self.table(columns, remedy)
        for row, column in np.argwhere(~np.isfinite(table))[:1]:
            raise self.error(row, f"{shown(self.cells(row)[column])} is not a finite number.")
        return table

    def full_row(self, row: int, columns: int, remedy: str = "") -> list[str]:
        cells = self.cells(row)
        if len(cells) != columns:
            fault = f"Expected {columns} value(s) on this line, but found {len(cells)}."
            raise self.error(row, fault, remedy)
        return cells

    def number(self, row: int, cell: str) -> float:
        value = to_number(cell)
        if value is None:
            fault = f"{shown(cell)} is not a number." if cell else "A cell of this line is empty."
            raise self.error(row, fault, "Write numbers as in -1234.5 or 1.2e-3.")
        return value

    def counts(self, row: int, columns: int, remedy: str = "") -> list[int]:
        """Return the whole numbers, none negative, that one line holds."""
        values = self[row : row + 1].finite_table(columns, remedy)[0]
        for value in values[(values < 0) | (values != np.rint(values)) | (values > 2**53)]:
            raise self.error(row, f"Expected a count, but found {value:g}.", remedy)
        return [int(value) for value in values]


def is_comment(start: str, marks: tuple[str, ...]) -> bool:
    """Whether a line is a comment, and not a row that opens with a spreadsheet's #N/A or #REF!."""
    return start.startswith(marks) and not start.startswith(_SPREADSHEET_ERRORS)


_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NUM!", "#NAME?", "#NULL!")


def to_number(cell: str) -> float | None:
    try:
        return None if "_" in cell else float(cell.replace("−", "-"))
    except ValueError:
        return None
