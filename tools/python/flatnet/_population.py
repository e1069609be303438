"""Many models that run together."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays, _native, _training
from ._arrays import Array
from ._errors import InputError
from ._model import Data, Model
from ._options import AUTOMATIC, DEFAULTS, Schedule, TrainOptions, checked_options, checked_schedule
from ._process import fork_checked, usable_device
from ._terms import PointReader, Term, are_terms
from ._training import Callback, Progress


class Prediction(NamedTuple):
    """The members' mean and standard deviation (with divisor n), for each row and output."""

    mean: Array
    spread: Array


class Population:
    """Models with the same inputs, outputs and type, on one device. Calls from several threads take turns.

    With `own_rows`, the data has one more axis in front, with a block of rows for each member.
    """

    @fork_checked
    def __init__(
        self, members: Iterable[Model], *, device: str = "auto", schedule: Schedule = AUTOMATIC
    ) -> None:
        models = list(members)
        population = _native.Population(
            [each._network for each in models], usable_device(device), checked_schedule(schedule)
        )
        if any(each.labels != models[0].labels for each in models):
            raise InputError("the members have different labels, so their columns or classes may not match")
        # One member reads the data for all. If any is only for streams, it must be the one, to refuse rows.
        first = next((each for each in models if each._is_for_streams), models[0])
        self._adopt(population, first, len(models), device, schedule)
        self._row_work = sum(each._row_work for each in models)

    @classmethod
    @fork_checked
    def from_weights(
        cls, model: Model, weights: ArrayLike, *, device: str = "auto", schedule: Schedule = AUTOMATIC
    ) -> Self:
        """A member shaped like `model` for each row of `weights`."""
        self = cls.__new__(cls)
        rows = _weight_rows(model, weights)
        population = _native.Population(
            model._network, rows, usable_device(device), checked_schedule(schedule)
        )
        self._adopt(population, model, len(rows), device, schedule)
        self._row_work = len(rows) * model._row_work
        return self

    def _adopt(
        self, population: _native.Population, first: Model, size: int, device: str, schedule: Schedule
    ) -> None:
        self._population = population
        self._first = first
        self._size = size
        self._rebuild = partial(type(self), device=device, schedule=schedule)
        self._lock = threading.RLock()

    def _usable(self) -> _native.Population:
        usable_device(self.device)
        return self._population

    def __len__(self) -> int:
        return self._size

    @fork_checked
    def __getitem__(self, index: int) -> Model:
        with self._lock:
            member = Model(self._usable().member(range(self._size)[index]))
            return member if member.labels == self._first.labels else member.with_labels(self._first.labels)

    def __iter__(self) -> Iterator[Model]:
        return (self[index] for index in range(self._size))

    @fork_checked
    def __reduce__(self) -> tuple[Callable[[list[Model]], "Population"], tuple[list[Model]]]:
        with self._lock:
            return self._rebuild, (list(self),)

    @property
    def device(self) -> str:
        return self._population.device()

    @property
    @fork_checked
    def weights(self) -> Array:
        """A read-only copy, with a row for each member; assign to change them. The members need one shape."""
        weights = np.empty((self._size, self._first.weights.size), self._first.dtype)
        with self._lock:
            self._usable().weights(weights)
        weights.flags.writeable = False
        return weights

    @weights.setter
    @fork_checked
    def weights(self, weights: ArrayLike) -> None:
        with self._lock:
            self._usable().set_weights(_weight_rows(self._first, weights))

    @fork_checked
    def run(self, x: Data, *, own_rows: bool = False) -> Array:
        """Each member's outputs, as (members, rows, outputs), or (members, rows, steps, values)."""
        blocks = self._blocks(x, own_rows, self._first._dense_rows, "the inputs")
        outputs = np.empty((self._size, blocks.shape[1], self._first.outputs), self._first.dtype)
        with self._lock:
            for part in self._parts(blocks):
                result = np.ascontiguousarray(outputs[:, part])
                inputs = self._matrix(blocks, part, "the inputs")
                self._usable().run(inputs, own_rows, result.reshape(-1, self._first.outputs))
                outputs[:, part] = result
        return self._first._shaped(outputs)

    @fork_checked
    def predict(self, x: Data) -> Prediction:
        blocks = self._first._dense_rows(x)[np.newaxis]
        mean, spread = np.empty((2, blocks.shape[1], self._first.outputs), self._first.dtype)
        with self._lock:
            for part in self._parts(blocks):
                self._usable().predict(self._matrix(blocks, part, "the inputs"), mean[part], spread[part])
        return Prediction(self._first._shaped(mean), self._first._shaped(spread))

    @fork_checked
    def score(
        self,
        x: Data,
        y: Data,
        formula: str = "(y - t) ^ 2",
        *,
        own_rows: bool = False,
        weights: ArrayLike | None = None,
    ) -> Array:
        """Each member's mean, over rows and outputs, of a formula in the output y and the target t.

        With `weights`, for each row or each step, it is a weighted mean.
        """
        inputs = self._blocks(x, own_rows, self._first._dense_rows, "the inputs")
        rows = inputs.shape[1]
        counts = None
        if weights is not None:
            role = "the row weights"
            counts = self._blocks(weights, own_rows, partial(_training.row_weights, self._first), role)
            _arrays.check_same_rows(rows, counts.shape[1], role)
        flat_counts = None if counts is None else counts.reshape(-1, counts.shape[2])
        read_targets = partial(self._first._target_rows, weights=flat_counts)
        targets = self._blocks(y, own_rows, read_targets, "the targets")
        _arrays.check_same_rows(rows, targets.shape[1], "the targets")
        if rows == 0:
            raise InputError("score: the data has no rows")
        if counts is not None and not counts.any(axis=(1, 2)).all():
            raise InputError("score: every row has the weight 0")
        total = np.zeros(self._size)
        means = np.empty((self._size, 1), self._first.dtype)
        with self._lock:
            for part in self._parts(inputs):
                own_targets, own_counts = targets[:, part], None
                shares = np.array([(part.stop - part.start) / rows])
                if counts is not None:
                    own_targets, own_counts, shares = _weighted_part(own_targets, counts, part)
                data = (
                    self._matrix(inputs, part, "the inputs"),
                    self._matrix(own_targets, slice(None), "the targets"),
                    own_counts,
                )
                self._usable().score(data, own_rows, formula, means)
                total += np.where(shares == 0, 0, means[:, 0]) * shares
        return total.astype(self._first.dtype)

    @fork_checked
    def fit(
        self,
        x: Data | Sequence[Term],
        y: Data = None,
        options: TrainOptions = DEFAULTS,
        *,
        epochs: int = 10,
        weights: ArrayLike | None = None,
        on_epoch: Callback | None = None,
        on_progress: Callback | None = None,
    ) -> Progress:
        """Trains every member as a `Trainer` would, all on the same batches. The loss is their mean.

        Terms take the place of `x` and `y`, as in `fit(terms, options)`. The members then train one after
        another, with any optimiser, and each finds its own unknowns.
        """
        epochs = _arrays.count(epochs, "the number of epochs")
        if are_terms(x):
            if weights is not None or not (
                y is None or (isinstance(y, TrainOptions) and options is DEFAULTS)
            ):
                raise InputError("terms take neither targets nor row weights; call fit(terms, options)")
            options = checked_options(options if y is None else y)
            terms = PointReader(self._first._network, list(options.unknowns or ())).terms(x)
            with self._lock:
                relays = _training.hooks(on_epoch, on_progress)
                progress = self._usable().fit_terms(terms, options, epochs, relays)
                self._first = self[0]
                return _training.progress_of(progress)
        options = checked_options(options)
        named = self._first._named_after(x, y)
        data = _training.dataset(named, x, y, weights)
        with self._lock:
            self._first = named
            relays = _training.hooks(on_epoch, on_progress)
            return _training.progress_of(self._usable().fit(data, options, epochs, relays))

    def _blocks(self, values: Data, own_rows: bool, read_rows: Callable[[Data], Array], role: str) -> Array:
        """Returns the rows with a first axis for blocks: one block for all members, or one for each."""
        if not own_rows:
            return read_rows(values)[np.newaxis]
        array = _arrays.plain(values, role)
        if array.ndim < 2 or len(array) != self._size:
            raise InputError(
                f"{role}: the shape is {array.shape}, but own rows need ({self._size}, rows, ...)"
            )
        rows = read_rows(array.reshape(self._size * array.shape[1], *array.shape[2:]))
        return rows.reshape(*array.shape[:2], *rows.shape[1:])

    def _parts(self, blocks: Array) -> Iterator[slice]:
        row_values = len(blocks) * self._first.inputs + self._size * self._first.outputs
        return _arrays.parts(blocks.shape[1], self._row_work, row_values)

    def _matrix(self, blocks: Array, part: slice, role: str) -> Array:
        values = _arrays.converted(blocks[:, part], self._first.dtype, role)
        return values.reshape(values.shape[0] * values.shape[1], -1)


def _weighted_part(targets: Array, counts: Array, part: slice) -> tuple[Array, Array, Array]:
    """Returns a part's targets, its weights as a matrix, and its share of each block's whole weight."""
    own = counts[:, part].copy()
    with np.errstate(all="ignore"):
        shares = own.sum(axis=(1, 2)) / counts.sum(axis=(1, 2))
    # The engine refuses a block in which nothing counts. Such a one is scored on zeros, and has no share.
    if (is_empty := ~own.any(axis=(1, 2))).any():
        targets = targets.copy()
        targets[is_empty], own[is_empty] = 0, 1
    return targets, own.reshape(-1, own.shape[2]), shares


def _weight_rows(model: Model, weights: ArrayLike) -> Array:
    rows = _arrays.rows(weights, (model.weights.size, 1, 1), "the weights")
    return _arrays.matrix(rows, model.dtype, "the weights")
