"""Reading a network in the format that its file's extension names."""

from __future__ import annotations

import numpy as np

from qcqpc.data.network import Network
from qcqpc.data.nnet import read_nnet
from qcqpc.data.text import PathLike, extension
from qcqpc.qcqp.errors import ModelError


def read_network(path: PathLike) -> Network:
    """Read a .onnx or .nnet file, which may be compressed as .gz."""
    with np.errstate(all="ignore"):  # `Network` refuses what overflows.
        if extension(path) == ".nnet":
            return read_nnet(path)
        if extension(path) == ".onnx":
            from qcqpc.data.onnx.graph import read_onnx  # The onnx package is slow to import.

            return read_onnx(path)
    remedy = "Export it to ONNX, with torch.onnx.export, tf2onnx or exportONNXNetwork."
    raise ModelError(f"`{path}` is not a .onnx or .nnet file.", remedy)
