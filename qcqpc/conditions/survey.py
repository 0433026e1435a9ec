"""List the exactness conditions that bear on a problem."""

from __future__ import annotations

from qcqpc.conditions.condition import Condition
from qcqpc.qcqp.problem import QCQP


def survey(qcqp: QCQP, *, costly: bool = True) -> tuple[Condition, ...]:
    """Test each condition. Without `costly`, skip those that need an LP or an SDP."""
    return ()
