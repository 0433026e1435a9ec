"""Centre and scale the variables, and guess multipliers that make the slack matrix definite.

An interior-point method does not depend on the units, apart from rounding and from where it
starts. Both are best when the centre of the relaxation is near G = I.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcqpc.conic.solution import Solution
from qcqpc.qcqp.arrays import Bools, Floats, Ints
from qcqpc.qcqp.structure import Relu
from qcqpc.relax.balancing import balance
from qcqpc.relax.bowls import Bowls
from qcqpc.relax.parallel import probes
from qcqpc.relax.table import Table
from qcqpc.relax.triplets import Triplets, marked

_GAIN = 1.0  # The spectral norm of a layer's weights, in scaled variables.


@dataclass(frozen=True)
class Frame:
    """x = centre + scale · u. Entry 0 of each belongs to the constant."""

    centre: Floats
    scale: Floats
    guess: Floats  # Multipliers whose Lagrangian is about ‖u‖²; 0 for a row with no part in it.
    is_bounded: bool  # Whether those rows bound every variable that appears in a product.

    @staticmethod
    def of(table: Table, bowls: Bowls, relus: Sequence[Relu]) -> Frame:
        centre, scale, guess = np.zeros(table.width), np.zeros(table.width), np.zeros(table.count)
        columns = bowls.column[bowls.tightest]
        centre[columns], scale[columns] = (
            bowls.centre[bowls.tightest],
            bowls.spreads[bowls.tightest],
        )
        rows = bowls.owner
        guess[rows] = bowls.sign[rows] * bowls.sizes[rows] / abs(bowls.depth[rows])
        is_neuron = np.zeros(table.width, dtype=bool)
        for relu in relus:
            is_neuron[relu.columns] = True
        is_open = table.used & (scale == 0) & ~is_neuron
        is_bounded = not (is_open & table.curved).any()

        frame = Frame(centre, scale, guess, is_bounded)
        if relus and not is_bounded:
            inputs = table.without(table.owning(table.touching(is_neuron)))
            balance(inputs, centre, scale, is_open & table.curved)
        for layer in _layers(table, relus):
            frame._place(table, *layer)
        if (is_open := table.used & (scale == 0)).any():
            balance(table, centre, scale, is_open)
        return frame

    def around(self, gram: Floats) -> Frame:
        """Return the frame that fits G = gram @ gram.T, given in this frame's variables."""
        gram = gram / np.linalg.norm(gram[0])
        mean = gram @ gram[0]
        spread = np.linalg.norm(gram - np.outer(mean, gram[0]), axis=1)
        scale = self.scale * (spread + 1e-3 * (1 + abs(mean)))
        return Frame(self.centre + self.scale * mean, scale, np.zeros_like(self.guess), False)

    def apply(self, table: Table, bowls: Bowls) -> Table:
        """Substitute, and write each bowl about the centre as plain squares, which cost least."""
        is_centred = bowls.sizes > 0
        is_centred[bowls.owner[bowls.centre != self.centre[bowls.column]]] = False
        scaled = table.terms(~is_centred[table.owner]).substituted(self.centre, self.scale)
        constants = np.where(is_centred, -bowls.sign * bowls.depth, scaled.constants)
        chosen = is_centred[bowls.owner]
        owner, column = bowls.owner[chosen], bowls.column[chosen]
        weights = bowls.sign[owner] * bowls.curvature[chosen] * self.scale[column] ** 2
        return replace(scaled, constants=constants).with_monomials(owner, column, column, weights)

    def undo(self, solution: Solution) -> Solution:
        if (gram := solution.gram) is None:
            return solution
        moved = self.scale[:, None] * gram + self.centre[:, None] * gram[0]
        moved[0] = gram[0]
        return replace(solution, gram=moved)

    def _place(self, table: Table, columns: Ints, nonneg: Ints, above: Ints, product: Ints) -> None:
        """Frame the neurons y = relu(w) of one layer, whose inputs are framed.

        With the spread σ, the multipliers are λ = 1/σ², η = 1/y and ν = 1/(y − w), at the y with
        y (y − w) = σ². There the gradient of the Lagrangian vanishes.
        """
        in_layer = marked(columns, table.width)
        slopes = table.forms @ in_layer.astype(float)
        second = table.combine(slopes)[product]
        slopes[0] = 1.0
        first = -table.combine(slopes)
        w = table.values(self.centre * ~in_layer)[above] / first[above]

        term = table.owner.searchsorted(above)
        inputs = table.forms.take(table.right[term])
        inputs = inputs.holding(inputs.values * (self.scale * ~in_layer)[inputs.columns])
        norms = inputs.norms()
        gain = _spectral_norm(inputs.holding(inputs.values / (norms + 1e-300)[inputs.rows]))
        spread = norms * abs(table.weights[term] / first[above]) * gain / _GAIN
        spread = np.maximum(spread, 1e-7 * abs(w) + 1e-100)
        larger = abs(w) / 2 + np.hypot(w / 2, spread)
        smaller = spread**2 / larger
        y, slack = np.where(w > 0, larger, smaller), np.where(w > 0, smaller, larger)

        self.guess[product] = 1 / (second * spread**2)
        self.guess[nonneg], self.guess[above] = 1 / (first[nonneg] * y), 1 / (first[above] * slack)
        is_tighter = (self.scale[columns] == 0) | (spread < self.scale[columns])
        self.centre[columns[is_tighter]] = y[is_tighter]
        self.scale[columns[is_tighter]] = spread[is_tighter]


def _layers(table: Table, relus: Sequence[Relu]) -> list[Ints]:
    """Return the columns and the three rows of the neurons still in the table, layer by layer."""
    if not relus:
        return []
    depth = np.zeros(table.width, dtype=np.intp)
    for relu in relus:
        depth[relu.columns] = 1 + depth[relu.pre.mid.indices].max(initial=0)
    neurons = np.hstack([[r.columns, r.nonneg, r.above, r.complementary] for r in relus])
    neurons = neurons.astype(np.intp)
    neurons[1:] += 1
    present: Bools = marked(table.owner, table.count)[neurons[1:]].all(axis=0)
    level = depth[neurons[0]] * (present & table.curved[neurons[0]])
    return [neurons[:, level == k] for k in sorted(set(level.tolist()) - {0})]


def _spectral_norm(matrix: Triplets) -> float:
    """Estimate the norm of a matrix with unit rows, a little from above."""
    vector, growth = probes(matrix.shape[0])[0], 1.0
    for _ in range(min(matrix.shape[0], 6)):
        vector = matrix @ matrix.transposed_times(vector / (np.sqrt(vector @ vector) + 1e-300))
        growth = np.sqrt(vector @ vector)
    return 1.1 * max(float(growth), 1.0) ** 0.5
