"""The command line."""

from qcqpc.cli.app import main

__all__ = ["main"]
