"""Quadratic functions in plain floats, laid out for the inner loops of local search."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from qcqpc.qcqp.arrays import Floats, Ints, Matrix, Sparse
from qcqpc.qcqp.circuit import dense_if_full
from qcqpc.qcqp.enclosure import multiply
from qcqpc.qcqp.quadratics import Quadratics


@dataclass(frozen=True)
class Terms:
    """Term t adds weight[t] f[left[t]] f[right[t]] to function owner[t]. Owners are in order.

    Each product stands twice, once in each order, at half its weight.
    """

    owner: Ints
    left: Ints
    right: Ints
    weight: Floats
    count: int  # Of functions.
    size: int  # Of forms.

    def by_owner(self, values: Floats) -> Floats:
        """Add up the rows of `values`, one for each term, by function."""
        return np.asarray(self._sums[0] @ values)

    def by_left(self, values: Floats) -> Floats:
        return np.asarray(self._sums[1] @ values)

    def slopes(self, f: Floats) -> Sparse:
        """Return the derivatives by the forms, in a matrix that the next call overwrites."""
        self._slopes.data = 2 * self.weight * f[self.right]
        return self._slopes

    def curvature(self, y: Floats) -> Sparse:
        """Return the Hessian of Σ y_p g_p by the forms, likewise."""
        order, matrix = self._curvature
        matrix.data = (2 * self.weight * y[self.owner])[order]
        return matrix

    @cached_property
    def _sums(self) -> tuple[Sparse, Sparse]:
        terms = np.arange(len(self.owner))
        by_owner = _pattern(self.owner, terms, (self.count, len(terms)))[1]
        return by_owner, _pattern(self.left, terms, (self.size, len(terms)))[1]

    @cached_property
    def _slopes(self) -> Sparse:
        return _pattern(self.owner, self.left, (self.count, self.size))[1]

    @cached_property
    def _curvature(self) -> tuple[Ints, Sparse]:
        return _pattern(self.left, self.right, (self.size, self.size))


@dataclass(frozen=True)
class Functions:
    """The midpoints of some `Quadratics`. Points are rows that start with 1."""

    linear: Matrix
    forms: Matrix
    terms: Terms

    @staticmethod
    def of(functions: Quadratics) -> Functions:
        weights = functions.weights.mid
        owner = np.repeat(np.arange(len(functions)), 2 * np.diff(weights.indptr))
        pairs = np.column_stack([functions.left, functions.right])[weights.indices]
        forms, halves = functions.forms.mid, np.repeat(weights.data / 2, 2)
        left, right = pairs.ravel(), pairs[:, ::-1].ravel()
        terms = Terms(owner, left, right, halves, len(functions), forms.shape[0])
        return Functions(dense_if_full(functions.linear.mid), dense_if_full(forms), terms)

    def substituted(self, change: Matrix) -> Functions:
        """Return the functions of u, where v = change @ u."""
        linear, forms = (multiply(a, change) for a in (self.linear, self.forms))
        return replace(self, linear=linear, forms=forms)

    def values(self, points: Floats) -> Floats:
        """Return one row of values for each point."""
        values, terms = self.linear @ points.T, self.terms
        if len(terms.owner):
            f = self.forms @ points.T
            values += terms.by_owner(terms.weight[:, None] * f[terms.left] * f[terms.right])
        return np.asarray(values.T)

    def gradients(self, points: Floats, y: Floats) -> Floats:
        """Return the gradient of Σ_p y[k, p] g_p at each point k."""
        gradients, terms = y @ self.linear, self.terms
        if len(terms.owner):
            f = self.forms @ points.T
            slopes = terms.by_left(2 * terms.weight[:, None] * y.T[terms.owner] * f[terms.right])
            gradients = gradients + slopes.T @ self.forms
        return np.asarray(gradients)

    def jacobian(self, point: Floats) -> Matrix:
        return self.linear + self._times_forms(self.terms.slopes(self.forms @ point))

    def hessian(self, y: Floats) -> Matrix:
        """Return the Hessian of Σ y_p g_p."""
        return multiply(self.forms.T, self._times_forms(self.terms.curvature(y)))

    def _times_forms(self, matrix: Sparse) -> Matrix:
        is_full = isinstance(self.forms, np.ndarray) and 8 * matrix.nnz > math.prod(matrix.shape)
        return (matrix.toarray() if is_full else matrix) @ self.forms


def _pattern(rows: Ints, columns: Ints, shape: tuple[int, int]) -> tuple[Ints, Sparse]:
    """Return a matrix of ones whose repeated entries stay apart, and the order of its entries."""
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(shape[0] + 1))
    return order, sp.csr_array((np.ones(len(rows)), columns[order], starts), shape=shape)
