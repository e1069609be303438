"""JAX on tokens and images. Attention, pools and upsampling have several forms, and JAX gets the fastest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import as_jax
import jax
import jax.numpy as jnp
import with_jax
from timing import Contestant, fastest
from token_networks import Network


def heads_first(q: Any, k: Any, v: Any) -> Any:
    """Like jax.nn.dot_product_attention, each form takes and returns [rows, tokens, heads, values]."""
    q, k, v = (each.swapaxes(1, 2) for each in (q, k, v))
    return (jax.nn.softmax(q / q.shape[-1] ** 0.5 @ k.swapaxes(2, 3)) @ v).swapaxes(1, 2)


def divided_last(q: Any, k: Any, v: Any) -> Any:
    """Divides the weighted values by softmax's sum, since there are fewer of them than of the scores."""
    q, k, v = (each.swapaxes(1, 2) for each in (q, k, v))
    scores = q / q.shape[-1] ** 0.5 @ k.swapaxes(2, 3)
    powers = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return (powers @ v / powers.sum(-1, keepdims=True)).swapaxes(1, 2)


def encoder_layer(attend: Callable[..., Any], layer: Any, weights: Any, x: Any) -> Any:
    own = {name: each for (name, _), each in zip(layer.named_children(), weights, strict=True)}

    def through(name: str, x: Any) -> Any:
        return as_jax.apply(getattr(layer, name), own[name], x)

    matrix, bias, out_matrix, out_bias = own["self_attn"]
    heads = (x @ matrix + bias).reshape(*x.shape[:2], 3, layer.self_attn.num_heads, -1)
    x = through("norm1", x + attend(*jnp.unstack(heads, axis=2)).reshape(x.shape) @ out_matrix + out_bias)
    return through("norm2", x + through("linear2", jax.nn.relu(through("linear1", x))))


def doubled(x: Any) -> tuple[int, ...]:
    rows, height, width, channels = x.shape
    return rows, 2 * height, 2 * width, channels


def transposed_as_product(_: Any, weights: Any, x: Any) -> Any:
    y = jnp.einsum("nhwc,ijfc->nhiwjf", x, weights[0])
    return y.reshape(*doubled(x)[:3], -1) + weights[1]


def bilinear_by_shifts(_: Any, __: Any, x: Any) -> Any:
    for axis in (1, 2):
        length, cut = x.shape[axis], partial(jax.lax.slice_in_dim, axis=axis)
        padded = jnp.pad(x, [(int(each == axis),) * 2 for each in range(4)], "edge")
        pairs = [0.75 * x + 0.25 * cut(padded, first, first + length) for first in (0, 2)]
        x = jnp.stack(pairs, axis + 1).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    return x


def pool_by_reshaping(_: Any, __: Any, x: Any) -> Any:
    rows, height, width, channels = x.shape
    return x.reshape(rows, height // 2, 2, width // 2, 2, channels).max((2, 4))


# A form has a function for each kind of module that as_jax lacks, or that the form computes in another way.
MEAN: as_jax.Kinds = {"TokenMean": lambda _, __, x: x.mean(1)}
ATTENTION_FORMS: list[as_jax.Kinds] = [
    {**MEAN, "TransformerEncoderLayer": partial(encoder_layer, attend)}
    for attend in (jax.nn.dot_product_attention, heads_first, divided_last)
]
IMAGE_FORMS: list[as_jax.Kinds] = [
    {
        "ConvTranspose2d": lambda _, own, x: (
            jax.lax.conv_transpose(x, own[0], (2, 2), "VALID", transpose_kernel=True) + own[1]
        ),
        "Upsample": lambda _, __, x: jax.image.resize(x, doubled(x), "bilinear"),
    },
    {
        "ConvTranspose2d": transposed_as_product,
        "Upsample": bilinear_by_shifts,
        "MaxPool2d": pool_by_reshaping,
    },
]


def forms(network: Network) -> list[Callable[[Any, Any], Any]]:
    """Returns the network in each form, as a function of its weights and its inputs."""
    tried = IMAGE_FORMS if network.is_image else ATTENTION_FORMS if network.has_attention else [MEAN]
    return [partial(as_jax.apply, network.module, kinds=kinds) for kinds in tried]


def laid_out(array: Any) -> Any:
    return as_jax.channels_last(array) if array.ndim == 4 else array


def evaluating(network: Network, inputs: Any, calls: int) -> Contestant:
    weights, x, functions = as_jax.weights_of(network.module), laid_out(inputs), forms(network)
    chunks = tuple(network.chunks(len(x)))
    variants: dict[Any, Contestant] = {}
    for each in functions:
        if calls > 1 or len(x) == 1:
            variants[each] = with_jax.calling_on(each, weights, x, calls)
        else:
            variants[each] = with_jax.at_best_chunk(each, weights, x, chunks)
    return fastest(variants)


def training(network: Network, inputs: Any, targets: Any, batch: int) -> Contestant:
    batches = [each.reshape(-1, batch, *each.shape[1:]) for each in map(laid_out, (inputs, targets))]
    weights = as_jax.weights_of(network.module)
    # Within a scan, XLA takes many times as long over the gradients of convolutions.
    is_scanned = not network.is_image
    return fastest(
        {each: with_jax.training_on(each, weights, batches, is_scanned) for each in forms(network)}
    )
