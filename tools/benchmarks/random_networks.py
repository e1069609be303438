"""Networks and batches that are drawn from a seed, from Python, beside ONNX Runtime, JAX and PyTorch."""

import datetime
from collections.abc import Sequence
from math import prod
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from models import Model
from named_cases import PEERS, Suite
from network_families import Families, well_known
from races import Race, few_rows, many_rows, training
from report import Report, times_ahead
from timing import Timer, alternate, check_agreement, lead

NETWORKS = 44
KINDS = ("Many rows", "8 rows", "One row", "Training")
ON_OPENCL = ("Many rows", "Training")
# A timed run has about so many operations, and reads at most so many values.
FLOPS_OF_A_RUN = 1_000_000_000
VALUES_OF_A_RUN = 1 << 23
MOST_ROWS = 65536
# No engine can lead by much where a peer reaches this share of the peak.
NEAR_PEAK = 0.85


class Work(NamedTuple):
    name: str
    model: Model
    rows: int
    """The rows of the case "Many rows"."""
    batch: int


class Result(NamedTuple):
    work: Work
    kind: str
    device: str
    lead: float
    peer: str
    peers_share: float
    """The share of the peak that the fastest peer reaches."""


def most_rows(model: Model, is_training: bool) -> int:
    """Returns the largest power of two of rows that one timed run may have."""
    affordable = min(
        MOST_ROWS, FLOPS_OF_A_RUN // model.flops(is_training), VALUES_OF_A_RUN // prod(model.shape)
    )
    return 1 << (max(32, affordable).bit_length() - 1)


def works_of(seed: int) -> tuple[list[Work], list[Work]]:
    """Returns the well-known networks, and the drawn ones. Each batch is a power of two."""
    known = [
        Work(f"known-{number}", model, most_rows(model, False), 64)
        for number, model in enumerate(well_known(), 1)
    ]
    families, drawn = Families(seed), []
    for number, model in enumerate(families.draw(NETWORKS), 1):
        rows, batch = most_rows(model, False), families.between(1, 2 * most_rows(model, True) - 1)
        drawn.append(Work(f"drawn-{number}", model, rows, 1 << (batch.bit_length() - 1)))
    return known, drawn


def race_of(work: Work, path: Path, kind: str, devices: tuple[str, ...]) -> Race:
    model = work.model
    if kind == "Many rows":
        chunks = (256, 4096) if model.is_dense else (2, 16)
        return many_rows(model, path, devices, work.rows, tuple(each for each in chunks if each < work.rows))
    if kind == "Training":
        batches = min(128, max(8 if work.batch <= 64 else 2, most_rows(model, True) // max(work.batch, 16)))
        return training(model, path, devices, work.batch, batches)
    rows = 1 if kind == "One row" else 8
    return few_rows(model, path, rows, calls=min(200, max(8, work.rows // 8)))


class RandomNetworks(Suite):
    NAME, TITLE = "random_networks", "Random networks"

    def tables(self) -> None:
        known, drawn = (self.chosen(works) for works in works_of(self.seed))
        results = self.table("Well-known networks", "The lead over the fastest peer.", known)
        about = f"The lead over the fastest peer, on the networks and batches of `--seed {self.seed}`."
        results += self.table("Drawn networks", about, drawn)
        if slow := [each for each in results if each.lead < (1.1 if each.device == "auto" else 0.9)]:
            about = (
                "These have a lead under 1.1 on the host, or under 0.9 on OpenCL. Where the peer reaches "
                f"{NEAR_PEAK:.0%} of the peak, little more than level is possible."
            )
            columns = ["Case", "Work", "Device", "Lead", "Fastest peer", "Its share of the peak"]
            self.report.table("The closest cases", about, columns)
            for work, kind, device, ahead, peer, share in sorted(slow, key=lambda each: each.lead):
                self.report.row(f"`{work.name}`", kind, device, times_ahead(ahead), peer, f"{share:.0%}")

    def measure(self, work: Work, path: Path, kind: str) -> list[Result]:
        devices = ("auto", "opencl") if kind in ON_OPENCL and "opencl" not in self.without else ("auto",)
        rows, runs = race_of(work, path, kind, devices)
        tolerance = 2e-3 if kind == "Training" else 1e-5
        check_agreement(f"{kind} of {work.model.title}", runs, tolerance)
        times = alternate(runs | {"peak": self.timer.case("host", "peak")}, self.rounds, repeats=4)
        peers = runs.keys() & PEERS
        peer = min(peers, key=lambda name: lead(times, "auto", [name]))
        share = rows * work.model.flops(kind == "Training") / times[peer].min() * times["peak"].min()
        return [Result(work, kind, device, lead(times, device, peers), peer, share) for device in devices]

    def table(self, title: str, about: str, works: Sequence[Work]) -> list[Result]:
        if not works:
            return []
        places = [(kind, "auto") for kind in KINDS]
        places += [(kind, "opencl") for kind in ON_OPENCL if "opencl" not in self.without]
        headings = [kind if device == "auto" else f"OpenCL: {kind.lower()}" for kind, device in places]
        self.report.table(title, about, ["Case", "Network", "Rows", "Batch", *headings])
        results: list[Result] = []

        def means(among: Sequence[Result]) -> list[str]:
            columns = ([each.lead for each in among if (each.kind, each.device) == place] for place in places)
            return [times_ahead(geometric_mean(column)) for column in columns]

        for work in works:
            path = work.model.export(self.timer.folder / "model.onnx")
            own = [result for kind in KINDS for result in self.measure(work, path, kind)]
            self.report.row(f"`{work.name}`", work.model.title, work.rows, work.batch, *means(own))
            results += own
        self.report.row("", "Geometric mean", "", "", *means(results))
        for device, name in (("auto", "the host"), ("opencl", "OpenCL")):
            if leads := [each.lead for each in results if each.device == device]:
                mean = times_ahead(geometric_mean(leads))
                self.report.line(f"\nOver its {len(leads)} cases, the mean lead of {name} is {mean}.")
        return results


def compare(timer: Timer, report: Report, **options: Any) -> None:
    """run.py describes the options. Without a seed the date is one, so each day has new networks."""
    today = int(datetime.date.today().strftime("%Y%m%d"))
    options = {"seed": today, "rounds": 3} | options
    RandomNetworks(timer, report, **options).run()
