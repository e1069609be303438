"""Formulas in a model's derivatives, and the points at which they are taken."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _features, _native
from ._arrays import Array, DType
from ._errors import InputError


@dataclass(frozen=True, eq=False)
class Term:
    """A part of a loss: `weight` times the mean square, over the points, of each residual.

    A residual is a formula in the model's inputs and outputs, the points' other columns and the unknowns.
    `d(u, x, y)` in it is a derivative. The points are a dict or a frame of columns, or an array of inputs.
    """

    residuals: str | Sequence[str]
    points: object
    weight: float = 1


def formula_list(formulas: object) -> list[str]:
    listed = [formulas] if isinstance(formulas, str) else formulas
    if not isinstance(listed, Sequence) or not all(isinstance(formula, str) for formula in listed):
        raise InputError(f"the formulas are {formulas!r}; they must be one text or a list of texts")
    return list(listed)


def named_points(
    network: _native.Network, formulas: list[str], points: Any, trained: Sequence[str] = ()
) -> tuple[Array, list[str]]:
    """The columns that the formulas need, and their names. One number stands for a whole column."""
    dtype: DType = np.dtype(np.float64 if network.is_float64() else np.float32)
    header = _features.header_of(points)
    if not header:
        channels, height, width = network.input_shape()
        return _arrays.matrix(
            _arrays.rows(points, (channels, height, width), "the points"), dtype, "the points"
        ), []
    names = network.columns_read(formulas, header, [(name, 0.0) for name in trained])
    columns = [
        _arrays.numeric(values, f"the column {name!r}")
        for name, values in _features.table_columns(points, names)
    ]
    rows = max((len(column) for column in columns if column.ndim > 0), default=1)
    matrix = np.empty((rows, len(names)), dtype)
    for place, (name, column) in enumerate(zip(names, columns, strict=True)):
        role = f"the column {name!r}"
        if column.shape not in ((), (rows,), (rows, 1)):
            raise InputError(f"{role} has the shape {column.shape}, but ({rows},) is needed")
        matrix[:, place] = _arrays.converted(column, dtype, role).reshape(-1)
    return matrix, names


def native_terms(
    network: _native.Network, terms: object, trained: Sequence[str]
) -> list[tuple[list[str], Array, list[str], float]]:
    listed = [terms] if isinstance(terms, Term) else terms
    if not isinstance(listed, Sequence) or not all(isinstance(term, Term) for term in listed):
        raise InputError("give the inputs and the targets, or a list of flatnet.Term")
    result = []
    for term in listed:
        if not isinstance(term.weight, numbers.Real):
            raise InputError(f"a term's weight is {term.weight!r}; it must be a number")
        residuals = formula_list(term.residuals)
        result.append(
            (residuals, *named_points(network, residuals, term.points, trained), float(term.weight))
        )
    return result
