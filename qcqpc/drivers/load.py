"""`load`: a model from a file of any format that holds one."""

from __future__ import annotations

from os import PathLike

from qcqpc.data.text import extension
from qcqpc.model.constants import Value
from qcqpc.model.model import Model
from qcqpc.qcqp.errors import ModelError
from qcqpc.readers.problems import EXTENSIONS, read_problem
from qcqpc.syntax import loading


def load(path: str | PathLike[str], /, **params: Value) -> Model:
    """Read a .qc, .lp, .mps or .qplib file. Keywords replace the values of a .qc file's params."""
    if not isinstance(path, str | PathLike) or extension(path) not in EXTENSIONS:
        return loading.load(path, **params)
    if params:
        raise ModelError(
            f"`{path}` has no `param {next(iter(params))}`.", "Only .qc files have any."
        )
    return read_problem(path)
