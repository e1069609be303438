"""Networks of the kinds that simulations and policies use, as PyTorch modules."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn


class Sine(nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return torch.sin(x)


class Snake(nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x + torch.sin(x) ** 2


class Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


class Average(nn.Module):  # type: ignore[misc]
    """Averages each channel over all its pixels."""

    def forward(self, x: Any) -> Any:
        pool = nn.functional.adaptive_avg_pool1d if x.ndim == 3 else nn.functional.adaptive_avg_pool2d
        return pool(x, 1).flatten(1)


class Model(NamedTuple):
    title: str
    shape: tuple[int, ...]
    """The shape of one row of inputs."""
    module: Any

    @property
    def is_dense(self) -> bool:
        return len(self.shape) == 1

    @property
    def is_classifier(self) -> bool:
        return isinstance(self.module[-1], nn.Softmax)

    def data(self, rows: int) -> tuple[Any, Any]:
        """Returns inputs, and targets or classes. Those can be learnt, so the loss shows a missing update."""
        random = np.random.default_rng(1)
        dtype = next(self.module.parameters()).detach().numpy().dtype
        inputs = random.standard_normal((rows, *self.shape), dtype)
        flat = inputs.reshape(rows, -1)
        outputs = self.module[-2 if self.is_classifier else -1].out_features
        mixed = flat @ random.standard_normal((flat.shape[1], outputs), dtype) / flat.shape[1] ** 0.5
        return inputs, mixed.argmax(1) if self.is_classifier else 1 + np.tanh(mixed)

    def flops(self, training: bool) -> int:
        """Returns the products' operations for one row. Training needs no gradient for the inputs."""
        counts = products_of_layers(self.module, self.shape)
        return 2 * (3 * sum(counts) - counts[0] if training else sum(counts))

    def export(self, path: Path) -> Any:
        return export(self.module, self.data(2)[0], path)


def products(layer: Any, x: Any, y: Any) -> int:
    """Returns the multiply-adds with which a module, apart from its children, turns one row x into y."""
    if isinstance(layer, nn.MultiheadAttention):
        _, tokens, width = x.shape
        return int(tokens * width * (4 * width + 2 * tokens))
    if isinstance(layer, nn.ConvTranspose2d):
        return int(x.numel() * layer.weight[0].numel())
    has_products = isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)
    return int(y.numel() * layer.weight[0].numel()) if has_products else 0


def products_of_layers(module: Any, shape: tuple[int, ...]) -> list[int]:
    """Returns the multiply-adds of each layer, in the order in which one row of this shape passes them."""
    counts: list[int] = []
    hooks = [
        layer.register_forward_hook(lambda layer, x, y: counts.append(products(layer, x[0], y)))
        for layer in module.modules()
    ]
    module(torch.zeros(1, *shape, dtype=next(module.parameters()).dtype))
    for hook in hooks:
        hook.remove()
    return counts


def export(module: Any, inputs: Any, file: Any, has_open_rows: bool = True) -> Any:
    """Writes the module as ONNX to a path or an open file, and returns that file."""
    axes = {"x": {0: "rows"}} if has_open_rows else None
    with warnings.catch_warnings(action="ignore"):
        # From opset 20 on, GELU and layer norm are single operators, which ONNX Runtime runs fastest.
        options = {"opset_version": 20, "input_names": ["x"], "dynamic_axes": axes}
        torch.onnx.export(module, (torch.from_numpy(inputs),), file, dynamo=False, **options)
    return file


def perceptron(
    widths: tuple[int, ...], name: str, activation: Callable[[], Any], float64: bool = False
) -> Model:
    parts = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), activation())]
    module = nn.Sequential(*parts[:-1])
    return Model(f"{'-'.join(map(str, widths))} {name}", widths[:1], module.double() if float64 else module)


def relu() -> Any:
    return nn.ReLU(inplace=True)


def residual() -> Model:
    blocks = [Residual(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU()) for _ in range(2)]
    module = nn.Sequential(nn.Linear(20, 64), nn.GELU(), *blocks, nn.Linear(64, 5))
    return Model("20-64-64-64-5 GELU, two blocks of x + f(norm(x))", (20,), module)


def classifier(title: str, shape: tuple[int, ...], *layers: Any) -> Model:
    head = relu(), Average(), nn.Linear(layers[-1].out_channels, 10)
    return Model(title, shape, nn.Sequential(*layers, *head))


def separable(channels: int, filters: int) -> list[Any]:
    """Returns a depthwise convolution of stride 2 and a 1×1 convolution, each after a ReLU."""
    depthwise = nn.Conv2d(channels, channels, 3, stride=2, padding=1, groups=channels)
    return [relu(), depthwise, relu(), nn.Conv2d(channels, filters, 1)]


def common() -> list[Model]:
    torch.manual_seed(1)
    return [
        perceptron((16, 64, 64, 64, 4), "GELU", nn.GELU),
        perceptron((6, 32, 32, 32, 3), "SiLU", nn.SiLU),
        perceptron((2, 20, 20, 20, 20, 1), "tanh", nn.Tanh),
        perceptron((2, 64, 64, 64, 3), "sine", Sine),
        perceptron((48, 128, 64, 12), "ELU", nn.ELU),
        perceptron((10, 48, 48, 1), "x + sin(x)²", Snake),
        residual(),
        perceptron((9, 40, 40, 40, 9), "tanh, float64", nn.Tanh, float64=True),
        classifier(
            "4×128: 16 filters of 5, pool, 32 of 5",
            (4, 128),
            *(nn.Conv1d(4, 16, 5, padding=2), relu(), nn.MaxPool1d(2), nn.Conv1d(16, 32, 5, padding=2)),
        ),
        classifier(
            "3×32×32: 16 filters, two separable blocks of stride 2",
            (3, 32, 32),
            *(nn.Conv2d(3, 16, 3, padding=1), *separable(16, 32), *separable(32, 64)),
        ),
        classifier(
            "3×32×32: 3×3 filters, 32, 32, pool, 64",
            (3, 32, 32),
            *(nn.Conv2d(3, 32, 3, padding=1), relu(), nn.Conv2d(32, 32, 3, padding=1), relu()),
            *(nn.MaxPool2d(2), nn.Conv2d(32, 64, 3, padding=1)),
        ),
    ]


def others() -> list[Model]:
    """Returns other widths and activations, to show whether flatnet is fast only on the common ones."""
    torch.manual_seed(2)
    return [
        perceptron((13, 50, 50, 7), "Mish", nn.Mish),
        perceptron((5, 96, 24, 96, 2), "GELU by tanh", lambda: nn.GELU("tanh")),
        perceptron((27, 36, 36, 36, 11), "softplus", nn.Softplus),
        perceptron((7, 28, 28, 4), "SiLU, float64", nn.SiLU, float64=True),
    ]
