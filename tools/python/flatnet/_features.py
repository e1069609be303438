"""Data frames and dicts as the engine's tables."""

import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _native
from ._arrays import Array
from ._errors import InputError, TableWarning, as_input_errors


class _NotGiven(tuple[str, ...]):
    """The default of a field of `Labels`. It is empty, but `Model.with_labels` can tell it from `()`."""


_NOT_GIVEN = _NotGiven()


@dataclass(frozen=True)
class Labels:
    """The names that go with a model's numbers. Each is empty or complete."""

    inputs: Sequence[str] = _NOT_GIVEN
    """One for each input, or for each value of a sequence's step."""
    targets: Sequence[str] = _NOT_GIVEN
    """One for each output, or for each of a step's, or the one column that holds the class."""
    classes: Sequence[str] = _NOT_GIVEN
    """One for each output, or two for a single output."""
    categories: Sequence[str] = _NOT_GIVEN
    """For each input, the text in its column for which it is 1; empty if it takes a number."""
    columns: Sequence[str] = _NOT_GIVEN
    """The header of the table that it learnt from, or "column 1" and so on if that had none."""
    readings: Sequence[str] = _NOT_GIVEN
    """For each input, as JSON, how it is made of a cell and what fills a gap."""


def updated_labels(old: Labels, changes: Labels, target_counts: Sequence[int]) -> Labels:
    """Returns `old` with those fields replaced that were given to `changes`."""
    given = {field: names for field, names in vars(changes).items() if not isinstance(names, _NotGiven)}
    if any(isinstance(names, str | Set | Mapping) for names in given.values()):
        raise InputError("each field of Labels is a list of names in order, not one text, a set or a dict")
    new = replace(old, **{field: tuple(map(str, names)) for field, names in given.items()})
    # A classifier has one target column, and any other model has one for each output of a row or a step.
    if "targets" not in given and len(new.targets) not in ((1,) if new.classes else target_counts):
        new = replace(new, targets=())
    # The names of a step take the place of all that was known of a window's columns.
    if 0 < len(new.inputs) < len(old.inputs):
        new = replace(new, **{field: () for field in ("categories", "readings") if field not in given})
    if "columns" in given:
        return new
    # A file without a header is read as if `columns` were its header, so that must have the new names.
    renamed: dict[str, str] = {}
    for before, after in ((old.targets, new.targets), (old.inputs, new.inputs)):
        if len(before) == len(after):
            renamed.update(zip(before, after, strict=True))
    return replace(new, columns=tuple(renamed.get(name, name) for name in old.columns))


class Feature(NamedTuple):
    """What a model makes of one column."""

    name: str
    inputs: int
    is_number: bool


def are_names(names: Sequence[str]) -> bool:
    """Whether these are real names. A model that learnt from a table without a header has only positions."""
    return not _native.are_positions(names)


def find_columns(names: Sequence[str], header: Sequence[str]) -> list[int]:
    with as_input_errors():
        return _native.find_columns(names, header)


def is_table(values: object) -> bool:
    # One of SciPy's sparse matrices is a dict.
    return (isinstance(values, Mapping) or hasattr(values, "columns")) and not hasattr(values, "tocsr")


def are_tables(values: object) -> bool:
    """Whether this is a list with a table for each stream or window."""
    return isinstance(values, list | tuple) and any(map(is_table, values))


def keys_of(table: Any) -> list[object]:
    keys = table if isinstance(table, Mapping) else getattr(table, "column_names", table.columns)
    # Arrow makes such a column of pandas' index.
    return [key for key in keys if key != "__index_level_0__"]


def header_of(values: object) -> list[str]:
    """Returns the column names. An array has none, nor has a table whose columns are only numbered."""
    keys = keys_of(values) if is_table(values) else []
    return [str(key) for key in keys] if any(isinstance(key, str) for key in keys) else []


def table_columns(table: Any, names: Sequence[str] = ()) -> list[tuple[str, object]]:
    """Returns the named columns of a data frame or a dict, or all its columns if either side has no names."""
    keys = keys_of(table)
    header = [str(key) for key in keys]
    # pandas numbers columns by default, and a model may have learnt those numbers as names.
    has_header = any(isinstance(key, str) for key in keys) or set(names) <= set(header)
    places = find_columns(names, header) if has_header and are_names(names) else range(len(keys))
    return [(header[at], table[keys[at]]) for at in places]


def table_values(table: object, names: Sequence[str], role: str) -> Array:
    """Returns those columns side by side, as they are."""
    if not is_table(table):
        raise InputError(f"{role}: a list must hold only tables, or none")
    return np.stack([_arrays.plain(values, role) for _, values in table_columns(table, names)], axis=1)


def _text(value: object) -> str:
    """Returns a cell as text. A missing value is empty, and a time span is its number of seconds."""
    if isinstance(value, str | bytes):
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    text = str(value.total_seconds() if isinstance(value, timedelta) else value)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text


def _add_as_texts(table: _native.Table, name: str, values: Array, zone: str = "") -> None:
    distinct, inverse = np.unique(values, return_inverse=True)
    table.add_texts(name, [text and text + zone for text in map(_text, distinct)], inverse.astype(np.int32))


