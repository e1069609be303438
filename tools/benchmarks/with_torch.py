"""PyTorch as a contestant."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from dense import RATE, Dense
from timing import THREADS, Contestant, fastest, peer
from torch import nn

torch.set_num_threads(THREADS)


def module(network: Dense) -> Any:
    parts: list[Any] = []
    for matrix, bias in network.layers:
        linear = nn.Linear(*matrix.shape)
        linear.load_state_dict({"weight": torch.from_numpy(matrix.T), "bias": torch.from_numpy(bias)})
        parts += [linear, nn.Tanh() if network.activation == "tanh" else nn.ReLU(inplace=True)]
    return nn.Sequential(*parts[:-1])


def at_best_chunk(function: Callable[[Any], Any], inputs: Any, chunks: tuple[int, ...]) -> Contestant:
    def in_chunks(chunk: int) -> Contestant:
        parts = torch.from_numpy(inputs).split(chunk)
        return peer(torch.no_grad()(lambda: [function(part) for part in parts]), np.concatenate)

    return fastest({str(chunk): in_chunks(chunk) for chunk in chunks})[1]


def evaluating(network: Dense, inputs: Any) -> Contestant:
    return at_best_chunk(module(network), inputs, (512, 2048, 8192, len(inputs)))


def training(network: Dense, inputs: Any, targets: Any, batch: int) -> Contestant:
    model = module(network)
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    batches = list(zip(*(torch.from_numpy(each).split(batch) for each in (inputs, targets)), strict=True))

    def epoch() -> Any:
        losses = []
        for x, t in batches:
            optimizer.zero_grad()
            loss: Any = nn.functional.mse_loss(model(x), t)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return losses

    return peer(epoch, np.mean)


def differentiating(network: Dense, inputs: Any) -> Contestant:
    model = module(network).requires_grad_(False)
    return at_best_chunk(torch.func.vmap(torch.func.jacrev(model)), inputs, (1024, 4096, 16384, len(inputs)))
