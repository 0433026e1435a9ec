"""`qcqpc check`."""

from __future__ import annotations

from pathlib import Path

import click

from qcqpc.cli import common
from qcqpc.cli.common import FILE
from qcqpc.cli.exits import Exit
from qcqpc.data.text import extension
from qcqpc.drivers.arguments import NETWORKS
from qcqpc.drivers.check import check


@click.command("check")
@click.argument("model", type=FILE)
@click.argument("files", type=FILE, nargs=-1, required=True, metavar="[VNNLIB] CERTIFICATE")
@common.set_option
@common.json_option
def command(model: Path, files: tuple[Path, ...], settings: tuple[str, ...], as_json: bool) -> None:
    """Check a certificate without a solver.

    Give the files and the --set options of the command that wrote it.
    """
    *properties, certificate = files
    is_network = extension(model) in NETWORKS
    if len(properties) > is_network:
        raise click.UsageError(
            "Give a model, or a network and then its property, and one certificate."
        )
    if is_network:
        common.refuse_settings(settings)
    subject = model if is_network else common.read_model(model, settings)
    result = check(subject, certificate, vnnlib=properties[0] if properties else None)
    common.finish(result, as_json, Exit.DONE if result.accepted else Exit.REFUTED)
