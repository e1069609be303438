"""`flatnet.train` as scikit-learn estimators."""

import json
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import _safe_indexing, check_array, check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from . import _arrays, _features, _native, _sparse
from ._arrays import Array
from ._errors import InputError, TableWarning
from ._tables import train


def _row_weights(sample_weight: ArrayLike | None, rows: int) -> Array:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    weights: Array = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has the shape {weights.shape}, but there are {rows} rows")
    return weights


def _counted_rows(weights: Array) -> Array:
    """A row of weight 0 must not shape the scaling or the categories either, so it is left out."""
    if weights.min() < 0 or not weights.any():
        raise InputError("no row's weight may be below zero, and the weights must not all be zero")
    return np.flatnonzero(weights)


# scikit-learn finds the parameters in the signature of `__init__`, which a dataclass writes out in full.
@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The parameters are options of `flatnet.train`, and None keeps a default. `model_` is the result.

    `hidden_layers` is as `layers` there, such as "64:relu,64:relu", without the output layer.
    """

    hidden_layers: str | None = None
    epochs: int | None = None
    batch: int | None = None
    optimizer: str | None = None
    rate: float | None = None
    weight_decay: float | None = None
    validation: float | None = None
    patience: int | None = None
    precision: str | None = None
    device: str = "auto"
    random_state: int | np.random.RandomState | None = 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _checked(self, x: Any, reset: bool) -> Any:
        """A data frame keeps its text and dates. Anything else becomes an array or sparse rows of numbers."""
        if hasattr(x, "columns"):
            return validate_data(self, x, reset=reset, skip_check_array=True)
        kinds = np.float64 if reset else [np.float64, np.float32]
        return validate_data(
            self, x, reset=reset, dtype=kinds, accept_sparse="csr", ensure_all_finite="allow-nan"
        )

    def _columns(self, x: Any) -> dict[str, Any]:
        if _sparse.is_scipy(x):
            x = x.toarray()
        columns = (
            list(x.T) if isinstance(x, np.ndarray) else [column for _, column in _features.table_columns(x)]
        )
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(len(columns))])
        return dict(zip(names, columns, strict=True))

    def _train(self, x: Any, targets: Array, weights: Array, task: str, last_layer: str) -> None:
        rows = self._checked(x, reset=True)
        check_consistent_length(rows, targets)
        counted = _counted_rows(weights)
        if len(counted) < len(weights):
            rows, targets, weights = _safe_indexing(rows, counted), targets[counted], weights[counted]
        options = self.get_params()
        options.pop("class_weight", None)
        hidden = options.pop("hidden_layers")
        options["layers"] = hidden and f"{hidden},{last_layer}"
        seed = options.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        named = {f"(target {place})": column for place, column in enumerate(targets.T)}
        options["target"] = list(named)
        if weights.min() < weights.max():
            options["row_weights"] = "(weight)"
            named["(weight)"] = weights
        table: Any
        # Beside as many dense targets as inputs, sparse rows would save little.
        may_stay_sparse = _sparse.is_scipy(rows) and len(named) < rows.shape[1]
        if may_stay_sparse and _native.is_worth_keeping_sparse(rows.shape[0], rows.shape[1], rows.nnz):
            table = _features.native_table(named.items())
            table.sparse_inputs = _sparse.from_scipy(rows, (rows.shape[1], 1, 1), np.dtype(np.float64))
        else:
            columns = self._columns(rows)
            # An array has no names by which an id could be told from a measurement.
            options["numeric"] = None if hasattr(x, "columns") else list(columns)
            table = columns | named
        self.model_ = train(table, task=task, seed=int(seed), quiet=True, **options)
        for note in self.model_.notes:
            warnings.warn(note, TableWarning, stacklevel=3)

    def _is_usual(self, rows: Array) -> bool:
        """Whether the array has no gap, and no value of which the model's encoder would warn."""
        limits = [
            json.loads(reading).get("limits", (-np.inf, np.inf)) for reading in self.model_.labels.readings
        ]
        low, high = np.transpose(limits) if limits else (-np.inf, np.inf)
        return bool(np.all(rows.min(axis=0) >= low) and np.all(rows.max(axis=0) <= high))

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        rows, model = self._checked(x, reset=False), self.model_
        is_sparse = _sparse.is_scipy(rows)
        # Where no column is encoded and no gap is to be filled, an array holds the network's own inputs.
        is_plain = (
            not hasattr(rows, "columns")
            and rows.shape[1] == model.inputs
            and all(feature.is_number and feature.inputs == 1 for feature in model._encoder.features)
            and (not np.isnan(rows.data.min(initial=0)) if is_sparse else self._is_usual(rows))
        )
        if is_plain or not model.labels.readings:
            outputs = model.predict(rows, device=self.device)
        else:
            # Sparse rows are expanded a part at a time.
            parts = (
                (rows[part] for part in _arrays.parts(rows.shape[0], 1, model.inputs))
                if is_sparse
                else [rows]
            )
            outputs = np.concatenate(
                [model.predict(self._columns(part), device=self.device) for part in parts]
            )
        if np.isnan(outputs).any():
            row = np.isnan(outputs).any(axis=1).argmax()
            raise InputError(f"row {row} of X has an infinity or a gap for which the model has no answer")
        return outputs.astype(np.float64)


class FlatnetRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    __doc__ = _Estimator.__doc__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        targets = validate_data(self, y=y, multi_output=True, y_numeric=True)
        weights = _row_weights(sample_weight, len(targets))
        self._train(X, targets.reshape(len(targets), -1), weights, "regress", str(targets[0].size))
        self._target_shape = targets.shape[1:]
        return self

    def predict(self, X: Any) -> Array:
        outputs = self._outputs(X)
        return outputs.reshape(len(outputs), *self._target_shape)


@dataclass(kw_only=True, eq=False, repr=False)
class FlatnetClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    __doc__ = _Estimator.__doc__

    class_weight: dict[Any, float] | str | None = None

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        labels = validate_data(self, y=y)
        check_classification_targets(labels)
        classes, numbers = np.unique(labels, return_inverse=True)
        weights = _row_weights(sample_weight, len(labels))
        if self.class_weight == "balanced":
            totals = np.bincount(numbers, np.abs(weights))
            weights = weights / np.where(totals > 0, totals, 1)[numbers]
        elif self.class_weight is not None:
            weights = weights * compute_sample_weight(self.class_weight, labels)
        learnt = len(np.unique(numbers[_counted_rows(weights)]))
        if learnt == 1:
            raise InputError(
                "a classifier needs at least two classes, but the rows that count hold one class"
            )
        self._train(X, numbers[:, None], weights, "classify", f"{learnt}:softmax")
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        outputs = self._outputs(X)
        # The model lacks any class whose rows all had the weight 0.
        places = [int(name) for name in self.model_.labels.classes]
        probabilities = np.zeros((len(outputs), len(self.classes_)))
        # Outputs in float32 sum to 1 only within its rounding, which is too coarse for float64.
        probabilities[:, places] = outputs / outputs.sum(axis=1, keepdims=True)
        return probabilities

    def predict(self, X: Any) -> Array:
        chosen = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[chosen]
        return labels
