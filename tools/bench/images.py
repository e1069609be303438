"""The Fashion-MNIST convolutional network beside PyTorch and ONNX Runtime, on the same weights and images."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from timing import Flatnet, alternate, check_agreement, peer, ratio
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
    """flatnet's layouts: [row][column][channel][filter] and [input][unit], each followed by its biases."""
    axes = {4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}
    return np.concatenate(
        [each.detach().numpy().transpose(axes[each.ndim]).ravel() for each in model.parameters()]
    )


def onnx_session(model: Any, images: Any, path: Path) -> Any:
    torch.onnx.export(
        nn.Sequential(model, nn.Softmax(1)),
        (images[:BATCH],),
        path,
        input_names=["x"],
        dynamic_axes={"x": {0: "rows"}},
        dynamo=False,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(path, options)


def compare(flatnet: Flatnet, folder: Path) -> None:
    torch.manual_seed(1)
    model = network()
    images = torch.randn(IMAGES, 1, 28, 28)
    classes = torch.randint(10, (IMAGES,))
    flat_weights(model).tofile(folder / "weights")
    images.numpy().tofile(folder / "images")
    np.eye(10, dtype=np.float32)[classes.numpy()].tofile(folder / "classes")
    session = onnx_session(model, images, folder / "model.onnx")

    def evaluate(batch: int) -> Any:
        parts = [session.run(None, {"x": part})[0] for part in np.split(images.numpy(), IMAGES // batch)]
        return parts[0][:, :1]

    model = model.to(memory_format=torch.channels_last)
    channels_last = images.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def train() -> float:
        total = 0.0
        for rows in torch.randperm(IMAGES).split(BATCH):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(channels_last[rows]), classes[rows])
            loss.backward()  # type: ignore[no-untyped-call,unused-ignore]
            optimizer.step()
            total += loss.item()
        return total * BATCH / IMAGES

    # ONNX Runtime gets whichever batch suits it best.
    evaluators = {
        f"ONNX Runtime, batch {batch}": peer(partial(evaluate, batch)) for batch in (8, 32, 128, IMAGES)
    }
    for work, peers, tolerance in (
        ("evaluate", evaluators, 1e-5),
        ("train", {"PyTorch, channels-last": peer(train)}, 0.02),
    ):
        runs = {f"flatnet, {device}": flatnet.case(device, work) for device in ("host", "opencl")} | peers
        check_agreement(work, runs, tolerance)
        times = alternate(runs, rounds=11, repeats=3, pause=0.1)
        for name, seconds in times.items():
            lead = min(ratio(times[each], seconds) for each in peers)
            print(
                f"{work:9}{name:26}{IMAGES / np.median(seconds):8.0f} images/s  {lead:.2f} x the fastest peer"
            )
