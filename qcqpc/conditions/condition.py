"""One entry of the exactness report."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from qcqpc.qcqp.enclosure import Enclosure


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


def holding(name: str, detail: str) -> Condition:
    return Condition(name, True, detail, Proves.EXACT)


def failing(name: str, detail: str) -> Condition:
    return Condition(name, False, detail)


def untested(name: str, reason: str) -> Condition:
    return failing(name, f"Not tested: {reason}.")


def shown(value: Enclosure) -> str:
    """Write one number, with its radius where that leaves its sign open."""
    mid, error = float(value.mid) + 0.0, float(value.error)
    return f"{mid:.6g} ± {error:.1g}" if error and error >= abs(mid) else f"{mid:.6g}"
