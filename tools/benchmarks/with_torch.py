"""PyTorch as a contestant."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from dense import RATE, Dense
from timing import THREADS, Contestant, fastest, peer, repeatedly
from torch import nn

torch.set_num_threads(THREADS)


def module(network: Dense) -> Any:
    parts: list[Any] = []
    for matrix, bias in network.layers:
        linear = nn.Linear(*matrix.shape)
        linear.load_state_dict({"weight": torch.from_numpy(matrix.T), "bias": torch.from_numpy(bias)})
        parts += [linear, nn.Tanh() if network.activation == "tanh" else nn.ReLU(inplace=True)]
    return nn.Sequential(*parts[:-1])


def laid_out(model: Any, rows: Any) -> Any:
    """Returns the rows as a tensor. For images, puts it and the model channels-last, which runs fastest."""
    if rows.ndim < 4:
        return torch.from_numpy(rows)
    model.to(memory_format=torch.channels_last)
    return torch.from_numpy(rows).contiguous(memory_format=torch.channels_last)


def at_best_chunk(function: Callable[[Any], Any], inputs: Any, chunks: tuple[int, ...]) -> Contestant:
    def in_chunks(chunk: int) -> Contestant:
        parts = inputs.split(chunk)
        return peer(torch.no_grad()(lambda: [function(part) for part in parts]), np.concatenate)

    return fastest({chunk: in_chunks(chunk) for chunk in chunks})


def evaluating(model: Any, inputs: Any, chunks: tuple[int, ...]) -> Contestant:
    return at_best_chunk(model, laid_out(model, inputs), (*chunks, len(inputs)))


def calling(model: Any, inputs: Any, calls: int) -> Contestant:
    run = repeatedly(model, (laid_out(model, inputs),), calls)
    return Contestant(*map(torch.inference_mode(), run))


def take_steps(model: Any, optimizer: Any, batches: Iterable[tuple[Any, ...]]) -> list[Any]:
    """Takes a step on each batch's mean squared error, or its classes' cross-entropy. Returns the losses."""
    losses = []
    for x, t in batches:
        optimizer.zero_grad()
        loss: Any = (nn.functional.mse_loss if t.is_floating_point() else nn.functional.cross_entropy)(
            model(x), t
        )
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return losses


def training(model: Any, inputs: Any, targets: Any, batch: int) -> Contestant:
    batches = list(zip(*(laid_out(model, each).split(batch) for each in (inputs, targets)), strict=True))
    return training_on(model, batches)


def training_on(model: Any, batches: list[tuple[Any, ...]]) -> Contestant:
    """One epoch of Adam. Each batch has inputs and targets."""
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    return peer(lambda: take_steps(model, optimizer, batches), np.mean)


def differentiating(model: Any, inputs: Any) -> Contestant:
    slopes = torch.func.vmap(torch.func.jacrev(model.requires_grad_(False)))
    return at_best_chunk(slopes, torch.from_numpy(inputs), (1024, 4096, 16384, len(inputs)))
