"""Balanced signs: if a flip of signs makes every cross term ≤ 0, then x_i = ±√G_ii is no worse."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qcqpc.conditions.condition import Condition, failing, holding, shown
from qcqpc.conditions.general.cycles import described, odd_cycle
from qcqpc.conditions.subject import Subject
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.structure import Binary, Box, Ellipsoid
from qcqpc.qcqp.terms import Terms

NAME = "balanced signs"


def check(subject: Subject, terms: Terms) -> Condition:
    """The relaxation does not depend on the origin, so the sets' centres are tried as well."""
    written = _as_given(subject, terms)
    if written.holds or not (centre := _centre(subject)).any():
        return written
    centred = _as_given(subject, terms.about(centre))
    if centred.holds or subject.is_equality.any():
        return replace(centred, detail=f"{centred.detail} The origin is at the centre of the sets.")
    return written


def _centre(subject: Subject) -> Floats:
    centre = np.zeros(subject.qcqp.width)
    for record in subject.qcqp.sets:
        if record.columns is None:
            continue
        if isinstance(record, Ellipsoid):
            centre[record.columns] = record.centre.mid
        elif isinstance(record, Box):
            centre[record.columns] = (record.lower.mid + record.upper.mid) / 2
        elif isinstance(record, Binary):
            centre[record.columns] = (record.low + 1) / 2
    return centre


def _as_given(subject: Subject, terms: Terms) -> Condition:
    cross = terms[~terms.is_square]
    is_positive = cross.values.mid > 0

    def term(k: int) -> str:
        monomial = subject.monomial(cross.first[k], cross.second[k])
        weight, owner = shown(cross.values[k]), subject.label(cross.owner[k])
        return f"{monomial} has the weight {weight} in {owner}"

    for k in np.flatnonzero(subject.is_equality[cross.owner])[:1]:
        return failing(NAME, f"{term(k)}, an equality, which counts with both signs.")
    for k in np.flatnonzero(abs(cross.values.mid) < cross.values.error)[:1]:
        return failing(NAME, f"{term(k)}, so rounding leaves its sign open.")
    cycle = odd_cycle(cross.first, cross.second, is_positive)
    if cycle is None:
        return holding(
            NAME,
            "After a change of sign of some variables, no linear term and no product of two "
            "variables has a positive weight in any function.",
        )
    if len(cycle) == 2:
        edge = (cross.first == min(cycle)) & (cross.second == max(cycle))
        a, b = (int(np.argmax(edge & side)) for side in (is_positive, ~is_positive))
        return failing(NAME, f"{term(a)}, but {term(b)}.")
    return failing(
        NAME, f"The cycle {described(subject, cycle)} has an odd number of positive terms."
    )
