"""A modelling language and compiler for quadratically constrained quadratic programs."""

from qcqpc.data.arrays import load_array
from qcqpc.data.graphs import load_graph as graph
from qcqpc.model import cuts, library
from qcqpc.model.expression import Expr
from qcqpc.model.library import *  # noqa: F403
from qcqpc.model.model import Model
from qcqpc.model.networks import network
from qcqpc.qcqp.errors import ModelError
from qcqpc.syntax.loading import load, parse

__all__ = ["Expr", "Model", "ModelError", "cuts", "graph", "load", "load_array", "network", "parse"]
__all__ += library.__all__
