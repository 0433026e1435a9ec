"""What the views of a problem share: its families, its symbols and the shape of a program."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from qcqpc.conic.dual import Dual, Symbol, numbered
from qcqpc.conic.sdp import SDP
from qcqpc.qcqp.errors import Span
from qcqpc.qcqp.problem import QCQP
from qcqpc.qcqp.rows import Family, Sense

DATA = "Letters that are not variables stand for each family's own data."
RELATIONS = {Sense.AT_MOST: "≤", Sense.EQUAL: "="}


class Form(StrEnum):
    """The unknowns that a row is written in."""

    QCQP = "qcqp"
    SDP = "sdp"
    GRAM = "gram"


class Line(NamedTuple):
    """A formula that is already set, and the plain label of its row or family."""

    label: str
    formula: str


@dataclass(frozen=True)
class Statement:
    """A family of rows, or a cut that has not been written out and so has no `family`."""

    name: str
    kind: str
    count: int
    senses: frozenset[Sense]
    multiplier: Symbol
    span: Span | None
    family: Family | None = None

    @property
    def is_conic(self) -> bool:
        return Sense.HEAD in self.senses

    @property
    def relation(self) -> str:
        return "=" if self.senses == {Sense.EQUAL} else "≤"

    @property
    def is_mixed(self) -> bool:
        return self.senses == {Sense.AT_MOST, Sense.EQUAL}


def statements(qcqp: QCQP, most: int) -> list[Statement]:
    """Describe the first `most` families, and every cut. Those with no rows are left out."""
    symbols, result = Dual(SDP(qcqp)).symbols, []
    for f in [family for family in qcqp.families if family.size][:most]:
        senses = frozenset(map(Sense, np.unique(qcqp.rows.senses[f.positions])))
        result.append(Statement(f.name, f.kind, f.size, senses, symbols[f.name], f.span, f))
    for cut in qcqp.cuts:
        if cut.count:
            senses = frozenset(map(Sense, cut.rows(np.arange(1)).senses))  # All keys are alike.
            count = cut.count * cut.rows_per_key
            result.append(Statement(cut.name, cut.kind, count, senses, symbols[cut.name], cut.span))
    return result


def families_left_out(qcqp: QCQP, most: int) -> int:
    return max(sum(family.size > 0 for family in qcqp.families) - most, 0)


def gram_symbols(qcqp: QCQP) -> list[Symbol]:
    """Name each variable's Gram vectors: v for the outputs of a ReLU, and u for the others."""
    is_output = np.isin([variable.start for variable in qcqp.variables], qcqp.relu_columns)
    return numbered(np.where(is_output, "v", "u").tolist())


def unused(letter: str, qcqp: QCQP) -> str:
    """Return a letter of ours, with a prime if the model has a variable of that name."""
    return letter + "′" * any(variable.name == letter for variable in qcqp.variables)


def verb(qcqp: QCQP) -> str:
    return "minimize" if qcqp.sign > 0 else "maximize"
