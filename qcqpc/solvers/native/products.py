"""The Schur complement of rows that are sums of a few products of shared forms.

With P = F X F' and R = F Z⁻¹ F' over the table of forms F, the entry of the products (a, b) and
(c, d) is (P_ac R_bd + P_bd R_ac + P_ad R_bc + P_bc R_ad) / 4. No row's matrix is ever made.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from qcqpc.qcqp.arrays import Floats, Ints
from qcqpc.relax.table import Table
from qcqpc.relax.triplets import Triplets
from qcqpc.solvers.native.blas import times

Index: TypeAlias = Ints | slice
_SQUARE, _LINEAR, _PRODUCT = range(3)
_CHUNK = 40_000  # Entries made at a time, so that the temporaries stay in cache.


@dataclass(frozen=True)
class _Run:
    """Consecutive terms of one kind. A single place in `left` stands for all."""

    terms: slice
    left: Index
    right: Index
    is_square: bool

    @staticmethod
    def of(start: int, stop: int, kind: int, left: Ints, right: Ints) -> _Run:
        a = slice(0, 1) if kind == _LINEAR else _compact(left[start:stop])
        return _Run(slice(start, stop), a, _compact(right[start:stop]), kind == _SQUARE)


class Forms:
    """The table of forms: first the short ones, which are kept sparse, and then the long."""

    def __init__(self, forms: Triplets, short: int) -> None:
        self.table, (self.count, side) = forms, forms.shape
        self.is_identity = (
            self.count == side == len(forms.values)
            and bool((forms.columns == forms.rows).all())
            and bool((forms.values == 1).all())
        )
        self._split = short if self.count * side > 8_000 else 0
        self._long = forms.take(np.arange(self._split, self.count)).dense()
        self._short = forms.take(np.arange(self._split)).csr() if self._split else None

    def lift(self, X: Floats) -> Floats:
        """Return F X F', for a symmetric X."""
        if self.is_identity:
            return X
        long = times(self._long, X)
        if self._short is None:
            return times(self._long, long.T)
        k, lifted = self._split, np.empty((self.count, self.count))
        lifted[:k, :k] = self._short @ (self._short @ X).T
        lifted[:k, k:] = mixed = self._short @ long.T
        lifted[k:, :k] = mixed.T
        lifted[k:, k:] = times(self._long, long.T)
        return lifted


class Products:
    """The rows come in the order `functions`: those with one term, by kind, and then the sums."""

    def __init__(self, table: Table) -> None:
        table, self.forms = _with_ordered_forms(table)
        left, right, size = table.left, table.right, self.forms.count
        kind = np.where(left == right, _SQUARE, np.where(left == 0, _LINEAR, _PRODUCT))
        is_single = np.bincount(table.owner)[table.owner] == 1
        keys = (kind * size + left) * size + right
        singles = is_single.nonzero()[0]
        singles = singles[keys[singles].argsort()]
        sums, owner = np.unique(table.owner[~is_single], return_inverse=True)
        shared, term = np.unique(keys[~is_single], return_inverse=True)
        self.functions = np.concatenate([table.owner[singles], sums])

        # A square has two equal halves of the formula, which are computed once.
        weights = table.weights * np.where(kind == _SQUARE, 1.0, 0.5)
        self._weights = weights[singles]
        shape = (len(sums), len(shared))
        self._sums = Triplets(owner, term, weights[~is_single], shape).matrix(0.1)
        self._chunks = _chunks(np.concatenate([keys[singles], shared + 3 * size**2]), size)

    def fill(self, P: Floats, R: Floats, out: Floats) -> None:
        """Write the lower triangle of the Schur complement."""
        weights, singles = self._weights, len(self._weights)
        count, shared = self._sums.shape
        summed = np.empty((shared, count))
        for chunk, runs in self._chunks:
            here, columns = chunk.terms, _columns(P, R, chunk)
            terms = np.zeros((shared, here.stop - here.start))
            for run in runs:
                block, there = _pairs(run, chunk.is_square, *columns), run.terms
                if there.start < singles:
                    block *= weights[there, None]
                    np.multiply(block, weights[here], out=out[there, here])
                else:
                    terms[there.start - singles : there.stop - singles] = block
            if here.start >= singles:
                own = slice(here.start - singles, here.stop - singles)
                terms[own] *= 0.5
                summed[own] = (self._sums @ terms).T
            elif count:
                np.multiply(self._sums @ terms, weights[here], out=out[singles:, here])
        if count:
            half = times(self._sums, summed)
            np.add(half, half.T, out=out[singles:, singles:])


