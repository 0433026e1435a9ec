"""Reading a problem in the format that its file's extension names."""

from __future__ import annotations

from qcqpc.data.text import PathLike, extension
from qcqpc.model.model import Model
from qcqpc.qcqp.errors import ModelError, Span

EXTENSIONS = (".lp", ".mps", ".qplib")


def read_problem(path: PathLike) -> Model:
    """Read a .lp, .mps or .qplib file, which may be compressed as .gz."""
    # Here, so that loading a .qc file does not wait for them.
    from qcqpc.readers.program import to_model
    from qcqpc.readers.qplib import read_qplib
    from qcqpc.readers.scip import read_with_scip

    if extension(path) not in EXTENSIONS:
        raise ModelError(f"`{path}` is not a .lp, .mps or .qplib file.")
    read = read_qplib if extension(path) == ".qplib" else read_with_scip
    span = Span(str(path))
    try:
        return to_model(read(path), span)
    except ModelError as error:
        raise error.at(span) from None
