"""Time every feature at a small size, a usual size and ten times that, and print a Markdown table.

Each measurement has a process of its own, whose peak memory is shown. Times in Python are those of
a running process, and a command's include its start-up. Commands that import a file also print its
QCQP. "Ratio" is the time in Python over the peer's, and "growth" is large over usual.
"""

import argparse
import multiprocessing
import secrets
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.features import answers, formats
from benchmarks.features.feature import SIZES, time_call, time_command
from benchmarks.shared import print_row

FEATURES = {feature.name: feature for feature in (*formats.FEATURES, *answers.FEATURES)}
COLUMNS = ["Feature", "Size", "Python s", "MB", "Command s", "MB", "Peer", "Peer s", "MB"]
COLUMNS += ["Ratio", "Growth", "Remark"]


def write_inputs(name, size, seed, folder):
    folder.mkdir()
    with chdir(folder):
        FEATURES[name].write(np.random.default_rng(seed), size)


def time_side(name, side, folder, rehearsal):
    return time_call(getattr(FEATURES[name], side), folder, rehearsal)


def in_own_process(function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["qcqpc.api"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def rows(feature, sizes, seed, clock):
    """Yield the cells of one row for each size."""
    seconds = {}

    def cells(cost):
        return [f"{getattr(cost, clock):.3g}", f"{cost.megabytes:.0f}"] if cost else ["", ""]

    with tempfile.TemporaryDirectory() as root:
        for label, size in zip(SIZES, feature.sizes, strict=True):
            folders = Path(root, label), Path(root, SIZES[0])
            if label in (*sizes, SIZES[0]):
                in_own_process(write_inputs, feature.name, size, seed, folders[0])
            if label not in sizes:
                continue
            ours = in_own_process(time_side, feature.name, "ours", *folders)
            command = feature.command and time_command(feature.command, folders[0])
            peer = feature.peer and in_own_process(time_side, feature.name, "peer", *folders)
            seconds[label] = getattr(ours, clock)
            has_grown = label == "large" and "usual" in seconds
            yield [
                feature.name,
                f"{size:,} {feature.unit}",
                *cells(ours),
                *cells(command),
                feature.peer.name if peer else "",
                *cells(peer),
                f"{seconds[label] / getattr(peer, clock):.3g}" if peer else "",
                f"{seconds[label] / seconds['usual']:.1f}×" if has_grown else "",
                ours.remark,
            ]


def options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="FEATURE", help=f"the start of any of: {', '.join(FEATURES)}"
    )
    parser.add_argument("--sizes", default=",".join(SIZES), help="by default %(default)s")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**6), help="to repeat a run"
    )
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    chosen = parser.parse_args()
    for size in set(chosen.sizes.split(",")) - set(SIZES):
        parser.error(f"there is no size {size}")
    for start in chosen.names:
        if not any(name.startswith(start) for name in FEATURES):
            parser.error(f"there is no feature {start}")
    return chosen


def main():
    chosen, failed = options(), []
    clock = "cpu" if chosen.cpu else "wall"
    print(f"Seed {chosen.seed}, {clock} time.\n")
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    for name, feature in FEATURES.items():
        if name.startswith(tuple(chosen.names) or ""):
            try:
                for cells in rows(feature, chosen.sizes.split(","), chosen.seed, clock):
                    print_row(cells)
            except Exception as error:  # Such as a missing extra: the other features can still run.
                failed.append(f"{name} failed: {error!r}")
    sys.exit("\n".join(failed) or None)
