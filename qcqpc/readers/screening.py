"""Checks of LP and MPS text, for faults that SCIP's readers pass over in silence or crash on.

Its MPS reader takes `1,5` for 1 and a word for 0, and trusts a line to have all its fields.
Its LP reader skips whatever comes before the first keyword that it knows.
"""

from __future__ import annotations

import re

from qcqpc.data.text import shown
from qcqpc.qcqp.errors import ModelError, Span

_MAX_MPS_LINE = 1000  # SCIP's buffer holds 1,024 characters.

_NAME = r"[^\s$]\S*"  # A field that starts with $ opens a remark.
_NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"
_PAIRS = rf"{_NAME} {_NUMBER}(?: {_NAME} {_NUMBER})?"
_SIDES = rf"(?:{_NAME} )?{_PAIRS}", "a name, then one or two pairs of a row and a number"
_ENTRY = rf"{_NAME} {_NAME} {_NUMBER}", "two variables and a number"
_MPS_LINES = {
    "OBJSENSE": ("(?:MAX|MIN)(?:IMIZE)?", "MAX or MIN"),
    "OBJNAME": (_NAME, "a row's name"),
    **dict.fromkeys(
        ["ROWS", "LAZYCONS", "USERCUTS"], (f"[NLGE] {_NAME}", "N, L, G or E and a name")
    ),
    "COLUMNS": (
        rf"{_NAME} (?:{_PAIRS}|'MARKER' '(?:INTORG|INTEND)')",
        "a variable, then one or two pairs of a row and a number",
    ),
    "RHS": _SIDES,
    "RANGES": _SIDES,
    "BOUNDS": (
        rf"(?:LO|UP|FX|LI|UI|SC|SI) (?:{_NAME} )?{_NAME} {_NUMBER}"
        rf"|(?:FR|MI|PL|BV) (?:{_NAME} )?{_NAME}(?: {_NUMBER})?",
        "a kind of bound, a name, a variable and a number",
    ),
    **dict.fromkeys(["QUADOBJ", "QMATRIX", "QCMATRIX"], _ENTRY),
}
_MPS_HEADING = re.compile(
    rf"NAME(?: .*)?|OBJSENSE (?:MAX|MIN)(?:IMIZE)?|(?:OBJNAME|QCMATRIX) {_NAME}"
    rf"|(?!QCMATRIX)(?:{'|'.join(_MPS_LINES)})"
)
_INDENT = " " * 12  # With column 13 blank, SCIP may guess fixed format.
_N_ROW = re.compile(r"(?m)^ +[Nn] (\S+)$")
_LP_FAULTS = {
    r"\A\s*+(?!(?:max|min)(?:imize|imum)?\b)": "An LP file starts with `Minimize` or `Maximize`.",
    r"(?<=\])\s*/\s*+(?!2(?:\.0*)?(?![\w.]))": "A quadratic part can be divided only by 2.",
    r"(?<![^\s<>=:+-])[0-9]+,[0-9]": "This number has a comma. Write numbers as in 1234.5.",
    r"\0": "The file holds a null character.",
}
_CUT_SHORT = "Is it cut short?"


def screened_lp(text: str, file: str) -> str:
    """Return the text for SCIP, line for line."""
    bare = re.sub(r"\\.*", "", text)
    for pattern, fault in _LP_FAULTS.items():
        if match := re.search(pattern, bare, re.IGNORECASE):
            number = bare.count("\n", 0, match.end())
            raise ModelError(fault, "", Span(file, number + 1, text=text.split("\n")[number]))
    if not re.search(r"(?i)(?<!\S)end(?!\S)", bare):
        raise ModelError("The file has no line `End`.", _CUT_SHORT)
    return re.sub(r"\^[ \t]+2", "^2", bare)  # Other solvers allow `x ^ 2`, but SCIP does not.


def screened_mps(text: str, file: str) -> str:
    """Return the text for SCIP, line for line, in free format."""
    patterns = {name: re.compile(line[0], re.IGNORECASE) for name, line in _MPS_LINES.items()}
    section, lines = "", []
    for number, line in enumerate(text.split("\n"), 1):
        fields = " ".join(line.partition(" $")[0].split())
        if not fields or line.startswith("*"):
            lines.append("*")
        elif fields == "ENDATA":
            return "\n".join([*lines, "ENDATA\n"])
        elif len(fields.encode()) > _MAX_MPS_LINE or not fields.isprintable():
            fault = f"This line has a control character, or more than {_MAX_MPS_LINE} bytes."
            raise ModelError(fault, "", Span(file, number, text=line))
        elif not line[0].isspace() and _MPS_HEADING.fullmatch(fields):
            section = fields.partition(" ")[0]
            lines.append(fields)
        elif line[0].isspace() and section in patterns and patterns[section].fullmatch(fields):
            lines.append(_INDENT + fields)
        else:
            raise _bad_mps_line(line, section).at(Span(file, number, text=line))
    raise ModelError("The file has no line `ENDATA`.", _CUT_SHORT)


def with_one_objective(screened: str) -> tuple[str, set[str]]:
    """Turn each N row but the objective into an L row, and return the names of these free rows.

    They constrain nothing. SCIP would skip them with the warning that it gives for a misspelt row.
    """
    rows = re.search(r"(?m)^ROWS\n(?:[ *].*\n)*", screened)
    names = _N_ROW.findall(rows[0]) if rows else []
    if not rows or len(names) < 2:
        return screened, set()
    named = re.search(r"(?m)^OBJNAME(?:\n\*)*\s+(\S+)", screened)
    free = set(names) - {named[1] if named else names[0]}
    section = _N_ROW.sub(lambda row: f"{_INDENT}L {row[1]}" if row[1] in free else row[0], rows[0])
    return screened[: rows.start()] + section + screened[rows.end() :], free


def _bad_mps_line(line: str, section: str) -> ModelError:
    if line[0].isspace() and section in _MPS_LINES:
        remedy = "Names have no spaces, and numbers are written as in -1234.5."
        return ModelError(f"A line of {section} holds {_MPS_LINES[section][1]}.", remedy)
    remedy = f"Sections start in the first column: NAME, {', '.join(_MPS_LINES)} and ENDATA."
    return ModelError(f"{shown(line.strip())} does not open a section that is read.", remedy)
