"""Saving a compiled model, as a document for people or as data for other tools."""

from __future__ import annotations

import json
from pathlib import Path

from qcqpc.drivers.arguments import check_path, refuse_type
from qcqpc.drivers.solving.compile import Compiled
from qcqpc.qcqp.atomic import write_text
from qcqpc.qcqp.errors import ModelError
from qcqpc.render.results import PARTS, compiled_text

_DOCUMENTS = (".txt", ".tex", ".html")


def save(compiled: Compiled, path: str | Path, part: str | None = None) -> None:
    """Write a compiled model, or one part of it, in the format of the path's extension."""
    from qcqpc.render.latex import document
    from qcqpc.writers.dispatch import EXTENSIONS, write

    if not isinstance(compiled, Compiled):
        remedy = "Write qc.save(qc.compile(model), path)."
        refuse_type("What is saved", compiled, "a compiled model", remedy)
    check_path("The second argument", path)
    extension = Path(path).suffix.lower()
    if part not in (None, *PARTS):
        raise ModelError(f"There is no part `{part}`.", f"Use one of {', '.join(PARTS)}.")
    if extension == ".txt":
        write_text(path, compiled_text(compiled, (part,) if part else PARTS) + "\n")
    elif extension == ".tex":
        write_text(path, document(compiled.qcqp))
    elif extension == ".html":
        from qcqpc.render.page import page

        write_text(path, page(compiled))
    elif extension == ".json" and part == "report":
        write_text(path, json.dumps(compiled.to_json(), allow_nan=False) + "\n")
    elif extension in EXTENSIONS:
        write(compiled.qcqp, path, part)
    else:
        fault = f"The extension of `{path}` names no format that can be written."
        raise ModelError(fault, f"Use one of {', '.join([*EXTENSIONS, *_DOCUMENTS])}.")