def _exact_values(column: Any, role: str) -> Array:
    """Returns a column as an array. NumPy alone would round 64-bit codes to floats if they have a gap."""
    # A pandas Series is slow to say that it lacks an attribute, and NumPy asks for several.
    is_series = hasattr(type(column), "iloc") and column.ndim == 1
    if hasattr(column, "to_pylist"):
        values: Array = column.to_numpy(zero_copy_only=False)
    else:
        values = _arrays.plain(np.asarray(column.array) if is_series else column, role)
    if values.dtype == np.float64 and not isinstance(column, np.ndarray) and (abs(values) >= 2**53).any():
        cells = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
        if any(isinstance(cell, int | np.integer) for cell in cells):
            return np.array(cells, object)
    return values


def _add_column(table: _native.Table, name: str, column: Any, as_written: bool) -> None:
    role = f"the column {name!r}"
    declared = column.dtype if hasattr(column, "dtype") else getattr(column, "type", None)
    declared = getattr(declared, "pyarrow_dtype", declared)
    is_category = type(declared).__name__ in ("CategoricalDtype", "Categorical", "Enum", "DictionaryType")
    # On its way to NumPy, an Arrow dictionary would lose its nulls.
    if is_category and hasattr(column, "to_pylist"):
        column = column.cast(column.type.value_type)
    values = _exact_values(column, role)
    if values.ndim != 1:
        raise InputError(f"{role} has the shape {values.shape}, but must be one column")
    kind = values.dtype.kind
    if kind == "m":
        table.add_numbers(name, values / np.timedelta64(1, "s"))
    elif kind == "f" or (
        kind in "iu" and values.min(initial=0) >= -(2**53) and values.max(initial=0) <= 2**53
    ):
        # A file has 0.1 where float32 has 0.10000000149.
        digits = values.astype(str) if as_written and kind == "f" and values.itemsize < 8 else values
        table.add_numbers(name, np.ascontiguousarray(digits, np.float64))
    elif kind in "OUT":
        cells = column if isinstance(column, list | tuple) else values.tolist()
        places: dict[str, int] = {}
        found = [
            places.setdefault(cell if isinstance(cell, str) else _text(cell), len(places)) for cell in cells
        ]
        table.add_texts(name, list(places), np.array(found, np.int32))
    else:
        # Arrow and polars give NumPy their times in UTC, and leave the zone behind.
        has_zone = getattr(declared, "tz", None) or getattr(declared, "time_zone", None)
        _add_as_texts(table, name, values, "Z" if has_zone else "")
    if is_category or kind in "OSUT":
        table.declare(is_category)


def native_table(columns: Iterable[tuple[str, object]]) -> _native.Table:
    table = _native.Table()
    with as_input_errors():
        for name, column in columns:
            _add_column(table, name, column, as_written=True)
    return table


class Encoder:
    """Turns columns into a model's inputs, and labels into its class numbers."""

    def __init__(self, network: _native.Network) -> None:
        self._native = _native.TableEncoder(network)
        self.features = [Feature(*fields) for fields in _native.features(network)]
        names = [feature.name for feature in self.features]
        self.names = names if any(names) and are_names(names) else []

    def check_count(self, columns: int) -> None:
        if columns != len(self.features):
            raise InputError(f"the model takes {len(self.features)} columns, but {columns} were given")

    def encode(self, columns: Sequence[tuple[str, object]]) -> Array:
        """Returns the inputs, given a column for each feature in the features' order."""
        self.check_count(len(columns))
        table = _native.Table()
        with as_input_errors():
            for feature, (name, column) in zip(self.features, columns, strict=True):
                _add_column(table, feature.name if self.names else name, column, not feature.is_number)
            inputs, notes = self._native.encode(table)
        for note in notes:
            warnings.warn(note, TableWarning, stacklevel=2)
        return inputs

    def class_numbers(self, labels: Array, role: str) -> Array:
        table = _native.Table()
        with as_input_errors(role):
            if labels.dtype.kind == "O":
                _add_column(table, "class", labels, as_written=True)
            else:
                _add_as_texts(table, "class", labels)
            return self._native.class_numbers(table)


class StepEncoder:
    """Turns tables whose rows are steps into a model's inputs, and finds their columns by name."""

    def __init__(self, network: _native.Network) -> None:
        self._encoder = Encoder(network.for_one_step())
        self._has_only_window_names = network.names_whole_window()

    def encode(self, tables: Any) -> Array:
        """Returns [steps, values] for one table, and [tables, steps, values] for a list."""
        if are_tables(tables):
            return _arrays.plain([self.encode(table) for table in tables], "the inputs")
        if not is_table(tables):
            raise InputError("the inputs: a list must hold only tables, or none")
        if self._has_only_window_names and header_of(tables):
            raise InputError(
                "the inputs: the model's input names are those of a whole window, so they do not tell which "
                "column is which; name a step's values with with_labels(Labels(inputs=...)), or give an array"
            )
        return self._encoder.encode(table_columns(tables, self._encoder.names))
