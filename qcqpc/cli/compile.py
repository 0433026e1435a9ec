"""`qcqpc compile`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from qcqpc.cli import common
from qcqpc.cli.common import FILE
from qcqpc.drivers.solving.compile import compile
from qcqpc.render.results import PARTS, compiled_text
from qcqpc.saving import save


@click.command("compile")
@click.argument("model", type=FILE)
@click.option("--emit", type=click.Choice(PARTS, case_sensitive=False), help="Only this part.")
@click.option("-o", "--output", type=FILE, help="Write a file, in the format of its extension.")
@click.option("--solve/--no-solve", default=None, help="Whether to settle the report by solving.")
@common.goal_option
@common.set_option
@common.json_option
def command(
    model: Path,
    emit: str | None,
    output: Path | None,
    solve: bool | None,
    goal: str | None,
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show a model's QCQP, SDP relaxation, dual and exactness report.

    MODEL is a .qc, .lp, .mps or .qplib file.
    """
    common.check_outputs([output], [model])
    with common.progress() as progress:
        compiled = compile(
            common.read_model(model, settings), goal=goal, solve=solve, progress=progress
        )
        if output:
            save(compiled, output, emit)
            text = f"Wrote {output}."
        else:
            text = "" if as_json else compiled_text(compiled, (emit,) if emit else PARTS)
        if as_json:
            text = json.dumps(compiled.to_json(), allow_nan=False)
    click.echo(text, err=bool(output) and not as_json)
