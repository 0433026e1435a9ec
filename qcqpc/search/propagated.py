"""Bounding batches of nodes by linear propagation, and splitting on inputs or on neurons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcqpc.bounding.linear import ascend, first_guess
from qcqpc.proof.cells import Cells
from qcqpc.proof.ledger import Ledger
from qcqpc.proof.propagation import Envelope
from qcqpc.proof.steps import Linear, Propagate
from qcqpc.qcqp.arrays import Floats, Ints
from qcqpc.search.tree import Quest

_CANDIDATES = 4  # Neurons whose split is tried out in each node.


@dataclass(frozen=True)
class Propagated:
    witnesses: dict[int, Floats]  # By clause: the weights, slopes and multipliers in one row.
    worst: int  # The clause that is furthest from its target.
    pulls: Floats  # That clause's coefficient on each entry of v.


class LinearBounder:
    """With `refresh`, each node's neuron ranges are derived anew: that pays after input splits."""

    def __init__(self, ledger: Ledger, quest: Quest, steps: int, refresh: bool) -> None:
        self.ledger, self.quest, self.steps, self.refresh = ledger, quest, steps, refresh
        self.batch = int(np.clip(100_000 // ledger.task.qcqp.width, 4, 512))

    def bound(self, nodes: Ints, notes: Sequence[Propagated | None]) -> list[Propagated | None]:
        ledger, targets = self.ledger, self.quest.targets()
        if self.refresh:
            ledger.apply(Propagate(nodes))
        found: list[Propagated | None] = [None] * len(nodes)
        owners, clauses = np.nonzero(ledger.bounds(nodes) < targets)
        if not len(owners):
            return found
        cells = ledger.cells(nodes)[owners]
        start = first_guess(ledger.task, nodes[owners], clauses, cells)
        rows = _packed(start)
        for row, owner, clause in zip(rows, owners.tolist(), clauses.tolist(), strict=True):
            if (parent := notes[owner]) and clause in parent.witnesses:
                row[:] = parent.witnesses[clause]
        with np.errstate(all="ignore"):
            ascent = ascend(
                ledger.task, cells, _unpacked(start, rows), targets[clauses], self.steps
            )
        ledger.apply(ascent.step)

        still_open = np.flatnonzero(ascent.bounds < targets[clauses])
        self.quest.offer(ascent.points[still_open])
        rows = _packed(ascent.step).astype(np.float32)
        for i in still_open[np.argsort(ascent.bounds[still_open], kind="stable")].tolist():
            owner, clause = owners[i], int(clauses[i])
            note = found[owner] or Propagated({}, clause, ascent.pulls[i].astype(np.float32))
            note.witnesses[clause], found[owner] = rows[i].copy(), note
        return found


def split_inputs(
    ledger: Ledger, nodes: Ints, notes: Sequence[Propagated | None]
) -> tuple[Ints, Floats]:
    """Halve the input that does most to widen the neurons whose chords cost most."""
    net, cells = ledger.task.propagator, ledger.cells(nodes)
    envelope, pulls = Envelope(net, cells), _pulls(cells, notes)
    ends = envelope.ends[0]
    moving = np.flatnonzero(np.any(ends.upper > ends.lower, axis=0))
    if not len(moving):
        return np.zeros_like(nodes), np.zeros(len(nodes))
    columns, widths = net.columns[0][moving], (ends.upper - ends.lower)[:, moving]
    scores = 0.02 * abs(pulls[:, columns]) * widths
    # How far each input's range moves each block, with each ReLU replaced by its chord.
    moves = {0: np.eye(len(net.columns[0]))[moving] * widths[..., None]}
    for block, layer in net.layers.items():
        move = np.zeros((*widths.shape, len(layer.constant)))
        for source, matrix in layer.blocks.items():
            move += (moves[source].reshape(widths.size, -1) @ matrix.T).reshape(move.shape)
        moves[block], sizes = move * envelope.chords[block], abs(move)
        costs = abs(pulls[:, net.columns[block]]) * envelope.heights[block]
        scores += np.einsum("bik,bk->bi", sizes, costs / (sizes.sum(axis=1) + 1e-150))
    whole = (ledger.task.root.upper - ledger.task.root.lower)[columns]
    shares = np.nan_to_num(widths / whole)
    scores = np.where(shares > 1e-12, np.nan_to_num(scores) + 1e-30 * shares, 0)
    chosen = columns[scores.argmax(axis=1)]
    split = cells[np.arange(len(nodes)), chosen]
    return np.where(scores.max(axis=1) > 0, chosen, 0), split.lower / 2 + split.upper / 2


def split_neurons(
    ledger: Ledger, nodes: Ints, notes: Sequence[Propagated | None]
) -> tuple[Ints, Floats]:
    """Try the neurons whose chords cost most, and split the one that helps both children most."""
    net, cells = ledger.task.propagator, ledger.cells(nodes)
    ends, pulls = cells[:, net.neurons], _pulls(cells, notes)[:, net.neurons]
    is_unstable = ends.straddles_zero
    with np.errstate(all="ignore"):
        heights = np.nan_to_num(1 / (1 / ends.upper - 1 / ends.lower))
    costs = np.where(is_unstable, (np.maximum(-pulls, 0.5 * pulls) + 1e-30) * heights, -1)
    candidates = np.argsort(-costs, axis=1)[:, :_CANDIDATES]
    columns, values = np.zeros_like(nodes), np.zeros(len(nodes))
    usable = np.flatnonzero(is_unstable.any(axis=1) & np.array([n is not None for n in notes]))
    if len(usable):
        tried = candidates[usable]
        gains = _trial_floors(
            ledger, cells[usable], [notes[i] for i in usable.tolist()], net.neurons[tried]
        )
        gains[~np.take_along_axis(is_unstable[usable], tried, axis=1)] = -np.inf
        columns[usable] = net.neurons[tried[np.arange(len(usable)), gains.argmax(axis=1)]]
    rest = np.flatnonzero(columns == 0)
    if len(rest):
        columns[rest], values[rest] = split_inputs(
            ledger, nodes[rest], [notes[i] for i in rest.tolist()]
        )
    return columns, values


def _trial_floors(
    ledger: Ledger, cells: Cells, notes: Sequence[Propagated | None], columns: Ints
) -> Floats:
    """Return the mean floor of the two children of each split, with the parent's witnesses."""
    owners = np.repeat(np.arange(len(columns)), 2 * columns.shape[1])
    children, first = cells[owners], 2 * np.arange(columns.size)
    children.upper[first, columns.ravel()] = children.lower[first + 1, columns.ravel()] = 0
    rows = np.array([note.witnesses[note.worst] for note in notes if note], dtype=float)[owners]
    task, none = ledger.task, np.zeros(0)
    template = Linear(owners, owners, np.zeros((0, len(task.linear_terms))), none, none)
    with np.errstate(all="ignore"):
        floors = _unpacked(template, rows).floors(task, Envelope(task.propagator, children))
    return np.asarray(np.maximum(floors, -1e100).reshape(*columns.shape, 2).mean(axis=2))


def _pulls(cells: Cells, notes: Sequence[Propagated | None]) -> Floats:
    return np.array([n.pulls if n else np.ones(cells.lower.shape[1]) for n in notes], dtype=float)


def _packed(step: Linear) -> Floats:
    return np.hstack([step.weights, step.slopes, step.multipliers])


def _unpacked(like: Linear, rows: Floats) -> Linear:
    weights, rest = np.split(rows, [like.weights.shape[1]], axis=1)
    slopes, multipliers = np.split(rest, 2, axis=1)
    return replace(like, weights=weights, slopes=slopes, multipliers=multipliers)
