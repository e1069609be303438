"""Formulas in a model's derivatives, and the points at which they are taken."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from . import _arrays, _features, _native
from ._arrays import Array, DType
from ._errors import InputError, as_input_errors

_MOST_REMEMBERED = 1024


NativeTerm: TypeAlias = tuple[list[str], _native.Box | Array, list[str], float, bool]
Side: TypeAlias = float | tuple[float, float]


class Box:
    """A region in which flatnet draws the points itself, such as `Box(x=(0, 1), t=0)`.

    A pair is a range, and one number fixes that input. The sides may also be given as a dict. `points` says
    about how many points to draw.
    """

    def __init__(self, sides: Mapping[str, Side] | None = None, /, *, points: int = 0, **named: Side) -> None:
        self.sides = dict(**(sides or {}), **named)
        self.points = _arrays.count(points, "the number of points")
        if not self.sides:
            raise InputError("a box needs a side for each input, as in Box(x=(0, 1), t=0)")
        self._native()

    def __repr__(self) -> str:
        return f"Box({self.sides!r}, points={self.points})"

    def _native(self) -> _native.Box:
        ends = [_arrays.numeric(side, f"the side {name!r}") for name, side in self.sides.items()]
        for name, side in zip(self.sides, ends, strict=True):
            if side.shape not in ((), (2,)):
                raise InputError(f"the side {name!r} must be one number, or a pair of the two ends")
        return _native.Box(
            list(self.sides), [np.broadcast_to(side, 2).tolist() for side in ends], self.points
        )


@dataclass(frozen=True, eq=False)
class Term:
    """A part of a loss: `weight` times the mean square, over the points, of each residual.

    A residual is a formula in the model's inputs and outputs, the points' other columns and the unknowns.
    `d(u, x, y)` in it is a derivative, `at(f, x=formula)` is f at another point, and `mean(f)` is the mean of
    f over the points. The points are a dict or a frame of columns, an array of inputs, or a `Box`.
    """

    residuals: str | Sequence[str]
    points: object
    weight: float = 1
    squared: bool = True
    """If false, the loss has the mean of each residual itself, as for an energy."""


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
        if isinstance(points, Box):
            with as_input_errors():
                values, names = self._network.points_in(formulas, points._native())
            return _arrays.matrix(values.reshape(-1, len(names)), self._dtype, "the points"), names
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

    def terms(self, terms: object) -> list[NativeTerm]:
        listed = [terms] if isinstance(terms, Term) else terms
        if not isinstance(listed, Sequence) or not all(isinstance(term, Term) for term in listed):
            raise InputError("give the inputs and the targets, or a list of flatnet.Term")
        result: list[NativeTerm] = []
        for term in listed:
            if not isinstance(term.weight, numbers.Real):
                raise InputError(f"a term's weight is {term.weight!r}; it must be a number")
            if not isinstance(term.squared, bool | np.bool_):
                raise InputError(f"a term's `squared` is {term.squared!r}; it must be True or False")
            residuals, box = formula_list(term.residuals), term.points
            points, names = (box._native(), []) if isinstance(box, Box) else self.read(residuals, term.points)
            result.append((residuals, points, names, float(term.weight), bool(term.squared)))
        return result


def are_terms(given: object) -> bool:
    listed = given if isinstance(given, list | tuple) else [given]
    return bool(listed) and all(isinstance(each, Term) for each in listed)
