"""Hold what `solve` says of a seeded model against SCIP's optimum."""

import math

import qcqpc as qc
from tests import oracle


def faults(result, optimum):
    """Return each claim of a result that the true minimum contradicts."""
    sign, verdict = result.qcqp.sign, result.exactness.verdict
    slack = oracle.TOLERANCE * max(1, abs(optimum) if math.isfinite(optimum) else 1)
    found = []
    if result.validated and sign * result.bound > optimum + slack:
        found.append(f"the bound {result.bound} passes the optimum {sign * optimum}")
    if result.value is not None and sign * result.value < optimum - slack:
        found.append(f"the value {result.value} beats the optimum {sign * optimum}")
    if result.relaxation is not None:
        gap, (low, high) = optimum - sign * result.relaxation, result.exactness.gap
        if verdict == "exact" and gap > 2 * slack:
            found.append(f"called exact, with a gap of {gap}")
        if verdict == "inexact" and not low > 0:
            found.append("called inexact, with no gap proved")
        if not low - 2 * slack <= gap <= high + 2 * slack:
            found.append(f"the gap {gap} is outside [{low}, {high}]")
    return found


def outcome(seed, patience=20, **options):
    """Return the result and its faults. With no optimum from SCIP, the faults are None."""
    result = qc.solve(oracle.instance(seed)[1], **options)
    optimum = oracle.optimum(result.qcqp, patience)
    return result, None if optimum is None else faults(result, optimum)
