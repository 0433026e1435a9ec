"""One entry of the exactness report."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Proves(StrEnum):
    """What an entry settles. Exact means that the relaxation and the QCQP have the same infimum."""

    EXACT = "exact"
    INEXACT = "inexact"
    NOTHING = "nothing"


@dataclass(frozen=True)
class Condition:
    """Whether a theorem's hypotheses were shown to hold, and why or why not."""

    name: str
    holds: bool
    detail: str
    proves: Proves = Proves.NOTHING
    gap: float | None = None  # The distance between the two optima, where INEXACT is proved.
