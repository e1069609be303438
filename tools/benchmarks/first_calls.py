"""What a new process spends before its first result. Each function here runs in a process of its own."""

import sys
from pathlib import Path

import flatnet
import numpy as np
from timing import seconds_of


def field(inputs: int, layers: int, units: int) -> flatnet.Model:
    builder = flatnet.Builder(inputs)
    for _ in range(layers):
        builder.dense(units, "tanh")
    labels = flatnet.Labels(inputs=[f"x{index}" for index in range(inputs)], targets=["u"])
    return builder.dense(1).build().with_labels(labels)


def first_gradient(model: flatnet.Model, residuals: list[str], device: str) -> float:
    points = {name: np.linspace(0, 1, 256) for name in model.labels.inputs}
    return seconds_of(flatnet.Trainer(model, device=device).gradient, [flatnet.Term(residuals, points)])


def burgers() -> float:
    return first_gradient(field(2, 3, 32), ["d(u,x1) + u*d(u,x0) - 0.01*d(u,x0,x0)"], "opencl")


def forces(inputs: str) -> float:
    residuals = [f"d(u,x{index}) + x{index}" for index in range(int(inputs))]
    return first_gradient(field(int(inputs), 3, 32), residuals, "opencl")


def biharmonic(layers: str) -> float:
    residual = "d(u,x0,x0,x0,x0) + 2*d(u,x0,x0,x1,x1) + d(u,x1,x1,x1,x1)"
    return first_gradient(field(2, int(layers), 8), [residual], "host")


def embedding(rows: str) -> float:
    """Returns the peak memory in MiB."""
    entries = np.random.default_rng(1).integers(2**20, size=(int(rows), 1))
    model = flatnet.Builder(1).embedding(2**20, 32).dense(1).build()
    flatnet.Trainer(model, device="host").fit(entries, entries / 2**20, epochs=3)
    # Unlike getrusage's figure, this one does not start from the parent's.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
