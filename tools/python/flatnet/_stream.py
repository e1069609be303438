"""Runs a causal model on steps as they come."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays, _features, _native
from ._arrays import Array
from ._errors import InputError, as_input_errors
from ._process import fork_checked, usable_device

if TYPE_CHECKING:
    from ._model import Data, Model


class Stream:
    """What `Model.stream` returns. With a `count`, every array has a first axis for the streams."""

    @fork_checked
    def __init__(self, model: "Model", count: int | None, device: str, flush_denormals: bool) -> None:
        network, dtype = model._network, model.dtype
        self._model, self._options = model, (count, device, flush_denormals)
        self._streams = () if count is None else (_arrays.count(count, "the number of streams"),)
        self._count = self._streams[0] if self._streams else 1
        self._native = _native.Stream(network, self._count, usable_device(device), flush_denormals)
        self._inputs, self._outputs, self._state_size = self._native.sizes()
        self._dtype = dtype
        self._is_sequence = network.steps()[0] > 0
        # The engine runs without the GIL, and a stream is for one thread at a time.
        self._lock = threading.Lock()
        self._step_work = self._count * network.row_work(False) / max(1, network.steps()[0])
        self._small_call = None
        if count is None and device in ("auto", "host"):
            most_steps = int(_arrays.SMALL_CALL_WORK / self._step_work)
            self._small_call = self._native.for_small_calls(dtype == np.float64, most_steps)

    def __copy__(self) -> "Stream":
        """A stream that goes on by itself from the present state."""
        other = Stream(self._model, *self._options)
        other.take_state(self)
        return other

    def __deepcopy__(self, memo: object) -> "Stream":
        return self.__copy__()

    def run(self, x: "Data") -> Array:
        """Takes [steps, values], with any number of steps, and returns [steps, outputs].

        A table has a row for each step, and its columns are found by name. Several streams take a list.
        """
        with self._lock:
            outputs: Array | None = self._small_call(x) if self._small_call else None
            return self._run(x) if outputs is None else outputs

    def _run(self, x: "Data") -> Array:
        if _features.is_table(x) or _features.are_tables(x):
            x = self._model._step_encoder.encode(x)
        steps = _arrays.converted(_arrays.numeric(x, "the inputs"), self._dtype, "the inputs")
        if steps.ndim < 2 or steps.shape != (*self._streams, steps.shape[-2], self._inputs):
            needed = ", ".join(map(str, (*self._streams, "steps", self._inputs)))
            cause = (
                "" if self._is_sequence else ": the model's input is no sequence, so a step is a whole row"
            )
            raise InputError(f"the inputs: the shape is {steps.shape}, but ({needed}) is needed{cause}")
        outputs = np.empty((*steps.shape[:-1], self._outputs), self._dtype)
        for part in _arrays.parts(steps.shape[-2], self._step_work, self._count * self._inputs):
            # A part of several streams' steps is not in one piece, unless it is all of them.
            own = outputs[..., part, :]
            results = own if own.flags.c_contiguous else np.empty_like(own, order="C")
            self._native.run(np.ascontiguousarray(steps[..., part, :]), results)
            if results is not own:
                own[...] = results
        return outputs

    def reset(self, streams: Iterable[int] | Iterable[bool] | None = None) -> None:
        """Goes back to the start of a sequence, in all the streams, or in some by numbers or a mask."""
        chosen = range(self._count) if streams is None else self._numbers(streams)
        with self._lock:
            for stream in chosen:
                self._native.reset(stream)

    def _numbers(self, streams: Iterable[int]) -> list[int]:
        """Checks them all first, so that an error resets none."""
        if not isinstance(streams, Iterable):
            raise InputError(f"the streams are {streams!r}; they must be a list of numbers, or a mask")
        given = list(streams)
        if given and all(isinstance(each, bool | np.bool_) for each in given):
            if len(given) != self._count:
                raise InputError(f"the mask has {len(given)} values, but there are {self._count} stream(s)")
            return [number for number, is_set in enumerate(given) if is_set]
        numbers = [_arrays.count(each, "a stream") for each in given]
        if max(numbers, default=0) >= self._count:
            raise InputError(f"there is no stream {max(numbers)}; the last is {self._count - 1}")
        return numbers

    def take_state(self, other: "Stream") -> None:
        """Copies the state of a stream whose model has the same states and delays, as after new weights."""
        if not isinstance(other, Stream):
            raise InputError("take_state needs another stream; an array goes to `state`")
        if other is self:
            return
        # Two threads that take each other's state must lock in the same order.
        first, second = sorted((self._lock, other._lock), key=id)
        with first, second, as_input_errors():
            self._native.take_state(other._native)

    @property
    def state(self) -> Array:
        """A read-only copy; assign to it to set the state."""
        with self._lock:
            state = np.array(self._native.state(), self._dtype).reshape(*self._streams, self._state_size)
        state.flags.writeable = False
        return state

    @state.setter
    def state(self, state: ArrayLike) -> None:
        values = _arrays.converted(_arrays.numeric(state, "the state"), self._dtype, "the state")
        needed = (*self._streams, self._state_size)
        if values.shape != needed:
            raise InputError(f"the state: the shape is {values.shape}, but {needed} is needed")
        with self._lock:
            self._native.set_state(values.ravel().tolist())
