"""Changes of basis for the variables of an ellipsoid or a ball."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from qcqpc.conic.solution import Solution
from qcqpc.qcqp.arrays import Bools, Floats, Ints, Matrix
from qcqpc.qcqp.enclosure import multiply, to_sparse
from qcqpc.qcqp.rows import Sense
from qcqpc.relax.bowls import Bowls
from qcqpc.relax.parallel import leading_rows
from qcqpc.relax.table import Table
from qcqpc.relax.triplets import Triplets, marked, totals

_SMALLEST_BALL = 12  # Fewer variables than this are not worth a reduction.
_SPARSE_SIDE = 200  # A larger ellipsoid with a sparse matrix keeps its sparsity.


@dataclass(frozen=True)
class Rebasing:
    """v[columns] = centre + basis @ u, which turns each of `rows` into a ball about 0.

    The new variables take the first places of `columns`, and u[i] is in the ball owner[i].
    """

    columns: Ints
    centre: Floats
    basis: Matrix
    owner: Ints

    def apply(self, table: Table) -> Table:
        point = totals(self.columns, self.centre, table.width)
        is_ball, places = marked(self.owner, table.count), self.columns[: len(self.owner)]
        constants = np.where(is_ball, table.values(point), table.constants)
        table = table.terms(~is_ball[table.owner])
        table = table.restricted(np.arange(table.count), np.arange(table.width))
        moved = Triplets.of(to_sparse(multiply(_part(table, self.columns).csr(), self.basis)))
        forms = table.forms.where(~marked(self.columns, table.width)[table.forms.columns])
        forms += Triplets(moved.rows, places[moved.columns], moved.values, forms.shape)
        offsets = table.offsets + table.forms @ point
        table = replace(table, forms=forms, offsets=offsets, constants=constants).tidied()
        return table.with_monomials(self.owner, places, places, np.ones(len(places)))

    def undo(self, solution: Solution) -> Solution:
        if solution.gram is None:
            return solution
        gram = solution.gram.copy()
        moved = self.basis @ gram[self.columns[: len(self.owner)]]
        gram[self.columns] = np.outer(self.centre, gram[0]) + moved
        return replace(solution, gram=gram)


def rounding(table: Table, settled: Bools) -> Rebasing | None:
    """Map to balls the strictly convex rows whose variables no other row has settled."""
    if not (table.curved & ~settled).any():
        return None
    is_candidate = table.owning(table.left > 0) & ~table.owning(table.touching(settled))
    is_candidate &= (table.senses == Sense.AT_MOST) | (table.senses == Sense.EQUAL)
    entries = table.terms(is_candidate[table.owner]).entries()
    found, settled = [], settled.copy()
    for row in is_candidate.nonzero()[0]:
        own = slice(entries.starts[row], entries.starts[row] + entries.counts[row])
        i, j = np.divmod(entries.columns[own], table.width)
        if not settled[j].any() and (shape := _ellipsoid(i, j, entries.values[own])):
            settled[shape[0]] = True
            found.append((*shape, np.full(len(shape[0]), row)))
    if not found:
        return None
    columns, centres, bases, owners = zip(*found, strict=True)
    basis = bases[0] if len(bases) == 1 else sp.block_diag(bases, format="csr")
    return Rebasing(np.concatenate(columns), np.concatenate(centres), basis, np.concatenate(owners))


def _ellipsoid(i: Ints, j: Ints, values: Floats) -> tuple[Ints, Floats, Floats] | None:
    """Return the variables, the centre and Q^(−1/2) of Σ values v_i v_j, if Q is definite."""
    columns = np.union1d(np.append(i, 0), j)
    n = len(columns)
    if n > _SPARSE_SIDE and len(values) < n * n / 20:
        return None
    upper = Triplets(columns.searchsorted(i), columns.searchsorted(j), values, (n, n)).dense()
    M = (upper + upper.T) / 2
    root, failed = la.lapack.dpotrf(M[1:, 1:])
    if failed or (root.diagonal() ** 2 < 1e-11 * M.diagonal()[1:]).any():
        return None
    return columns[1:], -la.cho_solve((root, False), M[0, 1:]), la.lapack.dtrtri(root)[0]


def row_space(table: Table, bowls: Bowls) -> Rebasing | None:
    """Restrict a ball's variables to the span of the forms through which other rows see them.

    Any other direction only uses up the ball. The ball's multiplier makes the slack matrix
    positive semidefinite along it, so the multipliers stay as they are.
    """
    for row in ((bowls.sizes >= _SMALLEST_BALL) & (table.senses == Sense.AT_MOST)).nonzero()[0]:
        own, others = bowls.owner == row, table.terms(table.owner != row)
        columns, scale = bowls.column[own], bowls.curvature[own] ** -0.5
        seen = _part(table, columns)
        in_use = marked(np.concatenate([others.left, others.right]), seen.shape[0])
        seen = seen.take((in_use & (seen.counts > 0)).nonzero()[0])
        if not seen.shape[0]:
            continue
        seen = seen.holding(seen.values * scale[seen.columns])
        distinct = np.unique(leading_rows(seen)[0])
        if len(distinct) < 0.9 * len(columns) and len(seen.values) > 0.05 * len(distinct) ** 2:
            span = la.qr(seen.take(distinct).dense().T, mode="economic", check_finite=False)[0]
            owner = np.full(len(distinct), row)
            return Rebasing(columns, bowls.centre[own], scale[:, None] * span, owner)
    return None


def _part(table: Table, columns: Ints) -> Triplets:
    """Return some columns of the forms."""
    place = np.full(table.width, -1)
    place[columns] = np.arange(len(columns))
    part = table.forms.where(place[table.forms.columns] >= 0)
    return Triplets(part.rows, place[part.columns], part.values, (part.shape[0], len(columns)))
