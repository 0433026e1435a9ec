"""`solve --global` beside SCIP, to the same gap and under the same time limit.

python -m benchmarks.branching [--time-limit S] [--no-peer] FAMILY [PATTERN]
"""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyscipopt

import qcqpc as qc
from benchmarks.shared import EXAMPLES, data_folder, read_with_scip, records


def networks():
    """One layer of 30 neurons on a ball of 20 inputs. SCIP gets the usual big-M model."""
    for seed in range(10):
        rng = np.random.default_rng(seed)
        W, b = rng.standard_normal((30, 20)) / np.sqrt(20), 0.1 * rng.standard_normal(30)
        c, centre = rng.standard_normal(30), rng.uniform(-0.5, 0.5, 20)
        model = qc.Model()
        model.minimize(c @ qc.relu(W @ model.var("x", 20, within=qc.ball(centre, 1)) + b))
        yield f"seed {seed}", model, None, big_m_model(W, b + W @ centre, c)


def big_m_model(W, b, c):
    scip, total = pyscipopt.Model(), pyscipopt.quicksum
    x = [scip.addVar(lb=-1, ub=1) for _ in W.T]
    scip.addCons(total(v * v for v in x) <= 1)
    for row, bias, weight in zip(W.tolist(), b.tolist(), c.tolist(), strict=True):
        w, reach = total(a * v for a, v in zip(row, x, strict=True)) + bias, np.linalg.norm(row)
        y = scip.addVar(lb=0, ub=max(bias + reach, 0), obj=weight)
        scip.addCons(y >= w)
        if weight < 0:  # The other neurons are convex.
            on = scip.addVar(vtype="B")
            scip.addCons(y <= max(bias + reach, 0) * on)
            scip.addCons(y <= w - min(bias - reach, 0) * (1 - on))
    return scip


def box_qps():
    folder = data_folder() / "boxqp"
    for row in records(folder / "expected.csv"):
        if int(row["name"][4:7]) <= 60:
            model = qc.load(
                EXAMPLES / "box_qp.qc", table=qc.load_array(folder / f"{row['name']}.in")
            )
            yield row["name"], model, float(row["optimum"]), None


def max_cuts():
    folder = data_folder() / "maxcut_biqmac"
    for row in records(folder / "expected.csv"):
        model = qc.load(EXAMPLES / "maxcut.qc", W=qc.graph(folder / row["name"]))
        yield row["name"], model, float(row["optimum"]), None


def files():
    for row in records(data_folder() / "qplib/expected.csv"):
        model = qc.load(data_folder() / "qplib" / f"{row['name']}.qplib")
        yield row["name"], model, float(row["best_known"]), None
    for row in records(data_folder() / "lp_mps_scip/expected.csv"):
        path = data_folder() / "lp_mps_scip" / row["file"]
        try:
            yield row["file"], qc.load(path), float(row["optimum"]), read_with_scip(path)
        except qc.ModelError as error:
            print(f"{row['file']}: refused: {error.fault}")


def run_scip(model, scip, time_limit):
    """Return the seconds that it took, and the gap in our measure."""
    if scip is None:
        with tempfile.TemporaryDirectory() as folder:
            qc.save(qc.compile(model), Path(folder, "model.lp"))
            scip = read_with_scip(Path(folder, "model.lp"))
    scip.hideOutput()
    scip.setParams({"limits/time": time_limit, "limits/gap": 1e-4, "limits/absgap": 1e-4})
    started = time.monotonic()
    scip.optimize()
    value, bound = scip.getPrimalbound(), scip.getDualbound()
    return time.monotonic() - started, abs(value - bound) / max(1, abs(value))


FAMILIES = {"networks": networks, "boxqp": box_qps, "maxcut": max_cuts, "files": files}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("pattern", nargs="?", default="", help="matched in the instance's name")
    parser.add_argument("--time-limit", type=float, default=60)
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    times, ratios = [], []
    for name, model, known, scip in FAMILIES[args.family]():
        if not re.search(args.pattern, name):
            continue
        result = qc.solve(model, to_global=True, time_limit=args.time_limit)
        times.append(result.seconds)
        gap = np.inf if result.gap is None else result.gap
        line = (
            f"{name:14} value {result.value or np.nan:<11.7g} bound {result.bound or np.nan:<11.7g}"
        )
        line += f" gap {gap:7.1e} {result.nodes:5} nodes {result.seconds:6.2f} s"
        if known is not None and result.validated:
            line += " PASSES THE KNOWN VALUE" * (
                result.qcqp.sign * (result.bound - known) > 1e-6 * abs(known)
            )
        if not args.no_peer:
            seconds, gap = run_scip(model, scip, args.time_limit)
            ratios.append(seconds / result.seconds)
            line += f" | SCIP gap {gap:7.1e} {seconds:6.2f} s, ratio {ratios[-1]:.1f}"
        print(line, flush=True)
    print(f"geometric mean: {statistics.geometric_mean(times):.2f} s")
    if ratios:
        print(f"SCIP's time over ours: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
