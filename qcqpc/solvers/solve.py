"""Solve the Shor relaxation of a QCQP: presolve, scale, solve, and undo."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qcqpc.conic.solution import Settings, Solution, Status
from qcqpc.qcqp.errors import ModelError
from qcqpc.qcqp.problem import QCQP
from qcqpc.relax.presolve.compaction import contradiction
from qcqpc.relax.presolve.reduced import Reduced
from qcqpc.relax.presolve.scaling import Frame
from qcqpc.relax.presolve.table import Table
from qcqpc.solvers.native.blas import keep_heap, one_thread
from qcqpc.solvers.notes import explained
from qcqpc.solvers.scaled import solve_scaled

_DEFAULTS = Settings()
_FRAMES = 3  # How often a solve that runs into trouble starts again around where it got to.


def solve_relaxation(qcqp: QCQP, settings: Settings = _DEFAULTS) -> Solution:
    """Minimise M_0•G subject to `qcqp.rows`, G_00 = 1 and G ⪰ 0. `qcqp.cuts` are left out."""
    keep_heap()
    try:
        with np.errstate(all="ignore"):  # Every result is tested before it is used.
            with one_thread(qcqp.width**3):
                reduced = Reduced.of(Table.of(qcqp), qcqp.relus)
            solution = contradiction(reduced.table) or _solve_reduced(reduced, qcqp, settings)
            solution = reduced.undo(solution)
    except KeyboardInterrupt:
        return Solution(Status.TIME_LIMIT, np.inf, -np.inf, interrupted=True)
    except (ArithmeticError, np.linalg.LinAlgError):
        solution = Solution(Status.NUMERICAL_TROUBLE, np.inf, -np.inf)
    except MemoryError as error:
        raise ModelError(
            f"A relaxation of side {qcqp.width:,} with {len(qcqp.rows):,} rows ran out of memory.",
            "Use fewer variables or constraints, or a machine with more memory.",
        ) from error
    if solution.multipliers is not None:
        solution = replace(solution, multipliers=solution.multipliers[1:])
    return explained(qcqp, solution)


def _solve_reduced(reduced: Reduced, qcqp: QCQP, settings: Settings) -> Solution:
    table, troubled = reduced.table, []
    frame, steps = Frame.of(table, reduced.bowls, qcqp.relus), 0
    for _ in range(_FRAMES if settings.solver == "native" else 1):
        scaled = solve_scaled(frame.apply(table, reduced.bowls), frame.hints, settings)
        steps += scaled.steps
        solution = replace(frame.undo(scaled), steps=steps)
        if solution.status is not Status.NUMERICAL_TROUBLE and not frame.blurs(table, solution):
            return solution
        troubled.append(solution)
        if scaled.gram is None or scaled.status is Status.TIME_LIMIT:
            break
        frame = frame.around(table, scaled.gram)
    best = min(troubled, key=lambda attempt: np.fmin(abs(attempt.primal - attempt.dual), np.inf))
    if best.gram is None:
        best = Solution(best.status, np.inf, -np.inf)
    status = Status.TIME_LIMIT if scaled.status is Status.TIME_LIMIT else Status.NUMERICAL_TROUBLE
    return replace(best, status=status, steps=steps, interrupted=scaled.interrupted)
