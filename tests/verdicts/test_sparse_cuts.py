import numpy as np
import pytest

import qcqpc as qc


def test_a_large_sparse_problem_is_tightened_by_the_products_of_neighbours(tmp_path):
    """Over n independent pairs in the unit square, min Σ c x y is 0, and Shor gives −Σ c / 8."""
    n, model, path = 1200, qc.Model(), tmp_path / "proof.json"
    c = np.random.default_rng(0).uniform(1, 2, n)
    x, y = (model.var(name, n, within=qc.box(0, 1)) for name in "xy")
    model.minimize(c @ (x * y))
    result = qc.solve(model, tighten=True, certificate=path)
    assert result.validated
    assert result.bound <= 0
    assert result.relaxation == pytest.approx(0, abs=1e-3)
    assert qc.check(model, path)
