"""A flatnet model as a PyTorch module."""

import sys
import threading
from typing import Any

import numpy as np
import torch

from . import _arrays, _native
from ._arrays import Array
from ._errors import InputError
from ._model import Model
from ._process import fork_checked, usable_device

_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}


def _array(tensor: torch.Tensor) -> Array:
    values: Array = np.ascontiguousarray(tensor.numpy(force=True))
    return values


def _is_recording() -> bool:
    """Whether PyTorch is recording a graph, which would hold flatnet's result as a constant."""
    # torch.export and make_fx record through this module. It is slow to import, and idle unless they have.
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(torch.jit.is_tracing() or (proxies and proxies.get_innermost_proxy_mode() is not None))


class _Passes:
    """The engine's function for one precision. Threads take turns."""

    def __init__(self, model: Model, device: str) -> None:
        self.outputs = model.outputs
        self.function = _native.NetworkFunction(model._network, device)
        self.has_dropout = self.function.has_dropout()
        self._lock = threading.Lock()

    @fork_checked
    def run(self, weights: Array, inputs: Array, seed: int | None) -> Array:
        outputs = np.empty((len(inputs), self.outputs), weights.dtype)
        with self._lock:
            self.function.run(weights[None], inputs, outputs, seed)
        return outputs

    @fork_checked
    def pull_back(
        self, weights: Array, inputs: Array, by_outputs: Array, by_inputs: Array | None, seed: int | None
    ) -> Array:
        by_weights = np.empty_like(weights)
        with self._lock:
            self.function.pull_back(weights[None], inputs, by_outputs, by_weights[None], by_inputs, seed)
        return by_weights


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, passes: _Passes, weights: torch.Tensor, x: torch.Tensor, seed: int | None
    ) -> torch.Tensor:
        ctx.passes, ctx.seed = passes, seed
        ctx.save_for_backward(weights, x)
        return torch.from_numpy(passes.run(_array(weights), _array(x), seed)).to(x.device)

    @staticmethod
    def backward(ctx: Any, by_outputs: torch.Tensor) -> tuple[None, torch.Tensor, torch.Tensor | None, None]:
        # A loss on these derivatives would otherwise be trained as if they were constants.
        if torch.is_grad_enabled():
            raise InputError(
                "a flatnet module has no second derivatives, so it cannot serve create_graph=True; "
                "flatnet.Term trains on a network's derivatives"
            )
        weights, x = ctx.saved_tensors
        inputs = _array(x)
        by_inputs = np.empty_like(inputs) if ctx.needs_input_grad[2] else None
        by_weights = ctx.passes.pull_back(_array(weights), inputs, _array(by_outputs), by_inputs, ctx.seed)
        by_x = None if by_inputs is None else torch.from_numpy(by_inputs).to(x.device)
        return None, torch.from_numpy(by_weights).to(weights.device), by_x, None


class Module(torch.nn.Module):  # type: ignore[misc]
    """Computes with flatnet, and has the model's trainable weights as its one parameter, `weights`.

    Dropout layers work in `train()` mode, with masks that follow `torch.manual_seed`.
    `device` is flatnet's, and tensors pass through the host's memory.
    """

    def __init__(self, model: Model, *, device: str = "auto") -> None:
        super().__init__()
        self._first_model = model.with_dtype(np.float64)
        self._device = device
        self._passes: dict[tuple[torch.dtype, str], _Passes] = {}
        weights = _native.NetworkFunction(model._network, usable_device(device)).first_weights()
        self.weights = torch.nn.Parameter(torch.from_numpy(weights.astype(model.dtype)))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_passes": {}}

    def get_extra_state(self) -> torch.Tensor:
        """A state dict needs the frozen weights too, such as a scaling or a Fourier matrix."""
        return torch.tensor(self._first_model.weights)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self._first_model, self._passes = self._first_model.with_weights(_array(state)), {}

    def _current(self) -> _Passes:
        dtype, device = key = self.weights.dtype, usable_device(self._device)
        if key not in self._passes:
            if dtype not in _DTYPES:
                raise InputError(f"a model's type is float32 or float64, not {dtype}")
            self._passes[key] = _Passes(self._first_model.with_dtype(_DTYPES[dtype]), device)
        return self._passes[key]

    @property
    def model(self) -> Model:
        """The flatnet model with the module's present weights."""
        return Model(self._current().function.network(_array(self.weights)[None]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Rows as for `Model.predict`. The last axis may also hold flat rows, under any others."""
        if _is_recording():
            raise InputError(
                "a flatnet module computes outside PyTorch, so it cannot be traced or exported; "
                'module.model.save("model.onnx") writes its network as ONNX'
            )
        model = self._first_model
        if x.dtype != self.weights.dtype:
            raise InputError(f"the inputs are {x.dtype}, but the module is {self.weights.dtype}")
        is_flat = x.shape[-1:] == (model.inputs,) and (x.ndim <= 2 or model.input_shape[1:] == (1, 1))
        if model._input_steps:
            model._input_rows(np.broadcast_to(0.0, tuple(x.shape)))
            is_flat = False
        elif not is_flat:
            _arrays.check_row_shape(tuple(x.shape[1:]), model.input_shape, "the inputs")
        passes = self._current()
        drops = self.training and passes.has_dropout
        seed = int(torch.randint(2**63 - 1, (), device="cpu")) if drops else None
        if is_flat and x.ndim == 2 and not model._output_steps:
            return _Function.apply(passes, self.weights, x, seed)
        outputs = _Function.apply(passes, self.weights, x.reshape(-1, model.inputs), seed)
        return outputs.reshape(*(x.shape[:-1] if is_flat else x.shape[:1]), *model._output_row)
