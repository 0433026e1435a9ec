"""Solve a presolved table by the interior-point method."""

from __future__ import annotations

import numpy as np

from qcqpc.conic.solution import Settings, Solution, Status
from qcqpc.qcqp.arrays import Floats
from qcqpc.relax.blocks import Blocks
from qcqpc.relax.table import Table
from qcqpc.solvers.native.blas import threads_for
from qcqpc.solvers.native.interior import Outcome, minimise
from qcqpc.solvers.native.program import Program
from qcqpc.solvers.native.start import starting_point


def solve_table(table: Table, guess: Floats, is_bounded: bool, settings: Settings) -> Solution:
    """Solve, starting from multipliers that make the slack matrix about I if `is_bounded`."""
    with threads_for(10.0 * table.width**3 + table.count**3 / 3):
        split = Blocks.of(table)
        program = Program.of(split)
        senses = split.table.senses[1:]
        guess = np.concatenate([guess[1:], np.zeros(split.table.count - table.count)])
        start = starting_point(program, senses, guess, is_bounded)
        if start is None:
            return Solution(Status.NUMERICAL_TROUBLE, np.inf, -np.inf)
        return _solution(split, program, table.count, minimise(program, *start, settings))


def _solution(split: Blocks, program: Program, count: int, outcome: Outcome) -> Solution:
    status, here, steps = outcome.status, outcome.iterate, outcome.steps
    y = here.y[program.row[: count - 1]]
    if status is Status.INFEASIBLE:
        ray = np.append(0.0, y / (here.dual - program.constant))
        return Solution(status, np.inf, np.inf, ray, None, steps)
    if status is Status.UNBOUNDED:
        return Solution(status, -np.inf, -np.inf, None, None, steps)
    factors: dict[int, Floats] = {}
    for (block, numbers), X in zip(program.blocks, here.X, strict=False):
        factors.update(zip(numbers.tolist(), block.factors(X), strict=True))
    gram = split.gram(factors, here.X[-1] if program.free else np.zeros(0))
    return Solution(
        status, here.primal, here.dual, np.append(1.0, y), gram, steps, "", outcome.interrupted
    )
