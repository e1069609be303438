"""Times a GPU: beside the host, beside PyTorch, and under other schedules.

`tools/bench gpu` calls `compare`. FLATNET_DEVICE then names an OpenCL device to use in place of the best GPU.
The bundle runs this file as a program, so that it can go on after a crash or a hang:

    gpu.py PROGRAMS DEVICE TABLE FIRST

That measures a table's rows from the number FIRST on, and prints a line of JSON for each event.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gpu_cases import TIMED, TUNED, Case
from report import Report, microseconds, times_ahead
from timing import Contestant, Timer, alternate, check_agreement, check_and_time, lead, seconds_of


class Row(NamedTuple):
    names: list[object]
    measure: Callable[[], list[object]]


class Table(NamedTuple):
    title: str
    about: str
    columns: list[str]
    rows: list[Row]


def race(case: Case, runs: Mapping[str, Contestant]) -> dict[str, Any]:
    return check_and_time(case.title(), runs, case.tolerance(), rounds=3, repeats=10)


def gigaflops(case: Case, seconds: Any) -> str:
    return f"{case.flops() / np.median(seconds) / 1e9:,.0f}"


def beside_host(timer: Timer, device: str) -> Table:
    peak = 1 / min(float(timer.ask(device, "peak")) for _ in range(9))

    def measure(case: Case) -> list[object]:
        case.provide(timer)
        runs = {"the device": case.on(timer, device), "the host": case.on(timer, "host")}
        # Both must have run equally often when they are compared, since training changes the weights.
        first = seconds_of(runs["the device"].seconds)
        runs["the host"].seconds()
        times = race(case, runs)
        own = times["the device"]
        share = f"{case.flops() / np.median(own) / peak:.0%}"
        ahead = times_ahead(lead(times, "the device", ["the host"]))
        return [microseconds(own), gigaflops(case, own), share, ahead, f"{first:.2f}"]

    return Table(
        "Beside the host",
        f"The device is {timer.ask('name', device)}. Its float32 peak is taken as {peak / 1e9:,.0f} GFLOP/s. "
        "A GPU's peak is estimated from its units and its clock, and a CPU's is measured. "
        "The rows are already on each device. A row fails if the two devices' results differ. "
        "A lead under 1 is in bold. "
        "A call that trains takes up to 32 steps. "
        "The first call builds the programs, unless they are in a cache.",
        ["Work", "Batch", "µs a call", "GFLOP/s", "Of the peak", "Lead over the host", "First call, s"],
        [Row([case.title(), f"{case.batch:,}"], partial(measure, case)) for case in TIMED],
    )


def beside_torch(timer: Timer, device: str) -> Table:
    # Only this table needs PyTorch, so the others run where it is missing or broken.
    import gpu_torch

    def measure(case: Case) -> list[object]:
        rival = gpu_torch.contestant(case, *case.provide(timer))
        times = race(case, {"flatnet": case.on(timer, device), "PyTorch": rival})
        return [*map(microseconds, times.values()), times_ahead(lead(times, "flatnet", ["PyTorch"]))]

    return Table(
        "Beside PyTorch",
        f"The peer is {gpu_torch.NAME}, in float32. A lead under 1 is in bold.",
        ["Work", "Batch", "flatnet, µs", "PyTorch, µs", "Lead"],
        [Row([case.title(), f"{case.batch:,}"], partial(measure, case)) for case in TIMED],
    )


def schedules(timer: Timer, device: str) -> Table:
    def measure(case: Case, schedule: str) -> list[object]:
        case.provide(timer)
        default, other = (case.on(timer, device, f"style=gpu,{each}") for each in ("", schedule))
        runs = {"the default": default, schedule: other}
        check_agreement(case.title(), {"the host": case.on(timer, "host")} | runs, case.tolerance())
        times = alternate(runs, rounds=3, repeats=10)
        speeds = (gigaflops(case, seconds) for seconds in times.values())
        return [*speeds, f"{lead(times, schedule, ['the default']):.2f}×"]

    return Table(
        "Other schedules",
        f"The device is {timer.ask('name', device)}. Each row changes one field of the GPU style's "
        "schedule. A gain above 1 beats the default. It is the median ratio of three rounds, "
        "and both results are first compared with the host's.",
        ["Work", "Batch", "Schedule", "Default, GFLOP/s", "Changed, GFLOP/s", "Gain"],
        [
            Row([case.title(), f"{case.batch:,}", schedule], partial(measure, case, schedule))
            for case, schedule in TUNED
        ],
    )


TABLES = {"host": beside_host, "torch": beside_torch, "schedules": schedules}


def compare(timer: Timer, report: Report) -> None:
    device = os.environ.get("FLATNET_DEVICE", "gpu")
    report.begin("GPU", ("torch",), device)
    for table in (beside_host(timer, device), beside_torch(timer, device)):
        report.table(table.title, table.about, table.columns)
        for row in table.rows:
            report.row(*row.names, *row.measure())


def main(programs: str, device: str, name: str, first: str) -> None:
    def tell(**event: object) -> None:
        print(json.dumps(event), flush=True)

    with tempfile.TemporaryDirectory() as folder:
        table = TABLES[name](Timer(Path(programs), Path(folder)), device)
        tell(title=table.title, about=table.about, columns=table.columns, rows=len(table.rows))
        for row in table.rows[int(first) :]:
            tell(started=row.names)
            tell(measured=row.measure())


if __name__ == "__main__":
    main(*sys.argv[1:])
