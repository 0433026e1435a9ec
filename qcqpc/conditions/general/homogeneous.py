"""Two constraints and no linear terms: the rank of X can be reduced to one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from qcqpc.conditions.condition import Condition, failing, holding, shown
from qcqpc.conditions.general import coercive
from qcqpc.conditions.subject import Subject
from qcqpc.qcqp.terms import Terms

NAME = "two homogeneous constraints"


def check(subject: Subject, terms: Terms, is_coercive: Callable[[], bool]) -> Condition | None:
    if len(subject.rows) != 2:
        return None
    for k in np.flatnonzero(terms.first == 0)[:1]:
        term = f"{shown(terms.values[k])} {subject.variable(terms.second[k])}"
        return failing(NAME, f"There is the linear term {term} in {subject.label(terms.owner[k])}.")
    if not is_coercive():
        return failing(NAME, coercive.NOT_FOUND)
    return holding(NAME, f"There are two rows and no linear terms, and {coercive.FOUND}.")
