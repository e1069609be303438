"""A flatnet model as a PyTorch module."""

import sys
from typing import Any

import numpy as np
import torch

from . import _arrays, _native
from ._arrays import Array
from ._errors import InputError
from ._model import Model
from ._process import usable_device
from ._torch_autograd import Call, Forward, Passes, array_of

_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}


def _is_recording() -> bool:
    """Whether PyTorch is recording a graph, which would hold flatnet's result as a constant."""
    # torch.export and make_fx record through this module. It is slow to import, and idle unless they have.
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(torch.jit.is_tracing() or (proxies and proxies.get_innermost_proxy_mode() is not None))


def _no_range(model: Model) -> Array:
    return np.full((2, model.inputs), [[np.inf], [-np.inf]])


class Module(torch.nn.Module):  # type: ignore[misc]
    """Computes with flatnet, and has the model's trainable weights as its one parameter, `weights`.

    Dropout layers work in `train()` mode, with masks that follow `torch.manual_seed`.
    `device` is flatnet's, and tensors pass through the host's memory.
    """

    def __init__(self, model: Model, *, device: str = "auto") -> None:
        super().__init__()
        self._first_model = model.with_dtype(np.float64)
        self._device = device
        self._input_range = np.array(model.input_range or _no_range(model))
        self._passes: dict[tuple[torch.dtype, str], Passes] = {}
        weights = _native.NetworkFunction(model._network, usable_device(device)).first_weights()
        self.weights = torch.nn.Parameter(torch.from_numpy(weights.astype(model.dtype)))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_passes": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A module that release 0.3.0 has pickled has no range.
        super().__setstate__({"_input_range": _no_range(state["_first_model"]), **state})

    def get_extra_state(self) -> torch.Tensor:
        """A state dict needs the frozen weights too, such as a scaling, and then the inputs' range."""
        return torch.tensor(np.append(self._first_model.weights, self._input_range))

    def set_extra_state(self, state: torch.Tensor) -> None:
        values = array_of(state)
        # A state dict of release 0.3.0 has no range.
        if len(values) == self._first_model.weights.size + self._input_range.size:
            values, ends = np.split(values, [self._first_model.weights.size])
            self._input_range = ends.reshape(2, -1).astype(float)
        self._first_model, self._passes = self._first_model.with_weights(values), {}

    def _current(self) -> Passes:
        dtype, device = key = self.weights.dtype, usable_device(self._device)
        if key not in self._passes:
            if dtype not in _DTYPES:
                raise InputError(f"a model's type is float32 or float64, not {dtype}")
            self._passes[key] = Passes(self._first_model.with_dtype(_DTYPES[dtype]), device)
        return self._passes[key]

    @property
    def model(self) -> Model:
        """The flatnet model with the module's present weights."""
        model = Model(self._current().function.network(array_of(self.weights)[None]))
        return model.with_input_range(*self._input_range) if np.isfinite(self._input_range).all() else model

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
        call = Call(passes, seed, self._input_range if self.training else None)
        if is_flat and x.ndim == 2 and not model._output_steps:
            return Forward.apply(call, self.weights, x)
        outputs = Forward.apply(call, self.weights, x.reshape(-1, model.inputs))
        return outputs.reshape(*(x.shape[:-1] if is_flat else x.shape[:1]), *model._output_row)
