"""Scores a Spark DataFrame where its partitions are, with no shuffle."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import Broadcast, TaskContext
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, types

from . import _arrays, _arrow, _features, _native
from ._errors import InputError
from ._model import Model, Path, load
from ._process import thread_limit

__all__ = ["predict"]


def predict(
    dataframe: DataFrame,
    model: Model | Path,
    features: str | Sequence[str] | None = None,
    *,
    output: str = "prediction",
    class_output: str = "predicted_class",
    device: str = "host",
) -> DataFrame:
    """Adds a column with an array of the model's outputs, and one with the class if the model names classes.

    `model` may be a file on the driver. `features` is one column of arrays or vectors, or the model's columns
    in its order. By default they are the columns that the model names, or else the column "features".
    """
    if not isinstance(model, Model):
        model = load(model)
    fields = dataframe.schema.fields
    header = [field.name for field in fields]
    places = _features.find_columns(_feature_names(model, header, features), header)
    _check_types(model, [fields[place] for place in places])

    number = types.DoubleType() if model.dtype == np.float64 else types.FloatType()
    added = [types.StructField(output, types.ArrayType(number))]
    if model.labels.classes and model._output_steps:
        raise InputError("the model has a class at each step; clear its class names to get the outputs alone")
    if model.labels.classes:
        added.append(types.StructField(class_output, types.StringType()))
    for field in added:
        if field.name.lower() in map(str.lower, header):
            raise InputError(f"there is a column {field.name!r} already; set output= and class_output=")
        header.append(field.name)

    # Spark cannot pass on columns whose names repeat or hold dots, so they travel under their numbers.
    schema = types.StructType(
        [
            types.StructField(f"_{place}", field.dataType, field.nullable, field.metadata)
            for place, field in enumerate(fields + added)
        ]
    )
    shared = dataframe.sparkSession.sparkContext.broadcast(model)
    scorer = _Scorer(shared, [(header[place], place) for place in places], schema.names, device)
    return dataframe.toDF(*schema.names[: len(fields)]).mapInArrow(scorer.score, schema).toDF(*header)


def _feature_names(
    model: Model, header: Sequence[str], features: str | Sequence[str] | None
) -> Sequence[str]:
    names = model._encoder.names
    keys = list(map(_native.folded, names))
    if features is not None:
        given = [features] if isinstance(features, str) else features
        given_keys = list(map(_native.folded, given))
        if given_keys != keys and sorted(given_keys) == sorted(keys):
            raise InputError(f"features= has the model's columns in another order than {names}; leave it out")
        return given
    present = set(map(_native.folded, header))
    if names and ("features" not in present or not present.isdisjoint(keys)):
        return names
    if "features" not in present:
        raise InputError(
            "the model does not name its inputs and there is no column 'features'; set features="
        )
    return ["features"]


def _check_types(model: Model, fields: Sequence[types.StructField]) -> None:
    numbers = (types.NumericType, types.BooleanType)
    if len(fields) == 1 and isinstance(fields[0].dataType, VectorUDT):
        return
    if len(fields) == 1 and isinstance(fields[0].dataType, types.ArrayType):
        element: types.DataType = fields[0].dataType
        while isinstance(element, types.ArrayType):
            element = element.elementType
        if not isinstance(element, numbers):
            raise InputError(
                f"the column {fields[0].name!r} holds arrays of {element.simpleString()}, not of numbers"
            )
        return
    model._encoder.check_count(len(fields))
    for feature, field in zip(model._encoder.features, fields, strict=True):
        is_text = isinstance(
            field.dataType,
            types.StringType | types.DateType | types.TimestampType | types.TimestampNTZType | types.NullType,
        )
        # A model from a table reads amounts and gaps that are written as text.
        takes_text = not feature.is_number or model.labels.readings
        if not isinstance(field.dataType, numbers) and not (is_text and takes_text):
            raise InputError(
                f"the column {field.name!r} has the type {field.dataType.simpleString()}, but the model "
                f"takes {'a number' if feature.is_number else 'a category or a date'} there; cast it"
            )


@dataclass
class _Scorer:
    """What goes to each task. A worker keeps the broadcast model, and the model keeps its plan."""

    model: "Broadcast[Model]"
    features: list[tuple[str, int]]
    names: list[str]
    device: str

    def score(self, batches: Iterable[Any]) -> Iterator[Any]:
        model = self.model.value
        task = TaskContext.get()
        assert task is not None
        for batch in batches:
            # In parts, since categories make far more inputs than there are columns.
            for part in _arrays.parts(batch.num_rows, 1, len(model.labels.categories) + model.outputs):
                rows = batch[part]
                inputs = _arrow.input_rows([(name, rows.column(at)) for name, at in self.features], model)
                with thread_limit(max(1, int(task.cpus()))):
                    outputs = model.predict(inputs, device=self.device)
                added = [_arrow.output_lists(outputs.reshape(len(outputs), model.outputs))]
                if model.labels.classes:
                    added.append(pa.array(model._classes_of(outputs), pa.string()))
                yield pa.RecordBatch.from_arrays(rows.columns + added, self.names)
