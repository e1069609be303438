"""`flatnet.train` as scikit-learn estimators."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from . import _features
from ._arrays import Array
from ._errors import InputError
from ._tables import train


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The parameters are options of `flatnet.train`, and None keeps a default. `model_` is the result.

    `hidden_layers` is as `layers` there, such as "64:relu,64:relu", without the output layer.
    """

    def __init__(
        self,
        *,
        hidden_layers: str | None = None,
        epochs: int | None = None,
        batch: int | None = None,
        optimizer: str | None = None,
        rate: float | None = None,
        weight_decay: float | None = None,
        validation: float | None = None,
        patience: int | None = None,
        precision: str | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 1,
    ) -> None:
        self.hidden_layers = hidden_layers
        self.epochs = epochs
        self.batch = batch
        self.optimizer = optimizer
        self.rate = rate
        self.weight_decay = weight_decay
        self.validation = validation
        self.patience = patience
        self.precision = precision
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, x: Any, reset: bool) -> Any:
        """A data frame keeps its text and dates. Anything else becomes an array of numbers."""
        if hasattr(x, "columns"):
            return validate_data(self, x, reset=reset, skip_check_array=True)
        kinds = np.float64 if reset else [np.float64, np.float32]
        return validate_data(self, x, reset=reset, dtype=kinds, ensure_all_finite="allow-nan")

    def _columns(self, x: Any) -> dict[str, Any]:
        columns = (
            list(x.T) if isinstance(x, np.ndarray) else [column for _, column in _features.table_columns(x)]
        )
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(len(columns))])
        return dict(zip(names, columns, strict=True))

    def _train(self, x: Any, targets: Array, task: str, last_layer: str) -> None:
        columns = self._columns(self._checked(x, reset=True))
        check_consistent_length(x, targets)
        options = self.get_params()
        hidden = options.pop("hidden_layers")
        options["layers"] = hidden and f"{hidden},{last_layer}"
        seed = options.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        # An array has no names by which an id could be told from a measurement.
        numeric = None if hasattr(x, "columns") else list(columns)
        named = {f"(target {place})": column for place, column in enumerate(targets.T)}
        self.model_ = train(
            columns | named, list(named), task=task, numeric=numeric, seed=int(seed), quiet=True, **options
        )

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        rows, model = self._checked(x, reset=False), self.model_
        # Where no column is encoded and no gap is to be filled, an array holds the network's own inputs.
        is_plain = (
            isinstance(rows, np.ndarray)
            and rows.shape[1] == model.inputs
            and all(feature.is_number and feature.inputs == 1 for feature in model._encoder.features)
        )
        given = rows if is_plain and not np.isnan(rows.min()) else self._columns(rows)
        return model.predict(given, device=self.device).astype(np.float64)


class FlatnetRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    __doc__ = _Estimator.__doc__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        targets = validate_data(self, y=y, multi_output=True, y_numeric=True)
        self._train(X, targets.reshape(len(targets), -1), "regress", str(targets[0].size))
        self._target_shape = targets.shape[1:]
        return self

    def predict(self, X: Any) -> Array:
        outputs = self._outputs(X)
        return outputs.reshape(len(outputs), *self._target_shape)


class FlatnetClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    __doc__ = _Estimator.__doc__

    def fit(self, X: Any, y: Any) -> Self:
        labels = validate_data(self, y=y)
        check_classification_targets(labels)
        classes, numbers = np.unique(labels, return_inverse=True)
        if len(classes) == 1:
            raise InputError("a classifier needs at least two classes, but the targets hold one class")
        self._train(X, numbers[:, None], "classify", f"{len(classes)}:softmax")
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        chosen = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[chosen]
        return labels
