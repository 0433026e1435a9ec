"""A network from a file, as a function of a model's expressions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qcqpc.data.network import Network
from qcqpc.data.networks import read_network
from qcqpc.data.text import PathLike
from qcqpc.model.activations import relu
from qcqpc.model.constants import Value, real_array
from qcqpc.model.expression import Expr, joined, lift, operand
from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.errors import ModelError


@dataclass(frozen=True, eq=False)
class NetworkFunction:
    """Call it on a flat input. Its ReLU layers are named `name.layer1`, `name.layer2` and so on."""

    network: Network
    description = "a network"
    remedy = "Apply it to an input, as in f(x)."

    @property
    def inputs(self) -> int:
        return self.network.inputs

    @property
    def outputs(self) -> int:
        return self.network.outputs

    def __call__(self, x: Value, *, name: str = "network") -> Value:
        x = operand(x)
        if x.shape != (self.inputs,):
            raise ModelError(
                f"The network takes an input of shape ({self.inputs},), not {x.shape}.",
                "Check the size, and use `flatten` on an image.",
            )
        if not isinstance(x, Expr) or x.model is None:
            return self.network.evaluate(real_array(x, "The input"))
        x.affine("A network")
        model, first = x.model, x.model.width
        known = [lift(1.0), x]
        for k, layer in enumerate(self.network.layers, start=1):
            known.append(relu(_applied(layer, known), name=f"{name}.layer{k}"))
        output = _applied(self.network.output, known)
        output.neurons = np.arange(first, model.width)
        model.name_result(name, output)
        return output


def network(path: PathLike) -> NetworkFunction:
    """Read a .onnx or .nnet file."""
    return NetworkFunction(read_network(path))


def _applied(forms: Enclosure, known: list[Expr]) -> Expr:
    u = joined(known)
    return Expr(u.model, forms.shape[:1], u.functions.combined(forms))
