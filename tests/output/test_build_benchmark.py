import pytest

from benchmarks import build


def test_both_sides_build_the_same_relaxation():
    network = build.network([3, 4, 2])
    ours = build.with_qcqpc(*network)().to_cvxpy().solve("CLARABEL")
    assert build.with_cvxpy(*network)().solve("CLARABEL") == pytest.approx(ours, abs=1e-5)
