"""Formulas in a model's derivatives, and the points at which they are taken."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _features, _native
from ._arrays import Array, DType
from ._errors import InputError, as_input_errors

_MOST_REMEMBERED = 1024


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


def unknown_list(unknowns: object) -> list[tuple[str, float]]:
    pairs: list[tuple[Any, Any]] = list(unknowns.items()) if isinstance(unknowns, Mapping) else [(None, None)]
    if not all(isinstance(name, str) and isinstance(value, numbers.Real) for name, value in pairs):
        raise InputError(f"the unknowns are {unknowns!r}; they must be a dict of names and numbers")
    return [(str(name), float(value)) for name, value in pairs]


class PointReader:
    """Turns points into the matrices that a network's formulas take."""

    def __init__(self, network: _native.Network, trained: Sequence[str] = ()) -> None:
        self._network = network
        self._is_for_streams = network.has_state_but_no_window()
        self._trained = [(name, 0.0) for name in trained]
        self._dtype: DType = np.dtype(np.float64 if network.is_float64() else np.float32)
        self._columns: dict[object, tuple[list[str], list[object]]] = {}

    def _find_columns(self, formulas: list[str], keys: list[object]) -> tuple[list[str], list[object]]:
        """Returns the names that the formulas read, and their keys. The search is slow, so it is cached."""
        question = (tuple(formulas), tuple(keys))
        if (found := self._columns.get(question)) is None:
            header = [str(key) for key in keys]
            with as_input_errors():
                names = self._network.columns_read(formulas, header, self._trained)
            found = names, [keys[header.index(name)] for name in names]
            if len(self._columns) >= _MOST_REMEMBERED:
                self._columns.clear()
            self._columns[question] = found
        return found

    def read(self, formulas: list[str], points: Any) -> tuple[Array, list[str]]:
        """The columns that the formulas need, and their names. One number stands for a whole column."""
        if self._is_for_streams:
            raise InputError(
                "the model has a state, but a formula takes each point by itself; "
                "model.stream().run takes the rows as steps"
            )
        keys = _features.keys_of(points) if _features.is_table(points) else []
        if not any(isinstance(key, str) for key in keys):
            channels, height, width = self._network.input_shape()
            inputs = _arrays.rows(points, (channels, height, width), "the points")
            return _arrays.matrix(inputs, self._dtype, "the points"), []
        names, keys = self._find_columns(formulas, keys)
        columns = [_arrays.numeric(points[key], f"the column {key!r}") for key in keys]
        rows = max((len(column) for column in columns if column.ndim > 0), default=1)
        matrix = np.empty((rows, len(names)), self._dtype)
        with np.errstate(all="ignore", over="raise"):
            for place, column in enumerate(columns):
                if column.shape not in ((), (rows,), (rows, 1)):
                    raise InputError(
                        f"the column {keys[place]!r} has the shape {column.shape}, not ({rows},)"
                    )
                try:
                    matrix[:, place] = column.reshape(-1)
                except FloatingPointError:
                    raise _arrays.too_large(f"the column {keys[place]!r}", self._dtype) from None
        return matrix, names

    def terms(self, terms: object) -> list[tuple[list[str], Array, list[str], float]]:
        listed = [terms] if isinstance(terms, Term) else terms
        if not isinstance(listed, Sequence) or not all(isinstance(term, Term) for term in listed):
            raise InputError("give the inputs and the targets, or a list of flatnet.Term")
        result = []
        for term in listed:
            if not isinstance(term.weight, numbers.Real):
                raise InputError(f"a term's weight is {term.weight!r}; it must be a number")
            residuals = formula_list(term.residuals)
            result.append((residuals, *self.read(residuals, term.points), float(term.weight)))
        return result
