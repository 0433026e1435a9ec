"""Balanced signs: if a flip of signs makes every cross term ≤ 0, then x_i = ±√G_ii is no worse."""

from __future__ import annotations

import numpy as np

from qcqpc.conditions.condition import Condition, failing, holding, shown
from qcqpc.conditions.cycles import described, odd_cycle
from qcqpc.conditions.subject import Subject
from qcqpc.qcqp.terms import Terms

NAME = "balanced signs"


def check(subject: Subject, terms: Terms) -> Condition:
    cross = terms[~terms.is_square]
    is_positive = cross.values.mid > 0

    def term(k: int) -> str:
        monomial = subject.monomial(cross.first[k], cross.second[k])
        return (
            f"{monomial} has the weight {shown(cross.values[k])} in {subject.label(cross.owner[k])}"
        )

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
