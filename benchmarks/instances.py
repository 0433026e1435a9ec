"""Seeded families of models. Each takes a random generator and its sizes."""

import numpy as np
import scipy.sparse as sp

import qcqpc as qc


def network(rng, widths, region="box", radius=1.0):
    """A dense ReLU network with a linear objective, on a box or a ball."""
    model, centre = qc.Model(), rng.uniform(-0.5, 0.5, widths[0])
    within = (
        qc.box(centre - radius, centre + radius) if region == "box" else qc.ball(centre, radius)
    )
    h = model.var("x", widths[0], within=within)
    for layer, width in enumerate(widths[1:]):
        W = rng.standard_normal((width, len(h))) / np.sqrt(len(h))
        h = qc.relu(W @ h + 0.1 * rng.standard_normal(width), name=f"h{layer}")
    model.minimize(rng.standard_normal(len(h)) @ h)
    return model


def symmetric(rng, n, entries=None):
    """A dense matrix, or a sparse one with about so many entries above the diagonal."""
    if entries is None:
        A = rng.standard_normal((n, n)) / np.sqrt(n)
    else:
        places = rng.integers(n, size=(2, entries))
        A = sp.csr_array((rng.standard_normal(entries), tuple(places)), shape=(n, n))
    return (A + A.T) / 2


def general(rng, n, rows, entries=None):
    """Indefinite rows that hold strictly at one point of a ball."""
    model, inside = qc.Model(), rng.uniform(-0.5, 0.5, n)
    x = model.var("x", n, within=qc.ball(np.zeros(n), np.sqrt(n)))
    for _ in range(rows):
        Q, q = symmetric(rng, n, entries), rng.standard_normal(n)
        q *= 1 if entries is None else rng.random(n) < 2 / n
        model.add(x @ (Q @ x) + q @ x <= inside @ Q @ inside + q @ inside + rng.uniform(0.1, 1))
    Q = symmetric(rng, n, None if entries is None else 5 * n)
    model.minimize(x @ (Q @ x) + rng.standard_normal(n) @ x)
    return model


def box_qp(rng, n):
    model = qc.Model()
    x = model.var("x", n, within=qc.box(0, 1))
    model.minimize(x @ (symmetric(rng, n) @ x) + rng.standard_normal(n) @ x / 2)
    return model


def max_cut(rng, n, edges):
    """A random graph with unit weights."""
    upper = sp.triu(symmetric(rng, n, edges) != 0, 1).astype(float)
    return cut_of(upper + upper.T)


def cut_of(adjacency):
    model = qc.Model()
    s = model.var("s", adjacency.shape[0], within={-1, 1})
    model.maximize((adjacency.sum() - s @ (sp.csr_array(adjacency) @ s)) / 4)
    return model


def banded(rng, n, bandwidth):
    """A banded indefinite objective on a box, with a product of each two neighbours bounded."""
    model = qc.Model()
    x = model.var("x", n, within=qc.box(-1, 1))
    offsets = range(bandwidth + 1)
    Q = sp.diags_array([rng.standard_normal(n - k) for k in offsets], offsets=offsets).tocsr()
    model.add(x[:-1] * x[1:] <= rng.uniform(0.1, 1, n - 1))
    model.minimize(x @ (Q @ x) + rng.standard_normal(n) @ x)
    return model
