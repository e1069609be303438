"""A network with its labels, and its evaluation."""

import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _arrays, _features, _native, _process, _sparse, _terms
from ._arrays import Array, DType, Shape
from ._errors import InputError, as_input_errors
from ._features import Encoder, Labels, StepEncoder
from ._options import AUTOMATIC, Schedule, checked_schedule
from ._process import fork_checked, usable_device
from ._sparse import Rows
from ._stream import Stream

if TYPE_CHECKING:
    from ._builder import Builder
    from ._training import Progress

Path: TypeAlias = str | os.PathLike[str]
# An array, a SciPy sparse matrix, a data frame or a dict of columns.
Data: TypeAlias = object


class Derivatives(NamedTuple):
    outputs: Array
    derivatives: Array


class HeldOutScore(NamedTuple):
    """A model's score on rows that had no part in training. `measure` is "accuracy" or "r2"."""

    rows: int
    measure: str
    score: float
    baseline: float
    """The score of always answering the training rows' mean, or their commonest class."""
    auc: float = math.nan
    """The area under the ROC curve. Unlike the accuracy, it shows how well a rare class is found."""
    caveat: str = ""
    """A warning of what a random split does not test, such as later dates."""


class ColumnImportance(NamedTuple):
    """How much worse a model does when one column is permuted. A figure that does not apply is None."""

    column: int
    """Its place among the columns that the model reads."""
    name: str
    r2_fall: float | None
    log_loss_rise: float | None
    accuracy_fall: float | None


def is_float64(dtype: DTypeLike) -> bool:
    if np.dtype(dtype) not in (np.dtype(np.float32), np.dtype(np.float64)):
        raise InputError(f"a model's type is float32 or float64, not {np.dtype(dtype)}")
    return bool(np.dtype(dtype) == np.float64)


