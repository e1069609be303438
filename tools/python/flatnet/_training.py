"""Training one model."""

import dataclasses
import math
import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays, _native, _sparse
from ._arrays import Array
from ._errors import DivergedError, InputError
from ._model import Data, Model, Path
from ._options import DEFAULTS, TrainOptions, checked_options
from ._process import fork_checked, usable_device
from ._sparse import Rows
from ._terms import PointReader, Term, are_terms

_LONG_CALL_WORK = 2e9
_USUAL_BOX_POINTS = 16384


class Progress(NamedTuple):
    """What `fit` gives its callbacks, and returns. A figure that was not measured is NaN."""

    epoch: int
    epochs: int
    fraction: float
    loss: float
    seconds: float
    validation_loss: float
    validation_accuracy: float
    best_epoch: int
    term_losses: tuple[float, ...] = ()
    """Each term's part of the loss, before its weight."""
    converged: bool = False
    stop: str = "running"
    """Why `fit` ended: "epochs", "converged", "stalled", "stuck", "patience" or "callback"."""


def progress_of(native: _native.Progress) -> Progress:
    return Progress(*native.fields(), tuple(native.term_losses), native.converged, native.stop())


class EpochRecord(NamedTuple):
    """The figures of a finished epoch, as in `Progress`."""

    epoch: int
    loss: float
    validation_loss: float
    validation_accuracy: float
    term_losses: tuple[float, ...] = ()


class Gradient(NamedTuple):
    loss: float
    gradient: Array
    """The loss's derivative by each of `Model.weights`, and then by each unknown."""


# Returning False stops the training.
Callback: TypeAlias = Callable[[Progress], object]
_Relay: TypeAlias = Callable[[_native.Progress], bool] | None


def dataset(
    model: Model, x: Data, y: Data, weights: ArrayLike | None = None
) -> tuple[Rows, Array, Array | None]:
    inputs = _sparse.matrix(model._input_rows(x), model.dtype)
    counts = None if weights is None else row_weights(model, weights)
    if counts is not None:
        _arrays.check_same_rows(len(inputs), len(counts), "the row weights")
    targets = _arrays.matrix(model._target_rows(y, counts), model.dtype, "the targets")
    _arrays.check_same_rows(len(inputs), len(targets), "the targets")
    return inputs, targets, counts


def row_weights(model: Model, weights: object) -> Array:
    """Returns one column of weights, or for a sequence perhaps a column for each step."""
    role = "the row weights"
    array = _arrays.numeric(weights, role)
    if model._output_steps and math.prod(array.shape[1:]) != 1:
        array = _arrays.sequences(array, model._output_steps, 1, role)
    else:
        array = _arrays.rows(array, (1, 1, 1), role)
    return _arrays.matrix(array, np.dtype(np.float64), role)


def _relay(callback: Callback | None) -> _Relay:
    if callback is None:
        return None
    if not callable(callback):
        raise InputError(f"a callback is {callback!r}; it must be a function of the progress, or None")

    def goes_on(progress: _native.Progress) -> bool:
        answer = callback(progress_of(progress))
        return answer is not False and answer is not np.False_

    return goes_on


def _sigint_raises() -> bool:
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def hooks(on_epoch: Callback | None, on_progress: Callback | None) -> tuple[_Relay, _Relay, bool]:
    return _relay(on_epoch), _relay(on_progress), _sigint_raises()


