"""Tables of numbers as lines of text."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

_CHUNK = 100_000  # Lines held as text at one time.


def lines(template: str, *columns: ArrayLike) -> Iterator[str]:
    """Fill a %-template from each row of the columns. `%r` writes a float without loss."""
    arrays = np.broadcast_arrays(*(np.atleast_1d(column) for column in columns))
    for start in range(0, len(arrays[0]), _CHUNK):
        chunk = [array[start : start + _CHUNK].tolist() for array in arrays]
        yield template * len(chunk[0]) % tuple(chain.from_iterable(zip(*chunk, strict=True)))
