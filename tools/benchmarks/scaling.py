"""How flatnet's time grows with the rows, and how soon a new process starts evaluating."""

import os
import shutil
import subprocess
import time
from pathlib import Path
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


def start_up(flatnet: Flatnet, report: Report) -> None:
    network = Dense("32-64-64-64-16-relu")
    model, row, own, drivers = (flatnet.folder / name for name in ("model.onnx", "row.npy", "own", "drivers"))
    model.write_bytes(with_onnxruntime.serialized(network))
    np.save(row, network.normal(1, 32))

    def seconds(*emptied: Path) -> float:
        for folder in emptied:
            shutil.rmtree(folder, ignore_errors=True)
        caches = {"FLATNET_CACHE_DIR": str(own), "POCL_CACHE_DIR": str(drivers)}
        command = [str(each) for each in (flatnet.program, "predict", model, row, "--device", "opencl")]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=dict(os.environ) | caches)
        return time.perf_counter() - start

    report.table(
        "Starting on OpenCL",
        f"A whole `flatnet predict` process for one row of {network.title}, as the median of five.",
        ["Caches on disk", "Seconds"],
    )
    for title, emptied in (
        ("None", (own, drivers)),
        ("flatnet's alone", (drivers,)),
        ("Both flatnet's and the driver's", ()),
    ):
        report.row(title, median(seconds(*emptied) for _ in range(5)))


def compare(flatnet: Flatnet, report: Report) -> None:
    report.begin("Growth and start-up", ())
    growth(flatnet, report)
    start_up(flatnet, report)
