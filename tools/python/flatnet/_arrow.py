"""Arrow's columns as rows of inputs. Spark keeps a vector as a struct of type, size, indices and values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from . import _arrays, _sparse
from ._arrays import Array
from ._errors import InputError
from ._model import Model
from ._sparse import Rows


def _complete(column: Any, name: str, null: str = "a null") -> Any:
    if column.null_count:
        raise InputError(f"the column {name!r} holds {null}; fill it in or drop the row")
    return column


def _values(column: Any) -> Array:
    values: Array = column.to_numpy(zero_copy_only=False)
    return values


def _lengths(lists: Any) -> Array:
    return _values(lists.value_lengths())


def _elements(lists: Any, name: str) -> Any:
    return _complete(lists.flatten(), name, "an array with a null element")


def _array_rows(column: Any, name: str, model: Model) -> Array:
    """Arrays may be nested, as channels, rows and columns of an image."""
    rows = len(column)
    sides: list[int] = []
    while pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        lengths = _lengths(column)
        shortest, longest = (lengths.min(), lengths.max()) if len(lengths) else (0, 0)
        if shortest != longest:
            raise InputError(
                f"the column {name!r} holds arrays of {shortest} and of {longest} elements, but the model "
                f"takes {model.inputs} inputs in every row"
            )
        sides.append(int(longest))
        column = _elements(column, name)
    _arrays.check_row_shape(tuple(sides), model.input_shape, f"the column {name!r}")
    return _arrays.numeric(_values(column), f"the column {name!r}").reshape(rows, model.inputs)


def _vector_rows(column: Any, name: str, model: Model) -> Rows:
    is_dense = _values(column.field("type")) == 1
    dense, sparse = column.filter(is_dense), column.filter(~is_dense)
    for size in np.unique(np.concatenate([_lengths(dense.field("values")), _values(sparse.field("size"))])):
        if size != model.inputs:
            raise InputError(
                f"the column {name!r} holds a vector of {size}, but the model takes {model.inputs}"
            )
    values = _values(_elements(column.field("values"), name))
    if is_dense.all():
        return _arrays.converted(
            values.reshape(len(column), model.inputs), model.dtype, f"the column {name!r}"
        )
    lengths = _lengths(column.field("values"))
    if not np.array_equal(_lengths(sparse.field("indices")), lengths[~is_dense]):
        raise InputError(f"the column {name!r} holds a sparse vector with more indices than values, or fewer")
    places = np.empty(len(values), np.int32)
    of_dense = np.repeat(is_dense, lengths)
    places[of_dense] = np.arange(len(dense) * model.inputs) % model.inputs
    places[~of_dense] = _values(_elements(sparse.field("indices"), name))
    return _sparse.from_arrays(
        model.inputs, np.concatenate([[0], np.cumsum(lengths)]), places, values, model.dtype
    )


def input_rows(columns: Sequence[tuple[str, Any]], model: Model) -> Rows:
    """Returns a model's inputs from one column of arrays or vectors, or from a column for each feature."""
    name, first = columns[0]
    if not pa.types.is_nested(first.type):
        for own_name, column in () if model.labels.readings else columns:
            _complete(column, own_name)
        return model._encoder.encode(columns)
    if pa.types.is_struct(first.type):
        return _vector_rows(_complete(first, name), name, model)
    return _arrays.converted(
        _array_rows(_complete(first, name), name, model), model.dtype, f"the column {name!r}"
    )


def output_lists(outputs: Array) -> Any:
    offsets = np.arange(len(outputs) + 1, dtype=np.int32) * outputs.shape[1]
    return pa.ListArray.from_arrays(offsets, outputs.reshape(-1))
