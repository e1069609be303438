"""The caller's arrays as the engine's matrices."""

import math
import numbers
import operator
import os
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, int, int]

# Python looks for Ctrl-C between parts, so each should take well under a second.
_WORK_IN_PART = 4e9 * (os.cpu_count() or 1)
_VALUES_IN_PART = 1 << 22
# This work takes some tens of microseconds. A smaller call keeps the GIL, and has its array checked in C++.
SMALL_CALL_WORK = 4e6
# Up to this work the checks in Python would still show, so C++ makes them too. Such a call releases the GIL.
PLAIN_CALL_WORK = 1e8


def count(value: SupportsIndex, role: str, least: int = 0) -> int:
    # In a list of places, True and False would be a mask that is misread as 1 and 0.
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not least <= operator.index(value) < 2**64
    ):
        raise InputError(f"{role} is {value!r}; it must be a whole number from {least} up")
    return operator.index(value)


def plain(values: object, role: str) -> Array:
    """Returns the values as an array of any type. An array is not copied."""
    if np.ma.is_masked(values):
        raise InputError(f"{role}: some values are masked; fill them in or remove their rows")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{role}: not an array: {error}") from error


def numeric(values: object, role: str) -> Array:
    """Returns an array of real numbers. Refuses None, text, dates and complex numbers, which NumPy casts."""
    array = plain(values, role)
    if array.dtype.kind == "O":
        for value in array.flat:
            if not isinstance(value, numbers.Real | np.bool_ | Decimal):
                raise InputError(f"{role}: {value!r} is not a number")
        return array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{role}: the type is {array.dtype}, but real numbers are needed")
    return array


def too_large(role: str, dtype: DType) -> InputError:
    return InputError(f"{role}: a value is too large for {dtype}; use a float64 model")


def converted(array: Array, dtype: DType, role: str) -> Array:
    """Returns the array contiguous, aligned and of that type. It is copied only if necessary."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    try:
        with np.errstate(all="ignore", over="raise"):
            return np.array(array, dtype, order="C")
    except FloatingPointError:
        raise too_large(role, dtype) from None


def check_row_shape(given: tuple[int, ...], shape: Shape, role: str) -> None:
    """A row may be flat. An image must have the model's sides in order, so that NHWC is not read as NCHW."""
    size = math.prod(shape)
    sides = [side for side in given if side != 1]
    is_flat = len(sides) <= 1 or shape[1:] == (1, 1)
    if math.prod(given) != size or not (is_flat or sides == [side for side in shape if side != 1]):
        image = "" if shape[1:] == (1, 1) else f", or images of {shape} as channels, height and width"
        raise InputError(f"{role}: a row has the shape {given}, but the model has rows of {size}{image}")


def rows(values: object, shape: Shape, role: str) -> Array:
    """Returns the values as an array whose first axis counts rows of that shape. `matrix` converts it."""
    array = numeric(values, role)
    if array.ndim == 0 or (array.ndim == 1 and math.prod(shape) != 1):
        raise InputError(
            f"{role}: the shape is {array.shape}, but (rows, {math.prod(shape)}) is needed; "
            "a single row is [row]"
        )
    check_row_shape(array.shape[1:], shape, role)
    return array


def sequences(values: object, steps: int, width: int, role: str) -> Array:
    """Like `rows`, for [rows, steps, values]. A row may be flat, but it may not have other axes."""
    array = numeric(values, role)
    row = array.shape[1:]
    is_flat = array.ndim in (1, 2) and math.prod(row) == steps * width
    if not is_flat and (row[:1] != (steps,) or math.prod(row[1:]) != width):
        raise InputError(f"{role}: the shape is {array.shape}, but (rows, {steps}, {width}) is needed")
    return array


def matrix(array: Array, dtype: DType, role: str) -> Array:
    return converted(array, dtype, role).reshape(len(array), math.prod(array.shape[1:]))


def check_same_rows(inputs: int, others: int, role: str) -> None:
    if inputs != others:
        raise InputError(f"the inputs have {inputs} rows, but {role} have {others}")


def parts(total: int, row_work: float, row_values: int) -> Iterator[slice]:
    """Cuts rows into parts that are quick to compute and small to convert."""
    step = max(1, min(int(_WORK_IN_PART / row_work), _VALUES_IN_PART // row_values))
    return (slice(start, min(start + step, total)) for start in range(0, total, step))