class Model:
    """A network from `load`, a `Builder` or a `Trainer`. It never changes, so threads may share it."""

    held_out: HeldOutScore | None = None
    """The score that `train` measured on held-out rows. Files do not keep it."""
    notes: tuple[str, ...] = ()
    """What `train` has said about the table. Files do not keep them."""
    progress: "Progress | None" = None
    """How `solve` ended. Files do not keep it."""

    def __init__(self, network: _native.Network) -> None:
        self._network = network
        self._evaluators: dict[tuple[str, Schedule], _native.Evaluator] = {}
        self._small_calls: dict[str, Callable[[Data], Array | None]] = {}
        self._small_jacobians: dict[str, Callable[[Data], tuple[Array, Array] | None]] = {}
        channels, height, width = network.input_shape()
        self.input_shape: Shape = (channels, height, width)
        channels, height, width = network.output_shape()
        self.output_shape: Shape = (channels, height, width)
        self.inputs = math.prod(self.input_shape)
        self.outputs = math.prod(self.output_shape)
        self._input_steps, self._output_steps = network.steps()
        self._step_outputs = self.outputs // max(1, self._output_steps)
        self._output_row = (self._output_steps, self._step_outputs) if self._output_steps else (self.outputs,)
        self._is_for_streams = network.has_state_but_no_window()
        self.dtype: DType = np.dtype(np.float64 if network.is_float64() else np.float32)
        self.labels = Labels(*map(tuple, network.labels()))
        self._plain_calls: dict[str, Callable[[object], Array | None]] = {}
        self._row_work = network.row_work(False)

    def __repr__(self) -> str:
        return f"<flatnet.Model: {self.inputs} inputs, {self.outputs} outputs, {self.dtype}>"

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    @property
    def weights(self) -> Array:
        """All layers' weights in one read-only array of float64. Each is exact in `dtype`."""
        return self._network.weights()

    def with_weights(self, weights: ArrayLike) -> "Model":
        values = _arrays.numeric(weights, "the weights")
        if values.ndim != 1:
            raise InputError(f"the weights: the shape is {values.shape}, but {self.weights.shape} is needed")
        rounded = _arrays.converted(values, self.dtype, "the weights")
        return Model(self._network.with_weights(rounded.astype(np.float64)))

    def layer_weights(self, layer: int) -> list[Array]:
        """Copies: a matrix with a column for each unit, and any biases. `summary` numbers the layers."""
        parts = self._network.layer_weights(_arrays.count(layer, "the layer"))
        return parts[:1] + [part[0] for part in parts[1:]]

    def with_layer_weights(self, layer: int, *parts: ArrayLike) -> "Model":
        """The parts are as `layer_weights` gives them."""
        arrays = [np.atleast_2d(_arrays.numeric(part, "the weights")) for part in parts]
        if any(array.ndim > 2 for array in arrays):
            raise InputError("the weights: each part must be a matrix or a vector")
        matrices = [_arrays.converted(array, np.dtype(np.float64), "the weights") for array in arrays]
        return Model(self._network.with_layer_weights(_arrays.count(layer, "the layer"), matrices))

    @property
    def output_slices(self) -> dict[str, slice]:
        """The columns that each output of an imported graph takes in a row."""
        slices, start = {}, 0
        for name, size in self._network.output_ports():
            slices[name] = slice(start, start + size)
            start += size
        return slices

    def named_weights(self) -> dict[str, Array]:
        """Copies of an imported model's present weights, with the names and the shapes of its file."""
        return {name: values.astype(self.dtype) for name, values in self._network.named_weights().items()}

    def load_into(self, module: Any, *, partly: bool = False) -> None:
        """Copies the weights into the PyTorch module that the model's ONNX file was exported from.

        With `partly`, the module may have tensors that the file lacks since its graph does not use them.
        """
        state, weights = module.state_dict(), self.named_weights()
        needed = [name for name, _ in module.named_parameters()]
        needed += [name for name in state if name.endswith("running_mean")]
        in_file = {*self._network.tensor_names(), *weights}
        lost = [name for name in needed if name not in in_file and not partly]
        lost += [name for name, own in weights.items() if name not in state or state[name].shape != own.shape]
        if lost:
            raise InputError(
                f"the module and the file differ in {lost[0]!r}. If the exporter has folded or merged it, "
                "export with optimize=False, or do_constant_folding=False for the older one. If the graph "
                "does not use it, give partly=True"
            )
        for name, values in weights.items():
            state[name].copy_(state[name].new_tensor(values))

    @property
    def frozen(self) -> list[int]:
        return self._network.frozen()

    def with_frozen(self, layers: Iterable[int]) -> "Model":
        """Training then changes all but these layers, which are numbered as in `summary`."""
        return Model(self._network.with_frozen([_arrays.count(layer, "a layer") for layer in layers]))

    def stream(
        self, count: int | None = None, *, device: str = "host", flush_denormals: bool = False
    ) -> Stream:
        """A stream that carries this model's state from call to call, or `count` of them side by side."""
        return Stream(self, count, device, flush_denormals)

    def up_to(self, layer: int) -> "Builder":
        """A builder that has the layers up to this one, with their weights, as for a new head."""
        from ._builder import Builder  # That module imports this one.

        channels, height, width = self.input_shape
        builder = Builder((channels, width) if height == 1 and width > 1 else self.input_shape)
        builder._builder = self._network.up_to(_arrays.count(layer, "the layer"))
        builder._dtype = self.dtype
        return builder

    @property
    def unknowns(self) -> dict[str, float]:
        """The unknowns that training has found, by name."""
        return dict(self._network.unknowns())

    def with_unknowns(self, unknowns: Mapping[str, float]) -> "Model":
        """Returns a model with these unknowns in place of its own, for instance to restart one of them."""
        return Model(self._network.with_unknowns(_terms.unknown_list(unknowns)))

    @property
    def input_range(self) -> tuple[Array, Array] | None:
        """The lowest and the highest value of each input in training, or None if they are not known."""
        lowest, highest = self._network.input_range()
        return (lowest, highest) if len(lowest) else None

    def with_input_range(self, lowest: ArrayLike, highest: ArrayLike) -> "Model":
        """Returns a model with this range, as for one that another tool has trained."""
        ends = [_arrays.numeric(end, "the range").astype(float).ravel().tolist() for end in (lowest, highest)]
        return Model(self._network.with_input_range(*ends))

    def outside(self, x: Data, margin: float = 0) -> Array:
        """For each row, whether an input is NaN or lies outside its training range.

        An input may lie outside by `margin` times the width of its range.
        """
        given = self._input_rows(x)
        if isinstance(given, _native.SparseRows):
            raise InputError("the inputs' range is for dense rows")
        rows = _arrays.matrix(
            given, np.dtype(np.float32 if given.dtype == np.float32 else np.float64), "the inputs"
        )
        marks = np.empty(len(rows), bool)
        self._network.outside(rows, margin, marks)
        return marks

    def with_dtype(self, dtype: DTypeLike) -> "Model":
        return Model(self._network.with_precision(is_float64(dtype)))

    def with_labels(self, labels: Labels) -> "Model":
        """Keeps the fields that `labels` was not given. An empty list, as in `Labels(inputs=[])`, clears one.

        A single linear output that gets its first class names counts as a logit, and gets a sigmoid.
        """
        updated = _features.updated_labels(self.labels, labels, (self.outputs, self._step_outputs))
        return Model(self._network.with_labels(dataclasses.astuple(updated)))

    @fork_checked
    def summary(self) -> str:
        """A table of the layers."""
        return self._network.summary()

    @fork_checked
    def save(self, path: Path) -> None:
        """The extensions .onnx, .cl, .c, .h and .weights choose those formats. The usual one is .flatnet."""
        self._network.save(path)

    def to_bytes(self) -> bytes:
        """The content of a .flatnet file."""
        return self._network.to_bytes()

    @classmethod
    @fork_checked
    def from_bytes(cls, content: bytes) -> Self:
        return cls(_native.from_bytes(content))

    @fork_checked
    def plan(self, *, device: str = "auto", schedule: Schedule = AUTOMATIC) -> str:
        """The stages, placement and memory for large work."""
        return self._evaluator(device, schedule).plan()

    def predict(self, x: Data, *, device: str = "auto", schedule: Schedule = AUTOMATIC) -> Array:
        """A row of outputs for each row of `x`. A sequence comes back as (rows, steps, values)."""
        if type(device) is str and schedule is AUTOMATIC and not _process.forked_mid_call:
            small_call = self._small_calls.get(device)
            if small_call is not None and (outputs := small_call(x)) is not None:
                return outputs
        return self._predict(x, device, schedule)

    @fork_checked
    def _predict(self, x: Data, device: str, schedule: Schedule) -> Array:
        is_plain = usable_device(device) == device and schedule is AUTOMATIC and not self._is_for_streams
        if is_plain and device in self._plain_calls and (done := self._plain_calls[device](x)) is not None:
            return done
        evaluator = self._evaluator(device, schedule)
        self._offer_small_calls(self._small_calls, device, schedule, jacobian=False)
        if is_plain and device in {"auto", "host"} - self._plain_calls.keys():
            most_rows = int(_arrays.PLAIN_CALL_WORK / self._row_work)
            self._plain_calls[device] = evaluator.for_small_calls(most_rows, False, False)
        rows = self._input_rows(x)
        outputs = np.empty((len(rows), self.outputs), self.dtype)
        for part, inputs in self._parts(rows, passes=1):
            evaluator.run(inputs, outputs[part])
        return self._shaped(outputs)

    def classify(self, x: Data, *, device: str = "auto", schedule: Schedule = AUTOMATIC) -> Array:
        """The name of each row's class, or each step's, or None where an output is NaN."""
        if not self.labels.classes:
            raise InputError("the model has no class names; give them with with_labels(Labels(classes=...))")
        return self._classes_of(self.predict(x, device=device, schedule=schedule))

    @fork_checked
    def importance(self, x: Data, y: Data, *, seed: int = 1, device: str = "auto") -> list[ColumnImportance]:
        """Each column's permutation importance on these rows, the most important first."""
        rows, targets = self._input_rows(x), self._target_rows(y)
        _arrays.check_same_rows(len(rows), len(targets), "the targets")
        own = _native.PermutationImportance(
            self._evaluator(device, AUTOMATIC), _arrays.count(seed, "the seed")
        )
        with as_input_errors():
            for part, inputs in self._parts(rows, passes=1):
                own.add(inputs, _arrays.matrix(targets[part], self.dtype, "the targets"))
            return [ColumnImportance(*fields) for fields in own.measure()]

    def jacobian(self, x: Data, *, device: str = "auto", schedule: Schedule = AUTOMATIC) -> Derivatives:
        """The outputs, and their derivatives by the inputs as (rows, outputs, inputs)."""
        if type(device) is str and schedule is AUTOMATIC and not _process.forked_mid_call:
            small_call = self._small_jacobians.get(device)
            if small_call is not None and (pair := small_call(x)) is not None:
                return Derivatives._make(pair)
        return self._jacobian(x, device, schedule)

    @fork_checked
    def _jacobian(self, x: Data, device: str, schedule: Schedule) -> Derivatives:
        evaluator = self._evaluator(device, schedule)
        self._offer_small_calls(self._small_jacobians, device, schedule, jacobian=True)
        rows = self._input_rows(x)
        outputs = np.empty((len(rows), self.outputs), self.dtype)
        derivatives = np.empty((len(rows), self.outputs * self.inputs), self.dtype)
        for part, inputs in self._parts(rows, passes=1 + self.outputs):
            evaluator.jacobian(inputs, outputs[part], derivatives[part])
        return Derivatives(self._shaped(outputs), derivatives.reshape(len(rows), self.outputs, self.inputs))

    @fork_checked
    def vjp(
        self, x: Data, vectors: ArrayLike, *, device: str = "auto", schedule: Schedule = AUTOMATIC
    ) -> Derivatives:
        """The outputs, and each row of `vectors` times that row's Jacobian, as (rows, inputs)."""
        evaluator = self._evaluator(device, schedule)
        rows = self._input_rows(x)
        factors = self._output_rows(vectors, "the vectors")
        _arrays.check_same_rows(len(rows), len(factors), "the vectors")
        outputs = np.empty((len(rows), self.outputs), self.dtype)
        derivatives = np.empty((len(rows), self.inputs), self.dtype)
        for part, inputs in self._parts(rows, passes=2):
            own = _arrays.matrix(factors[part], self.dtype, "the vectors")
            evaluator.vjp(inputs, own, outputs[part], derivatives[part])
        return Derivatives(self._shaped(outputs), derivatives)

    @fork_checked
    def evaluate(
        self,
        formulas: str | Sequence[str],
        points: Data,
        *,
        device: str = "auto",
        schedule: Schedule = AUTOMATIC,
    ) -> Array:
        """One value a row for a formula such as "d(u,x,x)", or a column for each of a list of them."""
        evaluator = self._evaluator(device, schedule)
        listed = _terms.formula_list(formulas)
        rows, names = self._points.read(listed, points)
        values = np.empty((len(rows), len(listed)), self.dtype)
        # A fourth derivative carries up to 16 values through each layer.
        parts = list(_arrays.parts(len(rows), 16 * self._row_work, rows.shape[1]))
        if len(parts) > 1 and self._network.needs_all_rows(listed, names):
            parts = [slice(None)]
        for part in parts:
            evaluator.evaluate(listed, rows[part], names, values[part])
        return values[:, 0] if isinstance(formulas, str) else values

    def _evaluator(self, device: str, schedule: Schedule) -> _native.Evaluator:
        key = (usable_device(device), checked_schedule(schedule))
        if key not in self._evaluators:
            self._evaluators[key] = _native.Evaluator(self._network, *key)
        return self._evaluators[key]

    def _offer_small_calls(
        self, calls: dict[str, Any], device: str, schedule: Schedule, jacobian: bool
    ) -> None:
        most_rows = int(_arrays.SMALL_CALL_WORK / self._row_work / (1 + jacobian * self.outputs))
        if (
            most_rows
            and not self._is_for_streams
            and schedule is AUTOMATIC
            and device in {"auto", "host"} - calls.keys()
        ):
            calls[device] = self._evaluator(device, schedule).for_small_calls(most_rows, jacobian, True)

    def _parts(self, rows: Rows, passes: int) -> Iterator[tuple[slice, Rows]]:
        if isinstance(rows, _native.SparseRows):
            # Derivatives by the inputs expand the rows.
            work = passes * self._network.row_work(passes == 1)
            yield from (
                (part, rows.part(part.start, part.stop)) for part in _arrays.parts(len(rows), work, 1)
            )
            return
        for part in _arrays.parts(len(rows), passes * self._row_work, self.inputs):
            yield part, _arrays.matrix(rows[part], self.dtype, "the inputs")

    @cached_property
    def _points(self) -> _terms.PointReader:
        return _terms.PointReader(self._network)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._network)

    @cached_property
    def _step_encoder(self) -> StepEncoder:
        return StepEncoder(self._network)

    def _named_after(self, x: Data, y: Data) -> "Model":
        """Returns the model with missing names taken from these tables, to read later ones by name."""
        labels = self.labels
        inputs, targets = _features.header_of(x), _features.header_of(y)
        if inputs and len(inputs) == len(self._encoder.features) and not _features.are_names(labels.inputs):
            pairs = zip(inputs, self._encoder.features, strict=True)
            names = tuple(name for name, feature in pairs for _ in range(feature.inputs))
            labels = dataclasses.replace(labels, inputs=names)
        target_columns = 1 if labels.classes else self.outputs
        if len(targets) == target_columns and not _features.are_names(labels.targets):
            labels = dataclasses.replace(labels, targets=tuple(targets))
        return self if labels == self.labels else self.with_labels(labels)

    def _dense_rows(self, x: Data) -> Array:
        return _sparse.expanded(self._input_rows(x), self.inputs, self.dtype)

    def _shaped(self, outputs: Array) -> Array:
        """Cuts the last axis into steps, if the model gives a sequence."""
        return outputs.reshape(*outputs.shape[:-1], *self._output_row)

    def _output_rows(self, values: object, role: str) -> Array:
        if self._output_steps:
            return _arrays.sequences(values, self._output_steps, self._step_outputs, role)
        return _arrays.rows(values, self.output_shape, role)

    def _input_rows(self, x: Data) -> Rows:
        if self._input_steps and _features.are_tables(x):
            x = self._step_encoder.encode(x)
        is_array = not (isinstance(x, _native.SparseRows) or _sparse.is_scipy(x) or _features.is_table(x))
        if self._is_for_streams and not (is_array and _arrays.plain(x, "the inputs").ndim > 2):
            raise InputError(
                "the inputs: the model has a state, so its rows are steps for model.stream().run; "
                f"to start every row from an empty state, give (rows, 1, {self.inputs})"
            )
        if is_array and self._input_steps:
            return _arrays.sequences(x, self._input_steps, self.inputs // self._input_steps, "the inputs")
        if is_array:
            return _arrays.rows(x, self.input_shape, "the inputs")
        if isinstance(x, _native.SparseRows):
            return x
        if _sparse.is_scipy(x):
            return _sparse.from_scipy(x, self.input_shape, self.dtype)
        return self._encoder.encode(_features.table_columns(x, self._encoder.names))

    def _target_rows(self, y: Data, weights: Array | None = None) -> Array:
        """Returns the targets. One column holds classes if the model has several outputs or class names."""
        role = "the targets"
        if _sparse.is_scipy(y):
            raise InputError(f"{role}: only the inputs may be sparse; give classes as one column")
        if _features.is_table(y):
            # The names of a step do not find the columns of a whole window.
            names_step = self._output_steps > 1 and len(self.labels.targets) < self.outputs
            y = _features.table_values(y, () if names_step else self.labels.targets, role)
        elif self._output_steps and isinstance(y, list | tuple) and _features.are_tables(y):
            y = [_features.table_values(table, self.labels.targets, role) for table in y]
        values = _arrays.plain(y, role)
        classes = self.labels.classes
        if self._output_steps:
            return self._step_targets(values, weights)
        is_column = values.ndim > 0 and values.shape[1:] in ((), (1,))
        if not is_column or (self.outputs == 1 and not classes):
            return _arrays.rows(values, self.output_shape, role)
        return self._encoder.class_numbers(values.reshape(-1), role)

    def _step_targets(self, values: Array, weights: Array | None) -> Array:
        """Returns the targets of a sequence. A step of weight 0 need not have a class."""
        role, steps = "the targets", self._output_steps
        has_classes = values.shape[1:] in ((steps,), (steps, 1)) or (values.ndim == 1 and steps == 1)
        if not has_classes or (self._step_outputs == 1 and not self.labels.classes):
            return self._output_rows(values, role)
        values = values.reshape(len(values), steps)
        if not self.labels.classes:
            return _arrays.numeric(values, role)
        if weights is not None:
            _arrays.check_same_rows(len(weights), len(values), role)
        counts = np.broadcast_to(True if weights is None else weights != 0, values.shape)
        numbers = np.zeros(values.shape)
        numbers[counts] = self._encoder.class_numbers(values[counts], role).ravel()
        return numbers

    def _classes_of(self, outputs: Array) -> Array:
        chosen = (
            outputs.argmax(axis=-1) if self._step_outputs > 1 else (outputs[..., 0] > 0.5).astype(np.intp)
        )
        names: Array = np.array(self.labels.classes, object)[chosen]
        names[np.isnan(outputs).any(axis=-1)] = None
        return names


@fork_checked
def load(
    path: Path,
    *,
    outputs: str | Sequence[str] = (),
    state: Mapping[str, str] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
) -> Model:
    """Reads a flatnet, ONNX or Encog model, or the network in a checkpoint.

    `outputs` are those to keep of an ONNX graph's, in this order.
    `state` names, for each input that is a state, the output that gives its next value in a stream.
    `shapes` fixes the open sizes of inputs, without the rows, and `constants` fixes the values of inputs.
    It warns where training cannot follow an ONNX file.
    """
    sizes = {
        name: [_arrays.count(size, "a size") for size in shape] for name, shape in (shapes or {}).items()
    }
    values = {name: np.asarray(own, np.float64).ravel().tolist() for name, own in (constants or {}).items()}
    chosen = [outputs] if isinstance(outputs, str) else list(outputs)
    network = _native.load(path, chosen, dict(state or {}), sizes, values)
    for note in network.import_notes():
        warnings.warn(note, stacklevel=2)
    return Model(network)
