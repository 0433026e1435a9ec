"""Prove that a real feasible point lies next to a float one."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from qcqpc.proof.feasible_set import FeasibleSet
from qcqpc.proof.identities import CONSTANT, Polynomial, expand, is_met, rational, rest_follows
from qcqpc.proof.systems import enclose_zero, not_shown, settle
from qcqpc.qcqp.arrays import Bools, Floats
from qcqpc.qcqp.circuit import Circuit
from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.problem import QCQP
from qcqpc.qcqp.quadratics import Quadratics
from qcqpc.qcqp.rows import Rows, Sense

REACH = 1e-6  # How far a free variable may move, relative to the largest one or to 1.


def certify_point(qcqp: QCQP, v: Floats) -> Enclosure | None:
    """Return an enclosure that holds a real point meeting every constraint, or None.

    Its free variables are within REACH of those of v = (1, x). Its ReLUs are recomputed.
    """
    return PointChecker(qcqp).certify(v)


def enclose_relus(circuit: Circuit, point: Enclosure) -> Enclosure:
    """Return the enclosure with every ReLU recomputed from the free variables."""
    mid, radius = point.mid.copy(), point.error.copy()
    for layer in circuit.layers:
        inputs = layer.pre @ Enclosure(mid, radius)
        mid[layer.columns] = np.maximum(inputs.mid, 0)
        radius[layer.columns] = np.where(inputs.upper <= 0, 0, inputs.error)
    return Enclosure(mid, radius if radius.any() else None)


class PointChecker:
    """`certify_point` for many points of one problem."""

    def __init__(self, qcqp: QCQP) -> None:
        self._qcqp = qcqp
        self.feasible = FeasibleSet.of(qcqp)

    def certify(self, v: Floats) -> Enclosure | None:
        free = self.feasible.circuit.free
        if not np.isfinite(v[free]).all():
            return None
        reach = REACH * abs(v[free]).max(initial=1.0)
        start = np.zeros_like(v, dtype=float)
        start[free] = v[free]
        start = self.feasible.snapped(start[None])[0]
        if not np.all(abs(start - v)[free] <= reach):
            return None
        with np.errstate(all="ignore"):  # Overflow leaves inf or NaN, which fail every test.
            point = self._enclose(start, reach)
        near = point is not None and np.all((abs(point.mid - v) + point.error)[free] <= reach)
        return point if near and point and np.isfinite(point.magnitude).all() else None

    def _enclose(self, v: Floats, reach: float) -> Enclosure | None:
        """Solve, as equations, the rows that an enclosure at v does not show to hold."""
        rows = self.feasible.rows
        point = enclose_relus(self.feasible.circuit, Enclosure(v))
        if not (self._in_bounds(point) and np.isfinite(point.mid).all()):
            return None
        if not len(rows):
            return point
        open_rows = not_shown(rows, rows.functions.enclose(point))
        if not open_rows.any():
            return point
        exact = expand(rows.functions[open_rows], _partly_known(point.mid, point.error != 0))
        if all(map(is_met, exact, rows.senses[open_rows])):
            return point
        for scale in self._scales(point.mid, reach):
            pin = partial(self._pin, point.mid, scale)
            moved = settle(rows, open_rows, pin, rows.functions.enclose)
            if moved is not None and self._in_bounds(moved):
                return moved
        return None

    def _in_bounds(self, point: Enclosure) -> bool:
        feasible = self.feasible
        return bool(np.all((feasible.lower <= point.lower) & (point.upper <= feasible.upper)))

    def _scales(self, v: Floats, reach: float) -> list[Floats]:
        """Choose how freely each variable moves. Whole values are first taken to be meant."""
        room = np.minimum(v - self.feasible.lower, self.feasible.upper - v)
        scale = np.minimum(room / REACH, np.maximum(abs(v), reach / REACH * 1e-3))
        scale[0] = scale[self.feasible.binary] = 0
        is_whole = (v == np.rint(v)) & (scale > 0)
        is_whole[self._qcqp.relu_columns] = False
        return [np.where(is_whole, 0, scale), scale] if is_whole.any() else [scale]

    def _pin(self, v: Floats, scale: Floats, rows: Rows) -> Enclosure | None:
        """Enclose a point near v, with true ReLUs, at which the rows hold."""
        columns, functions = self._qcqp.relu_columns, rows.functions
        read = np.r_[functions.linear.magnitude.indices, functions.forms.magnitude.indices]
        has_phases = bool(np.isin(read, columns).any())
        if has_phases:  # Inactive neurons stay at 0, and active ones equal their inputs.
            is_active, scale = v[columns] > 0, scale.copy()
            scale[columns[~is_active]] = 0
            rows = Rows.stack([rows, Rows.of(self._excess[is_active], Sense.EQUAL)])
        found = enclose_zero(rows.functions, v, scale)
        if found is None or not rest_follows(rows, found[1], _partly_known(v, scale > 0)):
            return None
        point = found[0]
        if not has_phases:
            return enclose_relus(self.feasible.circuit, point)
        inputs = self._qcqp.relu_inputs @ point
        keeps_phase = np.where(is_active, point.lower[columns] >= 0, inputs.upper <= 0)
        return point if keeps_phase.all() else None

    @cached_property
    def _excess(self) -> Quadratics:
        """Each neuron's y − w."""
        outputs = Enclosure.units(self._qcqp.relu_columns, self._qcqp.width)
        return Quadratics.affine(outputs - self._qcqp.relu_inputs)


def _partly_known(v: Floats, is_unknown: Bools) -> Callable[[int], Polynomial]:
    """Return the substitution that takes every entry but the unknown ones from v."""

    def variable(j: int) -> Polynomial:
        if is_unknown[j]:
            return {(0, j): rational(1.0)}
        return {CONSTANT: rational(float(v[j]))} if v[j] else {}

    return variable
