"""The networks of the suite `sequences`, with the weights and the data that every contestant gets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flatnet
import numpy as np
from dense import Dense
from onnx_graph import Graph

GATES = {"lstm": 4, "gru": 3, "rnn": 1}


class Layer(NamedTuple):
    """A recurrent cell, whose `kind` is a key of GATES, or else a causal "convolution" with a tanh."""

    kind: str
    units: int
    directions: int = 1
    size: int = 1
    dilation: int = 1

    def __str__(self) -> str:
        if self.kind == "convolution":
            return f"convolution {self.units} (size {self.size})"
        return f"{'bi' * (self.directions - 1)}{self.kind.upper()} {self.units}"


class Weights(NamedTuple):
    """One direction of a layer. A column is a unit, and the gates are side by side in PyTorch's order."""

    matrix: Any
    """It has a row for each input. A convolution has those rows for each tap, from the oldest on."""
    bias: Any
    recurrent: Any = None
    recurrent_bias: Any = None
    """It is 0 but for a GRU's candidate, since in any other gate the two biases act as one."""


def in_flatnets_order(layer: Layer, own: Weights) -> list[Any]:
    """Returns the matrix and the bias of each dense layer that spells the layer out."""
    if layer.kind == "convolution":
        return [own.matrix, own.bias]
    gates = zip(*(np.split(part, GATES[layer.kind], axis=-1) for part in own), strict=True)
    parts = []
    for gate, (matrix, bias, recurrent, recurrent_bias) in enumerate(gates):
        is_candidate = layer.kind == "gru" and gate == 2
        parts += [matrix, bias, recurrent, recurrent_bias] if is_candidate else [matrix, recurrent, bias]
    return parts


class Network:
    """Recurrent or convolutional `layers`, and then a head of dense layers with ELUs between them.

    The head reads the last step if `last` is set, and otherwise each step.
    """

    def __init__(self, inputs: int, layers: Sequence[Layer], head: Sequence[int], last: bool = False) -> None:
        self.inputs, self.layers, self.outputs, self.last = inputs, layers, head[-1], last
        self.is_convolutional = layers[0].kind == "convolution"
        stack = [f"{len(layers)} × {layers[0]}"] if self.is_convolutional else layers
        self.title = "-".join(map(str, (inputs, *stack, *head)))
        widths = [inputs, *(layer.units * layer.directions for layer in layers)]
        self._dense = Dense("-".join(map(str, (widths[-1], *head, "elu"))))
        self.head = self._dense.layers
        self.weights = [
            [self._drawn(layer, width) for _ in range(layer.directions)]
            for layer, width in zip(layers, widths[:-1], strict=True)
        ]

    def _drawn(self, layer: Layer, inputs: int) -> Weights:
        normal, columns = self._dense.normal, GATES.get(layer.kind, 1) * layer.units
        own = Weights(
            normal(layer.size * inputs, columns) / (layer.size * inputs) ** 0.5, normal(columns) / 10
        )
        if layer.kind == "convolution":
            return own
        recurrent_bias = np.zeros(columns, np.float32)
        if layer.kind == "gru":
            recurrent_bias[-layer.units :] = normal(layer.units) / 10
        # Larger recurrent weights would make a cell chaotic, and then no two engines would agree.
        recurrent = normal(layer.units, columns) / (2 * layer.units**0.5)
        return own._replace(recurrent=recurrent, recurrent_bias=recurrent_bias)

    def model(self, steps: int, folder: Path) -> flatnet.Model:
        builder = flatnet.Builder.sequence(steps, self.inputs)
        parts = []
        for layer, directions in zip(self.layers, self.weights, strict=True):
            if layer.kind == "convolution":
                builder.causal_convolution(layer.units, layer.size, "tanh", dilation=layer.dilation)
            else:
                getattr(builder, layer.kind)(layer.units, bidirectional=layer.directions == 2)
            parts += [part.ravel() for own in directions for part in in_flatnets_order(layer, own)]
        if self.last:
            builder.last()
        for _, bias in self.head[:-1]:
            builder.dense(len(bias), "elu")
        return builder.dense(self.outputs).build().with_weights(np.concatenate([*parts, self._dense.flat()]))

    def flops(self, steps: int, training: bool) -> int:
        """Returns the products' operations for one row. Training needs no gradient for the inputs."""
        matrices = [part for layer in self.weights for own in layer for part in (own.matrix, own.recurrent)]
        forward = 2 * steps * sum(matrix.size for matrix in matrices if matrix is not None)
        forward += (1 if self.last else steps) * self._dense.flops(False)
        by_inputs = 2 * steps * sum(own.matrix.size for own in self.weights[0])
        return int(3 * forward - by_inputs if training else forward)

    def data(self, rows: int, steps: int) -> tuple[Any, Any]:
        """Returns inputs, as [rows, steps, values], and targets that can be learnt."""
        inputs = self._dense.normal(rows, steps, self.inputs)
        mixing = self._dense.normal(self.inputs, self.outputs) / self.inputs**0.5
        targets = 1 + np.tanh(inputs @ mixing)
        return inputs, targets[:, -1].copy() if self.last else targets

    def laid_out(self, array: Any) -> Any:
        """Turns [rows, steps, values] into the layout that suits ONNX Runtime and PyTorch, or back again.

        That is [steps, rows, values] for cells, and [rows, values, steps] for convolutions.
        """
        if array.ndim == 2:
            return array
        return np.ascontiguousarray(array.swapaxes(1, 2) if self.is_convolutional else array.swapaxes(0, 1))


