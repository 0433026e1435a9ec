"""Arrays from .npy, .npz and .mat files and from text tables. Nothing is ever unpickled."""

from __future__ import annotations

import io
import math
import warnings
import zipfile
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from qcqpc.data.tables import load_table
from qcqpc.data.text import PathLike, decoding, extension, listed, opened, read_bytes, shown
from qcqpc.qcqp.errors import ModelError

MAX_ARRAY_ENTRIES = 2**27

_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_UNREAD = (".xls", ".xlsx", ".ods", ".h5", ".hdf5", ".json", ".parquet", ".mtx", ".onnx", ".nnet")


def load_array(path: PathLike, key: str | None = None) -> Any:
    """Return a float or complex array, a CSR array, or a list of these for a MATLAB cell array.

    `key` names an array of a .npz or .mat file that holds several, or a column of a table.
    MATLAB and text have only matrices, so one row or column comes back flat, and 1×1 with no axes.
    """
    kind = extension(path)
    if kind in _PICKLES or kind in _UNREAD:
        why = "a pickle can run code" if kind in _PICKLES else "it is not a format for arrays here"
        remedy = "Save the data as .npy, .npz, .mat or .csv."
        raise ModelError(f"`{path}` is not read: {why}.", remedy)
    if kind == ".mat":
        return _load_mat(path, key)
    if kind not in (".npy", ".npz"):
        table = load_table(path, key)
        return _flattened(table) if key is None else table
    if kind == ".npy" and key is not None:
        raise ModelError(f"`{path}` holds one array with no name.", f"Leave out {shown(key)}.")
    with opened(path) as file, decoding(path, f"a {kind} file"):
        return _read_npy(file, path) if kind == ".npy" else _read_npz(file, path, key)


def _read_npy(file: IO[bytes], path: PathLike) -> Any:
    npy = np.lib.format
    is_old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
    _check_size(shape, path)
    _check_type(dtype, path)
    file.seek(0)
    return _as_floats(npy.read_array(file, allow_pickle=False))


def _read_npz(file: IO[bytes], path: PathLike, key: str | None) -> Any:
    with zipfile.ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if key is None and {"format", "shape", "data"} <= set(names):
            _check_size([sum(member.file_size for member in archive.infolist()) // 8], path)
            file.seek(0)
            return _as_csr(sp.load_npz(file), path)
        with archive.open(_chosen(key, names, path) + ".npy") as member:
            return _read_npy(member, path)


def _load_mat(path: PathLike, key: str | None) -> Any:
    import scipy.io

    file = io.BytesIO(read_bytes(path))
    with decoding(path, "a .mat file", "In MATLAB, save it with -v7."), warnings.catch_warnings():
        warnings.simplefilter("error", scipy.io.matlab.MatReadWarning)
        entries = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(file)}
        name = _chosen(key, [name for name in entries if not name.startswith("__")], path)
        shape, kind = entries[name]
        _check_size([max(shape)] if kind == "sparse" else shape, path)
        return _from_matlab(scipy.io.loadmat(file, variable_names=[name])[name], path)


def _from_matlab(value: Any, path: PathLike) -> Any:
    if sp.issparse(value):
        return _as_csr(value, path)
    if value.dtype == object:
        cells = _flattened(value) if value.size > 1 else value.ravel()
        return [_from_matlab(cell, path) for cell in cells]
    _check_type(value.dtype, path)
    return _flattened(_as_floats(value))


def _chosen(key: str | None, names: list[str], path: PathLike) -> str:
    if key is None and len(names) == 1:
        return names[0]
    if key is not None and key in names:
        return key
    if not names:
        raise ModelError(f"`{path}` holds no arrays.")
    fault = "holds several arrays" if key is None else f"has no array {shown(key)}"
    raise ModelError(f"`{path}` {fault}.", f"Name one of {listed(names)}.")


def _check_size(shape: Any, path: PathLike) -> None:
    if (entries := math.prod(int(size) for size in shape)) > MAX_ARRAY_ENTRIES:
        limit = f"the limit is {MAX_ARRAY_ENTRIES:,}"
        raise ModelError(f"An array in `{path}` has {entries:,} entries, but {limit}.")


def _check_type(dtype: np.dtype[Any], path: PathLike) -> None:
    if dtype.kind not in "biufc":
        held = {"O": "pickled objects", "V": "a struct"}.get(dtype.kind, f"values of type {dtype}")
        remedy = "Save each array of numbers under a name of its own."
        raise ModelError(f"An array in `{path}` holds {held}, not numbers.", remedy)


def _as_floats(array: Any) -> Any:
    return array.astype(complex if array.dtype.kind == "c" else float, copy=False)


def _as_csr(matrix: Any, path: PathLike) -> Any:
    _check_size([max(matrix.shape)], path)
    _check_type(matrix.dtype, path)
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # Conversion trusts the indices.
        if np.any(np.diff(matrix.indptr) < 0):  # Which SciPy overlooks if the last one is 0.
            raise ModelError(f"A sparse matrix in `{path}` is damaged.")
    return _as_floats(sp.csr_array(matrix))


def _flattened(array: Any) -> Any:
    return array.squeeze() if array.ndim == 2 else array
