"""The rows of one block as a map A from matrices to vectors, its adjoint and its Schur complement.

A row is *light* if its part of the Schur complement costs least product by product, and *heavy*
if it is cheaper to multiply X M_p Z⁻¹ out and apply A to that.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qcqpc.qcqp.arrays import Bools, Floats, Ints, Matrix
from qcqpc.relax.parallel import with_shared_forms
from qcqpc.relax.table import Table
from qcqpc.relax.triplets import Triplets, marked, numbered, totals
from qcqpc.solvers.native.blas import times
from qcqpc.solvers.native.products import Products

_TINY = 1.5e6  # Flops, below which the fewest calls win: every row is heavy.
_CHUNK = 400_000  # Entries of the matrices X M_p Z⁻¹ that are made at a time.


@dataclass(frozen=True)
class _Heavy:
    """Rows whose matrices are zero outside the lines `support`, padded to one length."""

    rows: slice
    support: Ints | None  # None stands for every line.
    lines: Matrix

    def sandwiches(self, X: Floats, inverse: Floats) -> Floats:
        """Return the stack of Z⁻¹ M_p X."""
        count, side = self.rows.stop - self.rows.start, len(X)
        right = times(self.lines, inverse).reshape(count, -1, side)
        if self.support is not None:
            return right.mT @ X[self.support]
        return times(right.mT.reshape(-1, side), X).reshape(count, side, side)


class Operator:
    """Row i is function functions[i] of the table. Light rows come first."""

    def __init__(self, table: Table) -> None:
        self.side = n = table.width
        present = marked(table.owner, table.count)
        self.count = m = int(present.sum())
        self.products, is_wide = None, np.zeros(len(table.owner), dtype=bool)
        self.functions = heavy = present.nonzero()[0]
        if m * n * n * (4 * n + m) > _TINY:
            table = with_shared_forms(table)
            heavy = _heavy_functions(table)
            is_light = ~marked(heavy, table.count)[table.owner]
            sizes = table.affine.counts
            is_wide = is_light & (sizes[table.left] * sizes[table.right] > 8 * n)
            self.products = Products(table.terms(is_light))
            self.functions = np.concatenate([self.products.functions, heavy])
        row = np.zeros(table.count, np.intp)
        row[self.functions] = np.arange(m)
        self.light = m - len(heavy)

        entries = table.terms(~is_wide).entries()
        entries = Triplets.sorting(row[entries.rows], entries.columns, entries.values, (m, n * n))
        in_use = marked(entries.columns, n * n)
        self.first, self.second = np.divmod(in_use.nonzero()[0], n)
        place, shape = numbered(in_use)[entries.columns], (m, len(self.first))
        self._matrix = Triplets(entries.rows, place, entries.values / 2, shape).matrix(0.2)
        self._transposed = self._matrix.T
        self._upper, self._lower = self.first * n + self.second, self.second * n + self.first
        self._wide = _Wide(table.terms(is_wide), row, m) if is_wide.any() else None
        self._heavy = _heavy_chunks(entries, self.light, n)
        self.is_diagonal = self._wide is None and bool((self.first == self.second).all())

    @property
    def is_plain(self) -> bool:
        """Whether `first` and `second` list all entries, and `products` gives every row."""
        return self._wide is None and not self._heavy

    def relocate(self, upper: Ints, lower: Ints) -> None:
        """Read each entry and its mirror image from these places of a flat array."""
        self._upper, self._lower = upper, lower

    def apply(self, X: Floats) -> Floats:
        flat = X.ravel()
        values: Floats = self._matrix @ (flat[self._upper] + flat[self._lower])
        return values + self._wide.apply(X) if self._wide else values

    def scatter(self, y: Floats, size: int) -> Floats:
        """Return the listed entries of A*(y), in a flat array."""
        flat, halves = np.zeros(size), self._transposed @ y
        flat[self._upper] = halves
        flat[self._lower] += halves
        return flat

    def adjoint(self, y: Floats) -> Floats:
        Z = self.scatter(y, self.side**2).reshape(self.side, self.side)
        return Z + self._wide.adjoint(y) if self._wide else Z

    def fill(self, X: Floats, inverse: Floats, out: Floats) -> None:
        """Write M_p•(X M_q Z⁻¹) for p ≥ q."""
        if self.products:
            forms, own = self.products.forms, slice(self.light)
            self.products.fill(forms.lift(X), forms.lift(inverse), out[own, own])
        for chunk in self._heavy:
            stack, stop = chunk.sandwiches(X, inverse), chunk.rows.stop
            flat = stack.reshape(len(stack), -1)
            folded = flat.take(self._upper, axis=1) + flat.take(self._lower, axis=1)
            if isinstance(self._matrix, np.ndarray):
                out[chunk.rows, :stop] = times(folded, self._matrix[:stop].T)
            else:
                out[chunk.rows] = (self._matrix @ folded.T).T
            if self._wide:
                out[chunk.rows] += [self._wide.apply((Y + Y.T) / 2) for Y in stack]


class _Wide:
    """Products of two long forms, which have too many entries to list."""

    def __init__(self, table: Table, row: Ints, count: int) -> None:
        self._row, self._count, self._weights = row[table.owner], count, table.weights
        lefts, self._left = np.unique(table.left, return_inverse=True)
        self._lefts = table.affine.take(lefts).dense()
        self._rights = table.affine.take(table.right).dense()
        terms = np.arange(len(self._row))
        self._by_left = Triplets.sorting(
            self._left, terms, self._weights, (len(lefts), len(terms))
        ).csr()

    def apply(self, X: Floats) -> Floats:
        products = np.vecdot(times(self._lefts, X)[self._left], self._rights)
        return totals(self._row, self._weights * products, self._count)

    def adjoint(self, y: Floats) -> Floats:
        half = times(self._lefts.T, self._by_left @ (y[self._row, None] / 2 * self._rights))
        return half + half.T


def _heavy_functions(table: Table) -> Ints:
    """Return the functions with the most terms, as many as make the predicted time least."""
    n, sizes = table.width, table.affine.counts
    terms = np.bincount(table.owner, minlength=table.count)
    if terms.max() <= 1:
        return np.zeros(0, np.intp)
    order = terms.argsort(kind="stable")
    rank = order.argsort()[table.owner]

    def distinct(items: Ints, ranks: Ints, weights: Bools | None = None) -> Floats:
        """Count the distinct items of the functions up to each rank."""
        _, item = np.unique(items, return_inverse=True)
        first = np.full(item.max() + 1, table.count)
        np.minimum.at(
            first, item, ranks if weights is None else np.where(weights, ranks, table.count)
        )
        return np.bincount(first, minlength=table.count + 1)[:-1].cumsum(dtype=float)

    # Nanoseconds, if the functions up to each rank are light and the others heavy.
    both, twice = np.concatenate([table.left, table.right]), np.concatenate([rank, rank])
    products = distinct(table.left * len(sizes) + table.right, rank)
    forms, long = distinct(both, twice), distinct(both, twice, sizes[both] > 2 + n // 25)
    light = products * (4 * products + terms[order].cumsum()) + 4 * forms**2
    light += long * n * (n + long) / 8
    listed = np.minimum(
        totals(rank, 1.0 * sizes[table.left] * sizes[table.right], table.count), n * n / 2
    )
    support = np.minimum(totals(twice, 1.0 * sizes[both], table.count), n)
    applying = min(listed.sum(), table.count * n * n / 50) + 4 * min(listed.sum(), n * n / 2)
    each = (n * n * (3 + support / 8) + applying) * (terms[order] > 0)
    cost = light + each.sum() - each.cumsum()
    cost[terms[order] == 0] = np.inf
    return order[cost.argmin() + 1 :]


def _heavy_chunks(entries: Triplets, first: int, n: int) -> list[_Heavy]:
    count, size = entries.shape[0], max(1, _CHUNK // n**2)
    chunks = []
    for start in range(first, count, size):
        stop = min(start + size, count)
        own = slice(*entries.rows.searchsorted([start, stop]))
        i, j = np.divmod(entries.columns[own], n)
        base, halves = (entries.rows[own] - start) * n, entries.values[own] / 2
        line = np.concatenate([base + i, base + j])
        in_use = marked(line, (stop - start) * n).reshape(-1, n)
        length, support = int(in_use.sum(axis=1).max()), None
        if n > 20 and length < 0.8 * n:
            support = (~in_use).argsort(axis=1, kind="stable")[:, :length]
            slot = in_use.cumsum(axis=1) - 1 + length * np.arange(stop - start)[:, None]
            line = slot.ravel()[line]
        shape = ((stop - start) * (n if support is None else length), n)
        lines = Triplets.sorting(
            line, np.concatenate([j, i]), np.concatenate([halves, halves]), shape
        )
        chunks.append(_Heavy(slice(start, stop), support, lines.matrix(0.05)))
    return chunks
