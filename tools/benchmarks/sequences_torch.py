"""PyTorch on sequences, with its fused nn.LSTM, nn.GRU and nn.RNN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import with_torch
from sequence_networks import Layer, Network, Ode, Weights
from timing import Contestant, fastest, peer, stepping
from torch import nn


def with_weights(module: Any, arrays: Sequence[Any]) -> Any:
    """Sets the module's parameters in their order. Each array is in the transposed layout."""
    for parameter, array in zip(module.parameters(), arrays, strict=True):
        parameter.data.copy_(torch.from_numpy(array.T))
    return module


def cell(layer: Layer, directions: Sequence[Weights], one_step: bool = False) -> Any:
    """Returns a module for a whole window, or one such as nn.LSTMCell for `one_step`."""
    sizes, name = (len(directions[0].matrix), layer.units), layer.kind.upper()
    if one_step:
        module = getattr(nn, f"{name}Cell")(*sizes)
    else:
        module = getattr(nn, name)(*sizes, bidirectional=layer.directions == 2)
    parts = [part for own in directions for part in (own.matrix, own.recurrent, own.bias, own.recurrent_bias)]
    with_weights(module, parts)
    # If both of a gate's biases were trained, their sum would move twice as fast as flatnet's one bias.
    trained = torch.from_numpy(directions[0].recurrent_bias != 0).float()
    for recurrent_bias in list(module.parameters())[3::4]:
        if trained.any():
            recurrent_bias.register_hook(trained.mul)
        else:
            recurrent_bias.requires_grad_(False)
    return module


def head(network: Network) -> Any:
    parts = [
        part for each in network.head for part in (with_weights(nn.Linear(*each[0].shape), each), nn.ELU())
    ]
    return nn.Sequential(*parts[:-1])


class Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.cells = nn.ModuleList(map(cell, network.layers, network.weights))
        self.head, self.last = head(network), network.last

    def forward(self, x: Any) -> Any:
        for each in self.cells:
            x, _ = each(x)
        return self.head(x[-1] if self.last else x)


class RollOut(nn.Module):  # type: ignore[misc]
    def __init__(self, ode: Ode, steps: int) -> None:
        super().__init__()
        self.slope, self.steps = with_torch.module(ode.slope), steps

    def forward(self, y: Any) -> Any:
        states = []
        for _ in range(self.steps):
            y = Ode.advance(self.slope, y, lambda y, scale, k: torch.add(y, k, alpha=scale))
            states.append(y)
        return torch.stack(states, 1)


def module(network: Network) -> Any:
    if not network.is_convolutional:
        return Recurrent(network)
    parts = []
    for layer, (own,) in zip(network.layers, network.weights, strict=True):
        filters = own.matrix.reshape(layer.size, -1, layer.units)
        convolution = nn.Conv1d(filters.shape[1], layer.units, layer.size, dilation=layer.dilation)
        padding = nn.ZeroPad1d(((layer.size - 1) * layer.dilation, 0))
        parts += [padding, with_weights(convolution, [filters, own.bias]), nn.Tanh()]
    ((matrix, bias),) = network.head
    return nn.Sequential(*parts, with_weights(nn.Conv1d(*matrix.shape, 1), [matrix[None], bias]))


def in_batches(network: Network | Ode, array: Any, rows: int) -> list[Any]:
    parts = [array[first : first + rows] for first in range(0, len(array), rows)]
    return [torch.from_numpy(part if isinstance(network, Ode) else network.laid_out(part)) for part in parts]


def evaluating(network: Network, inputs: Any) -> Contestant:
    model = module(network)

    def in_chunks(chunk: int) -> Contestant:
        parts = in_batches(network, inputs, chunk)
        return peer(
            torch.inference_mode()(lambda: [model(part) for part in parts]),
            lambda results: np.concatenate([network.laid_out(each.numpy()) for each in results]),
        )

    return fastest({chunk: in_chunks(chunk) for chunk in {min(len(inputs), most) for most in (64, 512)}})


def training(network: Network | Ode, inputs: Any, targets: Any, batch: int) -> Contestant:
    model = RollOut(network, targets.shape[1]) if isinstance(network, Ode) else module(network)
    batches = zip(*(in_batches(network, each, batch) for each in (inputs, targets)), strict=True)
    return with_torch.training_on(model, list(batches))


def streaming(network: Network, blocks: Sequence[Any]) -> Contestant:
    """Takes the faster of the window's modules and those for one step. Each block must be one step."""
    final = head(network)

    def variant(one_step: bool) -> Contestant:
        cells = [cell(*each, one_step) for each in zip(network.layers, network.weights, strict=True)]
        states: dict[Any, Any] = {}

        def step(x: Any) -> Any:
            for each in cells:
                if one_step:
                    state = states[each] = each(x, states.get(each))
                    x = state[0] if isinstance(state, tuple) else state
                else:
                    x, states[each] = each(x, states.get(each))
            return final(x)

        steps = [torch.from_numpy(block[:, 0] if one_step else network.laid_out(block)) for block in blocks]
        return Contestant(*map(torch.inference_mode(), stepping(step, states.clear, steps)))

    return fastest({one_step: variant(one_step) for one_step in (False, True)})
