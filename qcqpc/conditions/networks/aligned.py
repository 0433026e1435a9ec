"""Condition D: neurons that are all rewarded and all on gain most by moving together."""

from __future__ import annotations

import numpy as np

from qcqpc.conditions.condition import Condition, failing, holding, shown
from qcqpc.conditions.networks.angles import bad_angle
from qcqpc.conditions.networks.layer import Layer

NAME = "D: ellipsoid with aligned rows"


def check(layer: Layer) -> Condition:
    for k in np.flatnonzero(layer.costs.upper > 0)[:1]:
        return failing(NAME, f"{layer.label(k)} has c = {shown(layer.costs[k])}, not at most 0.")
    if fault := layer.off_at_centre or bad_angle(layer, allow_acute=True):
        return failing(NAME, fault)
    return holding(
        NAME,
        "Every neuron has c ≤ 0 and ŵ ≥ 0 at the centre of the set, and no two rows meet at an "
        "obtuse angle in the set's metric.",
    )
