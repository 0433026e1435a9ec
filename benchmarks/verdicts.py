"""Verdicts and bounds on seeded small models, against SCIP.

python -m benchmarks.verdicts [COUNT [FIRST_SEED]] [--global]
"""

import argparse
from collections import Counter

from tests import oracle
from tests.verdicts.sweep import outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=2000)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--global", dest="to_global", action="store_true")
    args = parser.parse_args()
    options = {"to_global": True, "time_limit": 10} if args.to_global else {}
    tally, kinds = Counter(), list(oracle.GENERATORS)
    for seed in range(args.first, args.first + args.count):
        result, faults = outcome(seed, **options)
        verdict = result.exactness.verdict.value
        is_done = result.optimal or result.to_json()["infeasible"]
        is_open = not is_done if args.to_global else verdict == "unknown"
        tally.update([verdict, *["wrong"] * bool(faults), *["undecided"] * is_open])
        tally.update(["unchecked"] * (faults is None) + ["not validated"] * (not result.validated))
        if faults or is_open or result.seconds > 3:
            state = f"{result.status}, {verdict}, gap {result.gap}, {result.seconds:.1f} s"
            print(f"seed {seed} ({kinds[seed % len(kinds)]}): {state}", *(faults or ()), flush=True)
    print(f"{args.count} models:", dict(tally))


if __name__ == "__main__":
    main()
