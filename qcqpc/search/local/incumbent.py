"""The best point that is proved feasible, and the search for a better one."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qcqpc.proof.feasibility.points import PointChecker
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.enclosure import EPS, to_dense
from qcqpc.qcqp.problem import QCQP
from qcqpc.search.local.diving import dive
from qcqpc.search.local.landscape import NEARLY_FEASIBLE, Landscape
from qcqpc.search.local.rounding import (
    first_column,
    is_nearly_rank_one,
    reduced_to_rank_one,
    roundings,
)

_DIVE_VARIABLES = 500
_TABU_ENTRIES = 50_000  # Of the linear rows, which each step of a walk goes through.
_CHEAP_SOLVE = 150  # `offer` runs the local solver only on so many variables or fewer.
_NEAR, _MIDDLE, _FAR = 1e-5, 1e-3, 1e-2  # First barrier weights: from polishing to looking about.

_HAIR = 1e-9  # The largest violation of a near miss, relative to the row and to the point.
_LEAD = 1e-4  # A near miss matters only while its value is this far below the proved one.
_RETRIES = 6  # Offers and searches that may yet prove its value before bounds settle for it.


class NearMiss(NamedTuple):
    """A point that meets the rows to rounding error, yet is not proved to be next to a real one.

    Tight rows that depend on each other give these, such as equalities that outnumber their
    unknowns: whether they can all hold exactly rests on the last digits of the data.
    """

    point: Floats
    value: float
    violation: float


class Incumbent:
    """`value` is a proved upper bound on the minimised objective, attained next to `point`."""

    def __init__(self, qcqp: QCQP, checker: PointChecker | None = None) -> None:
        self.value = math.inf
        self.point: Floats | None = None
        self._miss: NearMiss | None = None
        self._retries = 0
        self._qcqp = qcqp
        self._checker = checker or PointChecker(qcqp)
        self._landscape = Landscape(qcqp, self._checker.feasible)
        self._rng = np.random.default_rng(0)
        self._searches = 0
        self._wait = self._patience = 0  # Offers to let pass before the next local solve.

    @property
    def near_miss(self) -> NearMiss | None:
        """The best one, if it is clearly better than `point`."""
        miss = self._miss
        return miss if miss and miss.value + _LEAD * max(1, abs(miss.value)) < self.value else None

    @property
    def aim(self) -> float:
        """The value beyond which it is no use raising a bound. It is not a proved one."""
        miss, is_patient = self.near_miss, self.point is not None and self._retries < _RETRIES
        return self.value if miss is None or is_patient else miss.value

    def offer(self, points: Floats, deadline: float = math.inf) -> None:
        """Repair and improve candidate rows v, cheaply, and keep the best if it is better."""
        landscape = self._landscape
        self._retries += 1
        points = np.atleast_2d(points)
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points):
            return
        with np.errstate(all="ignore"):
            points = landscape.repaired(points)
            if landscape.is_simple:
                points = landscape.descended(points, False, deadline)
            improved = self._consider(points)
            self._wait -= 1
            if len(landscape.free) > _CHEAP_SOLVE:
                return
            if improved and self.point is not None:
                self._polish(self.point, _NEAR, deadline)
            elif not landscape.is_simple and self._wait < 0:
                improved = self._polish(self._ranked(points, 1)[0], _MIDDLE, deadline)
                self._wait = self._patience = 0 if improved else min(self._patience + 1, 16)

    def search(
        self, gram: Floats | None, deadline: float = math.inf, target: float = -math.inf
    ) -> None:
        """Look for points, near G = gram @ gram.T if it is given, until one reaches the target."""
        if gram is not None and not (np.isfinite(gram).all() and gram[0].any()):
            gram = None
        if self.value <= target:
            return
        self._searches += 1
        self._retries += 1
        with np.errstate(all="ignore"):
            for _ in self._stages(gram, deadline):
                if self.value <= target or time.monotonic() > deadline:
                    return

    def _stages(self, gram: Floats | None, deadline: float) -> Iterator[object]:
        """Work from the cheapest idea to the dearest, and pause after each."""
        landscape, domain = self._landscape, self._landscape.domain
        mean = domain.completed(domain.centre[None])[0] if gram is None else first_column(gram)
        start = landscape.repaired(mean[None])
        yield self._consider(start)
        if not len(landscape.free):
            return
        is_small = len(landscape.free) <= _CHEAP_SOLVE
        is_near = landscape.is_simple or not is_small  # Whether first-order steps come first.
        if is_small or (gram is not None and is_nearly_rank_one(gram)):
            yield self._polish(start[0], _NEAR if is_near else _MIDDLE, deadline)

        count = int(np.clip(25_000 / self._qcqp.width, 6, 64))
        drawn = domain.completed(domain.sample(count if gram is None else count // 3, self._rng))
        rounded = drawn[:0] if gram is None else roundings(gram, count, self._rng)
        points = landscape.repaired(np.vstack([start, rounded, drawn]))
        if landscape.is_simple:
            points = landscape.descended(points, True, deadline)
        yield self._consider(points)
        if landscape.is_binary.any():
            yield from self._choose_binaries(mean, points, deadline)
        if landscape.is_binary[landscape.free].all():
            return
        if not (landscape.is_simple or is_small):
            points = landscape.penalised(points[:2], deadline)
        for k, point in enumerate(self._ranked(points, (2 if is_near else 4) if is_small else 1)):
            yield self._polish(point, _NEAR if is_near else (_FAR, _MIDDLE)[k % 2], deadline)
        if gram is not None and self._qcqp.width <= _CHEAP_SOLVE:
            reduced = landscape.repaired(reduced_to_rank_one(gram, self._qcqp.rows, rounded[:6]))
            yield self._consider(reduced)
            yield self._polish(self._ranked(reduced, 1)[0], _NEAR, deadline)

    def _choose_binaries(self, mean: Floats, points: Floats, deadline: float) -> Iterator[object]:
        """Run a tabu search if all is binary and the rows are linear, or else dive."""
        landscape, rows = self._landscape, self._landscape.feasible.rows
        box, size = landscape.box_problem, len(landscape.free)
        is_linear = not rows.functions.has_products.any()
        if box and box.is_binary.all() and is_linear and size * len(rows) <= _TABU_ENTRIES:
            linear = to_dense(rows.functions.linear.mid)
            linear = np.vstack([linear, -linear[rows.is_equality]])
            walkers = int(np.clip(12_000 / (size * (1 + len(linear))), 2, 16))
            starts = self._ranked(points, walkers)[:, 1:]
            steps = min(20 + (10 if len(rows) else 4) * size, 2000)
            found = box.tabu_search(starts, linear, steps, self._rng, deadline)
            yield self._consider(landscape.domain.completed(found))
            if self.point is not None:
                return
        if not landscape.is_simple and size <= _DIVE_VARIABLES:
            origin = mean if self._searches == 1 else points[self._rng.integers(len(points))]
            point = dive(landscape, origin, deadline)
            yield self._consider(point[None])
            yield self._polish(point, _MIDDLE, deadline)

    def _polish(self, v: Floats, mu: float, deadline: float) -> bool:
        """Solve locally with the binaries fixed, and cross kinks for as long as that gains."""
        landscape, columns = self._landscape, self._qcqp.relu_columns
        if landscape.is_binary[landscape.free].all():
            return False
        active, improved, last = v[columns] > 0, False, math.inf
        for _ in range(6 if len(landscape.free) <= _CHEAP_SOLVE else 1):
            v = landscape.solved_near(v, ~landscape.is_binary, active, mu, deadline)
            if not np.isfinite(v).all():
                break
            v = landscape.repaired(v[None])[0]
            improved |= self._consider(v[None])
            if not len(columns):
                break
            value, inputs = landscape.weigh(v[None])[0][0], self._qcqp.relu_inputs.mid
            kinks = abs(inputs @ v) < 1e-6 * (abs(inputs) @ abs(v))
            if not (kinks.any() and value < last - 1e-8 * abs(value)):
                break
            active, last, mu = active ^ kinks, value, _NEAR
        return improved

    def _ranked(self, points: Floats, count: int) -> Floats:
        """Return the most promising points that differ in value, best first."""
        merits = self._landscape.merits(points)
        order = np.argsort(merits)
        is_new = np.diff(merits[order], prepend=-np.inf) > 1e-4 * np.ptp(merits)
        return np.asarray(points[order[is_new | (order == order[0])][:count]])

    def _consider(self, points: Floats) -> bool:
        """Try to prove the best few of some repaired points that look better and feasible."""
        values, violations = self._landscape.weigh(points)
        needed = self.value - 1e-11 * abs(self.value) if self.point is not None else math.inf
        hopeful = np.flatnonzero((values < needed) & (violations <= NEARLY_FEASIBLE))
        improved = any(self._prove(points[k]) for k in hopeful[np.argsort(values[hopeful])][:2])
        if not improved:
            for k in hopeful[violations[hopeful] <= _HAIR]:
                self._keep_near_miss(points[k], float(values[k]))
        return improved

    def _keep_near_miss(self, v: Floats, value: float) -> None:
        """Prefer the lower value, and between values that agree, the smaller violation."""
        rows, last = self._checker.feasible.rows, self._miss
        sides = rows.functions.values(v)
        violation = float(np.where(rows.is_equality, abs(sides), sides).max(initial=EPS))
        if not (math.isfinite(value) and violation <= _HAIR * abs(v).max() ** 2):
            return
        is_tie = last is not None and math.isclose(value, last.value, rel_tol=1e-7, abs_tol=1e-12)
        if last is None or (violation < last.violation if is_tie else value < last.value):
            self._miss = NearMiss(v, value, violation)
            self._retries *= is_tie

    def _prove(self, v: Floats) -> bool:
        for version in self._versions(v):
            if (point := self._checker.certify(version)) is not None:
                value = float(self._qcqp.objective.enclose(point).upper[0])
                if not value < self.value:
                    return False
                self.value, self.point = value, point.mid
                return True
        return False

    def _versions(self, v: Floats) -> Iterator[Floats]:
        """Yield v, then v with what is nearly at a bound or nearly whole made exactly so."""
        yield v
        (lower, upper), last = self._landscape.ends, v
        for tolerance in (1e-9, 1e-7, 1e-5):
            near = tolerance * np.maximum(abs(v), 1)
            version = np.where(abs(v - np.rint(v)) <= near, np.rint(v), v)
            version = np.where(upper - v <= near, upper, version)
            version = np.where(v - lower <= near, lower, version)
            if np.any(version != last):
                yield (last := version)
