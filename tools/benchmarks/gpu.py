"""Compares a GPU with PyTorch's CUDA graphs, and shows from which batch size the GPU beats the host.

FLATNET_DEVICE names an OpenCL device to use in place of the best GPU. Without CUDA, PyTorch runs on the host.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import with_torch
from dense import RATE, Dense
from report import Report, times_ahead
from timing import Contestant, Timer, check_and_time, lead, peer

NETWORKS = (
    "8-16-16-1-tanh",
    "32-32-32-8-relu",
    "32-64-64-64-16-relu",
    "64-128-128-128-128-16-relu",
    "784-256-128-10-relu",
)
BATCHES = (32, 128, 1024, 8192, 65536)
DEVICE = os.environ.get("FLATNET_DEVICE", "gpu")
DEVICES = (DEVICE, "host")
CUDA = torch.cuda.is_available()
ROWS = 262144 if CUDA else 65536
PLACE = "cuda" if CUDA else "cpu"


def replayed(work: Callable[[], Any], reset: Callable[[], None] = lambda: None) -> Contestant:
    """Captures the work as one CUDA graph. `reset` undoes the warm-up run that a capture needs."""
    if not CUDA:
        return peer(work)
    cuda: Any = torch.cuda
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


def torch_training(model: Any, inputs: Any, targets: Any, batch: int) -> Contestant:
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


def race(
    report: Report, title: str, batch: int, rows: int, runs: dict[str, Contestant], tolerance: float
) -> None:
    times = check_and_time(title, runs, tolerance, rounds=5, repeats=10)
    speeds = (rows / np.median(seconds) / 1e6 for seconds in times.values())
    leads = (times_ahead(lead(times, DEVICE, [name])) for name in ("host", "torch"))
    report.row(title, batch, *speeds, *leads)


def compare_one(timer: Timer, report: Report, network: Dense, work: str, batch: int, data: Any) -> None:
    rows = min(ROWS, 32 * batch) if work == "train" else batch
    model = with_torch.module(network).to(PLACE)
    inputs, targets = (torch.from_numpy(each[:rows].astype(np.float32)).to(PLACE) for each in data)
    runs = timer.cases(DEVICES, work, network.name, rows, batch)
    if work == "train":
        runs["torch"] = torch_training(model, inputs, targets, batch)
    else:
        runs["torch"] = replayed(torch.no_grad()(lambda: model(inputs)))
    race(report, network.title, batch, rows, runs, 2e-3 if work == "train" else 1e-5)


def compare_others(timer: Timer, report: Report) -> None:
    network = Dense("32-64-64-64-16-relu")
    inputs = network.normal(4 * ROWS, 32)
    timer.provide(weights=network.flat(), inputs=inputs)
    model, pinned = with_torch.module(network).to(PLACE), torch.from_numpy(inputs)
    pinned = pinned.pin_memory() if CUDA else pinned
    rival = peer(torch.no_grad()(lambda: model(pinned.to(PLACE, non_blocking=True)).cpu()))
    runs = timer.cases(DEVICES, "stream", network.name, len(inputs)) | {"torch": rival}
    race(report, f"{network.title}, from the host and back", len(inputs), len(inputs), runs, 1e-5)

    members = [Dense("8-16-16-1-tanh", seed) for seed in range(4096)]
    timer.provide(weights=[member.flat() for member in members], inputs=inputs[:1, :8])
    row = torch.from_numpy(inputs[:1, :8]).to(PLACE).expand(len(members), 1, 8)

    def stacked(layer: int, part: int) -> Any:
        arrays = [np.atleast_2d(member.layers[layer][part]) for member in members]
        return torch.from_numpy(np.stack(arrays)).to(PLACE)

    layers = [(stacked(layer, 0), stacked(layer, 1)) for layer in range(3)]

    def all_members() -> Any:
        x = row
        for k, (matrices, biases) in enumerate(layers):
            x = torch.baddbmm(biases, x.tanh() if k else x, matrices)
        return x

    runs = timer.cases(DEVICES, "population", members[0].name, 1) | {"torch": replayed(all_members)}
    race(report, f"4,096 networks of {members[0].title}", 1, len(members), runs, 1e-5)

    tall = network.normal(4 * ROWS, 64)
    timer.provide(weights=Dense("64-1-linear").flat(), inputs=tall)
    x = torch.from_numpy(tall).to(PLACE)
    runs = timer.cases(DEVICES, "gram", "64-1-linear", len(tall)) | {"torch": replayed(lambda: x.T @ x)}
    race(report, "XᵀX of 64 columns", len(tall), len(tall), runs, 1e-4)


def compare(timer: Timer, report: Report) -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    report.begin("GPU", ("torch",), DEVICE)
    rival = "PyTorch, CUDA graph" if CUDA else "PyTorch, host"
    columns = ["Work", "Batch", "Device", "Host", rival, "Lead over the host", "Lead over PyTorch"]
    for title, work in (("Evaluating", "evaluate"), ("Training", "train")):
        report.table(title, "Millions of rows a second, with the rows already on each device.", columns)
        for network in map(Dense, NETWORKS):
            data = network.data(ROWS)
            timer.provide(weights=network.flat(), inputs=data[0], targets=data[1])
            for batch in BATCHES:
                compare_one(timer, report, network, work, batch, data)
    report.table(
        "Other work", "Millions of rows a second. A population's row counts once for each member.", columns
    )
    compare_others(timer, report)
