"""Count how many badly scaled models keep their value: python -m benchmarks.robustness [COUNT].

By default the solver alone gets rows that are scaled one by one. With --whole, `solve` gets models
as users write them, and its bound, point and verdict count too.
"""

import argparse
from collections import Counter

from tests.solver.distortions import trial
from tests.verdicts import scaling


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--whole", action="store_true")
    arguments = parser.parse_args()
    outcomes = Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        kind, outcome = ("whole", scaling.trial(seed)) if arguments.whole else trial(seed)
        outcomes[outcome] += 1
        if outcome != "right":
            print(f"seed {seed}, {kind}: {outcome}", flush=True)
    print(", ".join(f"{outcomes[name]} {name}" for name in ("right", "undecided", "wrong")))


if __name__ == "__main__":
    main()
