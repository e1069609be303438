"""Random networks of the families that people use. Each size is uniform in its logarithm."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from models import Average, Model, Residual, perceptron, relu, separable
from torch import nn

ACTIVATIONS: dict[str, Callable[[], Any]] = {
    "ReLU": relu,
    "tanh": nn.Tanh,
    "GELU": nn.GELU,
    "SiLU": nn.SiLU,
    "ELU": nn.ELU,
    "sigmoid": nn.Sigmoid,
}
# A few larger networks would take most of the suite's time.
MOST_FLOPS_OF_A_ROW = 60_000_000


def sizes(*numbers: int) -> str:
    return "×".join(map(str, numbers))


def with_softmax(model: Model) -> Model:
    return Model(f"{model.title}, softmax", model.shape, nn.Sequential(*model.module, nn.Softmax(1)))


def pooled(title: str, shape: tuple[int, ...], layers: list[Any], channels: int, outputs: int) -> Model:
    head = relu(), Average(), nn.Linear(channels, outputs)
    return Model(f"{sizes(*shape)}: {title}", shape, nn.Sequential(*layers, *head))


def strided(shape: tuple[int, ...], windows: list[tuple[int, int, int]], units: int, outputs: int) -> Model:
    """Each window has its filters, its side and its stride. Two dense layers follow."""
    layers, channels = [], shape[0]
    for filters, side, stride in windows:
        layers += [nn.Conv2d(channels, filters, side, stride), relu()]
        channels = filters
    values = nn.Sequential(*layers)(torch.zeros(1, *shape)).numel()
    head = nn.Flatten(), nn.Linear(values, units), relu(), nn.Linear(units, outputs)
    filters_text = ", ".join(f"{filters} of {side}×{side}/{stride}" for filters, side, stride in windows)
    return Model(f"{sizes(*shape)}: {filters_text}, dense {units}", shape, nn.Sequential(*layers, *head))


def residual_images(shape: tuple[int, ...], channels: int, stages: int, outputs: int) -> Model:
    """Each stage is a residual block. Between stages, a stride of 2 doubles the channels."""
    layers: list[Any] = [nn.Conv2d(shape[0], channels, 3, padding=1)]
    title = f"{stages} residual blocks from {channels} filters"
    for stage in range(stages):
        if stage > 0:
            layers += [relu(), nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1)]
            channels *= 2
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        layers += [relu(), Residual(first, relu(), second)]
    return pooled(title, shape, layers, channels, outputs)


def depthwise(shape: tuple[int, ...], channels: int, blocks: int, outputs: int) -> Model:
    layers: list[Any] = [nn.Conv2d(shape[0], channels, 3, padding=1)]
    for block in range(blocks):
        layers += separable(channels << block, 2 * channels << block)
    return pooled(
        f"{blocks} separable blocks from {channels} filters", shape, layers, channels << blocks, outputs
    )


class Families:
    """Each public method but `between` draws one network of its family."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        torch.manual_seed(seed)

    def between(self, least: int, most: int) -> int:
        return round(float(least * (most / least) ** self._random.random()))

    def _one_of(self, *choices: Any) -> Any:
        return choices[self._random.integers(len(choices))]

    def _activation(self) -> tuple[str, Callable[[], Any]]:
        name = self._one_of("ReLU", *ACTIVATIONS)
        return name, ACTIVATIONS[name]

    def _image(self, least: int, most: int) -> tuple[int, ...]:
        side = self.between(least, most)
        return self._one_of(1, 3, 3, 4), side, side

    def _filters(self, least: int, most: int) -> int:
        """People mostly choose a multiple of 8."""
        count = self.between(least, most)
        return count if self._random.random() < 0.25 else max(8, round(count / 8) * 8)

    def even(self) -> Model:
        hidden = [self.between(3, 1024)] * self.between(1, 4)
        return perceptron((self.between(1, 256), *hidden, self.between(1, 32)), *self._activation())

    def uneven(self) -> Model:
        widths = (self.between(3, 1024) for _ in range(self.between(3, 6)))
        return perceptron(tuple(widths), *self._activation())

    def classifier(self) -> Model:
        hidden = (self.between(16, 1024) for _ in range(self.between(1, 3)))
        return with_softmax(
            perceptron((self.between(4, 1024), *hidden, self.between(2, 1000)), *self._activation())
        )

    def residual(self) -> Model:
        inputs, width, count = self.between(3, 256), self.between(8, 512), self.between(1, 4)
        inside, (name, activation) = self._one_of(1, 2) * width, self._activation()
        blocks = [
            Residual(nn.LayerNorm(width), nn.Linear(width, inside), activation(), nn.Linear(inside, width))
            for _ in range(count)
        ]
        module = nn.Sequential(nn.Linear(inputs, width), *blocks, nn.Linear(width, self.between(1, 32)))
        return Model(f"{inputs}: {count} normed blocks of {width}-{inside}-{width} {name}", (inputs,), module)

    def signal(self) -> Model:
        shape, taps = (self.between(1, 16), self.between(64, 1024)), self._one_of(3, 5, 7, 9)
        filters, stride = [self._filters(8, 128) for _ in range(self.between(2, 4))], self._one_of(1, 2)
        layers: list[Any] = []
        for channels, count in zip([shape[0], *filters], filters, strict=False):
            layers += [nn.Conv1d(channels, count, taps, stride, taps // 2), relu()]
        title = f"{', '.join(map(str, filters))} filters of {taps}/{stride}"
        return pooled(title, shape, layers[:-1], filters[-1], self.between(1, 16))

    def images(self) -> Model:
        shape, side = self._image(12, 64), self._one_of(3, 3, 5)
        filters = [self._filters(6, 96) for _ in range(self.between(2, 3))]
        layers: list[Any] = []
        for channels, count in zip([shape[0], *filters], filters, strict=False):
            layers += [nn.Conv2d(channels, count, side, padding=side // 2), relu(), nn.MaxPool2d(2)]
        title = f"{', '.join(map(str, filters))} filters of {side}×{side}, with pools"
        return pooled(title, shape, layers[:-2], filters[-1], self.between(2, 100))

    def strided(self) -> Model:
        side, stride = self._one_of((8, 4), (5, 2), (4, 2), (3, 2))
        windows = [(self._filters(8, 32), side, stride), (self._filters(16, 64), self._one_of(3, 4), 2)]
        return strided(self._image(28, 96), windows, self.between(32, 512), self.between(2, 18))

    def residual_images(self) -> Model:
        return residual_images(self._image(8, 48), self._filters(8, 64), self.between(1, 3), 10)

    def depthwise(self) -> Model:
        return depthwise(self._image(24, 128), self._filters(8, 32), self.between(2, 4), 10)

    def draw(self, count: int) -> list[Model]:
        """Returns networks of each family in turn. Plain dense networks, the commonest, have two turns."""
        dense = self.even, self.uneven, self.classifier, self.residual, self.even, self.uneven
        families = *dense, self.signal, self.images, self.strided, self.residual_images, self.depthwise
        models: list[Model] = []
        while len(models) < count:
            model = families[len(models) % len(families)]()
            if model.flops(training=False) <= MOST_FLOPS_OF_A_ROW:
                models.append(model)
        return models


def well_known() -> list[Model]:
    """Returns networks that many people run just so, and that are hard to be fast on."""
    torch.manual_seed(1)
    return [
        strided((4, 84, 84), [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512, 6),
        with_softmax(perceptron((128, 256, 1000), "ReLU", relu)),
        perceptron((64, 512, 512, 512, 16), "ELU", nn.ELU),
        residual_images((3, 32, 32), 16, 3, 10),
        perceptron((3, 5, 1), "tanh", nn.Tanh),
        with_softmax(perceptron((784, 256, 128, 10), "ReLU", relu)),
    ]
