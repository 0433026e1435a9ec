"""The walk through an ONNX graph that turns it into a network."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from qcqpc.data.network import Network
from qcqpc.data.onnx import activations, affine, shapes, windows
from qcqpc.data.onnx.file import STANDARD_DOMAINS, inputs_of, load_model, opset_of, to_array
from qcqpc.data.onnx.node import Node
from qcqpc.data.tensors import Units, Value, as_tensor
from qcqpc.data.text import PathLike, reason_of, shown
from qcqpc.qcqp.enclosure import Enclosure
from qcqpc.qcqp.errors import ModelError, Span

MAX_NODES = 20_000

OPERATORS = activations.OPERATORS | affine.OPERATORS | shapes.OPERATORS | windows.OPERATORS
_MONOTONE_ENDINGS = ("Softmax", "LogSoftmax", "Sigmoid", "Tanh")


def read_onnx(path: PathLike) -> Network:
    """Several inputs or outputs stand one after another, each flattened row by row."""
    model = load_model(path)
    try:
        return _network(model, Path(path))
    except ModelError as error:
        raise error.at(Span(str(path))) from None


def _network(model: onnx.ModelProto, path: Path) -> Network:
    graph, units, opset = model.graph, Units(), opset_of(model)
    inputs, nodes = inputs_of(graph), _needed_nodes(graph)
    outputs = [output.name for output in graph.output]
    for node in nodes:
        _check_operator(node, outputs)
    values: dict[str, Value] = {entry.name: units.new(entry.shape) for entry in inputs}
    last_use = {name: at for at, node in enumerate(nodes) for name in node.input}
    last_use |= dict.fromkeys(outputs, len(nodes))
    for tensor in graph.initializer:
        if tensor.name in last_use:
            with _blaming(f"the array {shown(str(tensor.name))}"):
                values[tensor.name] = shapes.to_constant(to_array(tensor, path.parent))
    for at, node in enumerate(nodes):
        with _blaming(_described(node)):
            given = [_value(values, name) if name else None for name in node.input]
            attributes = {a.name: _attribute(a, path.parent) for a in node.attribute}
            count = sum(map(bool, node.output))
            result = OPERATORS[node.op_type](Node(given, attributes, count, opset, units))
        values.update(
            zip(node.output, result if isinstance(result, list) else [result], strict=False)
        )
        for name in node.input:
            if last_use[name] == at:
                values.pop(name, None)
    with _blaming("the output"):
        output = Enclosure.stack([units.forms_of(as_tensor(_value(values, n))) for n in outputs])
    dtype = min((entry.dtype for entry in inputs), key=lambda kind: np.finfo(kind).bits)
    return Network(sum(entry.size for entry in inputs), tuple(units.layers), output, path, dtype)


def _needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes that the outputs depend on. ONNX stores them in order of evaluation."""
    if len(graph.node) > MAX_NODES:
        raise ModelError(
            f"The graph has {len(graph.node):,} nodes, but the limit is {MAX_NODES:,}."
        )
    wanted, nodes = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            wanted.update(name for name in node.input if name)
            nodes.append(node)
    return nodes[::-1]


def _check_operator(node: onnx.NodeProto, outputs: list[str]) -> None:
    if node.domain in STANDARD_DOMAINS and node.op_type in OPERATORS:
        return
    remedy = "Only affine and piecewise linear operators are read; docs/inputs.md lists them."
    if node.op_type in _MONOTONE_ENDINGS and node.input and node.output[0] in outputs:
        remedy = (
            "It ends the network and keeps the order of the scores, so cut it off with "
            f"onnx.utils.extract_model(old_file, new_file, input_names, [{node.input[0]!r}]), "
            "and state the property on the scores."
        )
    raise ModelError(f"The operator of {_described(node)} is not supported.", remedy)


def _described(node: onnx.NodeProto) -> str:
    domain = "" if node.domain in STANDARD_DOMAINS else f"{node.domain}."
    return f"the {shown(f'{domain}{node.op_type}')} node {shown(str(node.name or node.output[0]))}"


@contextmanager
def _blaming(part: str) -> Iterator[None]:
    """Name the part at fault. Shapes and attributes that do not fit surface as any exception."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"Cannot read {part}. {error.fault}", error.remedy) from None
    except Exception as error:
        raise ModelError(f"Cannot read {part}. It is malformed: {reason_of(error)}.") from None


def _value(values: dict[str, Value], name: str) -> Value:
    if name not in values:
        raise ModelError(f"No earlier node or dense array gives it {shown(str(name))}.")
    return values[name]


def _attribute(attribute: onnx.AttributeProto, folder: Path) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return to_array(value, folder)
    return value.decode() if isinstance(value, bytes) else value
