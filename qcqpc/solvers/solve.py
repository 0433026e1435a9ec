"""Solve the Shor relaxation of a QCQP: presolve, scale, solve, and undo."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qcqpc.conic.solution import Settings, Solution, Status
from qcqpc.qcqp.errors import ModelError
from qcqpc.qcqp.problem import QCQP
from qcqpc.relax.compaction import Compaction, contradiction
from qcqpc.relax.presolve import Reduced
from qcqpc.relax.recession import idle_functions
from qcqpc.relax.scaling import Frame, Hints
from qcqpc.relax.table import OBJECTIVE, Table
from qcqpc.solvers.native.blas import keep_heap
from qcqpc.solvers.native.driver import solve_table
from qcqpc.solvers.notes import explained

_DEFAULTS = Settings()
_FRAMES = 3  # How often a solve that runs into trouble starts again around where it got to.


def solve_relaxation(qcqp: QCQP, settings: Settings = _DEFAULTS) -> Solution:
    """Minimise M_0•G subject to `qcqp.rows`, G_00 = 1 and G ⪰ 0. `qcqp.cuts` are left out."""
    keep_heap()
    try:
        with np.errstate(all="ignore"):  # Every result is tested before it is used.
            reduced = Reduced.of(Table.of(qcqp), qcqp.relus)
            solution = contradiction(reduced.table) or _solve_reduced(reduced, qcqp, settings)
            solution = reduced.undo(solution)
    except KeyboardInterrupt:
        return Solution(Status.TIME_LIMIT, np.inf, -np.inf, interrupted=True)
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
        scaled = _solve_scaled(frame.apply(table, reduced.bowls), frame.hints, settings)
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


def _solve_scaled(table: Table, hints: Hints, settings: Settings) -> Solution:
    """Solve, after settling what the structure says of a relaxation that may be unbounded."""
    idle = None if hints.is_bounded else idle_functions(table)
    if idle is None or not idle.any():
        solution = _solve_compacted(table, hints, settings)
    elif idle[0]:
        solution = Solution(Status.UNBOUNDED, -np.inf, -np.inf)
    else:
        solution = _solve_compacted(table.without(idle), hints, settings)
        if solution.status is Status.SOLVED:
            solution = _with_idle_rows(solution, table, hints, settings)
    if solution.status is Status.UNBOUNDED:
        return _if_feasible(solution, table, hints, settings)
    return solution


def _with_idle_rows(solution: Solution, table: Table, hints: Hints, settings: Settings) -> Solution:
    """Idle rows have the multiplier 0 exactly, but G must satisfy them too."""
    whole = _solve_compacted(table, hints, _plain(settings))
    steps = solution.steps + whole.steps
    if whole.status is Status.INFEASIBLE:
        return replace(whole, steps=steps)
    gram = whole.gram if whole.status is Status.SOLVED else solution.gram
    return replace(solution, gram=gram, steps=steps, interrupted=whole.interrupted)


def _if_feasible(unbounded: Solution, table: Table, hints: Hints, settings: Settings) -> Solution:
    """With no dual point, the relaxation is unbounded or infeasible. Minimise the trace to see."""
    columns = table.curved.nonzero()[0]
    nearest = table.without(table.senses == OBJECTIVE).with_monomials(
        np.zeros_like(columns), columns, columns, np.ones(len(columns))
    )
    found = _solve_compacted(nearest, hints, _plain(settings))
    steps = unbounded.steps + found.steps
    if found.status is Status.INFEASIBLE:
        return replace(found, steps=steps)
    if found.status is Status.SOLVED:
        return replace(unbounded, steps=steps)
    return Solution(found.status, np.inf, -np.inf, steps=steps, interrupted=found.interrupted)


def _plain(settings: Settings) -> Settings:
    """Return the settings for a solve whose value is not the answer."""
    return Settings(settings.solver, settings.tolerance, settings.deadline)


def _solve_compacted(table: Table, hints: Hints, settings: Settings) -> Solution:
    compact = Compaction.of(table)
    if settings.solver == "native":
        hints = replace(hints, guess=hints.guess[compact.functions] * compact.sizes)
        return compact.undo(solve_table(compact.table, hints, settings))
    from qcqpc.solvers.external import solve_external

    solution = solve_external(compact.table.to_qcqp(), settings)
    if solution.multipliers is not None:
        weight = float(solution.status is not Status.INFEASIBLE)
        solution = replace(solution, multipliers=np.append(weight, solution.multipliers))
    return compact.undo(solution)
