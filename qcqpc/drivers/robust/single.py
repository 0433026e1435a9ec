"""Deciding one input. Every way of running a data set ends here."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from qcqpc.data.network import Network
from qcqpc.drivers.robust.rows import MISCLASSIFIED, Row
from qcqpc.drivers.robust.threat import Threat
from qcqpc.drivers.tasks import robustness_task
from qcqpc.drivers.verifying.attempt import Attempt
from qcqpc.drivers.verifying.counterexamples import confirm_centre, confirm_near
from qcqpc.drivers.verifying.verification import Safe
from qcqpc.drivers.watch import Watch
from qcqpc.proof.certificate import Certificate, Proof
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.atomic import write_text
from qcqpc.qcqp.errors import ModelError

log = logging.getLogger("qcqpc")


class Sample(NamedTuple):
    row: int
    centre: Floats  # Flat.
    label: int


class Outcome(NamedTuple):
    row: Row
    certificate: str | None = None  # The file's text.

    def filed(self, folder: Path | None) -> Row:
        """Write any certificate, and only then give up the row for the record."""
        if folder and self.certificate:
            write_text(certificate_path(folder, self.row.index), self.certificate)
        return self.row


@dataclass(frozen=True)
class Job:
    """What is asked of every input."""

    threat: Threat
    time_limit: float
    certificates: Path | None

    def decide(self, network: Network, sample: Sample) -> Outcome:
        try:
            return Trial(network, sample, self).run()
        except (MemoryError, ModelError) as error:  # One input's trouble need not end the run.
            return Outcome(failure(sample, str(error) or "There is not enough memory."))


class Trial:
    """One input at one radius."""

    def __init__(self, network: Network, sample: Sample, job: Job) -> None:
        self.network, self.sample, self.threat = network, sample, job.threat
        self.watch, threat = Watch(job.time_limit), job.threat
        task, thresholds = robustness_task(
            network, sample.centre, sample.label, threat.norm, threat.radius, threat.ends
        )
        self._question = (network, threat, sample.centre, sample.label, task)
        self.confirm = partial(confirm_near, *self._question)
        self._record = job.certificates is not None
        self._attempt = Attempt(task, thresholds, self.confirm, self.watch, record=self._record)

    def run(self, cheaply: bool = False) -> Outcome:
        """Raise KeyboardInterrupt if Ctrl-C cuts it short, since that is no verdict."""
        attempt, (index, centre, label) = self._attempt, self.sample
        if (x := confirm_centre(*self._question)) is not None:
            seconds = self.watch.seconds
            return Outcome(Row(index, label, Safe.UNSAFE, -np.inf, MISCLASSIFIED, 0, seconds, x))
        with _noting_interrupts(self.watch):
            attempt.run_cheap_stages()
            if not cheaply:
                attempt.run_dear_stages()
        if self.watch.interrupted:
            raise KeyboardInterrupt
        x = next(iter(attempt.quest.counterexamples.values()), None)
        verdict = Safe.of(bool(attempt.is_proved.all()), x is not None)
        margin, seconds = float(attempt.margins.min()), self.watch.seconds
        row = Row(index, label, verdict, margin, attempt.stage, attempt.nodes, seconds, x)
        if not self._record or verdict is not Safe.SAFE:
            return Outcome(row)
        claim = {
            "kind": "robust",
            "label": label,
            **self.threat.to_json(),
            "centre": centre.tolist(),
        }
        return Outcome(row, Certificate(claim, [Proof.of(attempt.ledger)]).to_json())


def failure(sample: Sample, reason: str) -> Row:
    log.warning("Row %d failed. %s", sample.row, reason)
    return Row.failed(sample.row, sample.label)


def certificate_path(folder: Path, index: int) -> Path:
    return folder / f"{index}.json"


def certificate_folder(path: str | Path | None) -> Path | None:
    if path is None:
        return None
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        fault = f"Cannot make the folder `{path}`: {error.strerror}."
        raise ModelError(fault, "Name a folder for the certificates.") from None
    return Path(path)


@contextmanager
def _noting_interrupts(watch: Watch) -> Iterator[None]:
    """Mark the watch on Ctrl-C, even if a solver takes the exception for its own time limit."""

    def note(*_: object) -> NoReturn:
        watch.interrupted = True
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, note)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
