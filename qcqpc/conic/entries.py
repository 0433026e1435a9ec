"""The matrices M of many quadratic functions, written out entry by entry."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from qcqpc.qcqp.arrays import Floats, Ints, Sparse
from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.quadratics import Quadratics
from qcqpc.qcqp.terms import expansion_sizes

_HEAVY = 100_000  # Pairs of coefficients above which a function is worth a matrix product.


@dataclass(frozen=True)
class Entries:
    """M[p[k]][i[k], j[k]] = value[k]: the nonzeros with i ≤ j, sorted by p, then i, then j."""

    count: int
    side: int
    p: Ints
    i: Ints
    j: Ints
    value: Floats

    @staticmethod
    def of(functions: Quadratics) -> Entries:
        monomials = _with_long_sums_folded(functions).monomials()
        table = monomials.coefficients.mid.copy()
        table.eliminate_zeros()
        table.sort_indices()
        p = np.repeat(np.arange(len(functions)), np.diff(table.indptr))
        i, j = monomials.first[table.indices], monomials.second[table.indices]
        value = np.where(i == j, table.data, table.data / 2)
        return Entries(len(functions), functions.width, p, i, j, value)

    @property
    def coefficients(self) -> Floats:
        """The coefficient of each v[i] v[j] in its function."""
        return np.where(self.i == self.j, self.value, 2 * self.value)

    @property
    def constants(self) -> Floats:
        """Each M[p][0, 0]."""
        return np.bincount(self.p[self.j == 0], self.value[self.j == 0], self.count).astype(float)

    def flattened(self) -> Sparse:
        """Return the matrix whose row p is the whole of M[p], flattened."""
        below = self.i != self.j
        p, value = np.r_[self.p, self.p[below]], np.r_[self.value, self.value[below]]
        place = np.r_[self.i * self.side + self.j, (self.j * self.side + self.i)[below]]
        return sp.csr_array((value, (p, place)), shape=(self.count, self.side**2))


def entry_bound(functions: Quadratics) -> float:
    """Bound the number of entries of the functions, without multiplying anything out."""
    quadratic = np.minimum(expansion_sizes(functions), float(functions.width) ** 2)
    return float(functions.linear.mid.nnz + quadratic.sum())


def _with_long_sums_folded(functions: Quadratics) -> Quadratics:
    """Rewrite sums such as ‖Ax‖², which has n³ pairs, as the n² pairs of Σ v[i] (M v)[i]."""
    heavy = expansion_sizes(functions) > max(2 * functions.width**2, _HEAVY)
    if not heavy.any():
        return functions
    identity = Enclosure.units(np.arange(functions.width), functions.width)
    total = Enclosure(sp.csr_array(np.ones((1, functions.width))))
    folded = [
        Quadratics.pairwise(identity, Enclosure(functions.matrix(int(p)).mid)).combined(total)
        for p in np.flatnonzero(heavy)
    ]
    order = np.argsort(np.r_[np.flatnonzero(~heavy), np.flatnonzero(heavy)])
    return Quadratics.stack([functions[~heavy], *folded])[order]
