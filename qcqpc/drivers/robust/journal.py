"""The results file: JSON Lines, with a header that identifies the run and then a line an input.

Lines are only ever appended, so a kill can damage none but the last.
"""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from qcqpc.data.text import shown
from qcqpc.drivers.robust.dataset import Dataset
from qcqpc.drivers.robust.rows import Row
from qcqpc.drivers.verifying.verification import Safe
from qcqpc.qcqp.errors import ModelError, Span

FORMAT, VERSION = "qcqpc certify", 1
_MOST_HEADER_BYTES = 2**16
_ROW_START = b'{"index": '
_ANOTHER = "Name another results file, or delete this one to start again."


class Journal:
    """Nothing is written until everything in the file has been read and accepted."""

    def __init__(
        self, file: IO[bytes], path: Path, data: Dataset, settings: dict[str, Any]
    ) -> None:
        self._file, self._path, self._data = file, path, data
        self.rows: dict[int, Row] = {}  # Those that were there at the start.
        header = {"format": FORMAT, "version": VERSION, **data.digests(), **settings}
        file.seek(0)
        first = file.readline(_MOST_HEADER_BYTES)
        self._missing = b""  # What a kill kept from being written.
        if _line(header).startswith(first):
            self._missing = _line(header)[len(first) :]
        else:
            self._check_header(first, header)
            self._missing = b"" if first.endswith(b"\n") else b"\n"
        self._end = file.tell()
        for number, line in enumerate(file, start=2):
            self._take(line, number)

    def append(self, row: Row) -> None:
        x = row.counterexample
        line = _line({**row.to_json(), "counterexample": None if x is None else x.tolist()})
        with _blaming(self._path):
            self._file.write(line)
            self._file.flush()
            os.fsync(self._file.fileno())

    def mend(self) -> None:
        """End the file with a whole line."""
        with _blaming(self._path):
            if self._file.seek(0, os.SEEK_END) > self._end:
                self._file.truncate(self._end)
            self._file.write(self._missing)
            self._file.flush()

    def _check_header(self, line: bytes, header: dict[str, Any]) -> None:
        try:
            found = json.loads(line)
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            raise ModelError(
                f"`{self._path}` exists, and is no results file of `certify`.", _ANOTHER
            )
        for key, wanted in header.items():
            if found.get(key) != wanted:
                was, now = (shown(json.dumps(value)) for value in (found.get(key), wanted))
                what = {
                    "network": "another network",
                    "inputs": "other inputs",
                    "labels": "other labels",
                }.get(key, f"the {key.replace('_', ' ')} {was}, not {now}")
                raise ModelError(f"`{self._path}` was written with {what}.", _ANOTHER)

    def _take(self, line: bytes, number: int) -> None:
        is_ended = line.endswith(b"\n")
        if line.strip():
            try:
                row = self._row(json.loads(line))
            except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
                if not is_ended and _ROW_START.startswith(line[: len(_ROW_START)]):
                    return
                fault = "This line is damaged, or repeats a row."
                remedy = "Delete the line, and its input is run again if need be."
                raise ModelError(fault, remedy, Span(str(self._path), number)) from None
            self.rows[row.index] = row
        self._end += len(line)
        self._missing = b"" if is_ended else b"\n"

    def _row(self, fields: dict[str, Any]) -> Row:
        index, margin, x = fields["index"], fields["margin"], fields["counterexample"]
        labels, verdict = self._data.labels, Safe(fields["verdict"])
        is_new = type(index) is int and 0 <= index < len(labels) and index not in self.rows
        if (
            not is_new
            or fields["label"] != labels[index]
            or (x is None) == (verdict is Safe.UNSAFE)
        ):
            raise ValueError
        row = Row(
            index,
            int(labels[index]),
            verdict,
            -math.inf if margin is None else float(margin),
            str(fields["stage"]),
            int(fields["nodes"]),
            float(fields["seconds"]),
            None if x is None else np.array(x, dtype=float).reshape(self._data.network.inputs),
        )
        if not math.isfinite(row.seconds) or not row.stage.isprintable():
            raise ValueError
        return row


@contextmanager
def open_journal(path: Path, data: Dataset, settings: dict[str, Any]) -> Iterator[Journal]:
    with ExitStack() as stack:
        with _blaming(path):
            if path.exists() and not path.is_file():
                raise ModelError(f"`{path}` is not an ordinary file.", "Name a results file.")
            file = path.open("a+b")
            stack.callback(_close, file, path)
            _lock(file, path)
            journal = Journal(file, path, data, settings)
        yield journal


def _close(file: IO[bytes], path: Path) -> None:
    with _blaming(path):  # On a full disk, closing tries the failed write again.
        file.close()


def _lock(file: IO[bytes], path: Path) -> None:
    """Keep a second run out. The system lifts the lock when this process ends, however it ends."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fault = f"Another run is writing to `{path}`."
            raise ModelError(fault, "Wait for it to end, or name another file.") from None


def _line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, allow_nan=False).encode() + b"\n"


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Check that its folder exists, can be written to and has room."
        raise ModelError(f"Cannot write `{path}`: {error.strerror or error}.", remedy) from None
