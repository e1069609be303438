"""The autograd functions of the PyTorch module.

With directions d1 to dn for each row, `Forward` is the outputs' n-th derivative along them, and `Backward` is
the gradient of v · `Forward` by the weights and by the inputs. A derivative of either by the inputs, by v or
by a direction is again one of the two, so PyTorch can nest them in any order.
"""

import functools
import inspect
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import _native
from ._arrays import Array
from ._errors import InputError
from ._model import Model
from ._process import fork_checked

_BY_WEIGHTS = "a flatnet module has derivatives of any order by its inputs, but by its weights only "


def array_of(tensor: Tensor) -> Array:
    if torch._C._functorch.is_legacy_batchedtensor(tensor):
        raise InputError(
            "a flatnet module cannot serve is_grads_batched=True or vectorize=True; "
            "use torch.vmap and torch.func.jacrev"
        )
    values: Array = np.ascontiguousarray(tensor.numpy(force=True))
    return values


def _side_by_side(directions: Sequence[Tensor]) -> Array | None:
    return np.hstack([array_of(each) for each in directions]) if directions else None


class Passes:
    """The engine's function for one precision. Threads take turns."""

    def __init__(self, model: Model, device: str) -> None:
        self.outputs = model.outputs
        self.function = _native.NetworkFunction(model._network, device)
        self.has_dropout = self.function.has_dropout()
        self._lock = threading.Lock()

    @fork_checked
    def run(self, weights: Array, inputs: Array, seed: int | None, directions: Array | None) -> Array:
        outputs = np.empty((len(inputs), self.outputs), weights.dtype)
        with self._lock:
            self.function.run(weights[None], inputs, outputs, seed, directions)
        return outputs

    @fork_checked
    def pull_back(
        self,
        weights: Array,
        inputs: Array,
        by_outputs: Array,
        by_inputs: Array | None,
        seed: int | None,
        directions: Array | None,
    ) -> Array:
        by_weights = np.empty_like(weights)
        with self._lock:
            self.function.pull_back(
                weights[None], inputs, by_outputs, by_weights[None], by_inputs, seed, directions
            )
        return by_weights


@dataclass(frozen=True, eq=False)
class Call:
    """What one call of the module has besides its tensors."""

    passes: Passes
    seed: int | None
    input_range: Array | None
    """The lowest and the highest values, which a gradient by the weights widens. None outside training."""
    by_weights: bool = True
    by_inputs: bool = True


def _total(parts: Iterable[Tensor | None]) -> Tensor | None:
    present = [part for part in parts if part is not None]
    return functools.reduce(torch.add, present) if present else None


def _replaced(directions: Sequence[Tensor], place: int, *others: Tensor) -> tuple[Tensor, ...]:
    return (*directions[:place], *others, *directions[place + 1 :])


def _input_gradient(call: Call, weights: Tensor, x: Tensor, v: Tensor, *directions: Tensor) -> Tensor:
    return Backward.apply(replace(call, by_weights=False, by_inputs=True), weights, x, v, *directions)[1]


def _batched(function: Any, size: int, axes: Sequence[int | None], call: Call, *tensors: Tensor) -> Any:
    """Applies a function to a batch of `torch.vmap`. Each result has the batch as its first axis."""
    whole = [
        tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(tensors, axes, strict=True)
    ]
    is_backward = function is Backward
    # A dropout mask goes by the row's place, and each member of the batch needs its own weights' gradient.
    if size > 0 and (axes[0] is not None or call.seed is not None or (is_backward and call.by_weights)):
        each = [function.apply(call, *(tensor[member] for tensor in whole)) for member in range(size)]
        if not is_backward:
            return torch.stack(each)
        return tuple(None if parts[0] is None else torch.stack(parts) for parts in zip(*each, strict=True))
    result = function.apply(call, tensors[0], *(tensor.flatten(0, 1) for tensor in whole[1:]))
    rows = whole[1].shape[:2]
    return (None, result[1].unflatten(0, rows)) if is_backward else result.unflatten(0, rows)


def _remember(ctx: Any, inputs: tuple[Any, ...]) -> None:
    ctx.call = inputs[0]
    ctx.save_for_backward(*inputs[1:])
    ctx.save_for_forward(*inputs[1:])
    ctx.set_materialize_grads(False)


