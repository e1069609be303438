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
        return np.concatenate([part.ravel() for layer in self.layers for part in layer])

    def flops(self, training: bool) -> int:
        """For a row. Training leaves out the first layer's input gradient."""
        sizes = [2 * matrix.size for matrix, _ in self.layers]
        return int(3 * sum(sizes) - sizes[0] if training else sum(sizes))

    def data(self, rows: int) -> tuple[Any, Any]:
        """Targets that can be learnt, so that an epoch's loss shows whether the updates were made."""
        inputs = self.normal(rows, self.widths[0])
        mixing = self.normal(self.widths[0], self.widths[-1]) / np.float32(self.widths[0] ** 0.5)
        return inputs, 1 + np.tanh(inputs @ mixing)
