"""The stopping rule of verification: a sign, or a counterexample."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qcqpc.proof.task import Task
from qcqpc.qcqp.arrays import Floats, Ints
from qcqpc.search.local.attack import attack
from qcqpc.search.local.incumbent import Incumbent
from qcqpc.search.local.rounding import first_column, roundings

# Given a clause and a candidate v, return a point that is proved feasible and an upper bound on
# the clause's largest goal there, or None.
Confirm = Callable[[int, Floats], tuple[Floats, float] | None]

_TOUCHING = 1e-9  # A feasible margin this near the threshold, relative to `unit`, counts as none.
_ATTACK_SHARE = 0.1  # Of the time spent in a tree.


class Safety:
    """Each clause must reach its threshold. A point below the threshold refutes it."""

    def __init__(
        self, task: Task, thresholds: Floats, confirm: Confirm, deadline: float, first_only: bool
    ) -> None:
        self.task, self.thresholds, self.deadline = task, thresholds, deadline
        self.counterexamples: dict[int, Floats] = {}
        self.lowest = np.full(len(thresholds), np.inf)  # At points that are proved feasible.
        self.unit = task.unit
        self._confirm, self._first_only = confirm, first_only
        self._rng = np.random.default_rng(0)
        self._incumbents: dict[int, Incumbent] = {}
        self._wanted = np.ones(len(thresholds), dtype=bool)
        self._next_attack = math.inf

    def targets(self) -> Floats:
        # No bound that allows for rounding can prove a margin of exactly zero: settle for nearly.
        is_touching = self.lowest <= self.thresholds + _TOUCHING * self.unit
        targets = self.thresholds - is_touching * 100 * _TOUCHING * self.unit
        targets[slice(None) if self.is_over else list(self.counterexamples)] = -np.inf
        return targets

    @property
    def is_over(self) -> bool:
        return self._first_only and bool(self.counterexamples)

    def focus(self, bounds: Floats) -> Ints:
        """Stop looking for counterexamples to the clauses that are settled, and return the rest."""
        self._wanted &= bounds < self.targets()
        return np.flatnonzero(self._wanted)

    def offer(self, points: Floats) -> None:
        if not len(points) or not len(self._open()):
            return
        with np.errstate(all="ignore"):
            points = self.task.propagator.circuit.complete(points)
            values = self.task.goals.values(points.T)
        least = np.full(len(points), np.inf)
        for clause in self._open():
            worst = np.nan_to_num(values[self.task.clauses[clause]].max(axis=0), nan=np.inf)
            self._try(clause, points[worst.argmin()], worst.min())
            least = np.minimum(least, worst)
        if time.monotonic() > self._next_attack:
            self.attack(1, points[np.argsort(least)[:16]])

    def search(self, gram: Floats, deadline: float) -> None:
        self.attack(1, np.vstack([first_column(gram), roundings(gram, 8, self._rng)]), gram)

    def attack(
        self,
        effort: int,
        starts: Floats | None = None,
        gram: Floats | None = None,
        locally: bool = True,
    ) -> None:
        task, clauses, begun = self.task, self._open(), time.monotonic()
        if not len(clauses):
            return
        lower, upper = task.root.values(task.qcqp.relu_columns)
        chosen = [task.clauses[clause] for clause in clauses]
        with np.errstate(all="ignore"):
            values, points = attack(
                task.qcqp,
                task.goals,
                chosen,
                lower,
                upper,
                self._rng,
                self.deadline,
                effort,
                starts,
                self._first_only,
            )
        for i in np.argsort(values):
            self._try(clauses[i], points[i], values[i])
        if locally:
            self.search_locally(gram)
        per_effort = (time.monotonic() - begun) / effort
        self._next_attack = begun + per_effort * (effort + 1 / _ATTACK_SHARE)

    def search_locally(self, gram: Floats | None = None) -> None:
        """Make up for the attack, which heeds only boxes and ellipsoids."""
        if not self.task.is_plain_network:
            for clause in self._open():
                self._search_locally(clause, gram)

    def _open(self) -> Ints:
        return np.flatnonzero(self._wanted & (self.targets() > -np.inf))

    def _search_locally(self, clause: int, gram: Floats | None) -> None:
        if len(self.task.clauses[clause]) > 1:
            return
        if clause not in self._incumbents:
            goal = self.task.goals_of(clause)
            self._incumbents[clause] = Incumbent(replace(self.task.qcqp, objective=goal))
        incumbent = self._incumbents[clause]
        incumbent.search(gram, self.deadline, self.thresholds[clause] - 1e-6 * self.unit)
        if incumbent.point is not None:
            self._try(clause, incumbent.point, incumbent.value)

    def _try(self, clause: int, v: Floats, value: float) -> None:
        needed = min(self.thresholds[clause] + _TOUCHING * self.unit, self.lowest[clause])
        if value < needed and not self.is_over and (found := self._confirm(int(clause), v)):
            self.lowest[clause] = min(self.lowest[clause], found[1])
            if found[1] < self.thresholds[clause]:
                self.counterexamples[int(clause)] = found[0]
