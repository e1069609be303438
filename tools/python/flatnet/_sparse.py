"""SciPy's sparse matrices and arrays as the engine's sparse rows."""

from typing import Any, TypeAlias

import numpy as np

from . import _arrays
from ._arrays import Array, DType, Shape
from ._errors import InputError, as_input_errors
from ._native import SparseRows

Rows: TypeAlias = Array | SparseRows

_ROLE = "the inputs"


def is_scipy(values: object) -> bool:
    return hasattr(values, "tocsr")


def from_arrays(width: int, offsets: Array, columns: Array, values: Array, dtype: DType) -> SparseRows:
    if columns.dtype != np.int32:
        # A column that 32 bits cannot hold must stay outside the rows.
        columns = np.clip(columns, -1, 2**31 - 1)
    with as_input_errors(_ROLE):
        return SparseRows(
            width,
            np.ascontiguousarray(offsets, np.int64),
            np.ascontiguousarray(columns, np.int32),
            _arrays.converted(_arrays.numeric(values, _ROLE), dtype, _ROLE),
        )


def from_scipy(matrix: Any, shape: Shape, dtype: DType) -> SparseRows:
    if len(matrix.shape) != 2:
        raise InputError(f"{_ROLE}: the shape is {matrix.shape}, but sparse rows need two axes")
    _arrays.check_row_shape(matrix.shape[1:], shape, _ROLE)
    rows = matrix.tocsr()
    if len(rows.indptr) != rows.shape[0] + 1:
        raise InputError(f"{_ROLE}: there are {len(rows.indptr)} offsets for {rows.shape[0]} sparse rows")
    # This comes first since it checks the indexes, which SciPy would follow outside the arrays.
    checked = from_arrays(rows.shape[1], rows.indptr, rows.indices, rows.data, dtype)
    if rows.dtype == dtype or rows.has_canonical_format:
        return checked
    # The engine adds repeated entries in the model's type. SciPy adds them in the matrix's own, where
    # True + True is True and small integers wrap around.
    summed = rows.copy()
    summed.sum_duplicates()
    if summed.nnz == rows.nnz:
        return checked
    return from_arrays(summed.shape[1], summed.indptr, summed.indices, summed.data, dtype)


def matrix(rows: Rows, dtype: DType) -> Rows:
    return rows if isinstance(rows, SparseRows) else _arrays.matrix(rows, dtype, _ROLE)


def expanded(rows: Rows, width: int, dtype: DType) -> Array:
    if not isinstance(rows, SparseRows):
        return rows
    dense = np.empty((len(rows), width), dtype)
    rows.expand(dense)
    return dense
