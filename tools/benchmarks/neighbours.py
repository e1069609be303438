"""Times `flatnet train` on a machine that it shares with another training or with a busy loop."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
from report import Report
from timing import THREADS, Timer

ROUNDS = 5
# Each training's rows, inputs and options. Their steps take from ten microseconds to a millisecond.
TRAININGS = {
    "Defaults, 5,000 rows of 20": (5000, 20, ""),
    "Defaults, 30,000 rows of 100": (30_000, 100, "--epochs 40"),
    "Defaults, 20,000 rows of 784": (20_000, 784, "--epochs 10"),
    "64-64-64-1, batch 4096": (30_000, 64, "--layers 64:tanh,64:tanh,1 --batch 4096 --epochs 200"),
}


def write_rows(path: Path, rows: int, inputs: int) -> None:
    x = np.random.default_rng(1).normal(size=(rows, inputs)).astype(np.float32)
    np.save(path, np.column_stack([x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2]]))


def seconds_for(command: Sequence[str], copies: int, threads: int | None = None) -> float:
    """Starts copies of a command together, and returns the seconds until the last has ended.

    Each copy gets its own session, as it would in a terminal of its own.
    """
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    start = time.perf_counter()
    runs = [
        subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)
        for _ in range(copies)
    ]
    if any([run.wait() for run in runs]):
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - start


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


def one_round(command: Sequence[str]) -> tuple[float, float, float, float]:
    """Returns the seconds of a run alone, and the three ratios of the table."""
    alone, single, together = seconds_for(command, 1), seconds_for(command, 1, 1), seconds_for(command, 2)
    with busy_neighbour():
        crowded = seconds_for(command, 1) / seconds_for(command, 1, 1)
    return alone, single / alone, together / alone, crowded


def compare(timer: Timer, report: Report) -> None:
    report.begin("Neighbours")
    report.table(
        "Whole runs of `flatnet train`",
        f"Medians of {ROUNDS} rounds. The ratios are of times: to a run alone on {THREADS} threads, and in "
        "the last column to a run on one thread beside the same busy loop.",
        ["Training", "Seconds alone", "One thread", "Two runs at once", "Beside a busy loop"],
    )
    data = timer.folder / "rows.npy"
    for name, (rows, inputs, options) in TRAININGS.items():
        write_rows(data, rows, inputs)
        command = [str(timer.program), "train", str(data), *options.split(), "--quiet", "-o", os.devnull]
        rounds = [one_round(command) for _ in range(ROUNDS)]
        alone, *ratios = map(median, zip(*rounds, strict=True))
        report.row(name, alone, *(f"{ratio:.2f}×" for ratio in ratios))
