"""What the benchmarks on public data have in common."""

import csv
import os
import sys
from pathlib import Path


def data_folder():
    folder = os.environ.get("QCQPC_DATA")
    if not folder or not Path(folder).is_dir():
        sys.exit("Set QCQPC_DATA to the folder of public networks and instances.")
    return Path(folder)


def records(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
