"""Times flatnet and its peers in alternation, and checks that they compute the same thing."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

THREADS = len(os.sched_getaffinity(0))
COMPARED_VALUES = 1 << 22


class Contestant(NamedTuple):
    seconds: Callable[[], float]
    """Does the work once."""
    result: Callable[[], Any]
    """Does the work once, and gives its values."""


class Flatnet:
    """The flatnet_timer program, which reads its data from a folder."""

    def __init__(self, programs: Path, folder: Path) -> None:
        self.program = programs / "flatnet"
        self.folder = folder
        self._process = subprocess.Popen(
            [programs / "flatnet_timer", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, *words: object) -> str:
        assert self._process.stdin and self._process.stdout
        print(*words, file=self._process.stdin, flush=True)
        answer: str = self._process.stdout.readline()
        if not answer:
            raise SystemExit(f"flatnet_timer stopped at {words}")
        return answer.strip()

    def provide(self, **arrays: Any) -> None:
        self.ask("forget", "all")
        for name, array in arrays.items():
            np.asarray(array, np.float32).tofile(self.folder / name)

    def case(self, device: str, *parts: object) -> Contestant:
        def seconds() -> float:
            return float(self.ask(device, ":".join(map(str, parts))))

        def result() -> Any:
            seconds()
            self.ask("save", COMPARED_VALUES)
            return np.fromfile(self.folder / "result")

        return Contestant(seconds, result)


def peer(function: Callable[[], Any], values: Callable[[Any], Any] = np.asarray) -> Contestant:
    """`values` turns what the function gives into an array, and is not timed."""

    def seconds() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return Contestant(seconds, lambda: values(function()))


def repeatedly(function: Callable[..., Any], arguments: tuple[Any, ...], calls: int) -> Contestant:
    def last() -> Any:
        for _ in range(calls):
            result = function(*arguments)
        return result

    return peer(last)


def wait_for_quiet() -> None:
    """An engine's idle threads spin for a while, and would slow the next contestant."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return
    raise SystemExit("a peer's threads never went idle")


def fastest(variants: Mapping[str, Contestant]) -> tuple[str, Contestant]:
    """A peer's best case: the quickest of its settings, each after a warm-up."""
    for variant in variants.values():
        variant.seconds()
    times = alternate(variants, rounds=2, repeats=2)
    best = min(variants, key=lambda name: times[name].min())
    return best, variants[best]


def alternate(runs: Mapping[str, Contestant], rounds: int, repeats: int) -> dict[str, Any]:
    """Each one's best time in every round. Neighbours on a shared machine can slow any one round."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            wait_for_quiet()
            burst = [run.seconds()]
            while len(burst) < repeats and sum(burst) < 0.12:
                burst.append(run.seconds())
            times[name].append(min(burst))
    return {name: np.array(each) for name, each in times.items()}


def lead(times: Mapping[str, Any], own: str, peers: Any) -> float:
    """Over the fastest peer: the median over the rounds, within which both saw much the same machine."""
    return min(float(np.median(times[name] / times[own])) for name in peers)


def check_agreement(case: str, runs: Mapping[str, Contestant], tolerance: float) -> None:
    """Every value, up to four million, is within this share of the largest. flatnet comes first."""
    (first, expected), *others = ((name, np.ravel(run.result())) for name, run in runs.items())
    for name, values in others:
        error = np.abs(values[: len(expected)] - expected).max()
        if not error <= tolerance * np.abs(expected).max():
            raise SystemExit(f"{case}: {name} differs from {first} by {error}")
