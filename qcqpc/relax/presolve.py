"""The steps that keep the relaxation's value, in their order, and the way back through them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from qcqpc.conic.solution import Solution
from qcqpc.qcqp.structure import Relu
from qcqpc.relax.bowls import Bowls
from qcqpc.relax.ellipsoids import Rebasing, rounding, row_space
from qcqpc.relax.fixing import Fixing
from qcqpc.relax.table import Table, Undo


@dataclass(frozen=True)
class Reduced:
    """A table with the numbering that it came with. A variable that is gone is simply unused."""

    table: Table
    bowls: Bowls
    undos: tuple[Undo, ...]

    @staticmethod
    def of(table: Table, relus: Sequence[Relu]) -> Reduced:
        undos: list[Undo] = []
        bowls = Bowls.of(table)
        settled = bowls.covered(table.width)
        for relu in relus:
            settled[relu.columns] = True
        step: Fixing | Rebasing | None = rounding(table, settled)
        while step := step or Fixing.find(table, bowls) or row_space(table, bowls):
            table = step.apply(table)
            undos.append(step.undo)
            bowls, step = Bowls.of(table), None
        return Reduced(table, bowls, tuple(undos))

    def undo(self, solution: Solution) -> Solution:
        for undo in reversed(self.undos):
            solution = undo(solution)
        return solution
