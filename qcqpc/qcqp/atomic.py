"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qcqpc.qcqp.errors import ModelError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block ends normally.

    It has the same extension in lower case, for libraries that choose a format by it. A link is
    followed, a replaced file keeps its permissions, and a device or pipe is written directly.
    """
    given = Path(path)
    try:
        if given.exists() and not given.is_file() and not given.is_dir():
            yield given
            return
        target = Path(os.path.realpath(given))
        if target.is_dir():
            raise ModelError(f"Cannot write {path}: it is a folder.", "Name a file.")
        with tempfile.TemporaryDirectory(prefix=".qcqpc-", dir=target.parent) as folder:
            draft = Path(folder, "draft" + given.suffix.lower())
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise ModelError(
            f"Cannot write {path}: {error.strerror or error}.",
            "Check that its folder exists, can be written to and has room.",
        ) from error


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
