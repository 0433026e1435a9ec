"""Condition B: each rewarded neuron has a box to itself, so its relaxed reach is known.

With w in ŵ ± r, the relaxation lets y reach ŵ + r if ŵ ≥ −r/2, and r²/(4|ŵ|) otherwise.
"""

from __future__ import annotations

import numpy as np

from qcqpc.conditions.condition import Condition, Proves, failing, holding, shown
from qcqpc.conditions.networks.inputs import Kind
from qcqpc.conditions.networks.layer import Layer
from qcqpc.qcqp import sharp
from qcqpc.qcqp.arrays import Floats, Ints
from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.rows import Role

NAME = "B: box with disjoint supports"
_OUTWARD = 2.0**-44  # A triangle's bounds are rounded outwards by less than this, for each term.
_SEPARATE = "No rewarded neuron shares an input, and each has ŵ ≥ −r/2 on its range ŵ ± r"


def check(layer: Layer) -> Condition:
    if fault := _overlap(layer):
        return failing(NAME, fault)
    unit, column, _ = layer.reads
    units = np.flatnonzero(layer.is_rewarded)
    is_linear = np.isin(units, unit[layer.inputs.kinds[column] == Kind.BOUNDS])
    margins = layer.level(layer.weights[units], 0.5)
    short = is_linear | ~(sharp.signs(margins) >= 0)
    if not short.any():
        return holding(NAME, f"{_SEPARATE}.")
    excess = np.where(short, _triangle_excess(layer, units), 0)
    if np.isfinite(excess).all():
        return holding(
            NAME,
            f"{_SEPARATE} or a triangle cut on that range. Rounding the cuts outwards moves the "
            f"relaxation by at most {excess @ layer.costs.magnitude[units]:.1g}.",
        )
    for k in units[is_linear & np.isinf(excess)][:1]:
        return failing(
            NAME,
            f"{layer.label(k)} is rewarded, and reads an input that has only linear bounds. "
            "Write them as a box, or add `cut triangle`.",
        )
    short &= np.isinf(excess)
    return _shortfall(layer, units[short], margins[short])


def _overlap(layer: Layer) -> str | None:
    unit, column, _ = layer.reads
    rewarded = layer.is_rewarded[unit]
    for k in np.flatnonzero(rewarded & (layer.inputs.kinds[column] == Kind.ELLIPSOID))[:1]:
        variable = layer.subject.variable(column[k])
        return f"{layer.label(unit[k])} is rewarded and reads {variable}, which is not in a box."
    for k in np.flatnonzero(rewarded & (np.bincount(column)[column] > 1))[:1]:
        other = unit[(column == column[k]) & (unit != unit[k])][0]
        return (
            f"{layer.label(unit[k])} is rewarded, and shares {layer.subject.variable(column[k])} "
            f"with {layer.label(other)}. Overlapping supports decide nothing."
        )
    return None


def _triangle_excess(layer: Layer, units: Ints) -> Floats:
    """Return how far a triangle lets each neuron pass its true reach, or inf beyond rounding."""
    qcqp, weights = layer.subject.qcqp, layer.weights[units]
    caps = np.full(qcqp.width, np.inf)
    for family in qcqp.families:
        if family.kind == "triangle" and family.role is Role.CUT:
            # Each row is y − chord(x). The ends of y are zero, so `level` passes over it.
            rows = qcqp.rows.functions.linear[family.positions]
            row, column, values = sharp.entries(rows)
            own = np.isin(column, qcqp.relu_columns) & (values.lower == 1)
            np.fmin.at(caps, column[own], layer.level(-rows, 1.0).upper[row[own]])
    excess = caps[layer.columns[units]] - np.maximum(layer.level(weights, 1.0).lower, 0)
    reach = np.maximum(layer.inputs.lower.magnitude, layer.inputs.upper.magnitude)
    sizes = weights.magnitude @ reach
    allowance = _OUTWARD * sizes * (1 + np.diff(weights.mid.indptr) / 16)
    return np.where(excess <= allowance, np.maximum(excess, 0), np.inf)


def _shortfall(layer: Layer, units: Ints, margins: Enclosure) -> Condition:
    """Report neurons with ŵ + r/2 = margins < 0. Without cuts, one of them proves a gap."""
    qcqp = layer.subject.qcqp
    certain = (sharp.signs(margins) < 0) & (sharp.signs(layer.costs[units]) < 0)
    centres = layer.level(layer.weights[units]).mid
    unit, column, values = layer.reads
    halves = sharp.times(values, (layer.inputs.upper - layer.inputs.lower)[column])
    radii = np.bincount(unit, abs(halves.mid) / 2)[units]
    certain &= np.isin(units, unit[abs(sharp.signs(halves)) == 1])
    k = int(np.argmax(certain))
    detail = (
        f"{layer.label(units[k])} has c = {shown(layer.costs[units[k]])} and the range ŵ ± r = "
        f"{centres[k]:.6g} ± {radii[k]:.6g}, so ŵ + r/2 = {shown(margins[k])} is not at least 0."
    )
    if not certain[k]:
        return failing(NAME, f"{detail} Rounding leaves the case open.")
    if qcqp.row_count > np.count_nonzero(qcqp.has_role(Role.CONSTRAINT)):
        return failing(NAME, f"{detail} The model's cuts may yet close the gap.")
    lost = (margins.mid < 0) & (centres < 0)
    squares = np.where(centres + radii > 0, 2 * margins.mid, radii) ** 2
    gap = float(abs(layer.costs.mid[units[lost]]) @ (squares[lost] / (-4 * centres[lost])))
    detail += f" The relaxation lets it reach r²/(4|ŵ|) = {radii[k] ** 2 / (-4 * centres[k]):.6g}."
    detail += f" The gap is {gap:.6g}, and `cut triangle` closes it."
    return Condition(NAME, False, detail, Proves.INEXACT, gap)
