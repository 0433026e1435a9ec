"""The .nnet format of Reluplex and ACAS Xu: dense layers, with a ReLU after all but the last."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from qcqpc.data.lines import Lines
from qcqpc.data.network import Network
from qcqpc.data.tensors import Tensor, Units
from qcqpc.data.text import PathLike
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.errors import ModelError, Span

_HEADER = 7  # Lines: counts, layer sizes, an unused flag, minima, maxima, means and ranges.


def read_nnet(path: PathLike) -> Network:
    """Return x ↦ range_out · layers((x − mean) / range) + mean_out.

    Inputs are not clipped to the file's minima and maxima, which become `Network.domain`.
    """
    lines = replace(Lines.read(path, ("//",)), separator=",")
    sizes = _sizes(lines)
    inputs = sizes[0]
    lower, upper = lines[3:5].table(inputs, "These lines hold each input's minimum and maximum.")
    remedy = "Means and ranges have a value for each input, and one for all the outputs."
    means, ranges = lines[5:_HEADER].finite_table(inputs + 1, remedy)
    if not ranges[:-1].all():
        raise lines.error(6, "An input has the range 0, by which it cannot be divided.")
    try:
        units, y = _layers(lines[_HEADER:], sizes, means, ranges)
        output = units.forms_of(y)
    except ModelError as error:
        raise error.at(Span(str(path))) from None
    return Network(inputs, tuple(units.layers), output, Path(path), domain=(lower, upper))


def _sizes(lines: Lines) -> list[int]:
    remedy = "A .nnet file starts with its numbers of layers, inputs, outputs and most neurons."
    depth, inputs, outputs, _ = lines.counts(0, 4, remedy)
    if len(lines) < _HEADER:
        raise lines.error(-1, f"The file ends within its header of {_HEADER} lines.")
    sizes = lines.counts(1, depth + 1, "This line gives the size of the input and of each layer.")
    if not depth or 0 in sizes or (sizes[0], sizes[-1]) != (inputs, outputs):
        fault = f"Expected positive sizes from {inputs} inputs to {outputs} outputs."
        raise lines.error(1, fault)
    expected, found = 2 * sum(sizes[1:]), len(lines) - _HEADER
    if found != expected:
        fault = f"These sizes need {expected} lines of weights and biases, but {found} follow."
        raise lines.error(1, fault)
    return sizes


def _layers(lines: Lines, sizes: list[int], means: Floats, ranges: Floats) -> tuple[Units, Tensor]:
    units, start = Units(), 0
    h = units.new(sizes[:1]) + Tensor.constant(Enclosure(-means[:-1]))
    h = h * Enclosure(ranges[:-1]).reciprocal()
    for before, size in pairwise(sizes):
        weights = lines[start : start + size].finite_table(before, "It is a row of weights.")
        bias = lines[start + size : start + 2 * size].finite_table(1, "It is a bias.")
        h = (units.relu(h) if start else h).combined(Enclosure(weights), np.arange(before))
        h = h + Tensor.constant(Enclosure(bias[:, 0]))
        start += 2 * size
    return units, h * Enclosure(ranges[-1:]) + Tensor.constant(Enclosure(means[-1:]))
