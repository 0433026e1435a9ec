"""`certify`: for each input of a data set, prove that its label holds nearby, or break it."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from numpy.typing import ArrayLike

from qcqpc.drivers.results import finite
from qcqpc.drivers.robust.cluster import connect, run_on_cluster
from qcqpc.drivers.robust.dataset import Dataset
from qcqpc.drivers.robust.journal import open_journal
from qcqpc.drivers.robust.rows import FAILED, Certification, Row
from qcqpc.drivers.robust.single import Job, Sample, certificate_folder, certificate_path
from qcqpc.drivers.robust.threat import Threat, number_in
from qcqpc.drivers.verifying.verification import Safe
from qcqpc.model.networks import NetworkFunction
from qcqpc.qcqp.errors import ModelError

INPUT_SECONDS = 30.0  # The time limit of each input, unless the user gives one.
MAX_JOBS = 1024
Tally = Callable[[Mapping[Safe, int], int], None]  # Takes the counts so far, and the total.


def certify(
    network: str | Path | NetworkFunction,
    inputs: ArrayLike | Path,
    labels: ArrayLike | Path,
    *,
    radius: float,
    norm: float | str = 2,
    clip: Sequence[float] | None = None,
    rows: str | int | slice | Iterable[int] | None = None,
    time_limit: float = INPUT_SECONDS,
    jobs: int = 1,
    scheduler: str | None = None,
    output: str | Path | None = None,
    certificates: str | Path | None = None,
    progress: Tally | None = None,
) -> Certification:
    """Decide whether each label's score beats every other within `radius` of its input.

    `inputs` and `labels` are arrays or files. Rows stream to the file `output`, and those that it
    holds already are not run again. Ctrl-C returns the rows that were finished.
    """
    started, threat = time.monotonic(), Threat.checked(norm, radius, clip)
    time_limit = number_in("The time limit", time_limit, 0, math.inf)
    _check_workers(jobs, scheduler)
    data = Dataset.read(network, inputs, labels)
    samples = data.samples(rows, threat)
    job = Job(threat, time_limit, certificate_folder(certificates))
    done: dict[int, Row] = {}
    resumed = 0
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(connect(scheduler))
        journal = None
        if output is not None:
            settings = {**threat.to_json(), "time_limit": finite(time_limit)}
            journal = stack.enter_context(open_journal(Path(output), data, settings))
            done = {s.row: journal.rows[s.row] for s in samples if s.row in journal.rows}
            resumed = len(done)
            _check_certificates(done.values(), job.certificates, output)
            journal.mend()
        counts = Counter(row.verdict for row in done.values())
        report = progress or (lambda counts, total: None)
        report(counts, len(samples))
        left = [sample for sample in samples if sample.row not in done]
        results = run_on_cluster(client, data, job, left) if client else _run(data, job, left, jobs)
        for row in stack.enter_context(closing(results)):
            if journal and row.stage != FAILED:  # So that the next run tries it again.
                journal.append(row)
            done[row.index] = row
            counts[row.verdict] += 1
            report(counts, len(samples))
    ordered, seconds = tuple(done[index] for index in sorted(done)), time.monotonic() - started
    return Certification(threat, ordered, len(samples), resumed, data.shape, seconds)


def _run(data: Dataset, job: Job, samples: list[Sample], jobs: int) -> Generator[Row, None, None]:
    if jobs == 1:
        return (job.decide(data.network, sample).filed(job.certificates) for sample in samples)
    from qcqpc.drivers.robust.processes import run_in_processes  # Slow to import.

    return run_in_processes(data.network.path, job, samples, jobs)


def _check_workers(jobs: int, scheduler: str | None) -> None:
    if jobs not in range(1, MAX_JOBS + 1) or isinstance(jobs, float):
        remedy = f"Give a whole number from 1 to {MAX_JOBS}."
        raise ModelError(f"The number of jobs is {jobs!r:.40}.", remedy)
    if jobs > 1 and scheduler is not None:
        fault = "Both a number of jobs and a scheduler are given."
        raise ModelError(fault, "Leave out the jobs: a cluster uses all its workers.")


def _check_certificates(rows: Iterable[Row], folder: Path | None, output: str | Path) -> None:
    for row in rows:
        is_safe = row.verdict is Safe.SAFE
        if folder and is_safe and not certificate_path(folder, row.index).is_file():
            raise ModelError(
                f"Row {row.index} is safe in `{output}`, but has no certificate in `{folder}`.",
                "Give the folder of the earlier run, or name another results file.",
            )
