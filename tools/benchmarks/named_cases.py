"""What the suites with named cases share: the choice of cases and peers, a race, and the cells of a table."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatch
from statistics import geometric_mean
from typing import Any

import flatnet
from dense import RATE
from report import Report, microseconds, times_ahead
from timing import Contestant, Timer, alternate, check_agreement, lead, peer

# Each suite has a module for each peer, such as sequences_jax. These are also the peers' packages.
PEERS = {"ONNX Runtime": "onnxruntime", "JAX": "jax", "PyTorch": "torch"}
TOLERANCE = 1e-4

Times = dict[str, Any]


def trained(model: flatnet.Model, device: str, inputs: Any, targets: Any, batch: int) -> Contestant:
    """One epoch of Adam on the mean squared error, from Python."""
    options = flatnet.TrainOptions(optimizer=flatnet.Adam(RATE), batch=batch, shuffle=False)
    trainer = flatnet.Trainer(model, options, device=device)
    return peer(lambda: trainer.fit(inputs, targets.reshape(len(targets), -1), epochs=1).loss)


def cells(times: Times, names: Iterable[str], calls: int) -> list[str]:
    return [microseconds(times[name], calls) if name in times else "" for name in names]


def leads(times: Times, own: str) -> list[float]:
    """Returns the lead over the fastest peer, or nothing if `own` or all the peers were left out."""
    peers = times.keys() & PEERS
    return [lead(times, own, peers)] if peers and own in times else []


def lead_of(times: Times, own: str) -> str:
    return "".join(map(times_ahead, leads(times, own)))


def share_of_peak(times: Times, own: str, flops: int) -> str:
    return f"{flops / times[own].min() * times['peak'].min():.0%}" if own in times else ""


class Suite:
    """A subclass has a method for each table. run.py describes the options."""

    NAME: str
    TITLE: str

    def __init__(
        self,
        timer: Timer,
        report: Report,
        only: Sequence[str] = (),
        without: Sequence[str] = (),
        seed: int = 1,
        rounds: int = 9,
    ) -> None:
        self.timer, self.report, self.without, self.seed = timer, report, without, seed
        self._only, self.rounds = only, rounds
        self._offered: list[str] = []

    def tables(self) -> None:
        """Writes each table that has a chosen case."""
        raise NotImplementedError

    def run(self) -> None:
        self.report.begin(self.TITLE, [] if "peers" in self.without else list(PEERS.values()))
        self.tables()
        for pattern in self._only:
            if not any(fnmatch(name, pattern) for name in self._offered):
                raise SystemExit(f"no case matches {pattern}; the cases are {', '.join(self._offered)}")

    def is_chosen(self, name: str) -> bool:
        self._offered.append(name)
        return not self._only or any(fnmatch(name, pattern) for pattern in self._only)

    def chosen(self, works: Iterable[Any]) -> list[Any]:
        return [work for work in works if self.is_chosen(work.name)]

    def peers(self, names: Iterable[str], function: str, *arguments: Any) -> dict[str, Contestant]:
        """Calls the function of each peer that has it. Imports take seconds, so they wait until now."""
        wanted = [] if "peers" in self.without else names
        modules = {name: importlib.import_module(f"{self.NAME}_{PEERS[name]}") for name in wanted}
        return {
            name: getattr(module, function)(*arguments)
            for name, module in modules.items()
            if hasattr(module, function)
        }

    def race(self, name: str, runs: Mapping[str, Contestant], **unchecked: Contestant) -> Times:
        if runs:
            check_agreement(name, runs, TOLERANCE)
        return alternate({**runs, **unchecked}, self.rounds, repeats=5)

    def report_mean_lead(self, races: Iterable[Times], own: str) -> None:
        if found := [each for times in races for each in leads(times, own)]:
            self.report.line(f"\nThe geometric mean of the leads is {times_ahead(geometric_mean(found))}.")
