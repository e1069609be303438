"""A dense network with its weights and rows, as every contestant gets it."""

from itertools import pairwise
from typing import Any

import numpy as np

RATE = 1e-3


class Dense:
    def __init__(self, name: str, seed: int = 1) -> None:
        """`name` has the widths and then the hidden layers' activation, as in 8-16-1-tanh."""
        self.name = name
        *widths, self.activation = name.split("-")
        self.widths = [int(width) for width in widths]
        self.title = f"{'-'.join(widths)} {self.activation}"
        self._random = np.random.default_rng(seed)
        self.layers = [
            (self.normal(inputs, units) / np.float32(inputs**0.5), self.normal(units) / 10)
            for inputs, units in pairwise(self.widths)
        ]

    def normal(self, *shape: int) -> Any:
        return self._random.standard_normal(shape, np.float32)

    def flat(self) -> Any:
        """Returns the weights in flatnet's order: each layer's matrix, and then its biases."""
        return np.concatenate([part.ravel() for layer in self.layers for part in layer])

    def flops(self, training: bool) -> int:
        """Returns the operations for one row. Training needs no gradient for the first layer's inputs."""
        sizes = [2 * matrix.size for matrix, _ in self.layers]
        return int(3 * sum(sizes) - sizes[0] if training else sum(sizes))

    def data(self, rows: int) -> tuple[Any, Any]:
        """Returns inputs and targets. The targets can be learnt, so the loss shows a missing update."""
        inputs = self.normal(rows, self.widths[0])
        mixing = self.normal(self.widths[0], self.widths[-1]) / np.float32(self.widths[0] ** 0.5)
        return inputs, 1 + np.tanh(inputs @ mixing)
