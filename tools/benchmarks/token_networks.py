"""The networks of the suite `tokens`. Each is a PyTorch module, from which everyone gets the weights."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import flatnet
import numpy as np
import torch
from models import products_of_layers, relu
from torch import nn

RESNET = "timm/resnet18.a1_in1k"
RESNET_REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"


class TokenMean(nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x.mean(1)


class Skip(nn.Sequential):  # type: ignore[misc]
    """Puts its layers' channels after those of its input."""

    def forward(self, x: Any) -> Any:
        return torch.cat([x, super().forward(x)], 1)


def arrays(*tensors: Any) -> list[Any]:
    """Returns the tensors as arrays, and a matrix with a row for each input."""
    return [tensor.detach().numpy().T for tensor in tensors]


class Network:
    """`shape` is that of one row of inputs: [tokens, values], or [channels, height, width]."""

    def __init__(self, title: str, shape: tuple[int, ...], module: Any) -> None:
        self.title, self.shape, self.module = title, shape, module.eval()
        self.is_image = len(shape) == 3
        self.has_attention = any(isinstance(layer, nn.MultiheadAttention) for layer in module.modules())

    def built(self) -> flatnet.Model:
        """Returns a network of tokens as flatnet's builder makes it, with the module's weights."""
        builder, parts = flatnet.Builder.sequence(*self.shape), []
        layers = list(self.module)
        for index, (layer, following) in enumerate(pairwise([*layers, None])):
            if isinstance(layer, nn.TransformerEncoderLayer):
                attention, x, y = layer.self_attn, f"x{index}", f"y{index}"
                builder.name(x).attention(attention.num_heads).add(x).layer_norm().name(y)
                builder.dense(layer.linear1.out_features, "relu").dense(layer.linear2.out_features)
                builder.add(y).layer_norm()
                for pair in zip(
                    attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True
                ):
                    parts += arrays(*pair)
                for each in (attention.out_proj, layer.norm1, layer.linear1, layer.linear2, layer.norm2):
                    parts += arrays(*each.parameters())
            elif isinstance(layer, nn.Linear):
                builder.dense(layer.out_features, "relu" if isinstance(following, nn.ReLU) else "linear")
                parts += arrays(*layer.parameters())
            elif isinstance(layer, TokenMean):
                builder.reduce("mean")
        return builder.build().with_weights(np.concatenate([part.ravel() for part in parts]))

    def flops(self, training: bool) -> int:
        """Returns the products' operations for one row. Training needs no gradient for the inputs."""
        counts = products_of_layers(self.module, self.shape)
        if not training:
            return 2 * sum(counts)
        # In a transformer, the products that read the inputs give the queries, the keys and the values.
        first = 3 * prod(self.shape) * self.shape[1] if self.has_attention else counts[0]
        return 2 * (3 * sum(counts) - first)

    def inputs(self, rows: int) -> Any:
        return np.random.default_rng(1).standard_normal((rows, *self.shape), np.float32)

    def targets(self, inputs: Any) -> Any:
        """Returns targets that can be learnt, so that the loss shows a missing update."""
        if self.is_image:
            return 1 + np.tanh(inputs)
        sizes = self.shape[1], self.module[-1].out_features
        mixing = np.random.default_rng(2).standard_normal(sizes, np.float32)
        return 1 + np.tanh(inputs.sum(1) @ mixing / prod(self.shape) ** 0.5)

    def chunks(self, rows: int) -> list[int]:
        """Returns the numbers of rows that a peer tries to take at once. `rows` must be a power of two."""
        return sorted({min(rows, most) for most in ((1, 4, rows) if self.is_image else (4, 16, 64, rows))})


def seeded(*layers: Any) -> Any:
    """Returns the layers in a row, with weights under which a mistake in any layer shows in the outputs.

    PyTorch starts norms and attention's biases at 1 or 0, and its convolutions let a signal fade.
    """
    module, random = nn.Sequential(*layers), torch.Generator().manual_seed(1)
    for layer in module.modules():
        for name, weights in layer.named_parameters(recurse=False):
            if weights.ndim == 1:
                mean, spread = float(isinstance(layer, nn.LayerNorm) and name == "weight"), 0.1
            elif isinstance(layer, nn.ConvTranspose2d):
                mean, spread = 0, len(weights) ** -0.5
            else:
                mean, spread = 0, ((2 if isinstance(layer, nn.Conv2d) else 1) / weights[0].numel()) ** 0.5
            weights.data.normal_(mean, spread, generator=random)
    return module


