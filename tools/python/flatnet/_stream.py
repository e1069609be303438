"""Runs a causal model on steps as they come."""

import threading
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays, _native
from ._arrays import Array, DType
from ._errors import InputError
from ._process import fork_checked, usable_device


class Stream:
    """What `Model.stream` returns. With a `count`, every array has a first axis for the streams."""

    @fork_checked
    def __init__(
        self, network: _native.Network, dtype: DType, count: int | None, device: str, flush_denormals: bool
    ) -> None:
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

    def run(self, x: ArrayLike) -> Array:
        """Takes [steps, values], with any number of steps, and returns [steps, outputs]."""
        with self._lock:
            outputs: Array | None = self._small_call(x) if self._small_call else None
            return self._run(x) if outputs is None else outputs

    def _run(self, x: ArrayLike) -> Array:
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

    def reset(self, streams: Iterable[int] | None = None) -> None:
        """Goes back to the start of a sequence, in all the streams or in those that are named."""
        with self._lock:
            for stream in range(self._count) if streams is None else streams:
                self._native.reset(_arrays.count(stream, "a stream"))

    @property
    def state(self) -> Array:
        """A copy. Assign to it to set the state."""
        with self._lock:
            return np.array(self._native.state(), self._dtype).reshape(*self._streams, self._state_size)

    @state.setter
    def state(self, state: ArrayLike) -> None:
        values = _arrays.converted(_arrays.numeric(state, "the state"), self._dtype, "the state")
        needed = (*self._streams, self._state_size)
        if values.shape != needed:
            raise InputError(f"the state: the shape is {values.shape}, but {needed} is needed")
        with self._lock:
            self._native.set_state(values.ravel().tolist())
