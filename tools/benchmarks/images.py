"""The Fashion-MNIST convolutional network beside PyTorch and ONNX Runtime, on the same weights and images."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import with_onnxruntime
from report import Report, times_ahead
from timing import Timer, check_and_time, lead, peer
from torch import nn

IMAGES = 2048
BATCH = 128


def network() -> Any:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(inplace=True), nn.Linear(128, 10)),
    )


def flat_weights(model: Any) -> Any:
    """Returns the weights in flatnet's order.

    A convolution's are [row][column][channel][filter] and a dense layer's [input][unit]. Each layer's biases
    follow its weights.
    """
    axes = {4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}
    return np.concatenate(
        [each.detach().numpy().transpose(axes[each.ndim]).ravel() for each in model.parameters()]
    )


def export(model: Any, images: Any, path: Path) -> Path:
    """Writes the model as ONNX, with the softmax that flatnet's network ends in."""
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(nn.Sequential(model, nn.Softmax(1)), (images[:BATCH],), path, dynamo=False, **options)
    return path


def compare(timer: Timer, report: Report) -> None:
    torch.manual_seed(1)
    model = network()
    images = torch.randn(IMAGES, 1, 28, 28)
    classes = torch.randint(10, (IMAGES,))
    timer.provide(weights=flat_weights(model), inputs=images, targets=np.eye(10)[classes.numpy()])
    path = export(model, images, timer.folder / "model.onnx")
    evaluating = with_onnxruntime.evaluating(path, images.numpy(), (8, 32, 128))

    model = model.to(memory_format=torch.channels_last)
    channels_last = images.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def train() -> float:
        total = 0.0
        for rows in torch.arange(IMAGES).split(BATCH):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(channels_last[rows]), classes[rows])
            loss.backward()  # type: ignore[no-untyped-call,unused-ignore]
            optimizer.step()
            total += loss.item()
        return total * BATCH / IMAGES

    report.begin("A convolutional network", ("onnxruntime", "torch"))
    report.table(
        "Two convolutions, as for Fashion-MNIST",
        "Images a second. PyTorch trains channels-last, at batch 128.",
        ["Work", "`auto`", "OpenCL", "Peer", "Lead", "OpenCL's lead"],
    )
    for work, name, rival, tolerance in (
        ("evaluate", "ONNX Runtime", evaluating, 1e-5),
        ("train", "PyTorch", peer(train), 2e-3),
    ):
        own = timer.cases(("auto", "opencl"), work, "images", IMAGES, BATCH)
        times = check_and_time(work, own | {name: rival}, tolerance, rounds=11, repeats=3)
        speeds = [f"{IMAGES / np.median(seconds):,.0f}" for seconds in times.values()]
        leads = (times_ahead(lead(times, device, [name])) for device in own)
        report.row(work, *speeds[:2], f"{name}: {speeds[2]}", *leads)
