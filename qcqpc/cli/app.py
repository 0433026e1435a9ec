"""The `qcqpc` program: its commands, and what becomes of errors."""

from __future__ import annotations

import io
import sys
from typing import Any

import click

from qcqpc.cli import certify, check, compile, examples, plot, solve, verify
from qcqpc.cli.common import Exit
from qcqpc.qcqp.errors import ModelError


class _Program(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ModelError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(Exit.BAD_INPUT)
        except MemoryError:
            click.echo("error: There is not enough memory for this model.", err=True)
            ctx.exit(Exit.UNDECIDED)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            sys.stdout = io.StringIO()  # Or Python would try the pipe again as it exits.
            ctx.exit(Exit.CLOSED_PIPE)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Program,
    commands=[
        compile.command,
        solve.command,
        verify.command,
        certify.command,
        check.command,
        plot.command,
        examples.command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="qcqpc")
def main() -> None:
    """Compile QCQPs to SDP relaxations, solve them, and prove what they say.

    Exit status: 0 done, safe or accepted; 1 unsafe or rejected; 2 bad input; 3 undecided.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
