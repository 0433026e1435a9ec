"""Whole solves of one model as it is, and in bad units far from the origin with needless parts."""

import numpy as np

import qcqpc as qc
from tests.oracle import definite, symmetric

KINDS = ["ball", "box", "ellipsoid"]


def model_in(seed, scale=1.0, shift=0.0, factor=1.0, padded=False):
    """Return a model in x = shift + scale · u, whose objective is `factor` times that in u."""
    rng, model = np.random.default_rng(seed), qc.Model()
    n, kind = int(rng.integers(2, 5)), KINDS[seed % 3]
    centre, P = scale * shift * rng.uniform(-1, 1, n), definite(rng, n)
    region = {
        "ball": lambda: qc.ball(centre, scale),
        "box": lambda: qc.box(centre - scale, centre + scale),
        "ellipsoid": lambda: qc.ellipsoid(centre, P / scale**2),
    }[kind]
    x = model.var("x", n, within=region())
    u = (x - centre) / scale
    if seed // 3 % 2:
        for _ in range(rng.integers(1, 3)):
            u = qc.relu(
                factor * (rng.standard_normal((4, len(u))) @ u + rng.standard_normal(4) / 2)
            )
            u = u / factor
        objective = rng.standard_normal(4) @ u
    else:
        row = u @ symmetric(rng, n) @ u + rng.standard_normal(n) @ u - 0.5
        model.add([row / factor <= 0] * (1 + padded))
        objective = u @ symmetric(rng, n) @ u + rng.standard_normal(n) @ u
    if padded:
        model.add(x, within=region())
        model.var("unused", 2)
        objective = objective + model.var("fixed", within=qc.box(0.3, 0.3)) - 0.3
    model.minimize(factor * objective)
    return model


def trial(seed):
    """Return "right", "undecided" (the value or its bound is missing or loose) or "wrong"."""
    rng = np.random.default_rng([seed, 1])
    scale, factor = 10 ** rng.uniform(-6, 6, 2)
    shift = 10 ** rng.uniform(0, 6) * (rng.random() < 0.7)
    plain, best = qc.solve(model_in(seed)), qc.solve(model_in(seed), to_global=True, gap=1e-6)
    result = qc.solve(model_in(seed, scale, shift, factor, padded=rng.random() < 0.7))
    slack = 1e-5 * max(1, abs(plain.relaxation))
    verdict, gap = result.exactness.verdict, best.value - plain.relaxation

    def is_off(value, expected):
        return value is None or abs(value / factor - expected) > slack

    if (
        (result.relaxation is not None and is_off(result.relaxation, plain.relaxation))
        or (result.validated and result.bound / factor > best.value + slack)
        or (result.value is not None and result.value / factor < best.bound - slack)
        or (verdict == "exact" and gap > 2 * slack)
        or (verdict == "inexact" and gap < slack / 1000)
    ):
        return "wrong"
    is_solved = result.validated and not is_off(result.bound, plain.relaxation)
    return "right" if is_solved and not is_off(result.relaxation, plain.relaxation) else "undecided"
