"""Checks that a candidate really breaks a property, before anyone is told so."""

from __future__ import annotations

import numpy as np

from qcqpc.data.network import Network
from qcqpc.data.replay import replay
from qcqpc.proof.points import PointChecker, enclose_relus
from qcqpc.proof.task import Task
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.query import Case


def confirm_in_model(
    task: Task, checker: PointChecker, clause: int, v: Floats
) -> tuple[Floats, float] | None:
    point = checker.certify(v)
    return None if point is None else (point.mid, _worst_goal(task, clause, point))


def confirm_in_case(
    network: Network, case: Case, task: Task, clause: int, v: Floats
) -> tuple[Floats, float] | None:
    """Return (X, Y) and the clause's value, if the reals and the file's run agree on its sign."""
    x = _input_in_box(v[1 : 1 + network.inputs], case, network.dtype)
    if x is None:
        return None
    padding = (1, task.qcqp.width - 1 - network.inputs)
    point = Enclosure(np.pad(x.mid, padding), np.pad(x.error, padding))
    point.mid[0] = 1
    value = _worst_goal(task, clause, enclose_relus(task.propagator.circuit, point))
    outputs = replay(network, x.mid)[1]
    atoms = case.clauses[clause]
    replayed = case.atoms.values(np.r_[1, x.mid, outputs][: case.atoms.width])[atoms]
    is_strict = case.strict[atoms]
    if value <= 0 and not np.all(np.where(is_strict, replayed < 0, replayed <= 0)):
        return None
    if value == 0 and is_strict.any() and not is_strict.all():
        return None  # It may be a strict atom that is 0.
    return np.r_[x.mid, outputs], value


def _worst_goal(task: Task, clause: int, point: Enclosure) -> float:
    return float(task.goals.enclose(point).upper[task.clauses[clause]].max())


def _input_in_box(x: Floats, case: Case, dtype: type[np.floating]) -> Enclosure | None:
    """Enclose a real input of the box next to x, in the network's precision if there is one."""
    lower, upper = case.lower.upper, case.upper.lower
    if np.any(case.lower.mid > case.upper.mid) or not np.isfinite(x).all():
        return None
    x = np.clip(x, lower, upper)
    near = x.astype(dtype)
    near = np.where(near < lower, np.nextafter(near, dtype(np.inf)), near)
    near = np.where(near > upper, np.nextafter(near, dtype(-np.inf)), near).astype(float)
    x = np.where((lower <= near) & (near <= upper), near, x)
    is_between_floats = lower > upper  # As for an input that is fixed at 0.1.
    return Enclosure(
        np.where(is_between_floats, case.lower.mid, x), is_between_floats * case.lower.error
    )
