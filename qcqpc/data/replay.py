"""Running a network's own file on one input, as a check that owes nothing to our import."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from qcqpc.data.network import Network
from qcqpc.data.text import decoding, extension
from qcqpc.qcqp.arrays import Floats
from qcqpc.qcqp.errors import ModelError

_OLDEST_OPSET = 7  # The oldest that onnxruntime runs.
_FATAL = 4  # Its quietest log level.


def replay(network: Network, x: Floats) -> tuple[Floats, Floats]:
    """Return x rounded to `network.dtype`, and the outputs there. Both are flat float64 arrays.

    An ONNX file runs in onnxruntime, in its own precision. A .nnet file runs in float64.
    """
    used = np.ravel(x).astype(network.dtype).astype(float)
    if len(used) != network.inputs:
        raise ModelError(f"The network takes {network.inputs} inputs, not {len(used)}.")
    if extension(network.path) == ".nnet":
        return used, network.evaluate(used)
    with decoding(network.path, "a network that onnxruntime can run"):
        return used, _runner(network)(used)


@lru_cache(maxsize=4)
def _runner(network: Network) -> Callable[[Floats], Floats]:
    import onnx.version_converter
    import onnxruntime

    from qcqpc.data.onnx.file import inputs_of, load_model, opset_of

    model = load_model(network.path)
    inputs = inputs_of(model.graph)
    if opset_of(model) < _OLDEST_OPSET:
        model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL
    folder = str(network.path.parent.resolve())
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    def run(x: Floats) -> Floats:
        parts = np.split(x, np.cumsum([entry.size for entry in inputs])[:-1])
        pairs = zip(inputs, parts, strict=True)
        feed = {entry.name: part.reshape(entry.shape).astype(entry.dtype) for entry, part in pairs}
        return np.concatenate([np.ravel(y) for y in session.run(None, feed)], dtype=float)

    return run
