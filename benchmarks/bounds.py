"""Bounds on public instances beside their known values, and the growth on banded problems.

python -m benchmarks.bounds [CASE ...]
"""

import math
import resource

import numpy as np

import qcqpc as qc
from benchmarks import instances
from benchmarks.shared import EXAMPLES, data_folder, records, run_named


def _show(name, result, expected, more=""):
    print(
        f"{name:24} {result.bound:<12.8g} expected {expected:<12} validated {result.validated},"
        f" {result.seconds:.2f} s{more}",
        flush=True,
    )


def banded():
    """Whole solves of a banded QCQP at 1,000 and 10,000 variables."""
    rng, seconds = np.random.default_rng(), []
    for n in (1000, 10_000):
        result = qc.solve(instances.banded(rng, n, 5))
        seconds.append(result.seconds)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        _show(f"{n} variables", result, f"{result.relaxation:.8g}", f", peak {peak:.2f} GB")
    print(f"growth: {seconds[1] / seconds[0]:.1f}")


def boxqp():
    """The Shor bound, and the bound with `cut rlt`."""
    folder = data_folder() / "boxqp"
    for row in records(folder / "expected.csv"):
        model = qc.load(EXAMPLES / "box_qp.qc", file=str(folder / f"{row['name']}.in"))
        if row["sdp_computed"]:
            _show(row["name"], qc.solve(model), row["sdp_computed"])
        if row["sdp_rlt_computed"]:
            model.cut(qc.cuts.rlt())
            _show(f"{row['name']} with rlt", qc.solve(model), row["sdp_rlt_computed"])


def maxcut():
    """The Goemans-Williamson bound, and the cut as a share of the best known."""
    for folder in sorted(data_folder().glob("maxcut_*")):
        for row in records(folder / "expected.csv"):
            (path,) = [p for p in folder.iterdir() if row["name"] in (p.name, p.stem)]
            result = qc.solve(qc.load(EXAMPLES / "maxcut.qc", file=str(path)))
            share = result.value / float(row.get("optimum") or row["best_known_cut"])
            _show(row["name"], result, row["sdp_lower"], f", cut {result.value:g} ({share:.2%})")


def lipschitz():
    """The square root of the bound, which LipSDP-Neuron puts at 36.482."""
    weights = qc.load_array(data_folder() / "lipsdp/random_weights.mat")
    result = qc.solve(qc.load(EXAMPLES / "lipschitz.qc", weights=weights))
    print(f"{math.sqrt(result.bound):.4f}, validated {result.validated}, {result.seconds:.2f} s")


if __name__ == "__main__":
    run_named(__doc__, [banded, boxqp, maxcut, lipschitz])
