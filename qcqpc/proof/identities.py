"""Rows as polynomials with rational coefficients, for what no enclosure can show: an exact zero."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.quadratics import Quadratics

MAX_ENTRIES = 2_000_000  # Of a table of rational coefficients. Past it, nothing is shown.

# A monomial u_i u_j is the key (i, j) with i ≤ j, where u_0 = 1. No coefficient is zero.
Polynomial: TypeAlias = dict[tuple[int, int], Any]
CONSTANT = (0, 0)


def rational(value: float) -> Any:
    from flint import fmpq

    return fmpq(*value.as_integer_ratio())


def expand(functions: Quadratics, variable: Callable[[int], Polynomial]) -> list[Polynomial | None]:
    """Multiply the functions out, with the affine polynomial variable(j) in place of v[j].

    A function is None if it depends on a coefficient that is known only within a radius.
    """
    form = cache(_combiner(functions.forms, variable := cache(variable)))

    @cache
    def product(t: int) -> Polynomial | None:
        a, b = form(int(functions.left[t])), form(int(functions.right[t]))
        if a == {} or b == {}:
            return {}
        if a is None or b is None or len(a) * len(b) > MAX_ENTRIES / len(functions.left):
            return None
        return _total(
            [(x, {(min(i, j), max(i, j)): y for (_, j), y in b.items()}) for (_, i), x in a.items()]
        )

    linear, quadratic = _combiner(functions.linear, variable), _combiner(functions.weights, product)
    return [_total([(1, linear(p)), (1, quadratic(p))]) for p in range(len(functions))]


def are_combinations(targets: Sequence[Polynomial | None], of: Sequence[Polynomial | None]) -> bool:
    """Whether each target is shown to be a linear combination of the given polynomials."""
    from flint import fmpq_mat

    basis = [p for p in of if p]
    known = {_direction(p) for p in basis}
    if any(p is None for p in targets):
        return False
    rest = {key: p for p in targets if p and (key := _direction(p)) not in known}
    if not rest:
        return True
    both = [*basis, *rest.values()]
    monomials = {monomial for p in both for monomial in p}
    if len(both) * len(monomials) > MAX_ENTRIES:
        return False
    table = [[p.get(monomial, 0) for monomial in monomials] for p in both]
    return bool(basis and fmpq_mat(table).rank() == fmpq_mat(table[: len(basis)]).rank())


def _combiner(
    matrix: Enclosure, term: Callable[[int], Polynomial | None]
) -> Callable[[int], Polynomial | None]:
    """Return the function p ↦ Σ_j matrix[p, j] term(j)."""
    mid, error = matrix.mid, matrix.error

    def entries(a: Any, p: int) -> list[tuple[float, int]]:
        run = slice(a.indptr[p], a.indptr[p + 1])
        pairs = zip(a.data[run].tolist(), a.indices[run].tolist(), strict=True)
        return [(value, j) for value, j in pairs if value and term(j) != {}]

    def combine(p: int) -> Polynomial | None:
        if matrix.radius is not None and entries(error, p):
            return None
        return _total([(rational(value), term(j)) for value, j in entries(mid, p)])

    return combine


def _total(terms: Sequence[tuple[Any, Polynomial | None]]) -> Polynomial | None:
    total: Polynomial = {}
    for weight, polynomial in terms:
        if polynomial is None:
            return None
        for monomial, coefficient in polynomial.items():
            total[monomial] = total.get(monomial, 0) + weight * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def _direction(polynomial: Polynomial) -> frozenset[Any]:
    """Return a key that the multiples of a polynomial share."""
    first = polynomial[min(polynomial)]
    ratios = ((monomial, coefficient / first) for monomial, coefficient in polynomial.items())
    return frozenset((monomial, ratio.p, ratio.q) for monomial, ratio in ratios)
