"""A modelling language and compiler for quadratically constrained quadratic programs."""

from qcqpc.model import cuts
from qcqpc.model.activations import absolute as abs
from qcqpc.model.activations import clip, leaky_relu, maximum, minimum, relu
from qcqpc.model.expression import Expr
from qcqpc.model.functions import (
    concatenate,
    cross,
    diag,
    dot,
    eye,
    flatten,
    kron,
    mean,
    ones,
    outer,
    reshape,
    stack,
    sum,
    sum_squares,
    trace,
    transpose,
    zeros,
)
from qcqpc.model.functions import length as len
from qcqpc.model.model import Model
from qcqpc.model.norms import norm
from qcqpc.model.sets import ball, box, ellipsoid, rotations
from qcqpc.qcqp.errors import ModelError

__all__ = [
    "Expr",
    "Model",
    "ModelError",
    "abs",
    "ball",
    "box",
    "clip",
    "concatenate",
    "cross",
    "cuts",
    "diag",
    "dot",
    "ellipsoid",
    "eye",
    "flatten",
    "kron",
    "leaky_relu",
    "len",
    "maximum",
    "mean",
    "minimum",
    "norm",
    "ones",
    "outer",
    "relu",
    "reshape",
    "rotations",
    "stack",
    "sum",
    "sum_squares",
    "trace",
    "transpose",
    "zeros",
]
