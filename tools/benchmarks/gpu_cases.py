"""The work on which a GPU is timed and tuned. The most telling comes first, since a run may be cut short."""

from typing import Any, NamedTuple

import numpy as np
from dense import Dense
from timing import Contestant, Timer

MEMBERS = 4096


class Lstm:
    """An LSTM with a dense layer on its last step. It offers what the cases need of `Dense`."""

    name = "lstm"
    steps, values, units, outputs = 32, 16, 64, 4
    title = f"LSTM of {units} over {steps} steps"

    def __init__(self) -> None:
        cell = f"{self.values + self.units}-{self.units}-linear"
        # Both flatnet and PyTorch have the gates in the order input, forget, cell, output.
        self.gates = [Dense(cell, seed) for seed in range(4)]
        self.head = Dense(f"{self.units}-{self.outputs}-linear")

    def flat(self) -> Any:
        return np.concatenate([part.flat() for part in (*self.gates, self.head)])

    def flops(self, training: bool) -> int:
        forward = self.steps * sum(gate.flops(False) for gate in self.gates) + self.head.flops(False)
        # Training needs no gradient for the inputs.
        return 3 * forward - self.steps * 8 * self.values * self.units if training else forward

    def data(self, rows: int) -> tuple[Any, Any]:
        inputs = self.head.normal(rows, self.steps * self.values)
        return inputs, 1 + np.tanh(inputs[:, -self.outputs :])


class Case(NamedTuple):
    work: str
    """As in network_cases.cpp."""
    name: str
    batch: int

    def network(self) -> Dense | Lstm:
        return Lstm() if self.name == Lstm.name else Dense(self.name)

    def title(self) -> str:
        patterns = {
            "evaluate": "Evaluate {}",
            "train": "Train {}",
            "stream": "Evaluate {}, from the host and back",
            "population": f"Evaluate {MEMBERS:,} networks of {{}}",
            "gram": "XᵀX of 64 columns",
        }
        return patterns[self.work].format(self.network().title)

    def rows(self) -> int:
        """Returns the rows of data. Training takes several steps in a call, if they are short."""
        return self.batch * max(1, min(32, 131072 // self.batch)) if self.work == "train" else self.batch

    def results(self) -> int:
        """Returns the rows that one call computes. A population's row counts once for each member."""
        return self.rows() * (MEMBERS if self.work == "population" else 1)

    def flops(self) -> int:
        each = 2 * 64 * 64 if self.work == "gram" else self.network().flops(self.work == "train")
        return self.results() * each

    def tolerance(self) -> float:
        return {"train": 2e-3, "gram": 1e-4}.get(self.work, 1e-5)

    def members(self) -> list[Dense]:
        return [Dense(self.name, seed) for seed in range(MEMBERS)]

    def provide(self, timer: Timer) -> tuple[Any, Any]:
        """Gives the timer the case's weights and rows, and returns the inputs and the targets."""
        network = self.network()
        inputs, targets = network.data(self.rows())
        weights = [each.flat() for each in self.members()] if self.work == "population" else network.flat()
        timer.provide(weights=weights, inputs=inputs, targets=targets)
        return inputs, targets

    def on(self, timer: Timer, device: str, schedule: str = "") -> Contestant:
        """`schedule` is as in network_cases.cpp."""
        return timer.case(device, self.work, self.name, self.rows(), self.batch, schedule)


TINY = "8-16-16-1-tanh"
NARROW = "32-32-32-8-relu"
USUAL = "32-64-64-64-16-relu"
WIDE = "64-128-128-128-128-16-relu"
DIGITS = "784-256-128-10-relu"


def at_length(name: str, rows: int = 262144) -> list[Case]:
    return [Case("evaluate", name, rows), Case("train", name, rows // 4)]


TIMED = [
    *at_length(USUAL),
    *at_length(WIDE, 131072),
    Case("train", USUAL, 128),
    Case("evaluate", USUAL, 32),
    *at_length("32-50-50-50-16-relu"),
    *at_length(TINY),
    *at_length(Lstm.name, 16384),
    Case("stream", USUAL, 1048576),
    *at_length("32-100-100-100-16-relu", 131072),
    *at_length("3-20-20-20-1-tanh"),
    *at_length("32-80-80-80-16-relu", 131072),
    *at_length(NARROW),
    *at_length(DIGITS, 32768),
    Case("population", TINY, 1),
    Case("gram", "64-1-linear", 1048576),
    *(
        Case(work, name, batch)
        for batch in (1024, 128, 8192, 32)
        for name in (USUAL, TINY, WIDE, DIGITS, NARROW, Lstm.name)
        for work in ("evaluate", "train")
    ),
]
TIMED = list(dict.fromkeys(TIMED))

# Each schedule differs from the default in one choice, so a cut-short run still says what each is worth.
SCHEDULES = (
    "group_size=128",
    "held_values=1",
    "slab_depth=16",
    "tile_rows=32",
    "path=layered",
    "path=fused",
    "held_values=80",
    "tile_rows=64",
    "group_size=64",
    "group_size=512",
)


def can_follow(case: Case, schedule: str) -> bool:
    """Only a fused tile has rows and holds sums. A GPU fuses no LSTM, and trains no wide network so."""
    is_fused = case.name != Lstm.name and (case.name, case.work) != (WIDE, "train")
    if schedule == "path=fused":
        return not is_fused and case.name != Lstm.name
    if schedule.startswith("held_values"):
        return is_fused and case.work == "train"
    return is_fused or schedule.startswith(("group_size", "slab_depth"))


TUNED = [
    (case, schedule)
    for cases in (TIMED[:4], TIMED[4:12])
    for schedule in SCHEDULES
    for case in cases
    if can_follow(case, schedule)
]
