"""The same hash grid in JAX, and the same network for sparse rows in scikit-learn and PyTorch."""

import math
from functools import partial
from typing import Any

import flatnet
import jax
import jax.numpy as jnp
import numpy as np
import torch
from sklearn.neural_network import MLPClassifier
from timing import Contestant, peer

PRIMES = (1, 2654435761, 805459861)


class JaxGrid:
    """A model's hash grid and dense layers in JAX. If `joined`, one gather reads all the levels."""

    def __init__(self, model: flatnet.Model, levels: int, most_entries: int, joined: bool) -> None:
        self._joined = joined
        self._scales = [16 * 1.5**level - 1 for level in range(levels)]
        self._sides = [math.ceil(scale) + 1 for scale in self._scales]
        self._entries = [min(-(-(side**model.inputs) // 8) * 8, most_entries) for side in self._sides]
        entries = model.layer_weights(1)[0]
        arrays = [entries] if joined else np.split(entries, np.cumsum(self._entries)[:-1])
        weights = (arrays, [model.layer_weights(layer) for layer in (2, 3, 4)])
        self._state = [
            jax.tree.map(lambda part, k=k: jnp.array(part * k, jnp.float32), weights) for k in (1, 0, 0)
        ]
        self._steps = 0
        self._random = np.random.default_rng(0)
        self._run = jax.jit(self._outputs)
        self._step = jax.jit(self._adam, donate_argnums=0)

    def _corners(self, x: Any, level: int) -> tuple[Any, Any]:
        """Returns the entry and the interpolation weight of each corner of each row's cell."""
        position = self._scales[level] * x + 0.5
        cell = jnp.floor(position)
        is_hashed = self._sides[level] ** x.shape[1] > self._entries[level]
        index: Any = np.uint32(0)
        share: Any = 1
        for axis in range(x.shape[1]):
            far = (np.arange(2 ** x.shape[1], dtype=np.uint32) >> axis) & 1
            place = cell[:, axis, None].astype(jnp.uint32) + far
            if is_hashed:
                index = index ^ place * np.uint32(PRIMES[axis])
            else:
                index = index + place * self._sides[level] ** axis
            rest = (position - cell)[:, axis, None]
            share = share * jnp.where(far, rest, 1 - rest)
        return index % self._entries[level], share

    def _outputs(self, weights: Any, x: Any) -> Any:
        arrays, layers = weights
        indexes, shares = zip(*(self._corners(x, level) for level in range(len(self._scales))), strict=True)
        if self._joined:
            starts = np.cumsum([0, *self._entries[:-1]], dtype=np.uint32)
            indexes, shares = (jnp.stack(indexes, axis=1) + starts[:, None],), (jnp.stack(shares, axis=1),)
        sums = (
            (array.at[index].get(mode="promise_in_bounds") * share[..., None]).sum(-2).reshape(len(x), -1)
            for array, index, share in zip(arrays, indexes, shares, strict=True)
        )
        values = jnp.concatenate(list(sums), axis=1)
        for matrix, bias in layers[:-1]:
            values = jax.nn.relu(values @ matrix + bias)
        return values @ layers[-1][0] + layers[-1][1]

    def _adam(self, state: Any, x: Any, y: Any, step_size: Any) -> Any:
        """Takes a step of Adam. A grid's value whose gradient is 0 keeps its weight and its moments."""
        weights, means, squares = state
        gradient = jax.grad(lambda own: jnp.mean((self._outputs(own, x) - y) ** 2))(weights)
        means = jax.tree.map(lambda m, g: m + 0.1 * (g - m), means, gradient)
        squares = jax.tree.map(lambda v, g: v + 0.01 * (g * g - v), squares, gradient)
        weights = jax.tree.map(
            lambda w, m, v: w - step_size * m / (jnp.sqrt(v) + 1e-15), weights, means, squares
        )
        if_used = partial(jax.tree.map, lambda g, new, old: jnp.where(g == 0, old, new), gradient[0])
        return [
            (if_used(new[0], old[0]), new[1])
            for new, old in zip((weights, means, squares), state, strict=True)
        ]

    def _take_steps(self, batches: list[tuple[Any, Any]], rate: float) -> None:
        for x, y in batches:
            self._steps += 1
            step_size = rate * math.sqrt(1 - 0.99**self._steps) / (1 - 0.9**self._steps)
            self._state = self._step(self._state, x, y, step_size)
        jax.block_until_ready(self._state)

    def _batches(self, x: Any, y: Any, batch: int) -> list[tuple[Any, Any]]:
        order = self._random.permutation(len(x)).reshape(-1, batch)
        return [(jnp.array(x[rows]), jnp.array(y[rows])) for rows in order]

    def epoch(self, x: Any, y: Any, batch: int, rate: float) -> None:
        self._take_steps(self._batches(x, y, batch), rate)

    def training(self, x: Any, y: Any, batch: int) -> Contestant:
        batches = self._batches(x, y, batch)
        return peer(lambda: self._take_steps(batches, 0.01))

    def evaluating(self, x: Any) -> Contestant:
        rows, weights = jnp.array(x), jax.tree.map(jnp.copy, self._state[0])
        return peer(lambda: self._run(weights, rows).block_until_ready())


def sklearn_epoch(x: Any, y: Any, units: int, batch: int) -> Contestant:
    network = MLPClassifier((units,), batch_size=batch, alpha=0).partial_fit(x, y, classes=[0, 1])
    return peer(lambda: network.partial_fit(x, y))


def torch_epochs(x: Any, y: Any, units: int, batch: int) -> dict[str, Contestant]:
    """Returns an epoch of Adam with a sparse gradient for the first layer, and one with a dense gradient."""
    batches = []
    for first in range(0, len(y), batch):
        rows = x[first : first + batch]
        parts = rows.indices, rows.indptr[:-1], rows.data, y[first : first + batch]
        batches.append([torch.from_numpy(part) for part in parts])

    def contestant(sparse: bool) -> Contestant:
        bag = torch.nn.EmbeddingBag(x.shape[1], units, mode="sum", sparse=sparse)
        bias, head = torch.nn.Parameter(torch.zeros(units)), torch.nn.Linear(units, 2)
        for_bag = torch.optim.SparseAdam if sparse else partial(torch.optim.Adam, fused=True)
        optimizers = [for_bag(bag.parameters()), torch.optim.Adam([bias, *head.parameters()], fused=True)]

        def epoch() -> None:
            for columns, offsets, values, classes in batches:
                logits = head(torch.relu(bag(columns, offsets, values) + bias))
                torch.nn.functional.cross_entropy(logits, classes).backward()
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()

        return peer(epoch)

    return {"sparse": contestant(True), "dense": contestant(False)}
