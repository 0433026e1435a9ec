"""What the picture of a model shows: sampled sets, proved half-spaces, and the goals."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qcqpc.drivers.plane import Plane, aims, in_terms_of, plane_of
from qcqpc.drivers.results import JSON_VERSION, Verdict, finite
from qcqpc.drivers.support import HalfSpace, half_space
from qcqpc.drivers.tasks import goal_labels
from qcqpc.drivers.watch import Watch
from qcqpc.model.constants import real_array
from qcqpc.model.expression import Expr
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.errors import ModelError
from qcqpc.qcqp.problem import QCQP
from qcqpc.search.samples import Sampler

MAX_DIRECTIONS = 1000
_SWEEP = 8  # Directions that are swept by default, where solves are cheap or nothing else is asked.
_CHEAP_SIDE = 120
_MOST_INPUTS = 6  # Past this, a view of two inputs says nothing.


@dataclass(frozen=True, eq=False)
class View:
    """Feasible points in two coordinates, which lie along the last axis."""

    labels: tuple[str, ...]
    samples: Floats  # A list of points, or a grid of them whose cells cover the set.
    touches: Floats  # One for each half-space that is proved to touch.


@dataclass(frozen=True, eq=False)
class Reach:
    inputs: View | None  # Only a network with a few inputs has them.
    outputs: View
    input_count: int  # Zero if the model has no ReLUs.
    half_spaces: tuple[HalfSpace, ...]
    goals: dict[str, Floats]  # By label, (k, c) for the goal k + c·y ≥ 0.
    notes: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        half_spaces = [
            {
                "direction": half.direction.tolist(),
                "bound": finite(half.bound),
                "touches": touches(half),
                "nearest": None if half.touch is None else half.touch.tolist(),
                "verdict": half.verdict,
            }
            for half in self.half_spaces
        ]
        return {
            "version": JSON_VERSION,
            "outputs": self.outputs.labels,
            "half_spaces": half_spaces,
            "goals": list(self.goals),
            "notes": self.notes,
        }


def touches(half: HalfSpace) -> bool:
    """Whether a point that is proved feasible lies on the proved boundary, to within 1e-6."""
    result = half.result
    if not result.optimal or result.value is None:
        return False
    # `optimal` measures against 1, which says little of a model whose values are all tiny.
    return half.verdict is Verdict.EXACT or result.value - half.bound <= 1e-6 * abs(result.value)


def reach(
    qcqp: QCQP,
    watch: Watch,
    outputs: Expr | str | None = None,
    directions: int | ArrayLike | None = None,
    tighten: bool = False,
) -> Reach:
    """Bound two outputs along the objective and the goals, and along further directions."""
    plane, sampler = plane_of(qcqp, outputs), Sampler(qcqp)
    rows, fits = in_terms_of(plane.functions, aims(qcqp))
    labels = goal_labels(qcqp)
    goals = {labels[k]: rows[1 + k] for k in np.flatnonzero(fits[1:])}
    if directions is None:
        is_wanted = not fits.any() or (not goals and qcqp.width <= _CHEAP_SIDE)
        directions = _SWEEP if is_wanted else 0
    grid = sampler.grid()
    points = sampler.scattered(plane.functions) if grid is None else grid
    further = _directions(directions, _seen(plane, points))
    normals = _distinct(np.vstack([rows[fits, 1:], further]))

    halves: list[HalfSpace] = []
    for c in normals:
        if watch.is_over:
            break
        watch.say(f"Direction {len(halves) + 1} of {len(normals)}")
        halves.append(half_space(qcqp, plane.functions, c, tighten, "native"))

    touching = np.reshape(
        [half.result.v for half in halves if half.result.v is not None and touches(half)],
        (-1, qcqp.width),
    )
    inputs = None
    if qcqp.relus and 2 <= len(sampler.free) <= _MOST_INPUTS:
        pair = sampler.free[:2]
        inputs = View(tuple(map(qcqp.variable_label, pair)), points[..., pair], touching[:, pair])
    seen = View(plane.labels, _seen(plane, points), _seen(plane, touching))
    notes = _notes(halves, len(normals), len(labels) - len(goals))
    return Reach(inputs, seen, len(sampler.free) * bool(qcqp.relus), tuple(halves), goals, notes)


def _seen(plane: Plane, points: Floats) -> Floats:
    values = plane.functions.values(points.reshape(-1, points.shape[-1]).T)
    return values.T.reshape(*points.shape[:-1], 2)


def _directions(asked: int | ArrayLike, samples: Floats) -> Floats:
    """Return the given rows, or so many directions at even angles on the page."""
    remedy = f"Give a count from 0 to {MAX_DIRECTIONS}, or as many nonzero rows of two numbers."
    if not isinstance(asked, int | np.integer):
        rows = np.atleast_2d(real_array(asked, "The directions"))
        if rows.shape[1:] != (2,) or len(rows) > MAX_DIRECTIONS or not rows.any(axis=1).all():
            raise ModelError(f"Cannot use these directions, of shape {rows.shape}.", remedy)
        return rows
    if not 0 <= asked <= MAX_DIRECTIONS:
        raise ModelError(f"Cannot sweep {asked} directions.", remedy)
    angles = np.linspace(0, 2 * np.pi, int(asked), endpoint=False)
    rows = np.column_stack([np.cos(angles), np.sin(angles)]).round(12) + 0.0
    widths = np.ptp(samples.reshape(-1, 2), axis=0) if samples.size else np.ones(2)
    return rows * widths.min() / widths if 0 < 4 * widths.min() < widths.max() else rows


def _distinct(normals: Floats) -> Floats:
    units = normals / abs(normals).max(axis=1, keepdims=True)
    first = np.unique(units.round(11) + 0.0, axis=0, return_index=True)[1]
    tidied = [float(f"{x:.13g}") for x in normals[np.sort(first)].ravel()]  # A fit leaves dust.
    return np.reshape(tidied, (-1, 2))


def _notes(halves: list[HalfSpace], wanted: int, hidden_goals: int) -> tuple[str, ...]:
    unproved = sum(half.bound == -math.inf for half in halves)
    notes = {
        "Proved: no point is feasible.": any(half.bound == math.inf for half in halves),
        f"No bound is proved in {unproved} of {wanted} directions.": unproved,
        f"Time ran out after {len(halves)} of {wanted} directions.": len(halves) < wanted,
        f"Goals that are not drawn in this plane: {hidden_goals}.": hidden_goals,
    }
    return tuple(note for note, applies in notes.items() if applies)
