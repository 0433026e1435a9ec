"""`solve`: a bound, a point and a verdict, for the model as written, tightened, or to the end."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from qcqpc.bounding.ranges import derive_cheap_ranges, derive_ranges
from qcqpc.bounding.written import dual_step, relaxation_floor, solve_as_written
from qcqpc.conditions.condition import Condition, Proves
from qcqpc.conditions.survey import survey
from qcqpc.conic.solution import Settings, Solution, Status
from qcqpc.drivers.arguments import check_number, check_path
from qcqpc.drivers.results import Moments, Result, Verdict, claimed, named_point
from qcqpc.drivers.tasks import aimed, lowered, objective_task
from qcqpc.drivers.verdict import (
    LARGEST_SIDE,
    Evidence,
    by_theorem,
    judge,
    judge_written,
    tolerance_at,
)
from qcqpc.drivers.watch import SEARCH_SECONDS, Milestone, Reporter, Watch
from qcqpc.model.model import Model
from qcqpc.proof.certificate import Certificate, Proof
from qcqpc.proof.ledger import ROOT, Ledger
from qcqpc.proof.points import PointChecker
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.problem import QCQP
from qcqpc.qcqp.rows import Role
from qcqpc.search.incumbent import Incumbent, NearMiss
from qcqpc.search.lifted import ROOT_EFFORT, Lifted, LiftedBounder, split_by_blame
from qcqpc.search.optimum import Optimum
from qcqpc.search.propagated import LinearBounder
from qcqpc.search.tree import BOUNDLESS_NODES, Tree

_NO_SOLUTION = Solution(Status.TIME_LIMIT, math.nan, -math.inf)
_INFEASIBLE = "No point satisfies the constraints, even in the tightened relaxation."


def solve(
    model: Model,
    *,
    solver: str = "native",
    tighten: bool = False,
    to_global: bool = False,
    gap: float = 1e-4,
    time_limit: float | None = None,
    goal: str | None = None,
    certificate: str | Path | None = None,
    progress: Reporter | None = None,
) -> Result:
    """Bound the model's optimum by its SDP relaxation, and look for a point that meets the bound.

    `tighten` adds every valid strengthening that pays. `to_global` then branches until the
    relative gap is at most `gap`, or for `time_limit` seconds (300 by default). `certificate` names
    a file to write the proof of the bound to, and `progress` is called with lines of status.
    """
    check_number("The gap", gap)
    if certificate is not None:
        check_path("The certificate", certificate)
    watch = Watch(SEARCH_SECONDS if to_global and time_limit is None else time_limit, progress)
    qcqp, goal = aimed(lowered(model), goal)
    job = Job(qcqp, watch, watch.settings(solver, qcqp.sign), record=certificate is not None)
    with watch.interruptible():
        if tighten or to_global:
            job.solve_tightened(gap if to_global else None)
        else:
            job.solve_written(survey(qcqp, costly=False))
    result = replace(job.result(), goal=goal, wanted_gap=gap if to_global else None)
    if certificate is not None and result.validated:
        claim = {"kind": "bound", "goal": goal, "bound": result.to_json()["bound"]}
        Certificate(claim, [Proof.of(job.ledger)]).save(certificate)
    return result


@dataclass
class Job:
    """The state of one solve, from which a result can be made at any moment."""

    qcqp: QCQP
    watch: Watch
    settings: Settings
    record: bool = False
    judges: bool = True  # Whether to spend time on deciding exactness.
    checker: PointChecker | None = None  # Shared by solves that differ only in the objective.
    solution: Solution = _NO_SOLUTION
    solved: QCQP | None = None
    gram: Floats | None = None
    floor: float = -math.inf  # Proved outside the ledger.
    is_tightened: bool = False
    multipliers: dict[str, Floats] = field(default_factory=dict)
    history: list[Milestone] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.task = objective_task(self.qcqp)
        self.ledger = Ledger(self.task, self.record)
        self.incumbent = Incumbent(self.qcqp, self.checker)
        self.exactness = by_theorem(())

    def solve_written(self, conditions: tuple[Condition, ...]) -> None:
        self.exactness = by_theorem(conditions)
        last = solve_as_written(self.qcqp, self.settings)
        self.solved, self.solution, self.gram = last.problem, last.solution, last.solution.gram
        self.watch.interrupted = last.solution.interrupted
        self.multipliers = _by_family(last.problem, last.solution.multipliers)

        # A bound on the relaxation bounds the QCQP too, but the QCQP's ranges may give a better.
        floor, near = relaxation_floor(last), tolerance_at(self.task, last.solution.dual) / 2
        if not self.record and not self.qcqp.has_role(Role.UNPROVED_CUT).any():
            self.floor = floor
        if not self.floor >= last.solution.dual - near and (step := dual_step(self.qcqp, last)):
            derive_cheap_ranges(self.ledger)
            self.ledger.apply(step)

        if self.solution.status is not Status.INFEASIBLE:
            self.watch.say("Looking for a feasible point")
            deadline = -math.inf if self.watch.interrupted else self.watch.deadline
            self.incumbent.search(self.gram, deadline, floor + near)
        if self.judges and not self.watch.interrupted:
            self.watch.say("Deciding exactness")
            evidence = Evidence(
                self.task, self.qcqp, self.solution, floor, self.incumbent, self.settings
            )
            self.exactness = judge_written(conditions, evidence)

    def solve_tightened(self, gap: float | None) -> None:
        """Solve the tightened root, and branch until the gap if one is given."""
        ledger, incumbent, self.is_tightened = self.ledger, self.incumbent, True
        conditions = tuple(_as_tightened(c) for c in survey(self.qcqp, costly=False))
        self.exactness = by_theorem(conditions)
        if not np.isfinite(self.task.free_widths).all():
            incumbent.search(None, self.watch.deadline)  # Its value can help to bound them.
        derive_ranges(ledger, self.settings, incumbent.value)
        floor = math.inf
        if ledger.proved[0] == math.inf:
            self.solution = Solution(Status.INFEASIBLE, math.inf, math.inf)
        else:
            quest = Optimum(self.task, incumbent, 1e-6 if gap is None else gap, self.task.unit)
            bounder = LiftedBounder(ledger, quest, self.settings)
            if self.qcqp.relus:  # A bound to fall back on, should the SDP be cut short.
                LinearBounder(ledger, quest, steps=0, refresh=False).bound(ROOT, [None])
            try:
                bounder.bound_ahead(0, 0, ROOT_EFFORT)
            finally:
                self._keep_root(bounder)
            floor = min(float(ledger.proved[0]), bounder.unrounded, self.solution.dual)
        if gap is not None and self.solution.status not in (Status.UNBOUNDED, Status.INFEASIBLE):
            self._branch(Tree(ledger, quest, bounder, split_by_blame))
        if self.judges and self.exactness.verdict is Verdict.UNKNOWN:
            relaxed = self.solved or self.qcqp
            evidence = Evidence(self.task, relaxed, self.solution, floor, incumbent, self.settings)
            bound = (
                ledger.proved[0]
                if relaxed.width <= LARGEST_SIDE and len(relaxed.rows) <= 300
                else -math.inf
            )
            self.exactness = judge(conditions, evidence, float(bound))

    def result(self) -> Result:
        qcqp, solution, point = self.qcqp, self.solution, self.incumbent.point
        proved = claimed(max(self.floor, float(self.ledger.proved[0])))
        miss = self._near_miss(proved)
        point = miss.point if miss else point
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
            value=signed(miss.value if miss else None if point is None else self._value(point)),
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

    def _value(self, point: Floats) -> float:
        """Return the objective at the point, or the proved bound on it if more than noise apart."""
        value, proved = float(self.qcqp.objective.values(point)[0]), self.incumbent.value
        return value if proved - value <= 1e-11 * max(self.task.unit, abs(value)) else proved

    def _keep_root(self, bounder: LiftedBounder) -> None:
        if bounder.last is None:
            return
        relaxation, best = bounder.last
        self.solved, self.solution = best.problem, best.solution
        # The solver's own notes would name the reduced problem's variables and rows.
        if best.solution.status is Status.UNBOUNDED:
            self.solution = replace(best.solution, note=_why_still_unbounded(self.ledger))
        elif best.solution.status is Status.INFEASIBLE:
            self.solution = replace(best.solution, note=_INFEASIBLE)
        if best.solution.gram is not None:
            self.gram = relaxation.lift(best.solution.gram)
        if best.solution.multipliers is not None:
            y = np.zeros(len(self.qcqp.rows))
            y[relaxation.own_rows] = best.solution.multipliers[: len(relaxation.own_rows)]
            self.multipliers = _by_family(self.qcqp, y)

    def _branch(self, tree: Tree[Lifted]) -> None:
        def note(tree: Tree[Lifted]) -> None:
            bound, value = (self.qcqp.sign * x for x in (self.ledger.proved[0], self.incumbent.aim))
            self.history.append(Milestone(self.watch.seconds, tree.visited, float(bound), value))
            best = f"best {value:.7g}" if math.isfinite(value) else "no point yet"
            self.watch.say(
                f"node {tree.visited}, {tree.open_nodes} open: bound {bound:.7g}, {best}"
            )

        with self.watch.interruptible():
            tree.run(ROOT, self.watch.deadline, BOUNDLESS_NODES, note)
            if self.ledger.proved[0] > -math.inf or not self.task.without_range:
                tree.run(ROOT[:0], self.watch.deadline, report=note)

    def _near_miss(self, proved: float) -> NearMiss | None:
        """The point to report in place of the proved one, unless the bound rules it out."""
        miss = self.incumbent.near_miss
        return miss if miss and miss.value + tolerance_at(self.task, miss.value) >= proved else None

    def _notes(self, proved: float) -> list[str]:
        notes = []
        if self.watch.is_over:
            notes.append(
                "Interrupted." if self.watch.interrupted else "The time limit was reached."
            )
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


def _why_still_unbounded(ledger: Ledger) -> str:
    note = "The relaxation is unbounded even when tightened. The model may be too."
    if name := ledger.task.without_range:
        note += f" If not, put the variables, such as `{name}`, in a `box` or a `ball`."
    return note


def _why_not_validated(ledger: Ledger) -> str:
    if name := ledger.task.without_range:
        return (
            f"Not validated: `{name}` has no known range, and the dual slack matrix is not"
            " provably positive definite. Put the variables in a `box` or a `ball`."
        )
    return "Not validated: the solver's multipliers are too inaccurate to prove anything."


def _as_tightened(condition: Condition) -> Condition:
    """Tightening keeps an exact relaxation exact, but may well mend an inexact one."""
    is_void = condition.proves is Proves.INEXACT
    return replace(condition, proves=Proves.NOTHING, gap=None) if is_void else condition


def _by_family(problem: QCQP, y: Floats | None) -> dict[str, Floats]:
    if y is None:
        return {}
    return {f.name: y[f.positions].reshape(f.shape)[()] for f in problem.families}
