"""Times flatnet and its peers in alternation, and checks that they compute the same thing."""

import math
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

# A run gives the seconds that it took and the mean of the first rows of its result.
Run = Callable[[], tuple[float, float]]


class Flatnet:
    """The flatnet_timer program, which reads its data from a folder."""

    def __init__(self, program: Path, folder: Path) -> None:
        self._process = subprocess.Popen(
            [program, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"POCL_AFFINITY": "1", **os.environ},
        )

    def case(self, device: str, name: str) -> Run:
        def run() -> tuple[float, float]:
            assert self._process.stdin and self._process.stdout
            print(device, name, file=self._process.stdin, flush=True)
            seconds, digest = self._process.stdout.readline().split()
            return float(seconds), float(digest)

        return run


def peer(function: Callable[[], Any]) -> Run:
    def run() -> tuple[float, float]:
        start = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - start
        values = np.asarray(result)
        return seconds, float((values[:4] if values.ndim == 2 else values).mean(dtype=np.float64))

    return run


def alternate(runs: Mapping[str, Run], rounds: int, repeats: int, pause: float = 0.02) -> dict[str, Any]:
    """Each run's best time in every round. Neighbours on a shared machine can slow any one round."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            # The previous engine's threads spin for a while before they sleep.
            time.sleep(pause)
            burst = [run()[0]]
            while len(burst) < repeats and sum(burst) < 0.25:
                burst.append(run()[0])
            times[name].append(min(burst))
    return {name: np.array(each) for name, each in times.items()}


def ratio(numerators: Any, denominators: Any) -> float:
    """The median over the rounds, within each of which both saw much the same machine."""
    return float(np.median(numerators / denominators))


def check_agreement(case: str, runs: Mapping[str, Run], tolerance: float) -> None:
    digests = {name: run()[1] for name, run in runs.items()}
    first = next(iter(digests.values()))
    if not all(math.isclose(digest, first, rel_tol=tolerance, abs_tol=1e-6) for digest in digests.values()):
        raise SystemExit(f"{case}: the results differ: {digests}")
