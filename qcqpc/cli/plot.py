"""`qcqpc plot`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from qcqpc.cli import common
from qcqpc.cli.common import FILE
from qcqpc.render.plotting import KINDS, draw
from qcqpc.syntax.loading import parse_settings


@click.command("plot")
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, help="A .png, .svg or .pdf file.")
@click.option(
    "--kind", type=click.Choice(KINDS, case_sensitive=False), default="sets", show_default=True
)
@click.option("--outputs", metavar="NAMES", help="An array, or two elements: 'y[0],y[3]'.")
@click.option(
    "--directions", metavar="N", help="Sweep N directions, or give them: '[[1,0],[-1,1]]'."
)
@click.option("--tighten", is_flag=True, help="Add every valid strengthening that pays.")
@click.option("--time-limit", type=float, metavar="S", help="In seconds.")
@common.set_option
@common.json_option
def command(
    model: Path,
    output: Path,
    directions: str | None,
    settings: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Draw the input and output sets, with proved half-spaces and the goals.

    Other kinds are the spectrum of G, the sparsity pattern, and the history of a global solve.
    """
    common.check_outputs([output], [model])
    with common.progress() as progress:
        subject, asked = common.read_model(model, settings), _directions(directions)
        facts = draw(subject, output, directions=asked, progress=progress, **options).facts
    if as_json:
        click.echo(json.dumps({**facts, "output": str(output)}, allow_nan=False))
    else:
        click.echo("\n".join([*facts.get("notes", ()), f"Wrote {output}."]), err=True)


def _directions(text: str | None) -> Any:
    if text is None:
        return None
    try:
        return int(text)
    except ValueError:
        return parse_settings([f"directions={text}"])["directions"]
