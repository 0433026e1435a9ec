"""How values show themselves in a terminal or a notebook.

The views live in `render`, far above the values. It registers them here, so that no import has to
point upwards.
"""

from __future__ import annotations

from functools import singledispatch


@singledispatch
def as_text(value: object) -> str:
    return object.__repr__(value)


@singledispatch
def as_html(value: object) -> str | None:
    return None


class Displayed:
    """A base class. A dataclass that derives from it sets `repr=False`."""

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str | None:
        return as_html(self)