class Trainer:
    """Trains a copy of a model. Calls from several threads take turns."""

    @fork_checked
    def __init__(self, model: Model, options: TrainOptions = DEFAULTS, *, device: str = "auto") -> None:
        self._adopt(_native.Trainer(model._network, checked_options(options), usable_device(device)), model)

    @classmethod
    @fork_checked
    def load_checkpoint(cls, path: Path, *, device: str = "auto", all_threads: bool = False) -> Self:
        """A trainer that goes on where the saved one stood, with its options.

        It gives the same bits on any number of threads, unless `all_threads` lets it use more than before.
        """
        self = cls.__new__(cls)
        trainer = _native.Trainer(path, bool(all_threads), usable_device(device))
        self._adopt(trainer, Model(trainer.network()))
        return self

    def _adopt(self, trainer: _native.Trainer, model: Model) -> None:
        self._trainer = trainer
        self._first_model = model
        self._points = PointReader(model._network, trainer.unknown_names())
        self._model: Model | None = model
        self._is_fitting = False
        self._lock = threading.RLock()

    def _usable(self) -> _native.Trainer:
        if _native.opencl_is_inherited():
            usable_device(self._trainer.device())
        return self._trainer

    @fork_checked
    def fit(
        self,
        x: Data | Sequence[Term],
        y: Data = None,
        *,
        epochs: int = 10,
        weights: ArrayLike | None = None,
        validation: tuple[Data, Data] | tuple[Data, Data, ArrayLike] | Term | Sequence[Term] | None = None,
        on_epoch: Callback | None = None,
        on_progress: Callback | None = None,
    ) -> Progress:
        """Runs more epochs on inputs and targets, or on a list of terms.

        After Ctrl-C or a callback's exception, the next call goes on from that step.
        """
        epochs = _arrays.count(epochs, "the number of epochs")
        relays = hooks(on_epoch, on_progress)
        if y is None:
            terms = self._points.terms(x)
            if weights is not None:
                raise InputError("row weights are for inputs and targets, not for terms")
            if validation is not None and not are_terms(validation):
                raise InputError("terms are validated on a list of terms, not on inputs and targets")
            held_terms = [] if validation is None else self._points.terms(validation)
            return self._fitted(lambda trainer: trainer.fit_terms(terms, held_terms, epochs, relays))
        named = self._first_model._named_after(x, y)
        data = dataset(named, x, y, weights)
        held: Any = validation
        if held is not None and (
            are_terms(held) or not isinstance(held, tuple | list) or len(held) not in (2, 3)
        ):
            raise InputError("the validation data must be (x, y) or (x, y, weights)")
        held_out = None if held is None else dataset(named, *held)
        with self._lock:
            if named.labels != self._first_model.labels:
                self._trainer.set_labels(dataclasses.astuple(named.labels))
                self._first_model = named
                self._points = PointReader(named._network, self._trainer.unknown_names())
            return self._fitted(lambda trainer: trainer.fit(data, held_out, epochs, relays))

    def _fitted(self, fit: Callable[[_native.Trainer], _native.Progress]) -> Progress:
        with self._lock:
            was_fitting = self._is_fitting
            try:
                self._is_fitting, self._model = True, None
                return progress_of(fit(self._usable()))
            finally:
                self._is_fitting = was_fitting

    @fork_checked
    def gradient(
        self, x: Data | Sequence[Term], y: Data = None, *, weights: ArrayLike | None = None
    ) -> Gradient:
        """Returns the loss and its gradient over all the rows, given as to `fit`. It changes no weight."""
        model = self._first_model
        with self._lock:
            if y is not None:
                data = dataset(model, x, y, weights)
                return Gradient(*self._usable().gradient(data, self._is_stoppable(len(data[0]))))
            if weights is not None:
                raise InputError("row weights are for inputs and targets, not for terms")
            terms = self._points.terms(x)
            # A fourth derivative carries up to 16 values through each layer.
            rows = sum(
                len(term[1]) if isinstance(term[1], np.ndarray) else _USUAL_BOX_POINTS for term in terms
            )
            stoppable = self._is_stoppable(16 * rows)
            return Gradient(*self._usable().term_gradient(terms, stoppable))

    def _is_stoppable(self, rows: int) -> bool:
        """Watching for Ctrl-C takes some microseconds, so only a call that may be long does it."""
        return rows * self._first_model._row_work > _LONG_CALL_WORK and _sigint_raises()

    def _inputs(self, x: Data) -> Rows:
        return _sparse.matrix(self._first_model._input_rows(x), self._first_model.dtype)

    @fork_checked
    def forward(self, x: Data) -> Array:
        """The outputs, with the next step's dropout. With `backward` and `step`, it serves any loss."""
        inputs = self._inputs(x)
        outputs = np.empty((len(inputs), self._first_model.outputs), self._first_model.dtype)
        with self._lock:
            self._usable().forward(inputs, outputs, self._is_stoppable(len(inputs)))
        return self._first_model._shaped(outputs)

    @fork_checked
    def backward(self, x: Data, output_gradient: ArrayLike, *, input_gradient: bool = False) -> Array | None:
        """Adds the rows' sum to the gradient. If asked, it returns the loss's derivative by each input."""
        inputs, role, model = self._inputs(x), "the output gradient", self._first_model
        by_outputs = _arrays.matrix(model._output_rows(output_gradient, role), model.dtype, role)
        _arrays.check_same_rows(len(inputs), len(by_outputs), "the output gradient's values")
        by_inputs = np.empty((len(inputs), model.inputs), model.dtype) if input_gradient else None
        with self._lock:
            self._usable().backward(inputs, by_outputs, by_inputs, self._is_stoppable(len(inputs)))
        return by_inputs

    @fork_checked
    def step(self, *, rate_share: float = 1, loss: float = math.nan) -> None:
        """Updates the weights from that gradient, and clears it. Only iRPROP+ needs the loss."""
        with self._lock:
            self._model = None
            self._usable().step(rate_share, loss)

    @fork_checked
    def minimize(
        self, loss: Callable[[], float], *, epochs: int = 10, on_epoch: Callback | None = None
    ) -> Progress:
        """With BFGS or L-BFGS, takes up to `epochs` steps on a loss of your own.

        It calls `loss` for each trial. That function must call `backward`, and return the loss at the present
        weights. A loss that is not finite rejects the trial.
        """
        epochs = _arrays.count(epochs, "the number of epochs")

        def trial() -> float:
            try:
                value = loss()
            except DivergedError:
                return math.inf
            if value is None:
                raise InputError("the loss returned None; it must return a number")
            return float(value)

        return self._fitted(lambda trainer: trainer.minimize(trial, epochs, hooks(on_epoch, None)))

    @property
    @fork_checked
    def unknowns(self) -> dict[str, float]:
        with self._lock:
            return dict(self._usable().unknowns())

    @property
    @fork_checked
    def model(self) -> Model:
        """The model with its present weights, or with `patience` those of the best epoch."""
        with self._lock:
            model = self._model or Model(self._usable().network())
            if not self._is_fitting:
                self._model = model
            return model

    @property
    @fork_checked
    def history(self) -> list[EpochRecord]:
        with self._lock:
            return [EpochRecord(*fields[:4], tuple(fields[4])) for fields in self._trainer.history()]

    @property
    @fork_checked
    def device(self) -> str:
        """The device's id. With "auto", the choice is made at the first `fit`."""
        with self._lock:
            return self._trainer.device()

    @fork_checked
    def save_checkpoint(self, path: Path) -> None:
        with self._lock:
            self._usable().save(path)
