"""How flatnet's time grows with the rows, and how soon a new process starts evaluating."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

import numpy as np
import with_onnxruntime
from dense import Dense
from report import Report
from timing import Timer, alternate, seconds_of

SIZES = {"8-16-16-1-tanh": 262144, "32-64-64-64-16-relu": 131072, "784-256-128-10-relu": 16384}


def growth(timer: Timer, report: Report) -> None:
    report.table(
        "Ten times the rows",
        "The time for a row, over that with a tenth as many. Training is at batch 4096.",
        ["Network", "Rows", "Evaluating, `auto`", "OpenCL", "Training, `auto`", "OpenCL"],
    )
    for name, rows in SIZES.items():
        network = Dense(name)
        inputs, targets = network.data(10 * rows)
        timer.provide(weights=network.flat(), inputs=inputs, targets=targets)
        ratios = []
        for work in ("evaluate", "train"):
            for device in ("auto", "opencl"):
                cases = {scale: timer.case(device, work, name, scale * rows, 4096) for scale in (1, 10)}
                times = alternate(cases, rounds=5, repeats=2)
                ratios.append(f"{np.median(times[10] / times[1]) / 10:.2f}")
        report.row(network.title, f"{10 * rows:,}", *ratios)


def process_seconds(timer: Timer, emptied: tuple[str, ...], *arguments: object) -> float:
    """Times a `flatnet` process on OpenCL, after emptying the named caches: "own", "drivers" or both."""
    for folder in emptied:
        shutil.rmtree(timer.folder / folder, ignore_errors=True)
    caches = {"FLATNET_CACHE_DIR": str(timer.folder / "own"), "POCL_CACHE_DIR": str(timer.folder / "drivers")}
    return seconds_of(timer.run_program, *arguments, "--device", "opencl", **caches)


def prediction(timer: Timer, network: Dense) -> tuple[object, ...]:
    """Writes the network and one row to files, and returns the program's arguments to evaluate that row."""
    model, row = timer.folder / "model.onnx", timer.folder / "row.npy"
    model.write_bytes(with_onnxruntime.serialized(network))
    np.save(row, network.normal(1, network.widths[0]))
    return "predict", model, row


def start_up(timer: Timer, report: Report) -> None:
    network = Dense("32-64-64-64-16-relu")
    arguments = prediction(timer, network)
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
        report.row(title, median(process_seconds(timer, emptied, *arguments) for _ in range(5)))


def depth(timer: Timer, report: Report) -> None:
    report.table(
        "Building a deep network on OpenCL",
        "Seconds for a whole process with no caches, as the median of three. A layer has 64 tanh units.",
        ["Hidden layers", "Predicting one row", "Training on 256 rows"],
    )
    table, trained = timer.folder / "table.npy", timer.folder / "trained.flatnet"
    for count in (3, 40):
        network = Dense(f"8-{'64-' * count}1-tanh")
        predicting = prediction(timer, network)
        np.save(table, np.hstack(network.data(256)))
        training = ("train", table, "--layers", f"{'64:tanh,' * count}1", "--epochs", 1, "-o", trained)
        medians = (
            median(process_seconds(timer, ("own", "drivers"), *arguments) for _ in range(3))
            for arguments in (predicting, training)
        )
        report.row(count, *medians)


def first_calls(timer: Timer, report: Report) -> None:
    report.table("A new process's first call", "From Python, once, with no caches.", ["Work", "Cost"])
    caches = {name: str(timer.folder / "first") for name in ("FLATNET_CACHE_DIR", "POCL_CACHE_DIR")}
    script = Path(__file__).with_name("first_calls.py")
    for title, case, unit in (
        ("The gradient of Burgers' equation on OpenCL, with three layers of 32", "burgers", "s"),
        ("The same for forces by 100 inputs", "forces 100", "s"),
        ("The same for forces by 300 inputs", "forces 300", "s"),
        ("The gradient of the biharmonic equation on the host, with 100 layers of 8", "biharmonic 100", "s"),
        ("The same with 1,000 layers", "biharmonic 1000", "s"),
        (
            "The peak memory of building a 128 MiB embedding, and training it on 10,000 rows",
            "embedding 10000",
            "MiB",
        ),
        ("The same on a million rows, which reach most entries", "embedding 1000000", "MiB"),
    ):
        shutil.rmtree(timer.folder / "first", ignore_errors=True)
        cost = float(
            subprocess.check_output([sys.executable, script, *case.split()], env=os.environ | caches)
        )
        report.row(title, f"{cost:.2f} s" if unit == "s" else f"{cost:,.0f} {unit}")


def compare(timer: Timer, report: Report) -> None:
    report.begin("Growth and start-up")
    growth(timer, report)
    start_up(timer, report)
    depth(timer, report)
    first_calls(timer, report)
