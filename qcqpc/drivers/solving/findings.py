"""What one solve has found so far, and the result that it makes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from qcqpc.conic.solution import Solution, Status
from qcqpc.drivers.results import Moments, Result, claimed, named_point
from qcqpc.drivers.solving.verdict import (
    by_theorem,
    tolerance_at,
)
from qcqpc.drivers.tasks import objective_task
from qcqpc.drivers.watch import Milestone, Watch
from qcqpc.proof.feasibility.points import PointChecker
from qcqpc.proof.ledger import Ledger
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.problem import QCQP
from qcqpc.qcqp.rows import Role
from qcqpc.search.local.incumbent import Incumbent, NearMiss

_NO_SOLUTION = Solution(Status.TIME_LIMIT, math.nan, -math.inf)


class Findings:
    """A solve fills these in as it goes, so that a result can be made whenever it is cut short.

    Values are of the minimised objective. `record` keeps the ledger's steps for a certificate, and
    a `checker` may be shared by solves that differ only in the objective.
    """

    def __init__(
        self, qcqp: QCQP, watch: Watch, record: bool = False, checker: PointChecker | None = None
    ) -> None:
        self.qcqp, self.watch, self.task = qcqp, watch, objective_task(qcqp)
        self.ledger = Ledger(self.task, record)
        self.floor = -math.inf  # A bound that is proved outside the ledger.
        self.incumbent = Incumbent(qcqp, checker)
        self.exactness = by_theorem(())
        self.is_tightened = False
        self.history: list[Milestone] = []
        # The SDP at the root and its solution, then that solution in the model's own terms.
        self.solved: QCQP | None = None
        self.solution = _NO_SOLUTION
        self.gram: Floats | None = None
        self.multipliers: dict[str, Floats] = {}

    def result(self) -> Result:
        qcqp, solution = self.qcqp, self.solution
        proved = claimed(max(self.floor, float(self.ledger.proved[0])))
        miss = self._near_miss(proved)
        point, value = (miss.point, miss.value) if miss else (self.incumbent.point, self._value())
        status = Status.SOLVED if solution.status is Status.DECIDED else solution.status
        relaxation = solution.dual if status is Status.SOLVED else None
        bound = proved if proved > -math.inf else relaxation
        moments = None
        if self.gram is not None and np.isfinite(self.gram).all():
            moments = Moments(qcqp, self.gram, solution.primal - solution.dual)

        def signed(value: float | None) -> float | None:
            return None if value is None else qcqp.sign * value + 0.0

        return Result(
            qcqp=qcqp,
            status=status,
            relaxation=signed(relaxation),
            bound=signed(bound),
            validated=proved > -math.inf,
            value=signed(value),
            exactness=replace(
                self.exactness,
                moments=moments,
                point=None if point is None else named_point(qcqp, point),
            ),
            notes=tuple(note for note in (solution.note, *self._notes(proved)) if note),
            seconds=self.watch.seconds,
            v=point,
            violation=miss.violation if miss else None,
            is_tightened=self.is_tightened,
            history=tuple(self.history),
            multipliers=self.multipliers,
            solved=(self.solved, solution) if self.solved else None,
        )

    def _value(self) -> float | None:
        """Return the objective at the point, or the proved bound on it if more than noise apart."""
        if (point := self.incumbent.point) is None:
            return None
        value, proved = float(self.qcqp.objective.values(point)[0]), self.incumbent.value
        return value if proved - value <= 1e-11 * max(self.task.unit, abs(value)) else proved

    def _near_miss(self, proved: float) -> NearMiss | None:
        """The point to report in place of the proved one, unless the bound rules it out."""
        miss = self.incumbent.near_miss
        return miss if miss and miss.value + tolerance_at(self.task, miss.value) >= proved else None

    def _notes(self, proved: float) -> list[str]:
        notes = [self.watch.why_over] if self.watch.is_over else []
        for family in self.qcqp.families:
            if family.role is Role.UNPROVED_CUT and not self.is_tightened:
                notes.append(
                    f"The bounds given to `{family.name}` are not confirmed, so the proved bound"
                    " does not use that cut. Leave out `bounds=` to have them derived."
                )
        if miss := self._near_miss(proved):
            notes.append(
                f"The point meets the constraints to within {miss.violation:.0e}, but is not proved"
                " feasible. Where tight rows depend on each other, the data's last digits decide"
                " that. For a proof, drop redundant rows or give them room: `-1e-6 <= e <= 1e-6`."
            )
            if self.incumbent.point is not None:
                value = self.qcqp.sign * self.incumbent.value
                notes.append(f"The best point that is proved feasible has the value {value:.7g}.")
        if proved == -math.inf and self.solution.status in (Status.SOLVED, Status.INFEASIBLE):
            notes.append(_why_not_validated(self.ledger))
        return notes


def _why_not_validated(ledger: Ledger) -> str:
    if name := ledger.task.without_range:
        return (
            f"Not validated: `{name}` has no known range, and the dual slack matrix is not"
            " provably positive definite. Put the variables in a `box` or a `ball`."
        )
    return "Not validated: the solver's multipliers are too inaccurate to prove anything."
