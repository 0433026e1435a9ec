"""A question about a network: is there an input, in any of several cases, that breaks it?"""

from __future__ import annotations

from dataclasses import dataclass

from qcqpc.qcqp.arrays import Bools, Ints
from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.quadratics import Quadratics


@dataclass(frozen=True)
class Case:
    """An X in [lower, upper] is a violation if, for some clause, atoms[i] ≤ 0 for each i in it.

    The atoms are functions of (1, X, Y), and a strict one must be below 0. A clause with no atoms
    holds on the whole box. A strict bound on an input is in the box, and is also an atom.
    """

    lower: Enclosure  # Dense vectors, infinite where there is no bound.
    upper: Enclosure
    atoms: Quadratics
    strict: Bools
    clauses: tuple[Ints, ...]


@dataclass(frozen=True)
class Query:
    """Satisfiable (unsafe) if any case has a violation. With no cases, it is unsatisfiable."""

    inputs: int
    outputs: int
    cases: tuple[Case, ...]
