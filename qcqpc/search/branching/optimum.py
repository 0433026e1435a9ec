"""The stopping rule of optimisation: a gap to the best point."""

from __future__ import annotations

import math

import numpy as np

from qcqpc.proof.task import Task
from qcqpc.qcqp.arrays import Floats
from qcqpc.search.local.incumbent import Incumbent


class Optimum:
    """A node is done within `gap` · max(unit, |value|) of the best value, or at `enough`."""

    def __init__(
        self,
        task: Task,
        incumbent: Incumbent,
        gap: float,
        unit: float = 1,
        enough: float = math.inf,
    ) -> None:
        self.incumbent, self.gap, self.unit, self.enough = incumbent, gap, unit, enough
        self._goal = task.goals
        self._step = float(task.lattice.step) if task.lattice else 0.0

    def targets(self) -> Floats:
        value = self.incumbent.aim
        if math.isfinite(value):
            # Anything above the next lower value on the lattice is rounded up to this one.
            value -= max(0.99 * self.gap * max(self.unit, abs(value)), 0.9999 * self._step)
        return np.array([min(value, self.enough)])

    def offer(self, points: Floats) -> None:
        self.incumbent.offer(points)

    def search(self, gram: Floats, deadline: float) -> None:
        if math.isinf(self.enough):
            value = float(self._goal.lifted_values(gram)[0])
            self.incumbent.search(gram, deadline, value + 5e-7 * max(self.unit, abs(value)))
