"""Boxes, balls, ellipsoids and binaries in hand-written rows. Function i is `rows[i]`."""

from __future__ import annotations

import numpy as np

from qcqpc.proof.bounds.floor import is_positive_definite
from qcqpc.qcqp import sharp
from qcqpc.qcqp.arrays import Bools, Floats, Ints
from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.quadratics import Quadratics
from qcqpc.qcqp.structure import Binary, Box, Ellipsoid, Membership
from qcqpc.qcqp.terms import Terms, distinct

MAX_ELLIPSOIDS = 200  # Of each spelling. Later stages visit them one by one; the rest stay rows.
MAX_DENSE_SIDE = 1500  # A record holds its P as a dense matrix.


def from_products(rows: Ints, functions: Quadratics) -> list[Membership]:
    """Read w (a x + k)(a' x + k') ≤ 0, with w a a' > 0, as a box."""
    if not len(rows):
        return []
    _, product, weights = sharp.entries(functions.weights)
    column, slope, root = _roots(functions.forms)
    a, b = functions.left[product], functions.right[product]
    upward = sharp.signs(weights) * sharp.signs(slope[a]) * sharp.signs(slope[b]) > 0
    kept = upward & (column[a] > 0) & (column[a] == column[b])
    return _boxes(rows[kept], column[a[kept]], root[a[kept]], root[b[kept]], functions.width)


def from_squares(rows: Ints, functions: Quadratics) -> list[Membership]:
    """Read Σ w f² ≤ level, with w ≥ 0, as an ellipsoid."""
    if not len(rows):
        return []
    owner, product, weights = sharp.entries(functions.weights)
    form, level = functions.left[product], -functions.linear[:, :1].dense()[:, 0]
    column, slope, root = _roots(functions.forms)
    column, root = column[form], root[form]
    curvature = sharp.times(weights, sharp.times(slope, slope)[form])
    rank = distinct(owner, column)[1]
    mixed = (column == 0) | (np.bincount(rank)[rank] > 1)
    plain = ~np.isin(owner, owner[mixed])
    parts = owner[plain], column[plain], curvature[plain], root[plain]
    found = _separable(rows, *parts, level, functions.width)

    general = np.unique(owner[mixed])
    for i in general[sharp.signs(level[general]) >= 0][:MAX_ELLIPSOIDS]:
        own = slice(*np.searchsorted(owner, [i, i + 1]))
        top = Enclosure(weights.magnitude[own].max(keepdims=True))
        lengths = sharp.square_root(sharp.divide(weights[own], top))
        argument = functions.forms[form[own]] * lengths[:, None]
        radius = sharp.square_root(sharp.divide(level[[i]], top))
        found += _ellipsoid(rows[[i]], argument, Enclosure(np.zeros(lengths.shape)), radius)
    return found


def from_terms(rows: Ints, terms: Terms, is_equality: Bools, width: int) -> list[Membership]:
    """Read x'Px + 2q'x + k ≤ 0 with P ≻ 0 as an ellipsoid, and x² = x or x² = 1 as a binary."""
    squares, constant = terms[terms.is_square], terms[terms.second == 0]
    k = constant.values.moved(lambda a: np.bincount(constant.owner, a, terms.count).astype(float))

    # Each variable that a row reads must have its own square there.
    keys = np.r_[squares.owner * width + squares.first, terms.count * width]
    covered = np.ones(len(terms), dtype=bool)
    for place in (terms.first, terms.second):
        at = np.searchsorted(keys, terms.owner * width + place)
        covered &= (place == 0) | (keys[at] == terms.owner * width + place)
    linear = covered & (terms.first == 0) & (terms.second > 0)
    slope = terms.values[linear].moved(
        lambda a: np.bincount(at[linear], a, len(squares)).astype(float)
    )
    sizes, closed = terms.tally(terms.is_square), terms.tally(~covered) == 0
    crossed = terms.tally((terms.first > 0) & ~terms.is_square) > 0
    upward = closed & ~is_equality & (squares.tally(sharp.signs(squares.values) > 0) == sizes)

    one = (closed & is_equality & (sizes == 1))[squares.owner]
    found = _binaries(rows, squares[one], slope[one], k[squares.owner[one]], width)
    kept = (upward & ~crossed)[squares.owner]
    found += _completed(rows, squares[kept], slope[kept], k, width)
    for i in np.flatnonzero(upward & crossed & (sizes <= MAX_DENSE_SIDE))[:MAX_ELLIPSOIDS]:
        own = slice(*np.searchsorted(squares.owner, [i, i + 1]))
        found += _tilted(rows[[i]], terms.of(i).quadratic, slope[own], k[[i]], width)
    return found


def _roots(forms: Enclosure) -> tuple[Ints, Enclosure, Enclosure]:
    """Write each form as slope · (v[column] − root). The column is 0 where that cannot be done."""
    count = forms.shape[0]
    form, place, values = sharp.entries(forms)
    lone = (place > 0) & (np.bincount(form[place > 0], minlength=count)[form] == 1)
    lone &= abs(sharp.signs(values)) == 1
    column = np.zeros(count, dtype=np.intp)
    column[form[lone]] = place[lone]
    slope = values[lone].moved(lambda a: np.bincount(form[lone], a, count).astype(float))
    return column, slope, sharp.divide(-forms[:, :1].dense()[:, 0], slope)


