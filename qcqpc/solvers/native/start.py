"""A starting point on the central path of a nearby problem, dual feasible where that is known."""

from __future__ import annotations

import numpy as np

from qcqpc.qcqp.arrays import Floats, Ints
from qcqpc.qcqp.rows import Sense
from qcqpc.solvers.native.iterate import Iterate
from qcqpc.solvers.native.program import Program

T, MU, MUI, SMALL = 2, 1, 10, 0.5


def starting_point(
    program: Program, senses: Ints, guess: Floats, is_bounded: bool
) -> tuple[Iterate, float] | None:
    """Return an iterate with X Z = μ I, and the norm of the objective.

    `guess` holds multipliers that make the slack matrix about I, if `is_bounded`.
    """
    size = max(block.cost_norm() for block, _ in program.blocks)
    size = max(size, abs(program.free.C).max() if program.free else 0.0) or 1.0
    side = sum(block.degree for block, _ in program.blocks)
    rows = program.row[: len(senses)]
    is_minor = (guess == 0) & ((senses == Sense.AT_MOST) | (senses == Sense.HEAD))
    level, minor = T * size, SMALL * min(1.0, side / max(is_minor.sum(), 1))

    attempts = [(minor, 0.0), (minor / 10, 0.0)] if is_bounded else []
    for weight, shift in attempts + [(minor, level * 10.0**k) for k in range(12)]:
        y = np.zeros(len(program.b))
        y[rows] = level * (guess + weight * is_minor)
        y[program.corners] = 1e4 * (abs(y).sum() + level * side + shift)
        if _set_dual(program, y, shift):
            break
    else:
        return None

    # Lower each corner of the slack matrix until that of its inverse is 1 / level.
    inverses = np.zeros(len(y))
    for block, _ in program.blocks:
        inverses[block.rows] += block.apply(block.central())
    level = max(level, shift)
    y[program.corners] += level - (1 - 1e-9) / inverses[program.corners]
    mu = level * (MU if is_bounded else MUI)
    if _set_dual(program, y, shift) and all(c.set_primal(mu * c.central()) for c in program.cones):
        return Iterate.measure(program, y, shift, size), size
    return None


def _set_dual(program: Program, y: Floats, shift: float) -> bool:
    return all(cone.set_dual(y[cone.rows], shift) for cone in program.cones)
