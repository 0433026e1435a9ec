"""VNN-LIB properties: text, then a formula over exact fractions, then the cases of a query."""

from qcqpc.readers.vnnlib.parser import read_vnnlib

__all__ = ["read_vnnlib"]
