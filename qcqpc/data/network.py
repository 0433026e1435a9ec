"""A ReLU network as affine forms, whatever file it came from."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.enclosure import Enclosure, multiply
from qcqpc.qcqp.errors import ModelError


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """With u = (1, x, y_0, y_1, ...), y_k = relu(layers[k] @ u) and the result is output @ u.

    Each form is a sparse enclosure of the real-arithmetic map on the file's own numbers.
    layers[k] is as wide as the part of u before y_k, and `output` as wide as all of u.
    """

    inputs: int
    layers: tuple[Enclosure, ...]
    output: Enclosure
    path: Path
    dtype: type[np.floating] = np.float64  # The precision in which the file takes its input.
    domain: tuple[Floats, Floats] | None = None  # The range of inputs that a .nnet file states.

    def __post_init__(self) -> None:
        for forms in (*self.layers, self.output):
            if not (np.isfinite(forms.mid.data).all() and np.isfinite(forms.error.data).all()):
                raise ModelError(f"The network `{self.path}` has weights that are NaN or infinite.")

    @property
    def outputs(self) -> int:
        return self.output.shape[0]

    def evaluate(self, x: Floats) -> Floats:
        """Return the outputs in float64, for one flat input or for each row of a matrix."""
        x = np.asarray(x, dtype=float)
        if x.ndim not in (1, 2) or x.shape[-1] != self.inputs:
            raise ModelError(f"The network takes {self.inputs} inputs, not the shape {x.shape}.")
        u = np.ones((self.output.shape[1], *x.shape[:-1]))
        u[1 : 1 + self.inputs] = x.T
        for layer in self.layers:
            size, known = layer.shape
            u[known : known + size] = np.maximum(multiply(layer.mid, u[:known]), 0)
        return np.asarray(multiply(self.output.mid, u).T)

    def __repr__(self) -> str:
        widths = [self.inputs, *(layer.shape[0] for layer in self.layers), self.outputs]
        return f"<network {self.path.name}: {'-'.join(map(str, widths))}>"
