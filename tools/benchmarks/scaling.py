"""How flatnet's time grows with the rows, and how soon a new process starts evaluating."""

import os
import shutil
import subprocess
import time
from statistics import median

import numpy as np
import with_onnxruntime
from dense import Dense
from report import Report
from timing import Flatnet, alternate

SIZES = {"8-16-16-1-tanh": 262144, "32-64-64-64-16-relu": 131072, "784-256-128-10-relu": 16384}


def growth(flatnet: Flatnet, report: Report) -> None:
    report.table(
        "Ten times the rows",
        "The time for a row, over that with a tenth as many. Training is at batch 4096.",
        ["Network", "Rows", "Evaluating, `auto`", "OpenCL", "Training, `auto`", "OpenCL"],
    )
    for name, rows in SIZES.items():
        network = Dense(name)
        inputs, targets = network.data(10 * rows)
        flatnet.provide(weights=network.flat(), inputs=inputs, targets=targets)
        ratios = []
        for work in ("evaluate", "train"):
            for device in ("auto", "opencl"):
                cases = {
                    str(scale): flatnet.case(device, work, name, scale * rows, 4096) for scale in (1, 10)
                }
                times = alternate(cases, rounds=5, repeats=2)
                ratios.append(f"{np.median(times['10'] / times['1']) / 10:.2f}")
        report.row(network.title, f"{10 * rows:,}", *ratios)


def process_seconds(flatnet: Flatnet, emptied: tuple[str, ...], *arguments: object) -> float:
    """Of a whole `flatnet` process on OpenCL, with some of the caches "own" and "drivers" emptied."""
    for folder in emptied:
        shutil.rmtree(flatnet.folder / folder, ignore_errors=True)
    caches = {
        "FLATNET_CACHE_DIR": str(flatnet.folder / "own"),
        "POCL_CACHE_DIR": str(flatnet.folder / "drivers"),
    }
    command = [str(each) for each in (flatnet.program, *arguments, "--device", "opencl")]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=dict(os.environ) | caches)
    return time.perf_counter() - start


def prediction(flatnet: Flatnet, network: Dense) -> tuple[object, ...]:
    """The arguments that evaluate one row."""
    model, row = flatnet.folder / "model.onnx", flatnet.folder / "row.npy"
    model.write_bytes(with_onnxruntime.serialized(network))
    np.save(row, network.normal(1, network.widths[0]))
    return "predict", model, row


def start_up(flatnet: Flatnet, report: Report) -> None:
    network = Dense("32-64-64-64-16-relu")
    arguments = prediction(flatnet, network)
    report.table(
        "Starting on OpenCL",
        f"A whole `flatnet predict` process for one row of {network.title}, as the median of five.",
        ["Caches on disk", "Seconds"],
    )
    for title, emptied in (
        ("None", ("own", "drivers")),
        ("flatnet's alone", ("drivers",)),
        ("Both flatnet's and the driver's", ()),
    ):
        report.row(title, median(process_seconds(flatnet, emptied, *arguments) for _ in range(5)))


def depth(flatnet: Flatnet, report: Report) -> None:
    report.table(
        "Building a deep network on OpenCL",
        "Seconds for a whole process with no caches, as the median of three. A layer has 64 tanh units.",
        ["Hidden layers", "Predicting one row", "Training on 256 rows"],
    )
    table, trained = flatnet.folder / "table.npy", flatnet.folder / "trained.flatnet"
    for count in (3, 40):
        network = Dense(f"8-{'64-' * count}1-tanh")
        predicting = prediction(flatnet, network)
        np.save(table, np.hstack(network.data(256)))
        training = ("train", table, "--layers", f"{'64:tanh,' * count}1", "--epochs", 1, "-o", trained)
        medians = (
            median(process_seconds(flatnet, ("own", "drivers"), *arguments) for _ in range(3))
            for arguments in (predicting, training)
        )
        report.row(count, *medians)


def compare(flatnet: Flatnet, report: Report) -> None:
    report.begin("Growth and start-up", ())
    growth(flatnet, report)
    start_up(flatnet, report)
    depth(flatnet, report)
