"""Times flatnet and its peers in alternation, and checks that they compute the same thing."""

import os
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

THREADS = len(os.sched_getaffinity(0))
COMPARED_VALUES = 1 << 22
Setting = TypeVar("Setting")


class Contestant(NamedTuple):
    """One engine, set up to do one piece of work."""

    seconds: Callable[[], float]
    """Does the work once, and returns the seconds taken."""
    result: Callable[[], Any]
    """Does the work once, and returns its values."""


class Timer:
    """Runs flatnet's side of the benchmarks in a flatnet_timer process. timer.cpp lists its requests.

    The process reads its data from `folder`, where the suites also keep their own temporary files.
    """

    def __init__(self, programs: Path, folder: Path) -> None:
        self.program = (programs / "flatnet").resolve()
        self.folder = folder
        command = [programs / "flatnet_timer", folder]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, *words: object) -> str:
        """Sends one request, and returns the answer."""
        assert self._process.stdin and self._process.stdout
        print(*words, file=self._process.stdin, flush=True)
        answer: str = self._process.stdout.readline()
        if not answer:
            raise SystemExit(f"flatnet's timer stopped at the request '{' '.join(map(str, words))}'")
        return answer.strip()

    def provide(self, **arrays: Any) -> None:
        """Writes each array to a file of its name, as float32, and drops the cases made from older files."""
        self.ask("forget", "all")
        for name, array in arrays.items():
            np.asarray(array, np.float32).tofile(self.folder / name)

    def case(self, device: str, *parts: object) -> Contestant:
        """Returns the case that `parts` name, such as "train", a network, the rows and the batch size."""

        def seconds() -> float:
            return float(self.ask(device, ":".join(map(str, parts))))

        def result() -> Any:
            seconds()
            self.ask("save", COMPARED_VALUES)
            return np.fromfile(self.folder / "result")

        return Contestant(seconds, result)

    def cases(self, devices: Iterable[str], *parts: object) -> dict[str, Contestant]:
        """Returns the same case on each device, by the device's name."""
        return {device: self.case(device, *parts) for device in devices}

    def run_program(self, *arguments: object, **variables: str) -> bytes:
        """Runs the `flatnet` program in the folder, with more environment variables. Returns its output."""
        command = [str(word) for word in (self.program, *arguments)]
        env = os.environ | variables if variables else None
        return subprocess.run(command, cwd=self.folder, env=env, check=True, capture_output=True).stdout


def seconds_of(function: Callable[..., Any], *arguments: Any, **named: Any) -> float:
    """Calls the function once, and returns the seconds that the call took."""
    start = time.perf_counter()
    function(*arguments, **named)
    return time.perf_counter() - start


def peer(function: Callable[[], Any], values: Callable[[Any], Any] = np.asarray) -> Contestant:
    """Makes a contestant of a function. `values`, which is not timed, turns its result into an array."""
    return Contestant(lambda: seconds_of(function), lambda: values(function()))


def repeatedly(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    calls: int,
    values: Callable[[Any], Any] = np.asarray,
) -> Contestant:
    """Makes a contestant that calls the function `calls` times, for work too brief to time once."""

    def last() -> Any:
        for _ in range(calls):
            result = function(*arguments)
        return result

    return peer(last, values)


def stepping(step: Callable[[Any], Any], reset: Callable[[], Any], blocks: Sequence[Any]) -> Contestant:
    """Makes a contestant of a stream. It gives `step` each block in turn, after an untimed `reset`."""

    def seconds() -> float:
        reset()
        start = time.perf_counter()
        for block in blocks:
            step(block)
        return time.perf_counter() - start

    def result() -> Any:
        reset()
        # A step may return the same array each time.
        return np.array([np.asarray(step(block)).copy() for block in blocks])

    return Contestant(seconds, result)


def wait_for_quiet() -> None:
    """Waits for the peers' idle threads to stop spinning, since they would slow the next contestant."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return
    raise SystemExit("a peer's threads never went idle")


def fastest_setting(variants: Mapping[Setting, Contestant]) -> Setting:
    """Times a peer with each of its settings, after a warm-up, and returns the quickest setting."""
    if len(variants) == 1:
        return next(iter(variants))
    for variant in variants.values():
        variant.seconds()
    times = alternate(variants, rounds=2, repeats=2)
    return min(variants, key=lambda setting: times[setting].min())


def fastest(variants: Mapping[Any, Contestant]) -> Contestant:
    """Returns a peer's best case: the variant with the quickest setting."""
    return variants[fastest_setting(variants)]


def alternate(runs: Mapping[Any, Contestant], rounds: int, repeats: int) -> dict[Any, Any]:
    """Returns each contestant's seconds, as an array with its best time in each round.

    The contestants alternate, since other programs on the machine can slow any one round. In a round, each
    runs `repeats` times, or fewer if it has used 0.12 seconds.
    """
    times: dict[Any, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            wait_for_quiet()
            burst = [run.seconds()]
            while len(burst) < repeats and sum(burst) < 0.12:
                burst.append(run.seconds())
            times[name].append(min(burst))
    return {name: np.array(each) for name, each in times.items()}


def lead(times: Mapping[str, Any], own: str, peers: Iterable[str]) -> float:
    """Returns how many times faster `own` is than the fastest of the peers.

    The ratio is taken within each round, where both saw much the same machine. The lead is its median.
    """
    return min(float(np.median(times[name] / times[own])) for name in peers)


def check_agreement(case: str, runs: Mapping[str, Contestant], tolerance: float) -> None:
    """Exits unless all the contestants give the same values as the first, which is flatnet.

    The tolerance is relative to the largest value. Of a result of flatnet_timer's, only the first
    COMPARED_VALUES values are compared.
    """
    (first, expected), *others = ((name, np.ravel(run.result())) for name, run in runs.items())
    for name, values in others:
        error = np.abs(values[: len(expected)] - expected).max()
        largest = np.abs(expected).max()
        if not error <= tolerance * largest:
            raise SystemExit(
                f"{case}: {name} differs from {first} by {error:.3g}, where the largest value is "
                f"{largest:.3g} and {tolerance:g} of that is allowed"
            )


def check_and_time(
    case: str, runs: Mapping[str, Contestant], tolerance: float, rounds: int, repeats: int
) -> dict[str, Any]:
    """Checks that the contestants agree, which also warms them up, and returns their times in each round."""
    check_agreement(case, runs, tolerance)
    return alternate(runs, rounds, repeats)
