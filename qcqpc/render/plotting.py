"""`plot`: from a model or a result to a figure."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import ArrayLike

from qcqpc.drivers.results import JSON_VERSION, Result, finite
from qcqpc.drivers.solving.solve import solve
from qcqpc.drivers.tasks import aimed, lowered
from qcqpc.drivers.watch import Reporter, Watch
from qcqpc.model.expression import Expr
from qcqpc.model.model import Model
from qcqpc.qcqp.errors import ModelError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = ("sets", "spectrum", "sparsity", "history")
EXTENSIONS = (".png", ".svg", ".pdf")


class Drawing(NamedTuple):
    figure: Figure
    facts: dict[str, Any]  # What the figure shows, for JSON.


def plot(
    subject: Model | Result,
    path: str | Path | None = None,
    *,
    kind: str | None = None,
    outputs: Expr | str | None = None,
    directions: int | ArrayLike | None = None,
    tighten: bool = False,
    time_limit: float | None = None,
) -> Figure:
    """Return a figure, and write it if there is a path, which ends in .png, .svg or .pdf.

    The kind "sets", the default for a model, shows two `outputs` ("y", "y[0], y[3]" or an
    expression) with a proved half-space for the objective, each goal and each of `directions`
    (a count, or rows). The others are "spectrum", "sparsity" and "history". A result shows its
    history if it has one, and else its spectrum.
    """
    return draw(subject, path, kind, outputs, directions, tighten, time_limit).figure


def draw(
    subject: Model | Result,
    path: str | Path | None,
    kind: str | None,
    outputs: Expr | str | None,
    directions: int | ArrayLike | None,
    tighten: bool,
    time_limit: float | None,
    progress: Reporter | None = None,
) -> Drawing:
    if kind is None:
        is_result = isinstance(subject, Result)
        of_result = "history" if getattr(subject, "history", ()) else "spectrum"
        kind = of_result if is_result else "sets"
    _check(path, kind, outputs is not None or directions is not None)
    from qcqpc.drivers.pictures.reach import reach
    from qcqpc.render.plots import charts, figure, sets

    qcqp = subject.qcqp if isinstance(subject, Result) else lowered(subject)
    if kind == "sets":
        found = reach(qcqp, Watch(time_limit, progress), outputs, directions, tighten)
        drawing = Drawing(sets.sets_figure(found), found.to_json())
    elif kind == "sparsity":
        facts = {"version": JSON_VERSION, "side": qcqp.width}
        drawing = Drawing(charts.sparsity_figure(aimed(qcqp, None)[0]), facts)
    else:
        if not isinstance(subject, Result):
            options: dict[str, Any] = {"time_limit": time_limit, "progress": progress}
            subject = solve(subject, tighten=tighten, to_global=kind == "history", **options)
        drawing = _history(subject) if kind == "history" else _spectrum(subject)
    if path is not None:
        figure.write(drawing.figure, path)
    return Drawing(drawing.figure, {**drawing.facts, "kind": kind})


def _check(path: str | Path | None, kind: str, has_plane: bool) -> None:
    if kind not in KINDS:
        raise ModelError(f"There is no picture `{kind}`.", f"Use one of {', '.join(KINDS)}.")
    if has_plane and kind != "sets":
        raise ModelError(f"A {kind} picture has no outputs or directions.", "Leave them out.")
    if path is not None and Path(str(path)).suffix.lower() not in EXTENSIONS:
        fault = f"The extension of `{path}` names no format for a picture."
        raise ModelError(fault, f"Use one of {', '.join(EXTENSIONS)}.")


def _spectrum(result: Result) -> Drawing:
    from qcqpc.render.plots.charts import spectrum_figure

    if (moments := result.exactness.moments) is None:
        fault = f"There is no G to show: the relaxation's status is `{result.status}`."
        raise ModelError(fault, "Solve the model to see why.")
    return Drawing(spectrum_figure(moments), result.to_json())


def _history(result: Result) -> Drawing:
    from qcqpc.render.plots.charts import history_figure

    if not result.history:
        fault = f"There is no branching run to show; the relaxation's status is `{result.status}`."
        raise ModelError(fault, "Solve a feasible, bounded model with to_global=True.")
    history = [
        {**step._asdict(), "bound": finite(step.bound), "value": finite(step.value)}
        for step in result.history
    ]
    return Drawing(history_figure(result), {**result.to_json(), "history": history})
