"""JAX on sequences. A window is one jitted `scan`, in whichever form proves the fastest."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import with_jax
from sequence_networks import Layer, Network, Ode, Weights
from timing import Contestant, fastest, stepping

UNROLLS = (1, 2, 4)
# Hoisting the inputs' product out of the loop gives one large product, but its result may outgrow the cache.
FORMS = [(is_hoisted, unroll) for is_hoisted in (True, False) for unroll in UNROLLS]


def dense(layers: Any, activation: Any, x: Any) -> Any:
    for index, (matrix, bias) in enumerate(layers):
        x = (activation(x) if index > 0 else x) @ matrix + bias
    return x


def first_state(layer: Layer, rows: int) -> tuple[Any, ...]:
    return tuple(jnp.zeros((rows, layer.units)) for _ in range(1 + (layer.kind == "lstm")))


def advance(layer: Layer, own: Weights, state: Any, of_x: Any) -> tuple[Any, Any]:
    """Returns the next state and the output. `of_x` is the product of the step's values, with the bias."""
    h, of_h = state[0], state[0] @ own.recurrent
    if layer.kind == "lstm":
        i, f, g, o = jnp.split(of_x + of_h, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h
    if layer.kind == "gru":
        gates = 2 * layer.units
        r, z = jnp.split(jax.nn.sigmoid(of_x[:, :gates] + of_h[:, :gates]), 2, -1)
        n = jnp.tanh(of_x[:, gates:] + r * (of_h[:, gates:] + own.recurrent_bias[gates:]))
        h = n + z * (h - n)
    else:
        h = jnp.tanh(of_x + of_h)
    return (h,), h


def whole_step(layer: Layer, own: Weights, state: Any, x: Any) -> tuple[Any, Any]:
    return advance(layer, own, state, x @ own.matrix + own.bias)


def window(network: Network, is_hoisted: bool, unroll: int, weights: Any, x: Any) -> Any:
    """Evaluates [rows, steps, values], for cells that go forward."""
    cells, head = weights
    rows, x = len(x), x.swapaxes(0, 1)
    for layer, (own,) in zip(network.layers, cells, strict=True):
        step, x = (advance, x @ own.matrix + own.bias) if is_hoisted else (whole_step, x)
        state, x = jax.lax.scan(partial(step, layer, own), first_state(layer, rows), x, unroll=unroll)
    return dense(head, jax.nn.elu, state[0] if network.last else x.swapaxes(0, 1))


def roll_out(steps: int, unroll: int, layers: Any, y: Any) -> Any:
    def step(y: Any, _: None) -> tuple[Any, Any]:
        y = Ode.advance(partial(dense, layers, jnp.tanh), y)
        return y, y

    return jax.lax.scan(step, y, length=steps, unroll=unroll)[1].swapaxes(0, 1)


def evaluating(network: Network, inputs: Any) -> Contestant:
    weights, chunks = (network.weights, network.head), (32, 64, len(inputs))
    functions = {form: partial(window, network, *form) for form in FORMS}
    return fastest(
        {form: with_jax.at_best_chunk(each, weights, inputs, chunks) for form, each in functions.items()}
    )


def training(network: Network | Ode, inputs: Any, targets: Any, batch: int) -> Contestant:
    batches = [each.reshape(-1, batch, *each.shape[1:]) for each in (inputs, targets)]
    weights: Any
    if isinstance(network, Ode):
        weights = network.slope.layers
        functions = [partial(roll_out, targets.shape[1], unroll) for unroll in UNROLLS]
    else:
        weights = network.weights, network.head
        functions = [partial(window, network, *form) for form in FORMS]
    return fastest({each: with_jax.training_on(each, weights, batches) for each in functions})


def streaming(network: Network, blocks: Sequence[Any]) -> Contestant:
    """Each block must be one step. The weights are compiled in as constants, which makes a call cheapest."""
    states: list[Any] = []

    @jax.jit  # type: ignore[untyped-decorator]
    def compiled(old: list[Any], x: Any) -> tuple[list[Any], Any]:
        new = []
        for layer, (own,), state in zip(network.layers, network.weights, old, strict=True):
            state, x = whole_step(layer, own, state, x)
            new.append(state)
        return new, dense(network.head, jax.nn.elu, x)

    def step(x: Any) -> Any:
        states[:], y = compiled(states, x)
        return np.asarray(y)

    def reset() -> None:
        states[:] = [first_state(layer, len(blocks[0])) for layer in network.layers]

    return stepping(step, reset, [block[:, 0] for block in blocks])
