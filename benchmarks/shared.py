"""What the benchmarks have in common."""

import argparse
import csv
import os
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def data_folder():
    folder = os.environ.get("QCQPC_DATA")
    if not folder or not Path(folder).is_dir():
        sys.exit("Set QCQPC_DATA to the folder of public networks and instances.")
    return Path(folder)


def records(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def print_row(cells):
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def read_with_scip(path):
    import pyscipopt

    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.readProblem(str(path))
    return scip


def run_named(description, cases):
    """Run the functions that the command line names, or all of them."""
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(by_name))
    for name in parser.parse_args().cases or by_name:
        if name not in by_name:
            parser.error(f"there is no case {name}")
        print(f"# {name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
