"""JAX as a contestant. Whatever it does is jitted, and by default in one call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from as_jax import channels_last, translated
from dense import RATE, Dense
from timing import THREADS, Contestant, fastest, peer, repeatedly

# On one core, handing a call to another thread only adds to its time.
if THREADS == 1:
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def at_best_chunk(
    function: Callable[..., Any], shared: Any, many: Any, chunks: tuple[int, ...]
) -> Contestant:
    """Maps function(shared, chunk) over chunks of the first axis of `many`, at the fastest chunk size."""
    shared = jax.device_put(shared)

    def in_chunks(chunk: int) -> Contestant:
        parts = jax.device_put(jax.tree.map(lambda each: each.reshape(-1, chunk, *each.shape[1:]), many))
        compiled = jax.jit(lambda shared, parts: jax.lax.map(partial(function, shared), parts))
        return peer(lambda: compiled(shared, parts).block_until_ready())

    return fastest({chunk: in_chunks(chunk) for chunk in chunks})


def evaluating(module: Any, inputs: Any, chunks: tuple[int, ...]) -> Contestant:
    return at_best_chunk(*translated(module), channels_last(inputs), (*chunks, len(inputs)))


def calling(module: Any, inputs: Any, calls: int) -> Contestant:
    return calling_on(*translated(module), channels_last(inputs), calls)


def calling_on(apply: Callable[[Any, Any], Any], weights: Any, inputs: Any, calls: int) -> Contestant:
    """Calls the network repeatedly. Its weights are compiled in as constants, which makes a call cheapest."""
    compiled = jax.jit(partial(apply, weights))
    return repeatedly(lambda x: np.asarray(compiled(x)), (inputs,), calls)


def differentiating(module: Any, inputs: Any) -> Contestant:
    apply, weights = translated(module)
    slopes = jax.vmap(jax.jacrev(apply, 1), (None, 0))
    return at_best_chunk(slopes, weights, inputs, (64, 256, 1024, 4096, 16384, len(inputs)))


def populating(module: Any, members: list[Dense], inputs: Any) -> Contestant:
    """Evaluates every member on the same inputs. `module` gives the members' layers, not their weights."""
    apply, weights = translated(module)
    arrays = jax.tree.map(lambda *parts: np.stack(parts), *(member.layers for member in members))
    stacked = jax.tree.unflatten(jax.tree.structure(weights), jax.tree.leaves(arrays))
    each = jax.vmap(lambda x, own: apply(own, x), (None, 0))
    return at_best_chunk(each, inputs, stacked, (4, 16, 64, 256, len(members)))


def training(module: Any, inputs: Any, targets: Any, batch: int) -> Contestant:
    """With classes for targets, the module must give the logits."""
    rows = channels_last(inputs), targets
    batches = [each.reshape(-1, batch, *each.shape[1:]) for each in rows]
    # Within a scan, XLA takes many times as long over the gradients of convolutions.
    return training_on(*translated(module), batches, is_scanned=inputs.ndim == 2)


def training_on(
    apply: Callable[[Any, Any], Any], weights: Any, batches: list[Any], is_scanned: bool = True
) -> Contestant:
    """One epoch of Adam on the mean squared error, or on the cross-entropy of classes, as one jitted scan.

    `batches` has the inputs and the targets, whose first axis counts the batches. The result is always that
    of a first epoch, so that a variant can be timed before it is checked. Without `is_scanned`, each step is
    a jitted call of its own.
    """

    def loss(layers: Any, x: Any, t: Any) -> Any:
        if jnp.issubdtype(t.dtype, jnp.integer):
            return -jnp.take_along_axis(jax.nn.log_softmax(apply(layers, x)), t[:, None], 1).mean()
        return jnp.mean((apply(layers, x) - t) ** 2)

    def step(state: Any, rows: Any) -> Any:
        layers, means, squares, count = state
        value, gradient = jax.value_and_grad(loss)(layers, *rows)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradient)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradient)
        size = RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        epsilon = 1e-8 * jnp.sqrt(1 - 0.999**count)
        layers = jax.tree.map(lambda w, m, v: w - size * m / (jnp.sqrt(v) + epsilon), layers, means, squares)
        return (layers, means, squares, count + 1), value

    scan = jax.jit(partial(jax.lax.scan, step), donate_argnums=0)
    batches = jax.device_put(batches)
    one_step = jax.jit(step, donate_argnums=0)
    apart = [] if is_scanned else list(zip(*batches, strict=True))

    def step_by_step(state: Any) -> Any:
        losses = []
        for rows in apart:
            state, value = one_step(state, rows)
            losses.append(value)
        return state, losses

    def first_state() -> Any:
        blocks = (jax.tree.map(make, weights) for make in (jnp.array, jnp.zeros_like, jnp.zeros_like))
        return (*blocks, jnp.ones((), batches[0].dtype))

    state = first_state()

    def epoch() -> Any:
        nonlocal state
        state, losses = jax.block_until_ready(scan(state, batches) if is_scanned else step_by_step(state))
        return losses

    def first_loss() -> Any:
        nonlocal state
        state = first_state()
        return np.mean(epoch())

    return Contestant(peer(epoch).seconds, first_loss)