def _with_ordered_forms(table: Table) -> tuple[Table, Forms]:
    """Number the forms in use so that the terms of a network fall into consecutive runs."""
    forms, size = table.affine, len(table.offsets)
    is_long = forms.counts > 2 + table.width // 25
    is_swapped = forms.counts[table.left] > forms.counts[table.right]
    left = np.where(is_swapped, table.right, table.left)
    right = np.where(is_swapped, table.left, table.right)
    is_product = (left != right) & (left > 0)
    rank = np.full(size, 5)
    rank[right[left == 0]] = 4
    rank[left[left == right]] = 1
    rank[right[is_product]] = 3
    rank[left[is_product]] = 2
    rank[0] = 0
    in_use = (rank < 5).nonzero()[0]
    order = in_use[(rank + 5 * is_long)[in_use].argsort(kind="stable")]
    number = np.zeros(size, np.intp)
    number[order] = np.arange(len(order))
    left, right = np.minimum(number[left], number[right]), np.maximum(number[left], number[right])
    kept = forms.take(order)
    renumbered = Table(
        kept,
        table.offsets[order],
        table.owner,
        left,
        right,
        table.weights,
        table.constants,
        table.senses,
    )
    return renumbered, Forms(kept, int((~is_long[order]).sum()))


def _chunks(keys: Ints, size: int) -> list[tuple[_Run, list[_Run]]]:
    """Cut sorted terms into chunks of columns, each with the runs of rows from its diagonal down."""
    group, pair = np.divmod(keys, size**2)
    left, right = np.divmod(pair, size)
    edges = group.searchsorted(np.arange(7)).tolist()
    groups = [(edges[g], edges[g + 1], g % 3) for g in range(6) if edges[g] < edges[g + 1]]
    chunks = []
    for first, last, kind in groups:
        start = first
        while start < last:
            stop = min(start + max(48, _CHUNK // (len(keys) - start)), last)
            runs = [_Run.of(max(a, start), b, k, left, right) for a, b, k in groups if b > start]
            chunks.append((_Run.of(start, stop, kind, left, right), runs))
            start = stop
    return chunks


def _compact(index: Ints) -> Index:
    """Return a slice for consecutive numbers, since slicing does not copy."""
    start, count = int(index[0]), len(index)
    is_run = index[-1] - start == count - 1 and (index[1:] - index[:-1] == 1).all()
    return slice(start, start + count) if is_run else index


def _columns(P: Floats, R: Floats, chunk: _Run) -> tuple[Floats, Floats, Floats, Floats]:
    def pick(matrix: Floats, index: Index) -> Floats:
        return matrix[:, index] if isinstance(index, slice) else matrix[index].T.copy()

    Pc, Rc = pick(P, chunk.left), pick(R, chunk.left)
    if chunk.is_square:
        return Pc, Rc, Pc, Rc
    return Pc, Rc, pick(P, chunk.right), pick(R, chunk.right)


def _pairs(run: _Run, is_square: bool, Pc: Floats, Rc: Floats, Pd: Floats, Rd: Floats) -> Floats:
    a, b = run.left, run.right
    block = Pc[a] * Rd[b]
    if not is_square or not run.is_square:
        block += Pd[b] * Rc[a]
    if not is_square and not run.is_square:
        block += Pd[a] * Rc[b]
        block += Pc[b] * Rd[a]
    return block
