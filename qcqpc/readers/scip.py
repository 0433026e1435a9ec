"""LP and MPS files with quadratic parts, as SCIP's readers parse them."""

from __future__ import annotations

import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from qcqpc.data.text import PathLike, extension, read_text, shown
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.errors import ModelError, Span
from qcqpc.readers.entries import Entries
from qcqpc.readers.program import Program
from qcqpc.readers.screening import screened_lp, screened_mps, with_one_objective
from qcqpc.readers.variables import Columns, scalar_groups

_REFUSED = {
    "bounddisjunction": "a semi-continuous variable",
    "indicator": "an indicator constraint",
    "SOS1": "a special ordered set (SOS1)",
    "SOS2": "a special ordered set (SOS2)",
}
# SCIP moves a quadratic objective into a row. These are the names of that row and its variable.
_OBJECTIVE_ROWS = {"quadobj": "quadobjvar", "qmatrix": "qmatrixvar"}
_SMALLEST_EPSILON = 1e-20  # SCIP drops coefficients below its epsilon, which is 1e-9 by default.
_EVERY_WARNING = 5
_COMPLAINT = re.compile(r"(?:Syntax error in|Warning) line (\d+)\W*(.*)")


def read_with_scip(path: PathLike) -> Program:
    scip, text, free = _parsed(path)
    variables = sorted(scip.getVars(), key=lambda variable: variable.getIndex())
    # User cuts stay: SCIP marks the last row before their section as one of them.
    rows = [row for row in scip.getConss() if row.name not in free]
    for row in rows:
        _check_kind(scip, row)
    moved, helper = _moved_objective(scip, rows, variables, text)
    rows = [row for row in rows if row is not moved]
    variables = [variable for variable in variables if variable is not helper]
    place = {variable.getIndex(): at for at, variable in enumerate(variables, 1)}

    terms = [(0, 0, 0, scip.getObjoffset())]
    terms += [(0, 0, at, variable.getObj()) for at, variable in enumerate(variables, 1)]
    for p, row in enumerate([moved, *rows]):
        for a, b, value in _terms(scip, row) if row is not None else ():
            if b.getIndex() in place:
                terms.append(
                    (p, 0 if a is None else place[a.getIndex()], place[b.getIndex()], value)
                )
    columns = Columns(
        scalar_groups([variable.name for variable in variables]),
        _numbers(scip, [variable.getLbOriginal() for variable in variables]),
        _numbers(scip, [variable.getUbOriginal() for variable in variables]),
        np.array([variable.vtype() in ("BINARY", "INTEGER") for variable in variables], bool),
    )
    return Program(
        columns,
        Entries.joined([tuple(np.array(terms).T)]),
        scip.getObjectiveSense() == "maximize",
        scalar_groups([row.name or f"constraint[{p}]" for p, row in enumerate(rows)]),
        _numbers(scip, [scip.getLhs(row) for row in rows]),
        _numbers(scip, [scip.getRhs(row) for row in rows]),
    )


def _parsed(path: PathLike) -> tuple[Any, str, set[str]]:
    """Return SCIP's model of the file, the file's text, and the rows that constrain nothing."""
    kind, text = extension(path), read_text(path)
    try:
        import pyscipopt
    except ImportError:
        remedy = 'Install it with: pip install ".[formats]"'
        raise ModelError(f"Reading {kind} files needs the package pyscipopt.", remedy) from None
    if kind == ".lp":
        screened, free = screened_lp(text, str(path)), set[str]()
    else:
        screened, free = with_one_objective(screened_mps(text, str(path)))
    scip, log = pyscipopt.Model(), io.StringIO()
    scip.redirectOutput()
    scip.setParams({"numerics/epsilon": _SMALLEST_EPSILON, "display/verblevel": _EVERY_WARNING})
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(log), redirect_stderr(log):
        copy = Path(folder, f"problem{kind}")
        copy.write_text(screened, encoding="utf-8")
        try:
            scip.readProblem(str(copy))
        except Exception as error:  # pyscipopt raises several kinds, the plain one among them.
            raise _complaint(log.getvalue() or str(error), path, text) from None
    if _COMPLAINT.search(log.getvalue()):  # A part that SCIP ignored would change the problem.
        raise _complaint(log.getvalue(), path, text)
    return scip, text, free


def _complaint(log: str, path: PathLike, text: str) -> ModelError:
    match = _COMPLAINT.search(log)
    number = int(match[1]) if match else 0
    reason = match[2] if match else log.partition("\n")[0].rpartition("ERROR: ")[2]
    line = "".join(text.split("\n")[number - 1 : number]) if number else ""
    reason = "".join(filter(str.isprintable, reason[:200])).strip(" .") or "a syntax error"
    return ModelError(f"SCIP's reader reports: {reason}.", "", Span(str(path), number, text=line))


def _check_kind(scip: Any, row: Any) -> None:
    kind = row.getConshdlrName()
    if kind == "linear" or (kind == "nonlinear" and scip.checkQuadraticNonlinear(row)):
        return
    what = _REFUSED.get(kind, f"a constraint of the kind `{kind}`")
    remedy = "Only quadratic rows, in continuous, binary and bounded integer variables, are read."
    raise ModelError(f"The problem has {what}, at {shown(row.name)}.", remedy)


def _moved_objective(
    scip: Any, rows: list[Any], variables: list[Any], text: str
) -> tuple[Any, Any]:
    """Return the row quadratic − t and the variable t, if SCIP made them and the file did not."""
    for row in rows:
        name = _OBJECTIVE_ROWS.get(row.name)
        if name and row.isNonlinear():
            own = [b for a, b, _ in _terms(scip, row) if a is None and b.name == name]
            if own and name not in text:
                return row, next(v for v in variables if v.getIndex() == own[0].getIndex())
    return None, None


def _terms(scip: Any, row: Any) -> Iterator[tuple[Any, Any, float]]:
    """Yield the two factors and the coefficient of each term. A linear one has None first."""
    if row.isLinear():
        linear = list(zip(scip.getConsVars(row), scip.getConsVals(row), strict=True))
    else:
        products, squares, linear = scip.getTermsQuadratic(row)
        yield from products
        for variable, square, own in squares:
            yield variable, variable, square
            yield None, variable, own
    yield from ((None, variable, value) for variable, value in linear)


def _numbers(scip: Any, values: list[float]) -> Floats:
    array = np.array(values, dtype=float)
    return np.where(abs(array) >= scip.infinity(), np.copysign(np.inf, array), array)
