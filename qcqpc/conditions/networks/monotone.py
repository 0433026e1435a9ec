"""Condition A: nothing gains from a larger neuron, so y ≥ relu(w) is as good as equality."""

from __future__ import annotations

import numpy as np

from qcqpc.conditions.condition import Condition, failing, holding, shown
from qcqpc.conditions.general.convex import nonconvexity
from qcqpc.conditions.subject import Subject
from qcqpc.qcqp import sharp

NAME = "A: no neuron is rewarded"


def check(subject: Subject) -> Condition:
    if fault := _reward(subject) or nonconvexity(subject):
        return failing(NAME, fault)
    return holding(
        NAME,
        "Every neuron has a weight of at least 0 wherever it is read, and the rest is convex: "
        "the first column of G gives a feasible point that is no worse.",
    )


def _reward(subject: Subject) -> str | None:
    qcqp, is_neuron = subject.qcqp, subject.qcqp.is_relu
    p, column, weights = sharp.entries(subject.functions.linear)
    bad = is_neuron[column] & ((weights.mid < weights.error) | subject.is_equality[p])
    for k in np.flatnonzero(bad)[:1]:
        side = ", an equality" if subject.is_equality[p[k]] else ""
        neuron, weight = subject.variable(column[k]), shown(weights[k])
        return f"{neuron} has the weight {weight} in {subject.label(p[k])}{side}."
    column = sharp.entries(subject.functions.forms)[1]
    for place in column[is_neuron[column]][:1]:
        return f"{subject.variable(place)} stands in a product outside its own ReLU."
    for relu in qcqp.relus:
        reader, column, weights = sharp.entries(relu.pre)
        for k in np.flatnonzero(is_neuron[column] & (weights.mid < weights.error))[:1]:
            neuron, later = subject.variable(column[k]), subject.variable(relu.columns[reader[k]])
            return f"{neuron} has the weight {shown(weights[k])} in the input of {later}."
    return None
