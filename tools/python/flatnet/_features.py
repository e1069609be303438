"""A table's columns as a model's inputs, by the rules of `flatnet predict`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any
from unicodedata import normalize

import numpy as np

from . import _arrays
from ._arrays import Array, DType
from ._errors import InputError


@dataclass(frozen=True)
class Labels:
    """The names that go with a model's numbers. Each is empty or complete."""

    inputs: Sequence[str] = ()
    targets: Sequence[str] = ()
    """One for each output, or the one column that holds the class."""
    classes: Sequence[str] = ()
    """One for each output, or two for a single output."""
    categories: Sequence[str] = ()
    """For each input, the text in its column for which it is 1; empty if it takes a number."""
    columns: Sequence[str] = ()
    """The header of the table that it learnt from, or "column 1" and so on if that had none."""


@dataclass(frozen=True)
class Feature:
    """What a model makes of one column: an input, or one for each category."""

    name: str
    first_input: int
    categories: list[str]


def features_of(labels: Labels, inputs: int) -> list[Feature]:
    features: list[Feature] = []
    for index in range(inputs):
        name = labels.inputs[index] if labels.inputs else ""
        category = labels.categories[index] if labels.categories else ""
        if not (category and features and features[-1].name == name and features[-1].categories):
            features.append(Feature(name, index, []))
        if category:
            features[-1].categories.append(category)
    return features


def are_names(names: Sequence[str]) -> bool:
    """A model that learnt from a table without a header has only positions."""
    return not all(re.fullmatch("column [0-9]+", name) for name in names)


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")


def folded(name: str) -> str:
    """The same for names that differ only in case or in Unicode's form."""
    return normalize("NFKC", name.strip().lower())


def find_columns(names: Iterable[str], header: Sequence[str]) -> list[int]:
    """In any case, unless two columns differ only by it."""
    places = defaultdict(list)
    for place, own in enumerate(header):
        places[folded(own)].append(place)
    found = []
    for name in names:
        matches = places[folded(name)]
        if len(matches) > 1:
            matches = [place for place in matches if header[place] == name] or matches
        if len(matches) > 1:
            raise InputError(f"there is more than one column named {name!r}")
        if not matches:
            raise InputError(f"there is no column {name!r}; the columns are {listed(header)}")
        found.append(matches[0])
    return found


def _key(text: str) -> object:
    """The same for equal numbers, and for words that differ only in case or by a last full stop."""
    try:
        number = Decimal(text)
        if number.is_finite() and "_" not in text:
            return number
    except InvalidOperation:
        pass
    whole = normalize("NFC", text.removesuffix(".") or text)
    return whole if len(whole) == 1 else folded(whole)


class LabelIndex:
    """Finds values among a column's categories, or among a model's classes."""

    def __init__(self, labels: Sequence[str], kind: str) -> None:
        self._labels = labels
        self._kind = kind
        self._exact = {normalize("NFC", label): place for place, label in enumerate(labels)}
        self._exact |= {label: place for place, label in enumerate(labels)}
        self._alike: dict[object, int | None] = {}
        for place, key in enumerate(map(_key, labels)):
            self._alike[key] = None if key in self._alike else place

    def find(self, values: Array, role: str) -> Array:
        if values.dtype.kind != "O":
            distinct, codes = np.unique(values, return_inverse=True)
            return np.array([self._find_one(value, role) for value in distinct], np.intp)[codes]
        return np.array([self._find_one(value, role) for value in values], np.intp)

    def _find_one(self, value: object, role: str) -> int:
        # NaN and pandas' NA are missing, though a category may be spelled like them.
        if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>")):
            raise InputError(f"{role}: a value is missing; fill it in or remove the row")
        text = str(value).strip()
        place = self._exact.get(text)
        if place is None:
            place = self._exact.get(normalize("NFC", text))
        if place is None:
            place = self._alike.get(_key(text))
        if place is None and isinstance(value, bool | np.bool_):
            place = self._alike.get(Decimal(int(value)))
        if place is None:
            raise InputError(
                f"{role}: {text!r} is none of the model's {len(self._labels)} {self._kind}, "
                f"{listed(self._labels)}"
            )
        return place


def check_column_count(features: Sequence[Feature], columns: int) -> None:
    if columns != len(features):
        raise InputError(f"the model takes {len(features)} columns, but {columns} were given")


def encode(features: Sequence[Feature], columns: Sequence[tuple[str, Array]], dtype: DType) -> Array:
    """Rows of inputs from a named column for each feature."""
    check_column_count(features, len(columns))
    first_name, first = columns[0]
    width = sum(len(feature.categories) or 1 for feature in features)
    inputs = np.zeros((first.size, width), dtype)
    for feature, (name, values) in zip(features, columns, strict=True):
        role = f"the column {name!r}"
        if values.shape != (first.size,):
            raise InputError(
                f"{role} has the shape {values.shape}, but {first_name!r} has {first.size} values"
            )
        if feature.categories:
            places = LabelIndex(feature.categories, "categories").find(values, role)
            inputs[np.arange(len(inputs)), feature.first_input + places] = 1
        else:
            inputs[:, feature.first_input] = _arrays.converted(_arrays.numeric(values, role), dtype, role)
    return inputs


def is_table(values: object) -> bool:
    # One of SciPy's sparse matrices is a dict.
    return (isinstance(values, Mapping) or hasattr(values, "columns")) and not hasattr(values, "tocsr")


def keys_of(table: Any) -> list[object]:
    return list(table if isinstance(table, Mapping) else getattr(table, "column_names", table.columns))


def header_of(values: object) -> list[str]:
    """Empty for an array, and for a table whose columns have only numbers."""
    keys = keys_of(values) if is_table(values) else []
    return [str(key) for key in keys] if any(isinstance(key, str) for key in keys) else []


def table_columns(table: Any, names: Sequence[str]) -> list[tuple[str, Array]]:
    """Of a data frame or a dict: those with these names, or all of them if they are no names."""
    keys = keys_of(table)
    header = [str(key) for key in keys]
    # pandas numbers columns by default, and a model may have learnt those numbers as names.
    has_header = bool(header_of(table)) or set(names) <= set(header)
    places = find_columns(names, header) if has_header and are_names(names) else range(len(keys))
    return [(header[at], _arrays.plain(table[keys[at]], f"the column {header[at]!r}")) for at in places]