def transformer(tokens: int, width: int = 32, heads: int = 4, inside: int = 128, depth: int = 2) -> Network:
    layers = [nn.TransformerEncoderLayer(width, heads, inside, 0, batch_first=True) for _ in range(depth)]
    title = f"{depth} × encoder ({width} wide, {counted(heads, 'head')}, {inside} inside) on {tokens} tokens"
    return Network(title, (tokens, width), seeded(*layers, TokenMean(), nn.Linear(width, 1)))


def deep_set(tokens: int, each: Sequence[int], after: Sequence[int]) -> Network:
    """`each` has the widths of a token, from the inputs on. `after` has those that follow the mean."""
    before, head = (
        [part for pair in pairwise(widths) for part in (nn.Linear(*pair), relu())]
        for widths in (each, [each[-1], *after])
    )
    title = f"{'-'.join(map(str, (*each, 'mean', *after)))} on {tokens} tokens"
    return Network(title, (tokens, each[0]), seeded(*before, TokenMean(), *head[:-1]))


def unet(is_bilinear: bool) -> Network:
    def twice(channels: int, filters: int) -> list[Any]:
        return [
            part for each in (channels, filters) for part in (nn.Conv2d(each, filters, 3, padding=1), relu())
        ]

    def level(channels: int, filters: int) -> list[Any]:
        """Returns the layers of one level, with all the coarser levels within them."""
        if filters == 64:
            return twice(channels, filters)
        if is_bilinear:
            up, joined = nn.Upsample(scale_factor=2, mode="bilinear"), 3 * filters
        else:
            up, joined = nn.ConvTranspose2d(2 * filters, filters, 2, stride=2), 2 * filters
        coarser = Skip(nn.MaxPool2d(2), *level(filters, 2 * filters), up)
        return [*twice(channels, filters), coarser, *twice(joined, filters)]

    title = f"a U-Net with {'bilinear upsampling' if is_bilinear else 'transposed convolutions'}"
    return Network(title, (1, 64, 64), seeded(*level(1, 16), nn.Conv2d(16, 1, 1)))


def resnet() -> Network:
    """Raises an OSError if the weights are not in Hugging Face's local cache and cannot be downloaded."""
    import timm

    module = timm.create_model(f"hf_hub:{RESNET}@{RESNET_REVISION}", pretrained=True)
    return Network("ResNet-18", (3, 224, 224), module)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number > 1)}"


class Work(NamedTuple):
    """One case. Its `kind` is "evaluating" or "training"."""

    name: str
    kind: str
    network: Network
    rows: int

    def flops(self) -> int:
        return self.rows * self.network.flops(self.kind == "training")

    def __str__(self) -> str:
        return f"{self.kind.title()} {self.network.title}, {counted(self.rows, 'row')}"


def works_of(prefix: str, network: Network, evaluating: Sequence[int], training: Sequence[int]) -> list[Work]:
    """Returns a case for each number of rows."""
    return [Work(f"{prefix}-run-{rows}", "evaluating", network, rows) for rows in evaluating] + [
        Work(f"{prefix}-train-{rows}", "training", network, rows) for rows in training
    ]


def drawn_works(seed: int) -> list[Work]:
    """Returns four transformers and four deep sets with random sizes, each uniform in its logarithm."""
    random = np.random.default_rng(seed)

    def between(least: int, most: int) -> int:
        return round(float(least * (most / least) ** random.random()))

    def any_transformer() -> Network:
        heads = between(1, 8)
        width = heads * between(4, 24)
        return transformer(between(4, 128), width, heads, between(width, 4 * width), between(1, 3))

    def any_deep_set() -> Network:
        each = [between(2, 32), *(between(16, 256) for _ in range(random.integers(2, 4)))]
        return deep_set(between(8, 256), each, [between(16, 256), between(1, 16)])

    def draw(name: str, make: Any, kind: str, is_batch: bool) -> Work:
        work = Work(name, kind, make(), 2 ** int(random.integers(3, 10)) if is_batch else 1)
        # A few large cases would take most of the suite's time.
        return work if work.flops() < 4e9 else draw(name, make, kind, is_batch)

    uses = (("evaluating", False), ("evaluating", True), ("evaluating", True), ("training", True))
    plan = [(make, *use) for make in (any_transformer, any_deep_set) for use in uses]
    return [draw(f"other-{number}", *each) for number, each in enumerate(plan, 1)]
