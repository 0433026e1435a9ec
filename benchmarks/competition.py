"""Verdicts on the VNN-COMP pairs, against the competitions' results.

python -m benchmarks.competition [--time-limit S] [PATTERN]
"""

import argparse
import re
import time
from collections import Counter

import qcqpc as qc
from benchmarks.shared import data_folder, records


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="matched in 'NETWORK PROPERTY'")
    parser.add_argument("--time-limit", type=float, default=60)
    args = parser.parse_args()
    folder, tally, longest = data_folder() / "vnncomp", Counter(), 0
    for row in records(folder / "expected.csv"):
        network, prop = folder / row["onnx"], folder / row["vnnlib"]
        if not re.search(args.pattern, f"{row['onnx']} {row['vnnlib']}"):
            continue
        started = time.monotonic()
        result = qc.verify(network, prop, time_limit=args.time_limit)
        seconds = time.monotonic() - started
        is_decided = result.answer in ("sat", "unsat")
        is_wrong = is_decided and row["verdict"] not in (result.answer, "unknown")
        tally["WRONG" if is_wrong else "decided" if is_decided else "undecided"] += 1
        longest, margin = max(longest, seconds), min(goal.margin for goal in result.goals)
        print(
            f"{network.stem[-22:]:22} {prop.stem[-18:]:18} {row['verdict']:7} {result.answer:7}"
            f" {seconds:5.1f} s {result.stage:15} {result.nodes:6} nodes, margin {margin:.3g}",
            flush=True,
        )
    print(dict(tally), f"longest {longest:.1f} s")


if __name__ == "__main__":
    main()
