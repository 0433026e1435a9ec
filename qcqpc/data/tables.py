"""Text tables of numbers, separated by commas, semicolons, tabs or spaces."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from qcqpc.data.lines import Lines, to_number
from qcqpc.data.text import PathLike, listed, shown
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.errors import ModelError

_COMMA_NUMBER = re.compile(r"\d+,\d+")
_WHOLE = re.compile(r"[-+]?\d+")
_GROUPED = re.compile(r"[1-9]\d{0,2},\d{3}")
_LIKE_DATA = re.compile(r"[^\w]*\d|(?i:n/?a|null|none|true|false|-+|\?)$|#")


def load_table(path: PathLike, column: str | None = None) -> Floats:
    """Return a table as a matrix, or the column under a heading as a vector."""
    lines = Lines.read(path, ("#", "%", "//")).with_separator()
    width = len(lines.cells(-1))
    start = next((row for row in range(len(lines)) if not _is_heading(lines, row, width)), None)
    if start is None:
        raise lines.error(0, "No line of this file is a row of numbers.")
    if width > 1 and lines.cells(start) == [str(width)] and start + 1 < len(lines):
        start += 1  # A line that gives the size, as BoxQP files have.
    if _may_number_columns(lines, start):
        if column is None:
            fault = "This line may be data, or the column numbers that pandas writes."
            remedy = "Save it with header=False, index=False. If it is data, write 0 as 0.0."
            raise lines.error(start, fault, remedy)
        start += 1
    body = _with_decimal_points(lines[start:])
    width = len(body.cells(0))
    names = lines.cells(start - 1) if start else []
    if column is None:
        if len(names) == width and not names[0]:
            fault = "The first column has no heading, so it may only number the rows."
            raise lines.error(start - 1, fault, "Remove the column, or give it a heading.")
        return _whole(body, width, names)
    at = _position(column, names if len(names) == width else [], path)
    return np.array([body.number(i, body.full_row(i, width)[at]) for i in range(len(body))])


def _whole(body: Lines, width: int, names: list[str]) -> Floats:
    try:
        return body.table(width)
    except ModelError as error:
        if len(names) != width or width == 1:
            raise
        remedy = f"{error.remedy} To read one column only, name one of {listed(names)}."
        raise ModelError(error.fault, remedy.strip(), error.span) from None


def _is_heading(lines: Lines, row: int, width: int) -> bool:
    """Whether a line is a title or names the columns. A row of data with a typo is neither."""
    cells = [cell for cell in lines.cells(row) if cell]
    data = [to_number(cell) is not None or bool(_LIKE_DATA.match(cell)) for cell in cells]
    is_title = len(lines.cells(row)) != width and not any(data[:1]) and 2 * sum(data) <= len(data)
    return is_title or not any(data)


def _may_number_columns(lines: Lines, row: int) -> bool:
    """Whether a line is 0, 1, 2, ... and stands out: above floats, or long and not in a square."""
    cells = lines.cells(row)
    numbers, below = cells[1:] if cells[:1] == [""] else cells, len(lines) - row - 1
    if len(cells) < 2 or not below or numbers != list(map(str, range(len(numbers)))):
        return False
    is_above_floats = not any(_WHOLE.fullmatch(cell) for cell in lines.cells(row + 1))
    return is_above_floats or not cells[0] or (len(cells) > 3 and below + 1 != len(cells))


def _with_decimal_points(lines: Lines) -> Lines:
    """Read 0,25 as 0.25 where commas do not separate cells, unless they may mark thousands."""
    if lines.separator not in (";", "\t") or any("." in text for text in lines.texts):
        return lines
    rows = [row for row, text in enumerate(lines.texts) if "," in text]
    numbers = (number[0] for row in rows for number in _COMMA_NUMBER.finditer(lines.texts[row]))
    if rows and all(_GROUPED.fullmatch(number) for number in numbers):
        fault = "A comma here may mark either decimals or thousands."
        raise lines.error(rows[0], fault, "Write numbers as in 1234.5.")
    return replace(lines, texts=[text.replace(",", ".") for text in lines.texts])


def _position(column: str, names: list[str], path: PathLike) -> int:
    found = [at for at, name in enumerate(names) if name == column]
    found = found or [at for at, name in enumerate(names) if name.casefold() == column.casefold()]
    if len(found) == 1:
        return found[0]
    remedy = f"Its columns are {listed(names)}." if names else "It has no line of headings."
    raise ModelError(f"`{path}` has {len(found)} columns named {shown(column)}.", remedy)