class Ode:
    """A neural ODE. A row is a first state, and its outputs are the states after each step of RK4."""

    STEP = 0.02

    def __init__(self, name: str) -> None:
        self.slope = Dense(name)
        self.title = f"RK4 of {self.slope.title}"

    @classmethod
    def advance(cls, slope: Any, y: Any, plus: Any = lambda y, scale, k: y + scale * k) -> Any:
        """Takes one step. `plus` adds a multiple of one value to another, in the caller's framework."""
        k1 = slope(y)
        k2 = slope(plus(y, cls.STEP / 2, k1))
        k3 = slope(plus(y, cls.STEP / 2, k2))
        k4 = slope(plus(y, cls.STEP, k3))
        return plus(y, cls.STEP / 6, plus(plus(k1, 1, k4), 2, plus(k2, 1, k3)))

    def model(self, steps: int, folder: Path) -> flatnet.Model:
        """The four stages share their weights. The builder cannot say so, so the cell comes from ONNX."""
        graph, width = Graph(), self.slope.widths[0]
        layers = [[graph.constant(part) for part in layer] for layer in self.slope.layers]

        def plus(y: str, scale: float, k: str) -> str:
            return graph.node("Add", y, k if scale == 1 else graph.node("Mul", k, np.float32(scale)))

        result = self.advance(lambda y: graph.dense(y, layers, "Tanh"), "x", plus)
        path = folder / "cell.onnx"
        path.write_bytes(graph.serialized({"x": ["rows", width]}, {result: ["rows", width]}))
        return flatnet.Builder(width).scan(flatnet.load(path), width, steps=steps).build()

    def flops(self, steps: int, training: bool) -> int:
        return 4 * steps * self.slope.flops(False) * (3 if training else 1)

    def data(self, rows: int, steps: int) -> tuple[Any, Any]:
        """Returns first states, and as the targets their exponential decay."""
        starts = self.slope.normal(rows, self.slope.widths[0])
        decay = np.exp(-self.STEP * np.arange(1, steps + 1, dtype=np.float32))
        return starts, starts[:, None] * decay[:, None]


class Work(NamedTuple):
    """One case. Its `kind` is "evaluating", "training" or "streaming"."""

    name: str
    kind: str
    network: Any
    rows: int
    """The rows of a batch, or the streams that run side by side."""
    steps: int
    """The steps of a window, or those that a stream takes in one call."""

    def flops(self) -> int:
        return int(self.rows * self.network.flops(self.steps, self.kind == "training"))

    def __str__(self) -> str:
        what = "stream" if self.kind == "streaming" else "row"
        rows, steps = (f"{n} {noun}{'s' * (n > 1)}" for n, noun in ((self.rows, what), (self.steps, "step")))
        return f"{self.kind.title()} {self.network.title}, {rows} of {steps}"


def drawn_works(seed: int) -> list[Work]:
    """Returns twelve cases with random sizes. Each size is uniform in its logarithm."""
    random = np.random.default_rng(seed)

    def between(least: int, most: int) -> int:
        return round(float(least * (most / least) ** random.random()))

    def draw(name: str, kind: str, variety: str, cell: str) -> Work:
        units = between(8, 256)
        directions = 1 if kind == "streaming" or variety == "convolution" else int(random.choice([1, 1, 2]))
        if variety == "convolution":
            size = int(random.integers(2, 6))
            layers = [Layer(cell, units, 1, size, 2**depth) for depth in range(random.integers(3, 7))]
        else:
            layers = [Layer(cell, units, directions)] * int(random.integers(1, 3))
        # At the last step, a reversed cell has hardly begun. So both directions are read at each step.
        last = kind != "streaming" and variety == "" and directions == 1 and random.random() < 0.5
        network = Network(between(1, 64), layers, [between(1, 16)], last)
        if kind == "streaming":
            return Work(name, kind, network, between(8, 512) if variety == "many" else 1, 1)
        # A tap that reached past the whole window would be no work at all.
        reach = (layers[-1].size - 1) * layers[-1].dilation
        work = Work(name, kind, network, between(1, 512), between(max(10, 2 * reach), 500))
        # A few large cases would take most of the suite's time.
        return work if work.flops() < 4e9 else draw(name, kind, variety, cell)

    varieties = {
        "evaluating": ("", "", "", "convolution"),
        "training": ("", "", "", "convolution"),
        "streaming": ("", "", "many", "many"),
    }
    plan = [(kind, variety) for kind, each in varieties.items() for variety in each]
    # The cells are dealt out, so that every seed has the same number of each.
    cells = list(map(str, random.permutation(["lstm", "lstm", "gru", "gru", "rnn"] * 2)))
    return [
        draw(f"other-{number}", kind, variety, variety if variety == "convolution" else cells.pop())
        for number, (kind, variety) in enumerate(plan, 1)
    ]
