"""What a solver is asked for, and what it gives back."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from qcqpc.qcqp.arrays import Floats


class Status(StrEnum):
    SOLVED = "solved"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    TIME_LIMIT = "time_limit"  # Ctrl-C ends a solve in the same way.
    NUMERICAL_TROUBLE = "numerical_trouble"
    DECIDED = "decided"  # Stopped early, at one of the thresholds of `Settings`.


@dataclass(frozen=True)
class Progress:
    """One step of a solver, in the units of the minimised objective."""

    step: int
    primal: float
    dual: float
    error: float  # The largest of the relative gap and the relative residuals.


@dataclass(frozen=True)
class Settings:
    solver: str = "native"
    tolerance: float = 1e-7
    deadline: float = math.inf  # On the clock of time.monotonic.
    stop_above: float = math.inf  # Stop at the first dual feasible value above this.
    stop_below: float = -math.inf  # Stop at the first primal feasible value below this.
    progress: Callable[[Progress], None] | None = None


@dataclass(frozen=True)
class Solution:
    """The last iterate, for the rows and variables that were given. Nothing here is proved.

    The multipliers make M_0 + Σ y_p M_p − dual · E_00 nearly positive semidefinite. If the status
    is INFEASIBLE they are a ray: Σ y_p M_p − E_00 is.
    """

    status: Status
    primal: float
    dual: float
    multipliers: Floats | None = None
    gram: Floats | None = None  # G = gram @ gram.T, with one row for each entry of v.
    steps: int = 0
    note: str = ""  # Why there is no value, and the likely remedy.
    interrupted: bool = False  # Whether Ctrl-C ended it.