class Forward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(call: Call, weights: Tensor, x: Tensor, *directions: Tensor) -> Tensor:
        outputs = call.passes.run(array_of(weights), array_of(x), call.seed, _side_by_side(directions))
        return torch.from_numpy(outputs).to(x.device)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _remember(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, v: Tensor | None) -> tuple[Tensor | None, ...]:
        if v is None:
            return (None,) * len(ctx.needs_input_grad)
        weights, x, *directions = ctx.saved_tensors
        _, to_weights, to_inputs, *to_directions = ctx.needs_input_grad
        call = replace(ctx.call, by_weights=to_weights, by_inputs=to_inputs)
        both = Backward.apply(call, weights, x, v, *directions) if to_weights or to_inputs else (None, None)
        by_directions = [
            _input_gradient(call, weights, x, v, *_replaced(directions, place)) if is_needed else None
            for place, is_needed in enumerate(to_directions)
        ]
        return None, *both, *by_directions

    @staticmethod
    def jvp(ctx: Any, _: None, of_weights: Tensor | None, *tangents: Tensor | None) -> Tensor | None:
        if of_weights is not None:
            raise InputError(_BY_WEIGHTS + "in reverse mode; use torch.func.grad or jacrev for those")
        weights, x, *directions = ctx.saved_tensors
        # The tangent of the inputs adds a direction, and that of a direction takes its place.
        places = [len(directions), *range(len(directions))]
        return _total(
            Forward.apply(ctx.call, weights, x, *_replaced(directions, place, tangent))
            for place, tangent in zip(places, tangents, strict=True)
            if tangent is not None
        )

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], call: Call, *tensors: Tensor) -> tuple[Tensor, int]:
        return _batched(Forward, info.batch_size, axes[1:], call, *tensors), 0


class Backward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        call: Call, weights: Tensor, x: Tensor, v: Tensor, *directions: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        inputs = array_of(x)
        by_inputs = np.empty_like(inputs) if call.by_inputs else None
        by_weights = call.passes.pull_back(
            array_of(weights), inputs, array_of(v), by_inputs, call.seed, _side_by_side(directions)
        )
        if call.by_weights and call.input_range is not None:
            _native.widen_range(call.input_range, inputs)
        return (
            torch.from_numpy(by_weights).to(weights.device) if call.by_weights else None,
            None if by_inputs is None else torch.from_numpy(by_inputs).to(x.device),
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        _remember(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, of_weights: Tensor | None, a: Tensor | None) -> tuple[Tensor | None, ...]:
        if of_weights is not None:
            raise InputError(_BY_WEIGHTS + "the first, so their gradient cannot be differentiated again")
        if a is None:
            return (None,) * len(ctx.needs_input_grad)
        weights, x, v, *directions = ctx.saved_tensors
        _, to_weights, to_inputs, to_v, *to_directions = ctx.needs_input_grad
        call = replace(ctx.call, by_weights=to_weights, by_inputs=to_inputs)
        both = (
            Backward.apply(call, weights, x, v, *directions, a) if to_weights or to_inputs else (None, None)
        )
        by_v = Forward.apply(call, weights, x, *directions, a) if to_v else None
        by_directions = [
            _input_gradient(call, weights, x, v, *_replaced(directions, place, a)) if is_needed else None
            for place, is_needed in enumerate(to_directions)
        ]
        return None, *both, by_v, *by_directions

    @staticmethod
    def jvp(
        ctx: Any, _: None, of_weights: Tensor | None, of_x: Tensor | None, *tangents: Tensor | None
    ) -> tuple[None, Tensor | None]:
        if of_weights is not None or ctx.call.by_weights:
            raise InputError(_BY_WEIGHTS + "the first, so their gradient cannot be differentiated again")
        weights, x, *factors = ctx.saved_tensors
        # The result is linear in v and in each direction, and the tangent of the inputs adds a direction.
        places = [len(factors), *range(len(factors))]
        return None, _total(
            _input_gradient(ctx.call, weights, x, *_replaced(factors, place, tangent))
            for place, tangent in zip(places, (of_x, *tangents), strict=True)
            if tangent is not None
        )

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], call: Call, *tensors: Tensor) -> tuple[Any, Any]:
        results = _batched(Backward, info.batch_size, axes[1:], call, *tensors)
        return results, tuple(None if result is None else 0 for result in results)


# PyTorch asks for these signatures on every call, and finding them takes longer than a small network does.
for _forward in (Forward.forward, Backward.forward):
    vars(_forward)["__signature__"] = inspect.signature(_forward)
