"""Reading a problem in the format that its file's extension names."""

from __future__ import annotations

from qcqpc.data.text import PathLike, extension
from qcqpc.model.model import Model
from qcqpc.qcqp.errors import ModelError, Span
from qcqpc.readers.program import to_model
from qcqpc.readers.qplib import read_qplib
from qcqpc.readers.scip import read_with_scip

READERS = {".lp": read_with_scip, ".mps": read_with_scip, ".qplib": read_qplib}


def read_problem(path: PathLike) -> Model:
    """Read a .lp, .mps or .qplib file, which may be compressed as .gz."""
    if extension(path) not in READERS:
        raise ModelError(f"`{path}` is not a .lp, .mps or .qplib file.")
    span = Span(str(path))
    try:
        return to_model(READERS[extension(path)](path), span)
    except ModelError as error:
        raise error.at(span) from None
