"""A PyTorch module as a JAX function of its weights. Images have their channels last, as suits XLA."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# Functions of a module, its weights and its inputs, by the name of the module's class.
Kinds = Mapping[str, Callable[[Any, Any, Any], Any]]
ELEMENTWISE: dict[str, Callable[[Any], Any]] = {
    "ELU": jax.nn.elu,
    "Mish": jax.nn.mish,
    "ReLU": jax.nn.relu,
    "SiLU": jax.nn.silu,
    "Sigmoid": jax.nn.sigmoid,
    "Sine": jnp.sin,
    "Snake": lambda x: x + jnp.sin(x) ** 2,
    "Softmax": jax.nn.softmax,
    "Softplus": jax.nn.softplus,
    "Tanh": jnp.tanh,
}


def weights_of(module: Any) -> Any:
    """Returns a list for a container, and for a layer a tuple of arrays with the outputs' axis last."""
    if (children := list(module.children())) and not list(module.parameters(recurse=False)):
        return [weights_of(child) for child in children]
    arrays = [each.detach().numpy() for each in module.parameters()]
    return tuple(np.transpose(each, (*range(2, each.ndim), 1, 0)[-each.ndim :]).copy() for each in arrays)


def channels_last(rows: Any) -> Any:
    return np.ascontiguousarray(np.moveaxis(rows, 1, -1))


def convolve(layer: Any, filters: Any, x: Any) -> Any:
    layouts = ("NWC", "WIO", "NWC") if x.ndim == 3 else ("NHWC", "HWIO", "NHWC")
    padding = [(each, each) for each in layer.padding]
    return jax.lax.conv_general_dilated(
        x, filters, layer.stride, padding, dimension_numbers=layouts, feature_group_count=layer.groups
    )


def apply(module: Any, weights: Any, x: Any, kinds: Kinds | None = None) -> Any:
    """`kinds` adds to the kinds of module that are known here, or replaces some."""
    match kind := type(module).__name__:
        case _ if kinds and kind in kinds:
            return kinds[kind](module, weights, x)
        case "Sequential" | "Residual" | "Skip":
            y = x
            for child, own in zip(module, weights, strict=True):
                y = apply(child, own, y, kinds)
            if kind == "Skip":
                return jnp.concatenate([x, y], -1)
            return x + y if kind == "Residual" else y
        case "Linear":
            return x @ weights[0] + weights[1]
        case "Conv1d" | "Conv2d":
            return convolve(module, weights[0], x) + weights[1]
        case "LayerNorm":
            return jax.nn.standardize(x, epsilon=module.eps) * weights[0] + weights[1]
        case "MaxPool1d" | "MaxPool2d":
            window = (1, *[module.kernel_size] * (x.ndim - 2), 1)
            return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
        case "Average":
            return x.mean(tuple(range(1, x.ndim - 1)))
        case "Flatten":
            return jnp.moveaxis(x, -1, 1).reshape(len(x), -1)
        case "GELU":
            return jax.nn.gelu(x, approximate=module.approximate == "tanh")
    return ELEMENTWISE[kind](x)


def translated(module: Any) -> tuple[Callable[[Any, Any], Any], Any]:
    """Returns a function of the weights and the inputs, and the module's weights in its layout."""
    return partial(apply, module), weights_of(module)
