"""PyTorch as a contestant on a GPU: float32 without TF32, with CUDA graphs, and cuDNN for an LSTM.

Without CUDA, it runs on the host.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import with_torch
from dense import RATE, Dense
from gpu_cases import Case, Lstm
from timing import Contestant, peer

CUDA = torch.cuda.is_available()
PLACE = "cuda" if CUDA else "cpu"
WHERE = f"{torch.cuda.get_device_name()}, with CUDA graphs and without TF32" if CUDA else "the host"
NAME = f"PyTorch {torch.__version__} on {WHERE}"
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False


class LastStep(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Lstm) -> None:
        super().__init__()
        self.cell = torch.nn.LSTM(network.values, network.units, batch_first=True)
        self.head = with_torch.module(network.head)
        layers = [gate.layers[0] for gate in network.gates]
        matrix = torch.from_numpy(np.concatenate([matrix for matrix, _ in layers], axis=1).T)
        bias = torch.from_numpy(np.concatenate([bias for _, bias in layers]))
        self.cell.load_state_dict(
            {
                "weight_ih_l0": matrix[:, : network.values],
                "weight_hh_l0": matrix[:, network.values :],
                "bias_ih_l0": bias,
                "bias_hh_l0": torch.zeros_like(bias),
            }
        )
        # flatnet's gates have one bias each.
        self.cell.bias_hh_l0.requires_grad_(False)

    def forward(self, rows: Any) -> Any:
        return self.head(self.cell(rows.view(len(rows), Lstm.steps, Lstm.values))[0][:, -1])


def replayed(work: Callable[[], Any], reset: Callable[[], None] = lambda: None) -> Contestant:
    """Captures the work as one CUDA graph. `reset` undoes the warm-up run that a capture needs."""
    if not CUDA:
        return peer(work)
    cuda: Any = torch.cuda
    cuda.synchronize()
    with cuda.stream(cuda.Stream()):
        work()
    cuda.synchronize()
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        result = work()
    reset()

    def replay() -> Any:
        graph.replay()
        cuda.synchronize()
        return result

    return peer(replay, lambda values: values.cpu().numpy())


def training(model: Any, inputs: Any, targets: Any, batch: int) -> Contestant:
    start = [weight.detach().clone() for weight in model.parameters()]
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True, capturable=CUDA)

    def epoch() -> Any:
        batches = zip(inputs.split(batch), targets.split(batch), strict=True)
        return torch.stack(with_torch.take_steps(model, optimizer, batches)).mean()

    def reset() -> None:
        for weight, first in zip(model.parameters(), start, strict=True):
            weight.data.copy_(first)
            for moment in optimizer.state[weight].values():
                moment.zero_()

    return replayed(epoch, reset)


def population(members: list[Dense], inputs: Any) -> Contestant:
    def stacked(layer: int, part: int) -> Any:
        arrays = [np.atleast_2d(member.layers[layer][part]) for member in members]
        return torch.from_numpy(np.stack(arrays)).to(PLACE)

    layers = [(stacked(layer, 0), stacked(layer, 1)) for layer in range(len(members[0].layers))]

    def all_members() -> Any:
        x = inputs.expand(len(members), *inputs.shape)
        for k, (matrices, biases) in enumerate(layers):
            x = torch.baddbmm(biases, x.tanh() if k else x, matrices)
        return x

    return replayed(all_members)


def contestant(case: Case, inputs: Any, targets: Any) -> Contestant:
    network = case.network()
    model = (LastStep(network) if isinstance(network, Lstm) else with_torch.module(network)).to(PLACE)
    if case.work == "stream":
        pinned = torch.from_numpy(inputs).pin_memory() if CUDA else torch.from_numpy(inputs)
        return peer(torch.no_grad()(lambda: model(pinned.to(PLACE, non_blocking=True)).cpu()))
    x = torch.from_numpy(inputs).to(PLACE)
    if case.work == "train":
        return training(model, x, torch.from_numpy(targets.astype(np.float32)).to(PLACE), case.batch)
    if case.work == "population":
        return population(case.members(), x)
    return replayed(torch.no_grad()(lambda: x.T @ x if case.work == "gram" else model(x)))
