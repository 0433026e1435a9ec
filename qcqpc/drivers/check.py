"""`check`: replay a certificate against the model that it speaks of. No solver is involved."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qcqpc.data.networks import read_network
from qcqpc.data.text import extension, read_text
from qcqpc.drivers import tasks
from qcqpc.drivers.arguments import NETWORKS, check_pair, check_path, refuse_type
from qcqpc.drivers.results import JSON_VERSION
from qcqpc.model.model import Model
from qcqpc.proof.certificate import Certificate, Proof
from qcqpc.proof.task import InvalidStep, Task, require
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.display import Displayed
from qcqpc.qcqp.errors import ModelError, Span

MOST_BYTES = 2**30
_GIVEN = {
    "bound": "a model",
    "safe": "a model",
    "unsat": "a network and a property",
    "robust": "a network",
}


@dataclass(frozen=True, repr=False)
class Check(Displayed):
    accepted: bool
    statement: str  # What is proved, or why the certificate is rejected.

    def __bool__(self) -> bool:
        return self.accepted

    def to_json(self) -> dict[str, Any]:
        return {"version": JSON_VERSION, "accepted": self.accepted, "statement": self.statement}


def check(
    model: Model | str | Path, certificate: str | Path, *, vnnlib: str | Path | None = None
) -> Check:
    """Check a certificate file against a model, or a network file and perhaps a VNN-LIB file."""
    check_path("The certificate", certificate)
    if vnnlib is not None:
        check_pair(model, vnnlib)
    elif not isinstance(model, Model) and extension(str(model)) not in NETWORKS:
        remedy = "Read a model's file with qc.load(path)."
        refuse_type("The subject", model, "a Model or a .onnx or .nnet file", remedy)
    try:
        found = Certificate.from_json(read_text(certificate, MOST_BYTES))
    except ModelError as error:
        raise error.at(Span(str(certificate))) from None
    claim, given = found.claim, "a network and a property" if vnnlib else "a network"
    given = "a model" if isinstance(model, Model) else given
    try:
        kind = str(claim.get("kind"))
        require(
            _GIVEN.get(kind) == given,
            f"it is about {_GIVEN.get(kind, 'something unknown')}, not {given}",
        )
        if isinstance(model, Model):
            return Check(True, (_bound if kind == "bound" else _safe)(model, claim, found.proofs))
        if vnnlib:
            return Check(True, _unsat(model, vnnlib, claim, found.proofs))
        return Check(True, _robust(model, claim, found.proofs))
    except InvalidStep as error:
        return Check(False, f"{str(error)[:1].upper()}{str(error)[1:]}.")


def _bound(model: Model, claim: dict[str, Any], proofs: Sequence[Proof]) -> str:
    qcqp, goal = tasks.lowered(model), claim.get("goal")
    require(goal is None or goal in tasks.goal_labels(qcqp), "the model has no such goal")
    qcqp, goal = tasks.aimed(qcqp, goal)
    (proved,) = _replay(proofs, [tasks.objective_task(qcqp)])
    if claim.get("bound", 0) is None:
        require(proved == math.inf, "its steps do not prove that no point is feasible")
        return "No point is feasible."
    bound, side = float(_numbers(claim, "bound", ())), "at least" if qcqp.sign > 0 else "at most"
    subject = f"left side of `{goal}`" if goal else "objective"
    require(
        proved >= qcqp.sign * bound,
        f"it claims {side} {bound!r}, but proves {float(qcqp.sign * proved)!r}",
    )
    return f"The {subject} is {side} {bound!r} at every feasible point."


def _safe(model: Model, claim: dict[str, Any], proofs: Sequence[Proof]) -> str:
    proved = _replay(proofs, [tasks.property_task(tasks.lowered(model))])
    return f"Every goal holds at every feasible point{_margins(claim, proved, np.zeros(1))}."


def _unsat(
    path: str | Path, vnnlib: str | Path, claim: dict[str, Any], proofs: Sequence[Proof]
) -> str:
    from qcqpc.readers.vnnlib.parser import read_vnnlib

    network, query = read_network(path), read_vnnlib(vnnlib)
    cases = [tasks.case_task(network, query, case) for case in query.cases]
    proved = _replay(proofs, [task for task, _ in cases])
    thresholds = np.concatenate([np.zeros(0), *(thresholds for _, thresholds in cases)])
    return f"unsat: no real input meets the assertions{_margins(claim, proved, thresholds)}."


def _robust(path: str | Path, claim: dict[str, Any], proofs: Sequence[Proof]) -> str:
    network = read_network(path)
    centre = _numbers(claim, "centre", (network.inputs,))
    radius = float(_numbers(claim, "radius", ()))
    label, norm = float(_numbers(claim, "label", ())), claim.get("norm")
    require(
        label in range(network.outputs) and norm in ("2", "inf") and radius >= 0,
        "its claim is malformed",
    )
    is_clipped = claim.get("clip") is not None
    clip = _numbers(claim, "clip", (2,)) if is_clipped else np.array([-np.inf, np.inf])
    task, thresholds = tasks.robustness_task(
        network, centre, int(label), float(str(norm)), radius, clip
    )
    require(_replay(proofs, [task]) >= thresholds, "its steps do not prove every margin positive")
    within = f", with entries in [{clip[0]:g}, {clip[1]:g}]," if is_clipped else ""
    region = f"within ℓ{norm} distance {radius!r} of the claim's centre{within}"
    return f"Every input {region} has class {label:g}."


def _replay(proofs: Sequence[Proof], subjects: Sequence[Task]) -> Floats:
    require(len(proofs) == len(subjects), f"it has {len(proofs)} proofs for {len(subjects)} cases")
    bounds: Iterable[Floats] = map(Proof.replay, proofs, subjects)
    return np.concatenate([np.zeros(0), *bounds])


def _margins(claim: dict[str, Any], proved: Floats, thresholds: Floats) -> str:
    """Require the claimed margins and the thresholds. Return words for any tolerance."""
    tolerance, margins = float(_numbers(claim, "tolerance", ())), claim.get("margins")
    if isinstance(margins, list):  # JSON's null stands for the infinite margin of an empty set.
        margins = [np.finfo(float).max if margin is None else margin for margin in margins]
    claimed = _numbers({"margins": margins}, "margins", proved.shape)
    needed = np.maximum(claimed, thresholds - tolerance)
    for goal in np.flatnonzero(~(proved >= needed))[:1]:
        raise InvalidStep(
            f"goal {goal} needs the margin {needed[goal]:.12g}, but has {proved[goal]:.12g}"
        )
    return f", to within {tolerance:g}" if tolerance else ""


def _numbers(claim: dict[str, Any], key: str, shape: tuple[int, ...]) -> Floats:
    fault = f"its claim has no proper `{key}`"
    try:
        numbers = np.asarray(claim[key], dtype=float)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InvalidStep(fault) from None
    require(numbers.shape == shape and np.isfinite(numbers).all(), fault)
    return numbers