def _binaries(
    rows: Ints, squares: Terms, slope: Enclosure, k: Enclosure, width: int
) -> list[Membership]:
    found: list[Membership] = []
    for low, opposite, absent in ((0.0, slope, k), (-1.0, k, slope)):
        kept = sharp.is_zero(squares.values + opposite) & sharp.is_zero(absent)
        for part in _without_repeats(np.flatnonzero(kept), squares.first):
            argument = Enclosure.units(squares.first[part], width)
            found.append(Binary(rows[squares.owner[part]], argument, low))
    return found


def _completed(
    rows: Ints, squares: Terms, slope: Enclosure, k: Enclosure, width: int
) -> list[Membership]:
    """Complete the squares of Σ (a x² + slope · x) + k."""
    half = sharp.times(slope, Enclosure(np.array(-0.5)))
    centre = sharp.divide(half, squares.values)
    level = sharp.dots(half, centre, squares.owner, squares.count) - k
    return _separable(rows, squares.owner, squares.first, squares.values, centre, level, width)


def _separable(
    rows: Ints,
    owner: Ints,
    column: Ints,
    curvature: Enclosure,
    centre: Enclosure,
    level: Enclosure,
    width: int,
) -> list[Membership]:
    """Record Σ curvature · (v[column] − centre)² ≤ level, whose terms are sorted by owner."""
    sizes = np.bincount(owner, minlength=len(rows))
    usable = sharp.signs(level) >= 0
    usable[owner[~(sharp.signs(curvature) > 0)]] = False
    one = (usable & (sizes == 1))[owner]
    reach = sharp.square_root(sharp.divide(level[owner[one]], curvature[one]))
    found = _boxes(rows[owner[one]], column[one], centre[one] - reach, centre[one] + reach, width)
    for i in np.flatnonzero(usable & (sizes > 1))[:MAX_ELLIPSOIDS]:
        own = slice(*np.searchsorted(owner, [i, i + 1]))
        a, middle, square, P = curvature[own], centre[own], level[[i]], None
        argument, exact = Enclosure.units(column[own], width), sharp.is_exact(a).all()
        if exact and np.all(a.mid == a.mid[0]):
            square = sharp.divide(square, a[:1])
        elif exact and sizes[i] <= MAX_DENSE_SIDE:
            P = np.diag(a.mid)
        else:
            lengths = sharp.square_root(a)
            argument, middle = argument * lengths[:, None], sharp.times(middle, lengths)
        found += _ellipsoid(rows[[i]], argument, middle, sharp.square_root(square), P)
    return found


def _tilted(
    row: Ints, quadratic: Terms, slope: Enclosure, k: Enclosure, width: int
) -> list[Membership]:
    """Record x'Px + slope'x + k ≤ 0, whose centre c has Pc = −slope/2."""
    if not sharp.is_exact(quadratic.values).all():
        return []
    columns, P = quadratic.matrix()
    P = P.dense()
    if not is_positive_definite(P):
        return []
    half = sharp.times(slope, Enclosure(np.array(-0.5)))
    solved = sharp.solve(P, half[:, None])
    if solved is None:
        return []
    square = sharp.dots(half, solved[:, 0], np.zeros(len(columns), dtype=np.intp), 1) - k
    if not sharp.signs(square)[0] >= 0:
        return []
    argument = Enclosure.units(columns, width)
    return _ellipsoid(row, argument, solved[:, 0], sharp.square_root(square), P.mid)


def _ellipsoid(
    row: Ints, argument: Enclosure, centre: Enclosure, radius: Enclosure, P: Floats | None = None
) -> list[Membership]:
    if not np.isfinite(np.r_[centre.magnitude, radius.magnitude, argument.magnitude.data]).all():
        return []
    scalar = radius.moved(lambda a: a.reshape(()))
    return [Ellipsoid(row, argument, _trimmed(centre), _trimmed(scalar), P)]


def _boxes(rows: Ints, column: Ints, a: Enclosure, b: Enclosure, width: int) -> list[Membership]:
    """Record (v[column] − a)(v[column] − b) ≤ 0. Ends whose order is open share a radius."""
    order = sharp.signs(b - a)
    shared = np.where(np.isnan(order), np.maximum(a.error, b.error), 0)
    a, b = (Enclosure(end.mid, np.maximum(end.error, shared)) for end in (a, b))
    lower, upper = sharp.choose(a.mid <= b.mid, a, b), sharp.choose(a.mid <= b.mid, b, a)
    kept = np.flatnonzero(np.isfinite(a.magnitude + b.magnitude))
    return [
        Box(rows[i], Enclosure.units(column[i], width), _trimmed(lower[i]), _trimmed(upper[i]))
        for i in _without_repeats(kept, column)
    ]


def _without_repeats(index: Ints, column: Ints) -> list[Ints]:
    """Split the index into the first row of each variable and the rest, where there are any."""
    is_first = np.zeros(len(index), dtype=bool)
    is_first[np.unique(column[index], return_index=True)[1]] = True
    return [part for part in (index[is_first], index[~is_first]) if len(part)]


def _trimmed(a: Enclosure) -> Enclosure:
    return a if np.any(a.error) else Enclosure(a.mid)
