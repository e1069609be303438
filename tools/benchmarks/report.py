"""A suite's page of results, in Markdown, with the machine and the versions that they come from."""

import datetime
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from timing import THREADS, Timer, alternate


def processor() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    family = f", family {fields['cpu family']}" if "cpu family" in fields else ""
    return fields.get("model name", platform.machine()) + family


class Report:
    """Prints each line as it comes, and writes the page at the end."""

    def __init__(self, timer: Timer, path: Path) -> None:
        self.path = path
        self._timer = timer
        self._lines: list[str] = []

    def begin(self, title: str, packages: Sequence[str] = (), device: str = "opencl") -> None:
        """Writes the title, the machine with its measured peaks, and the versions of the peers' packages."""
        probes = {name: self._timer.case("host", name) for name in ("peak", "read")}
        times = alternate(probes, rounds=7, repeats=5)
        self.line(f"# {title}\n")
        arguments = self.path.stem.replace("-", " --")
        self.line(f"`tools/bench {arguments}` wrote this page on {datetime.date.today()}.")
        self.line("[Performance](../performance.md) has the method.\n")
        host = self._timer.ask("name", "host").split(", ")[-1]
        self.line(f"- Host: {THREADS} core{'s' * (THREADS > 1)} of {processor()}; {host}")
        peak, bandwidth = 1e-9 / times["peak"].min(), 2**26 / 1e9 / times["read"].min()
        self.line(f"- Its best multiply-add peak is {peak:.0f} GFLOP/s, and it reads {bandwidth:.0f} GB/s.")
        self.line(f"- OpenCL: {self._timer.ask('name', device)}")
        if packages:
            self.line("- Peers: " + ", ".join(f"{name} {version(name)}" for name in packages))

    def line(self, text: str) -> None:
        print(text, flush=True)
        self._lines.append(text)

    def table(self, title: str, about: str, columns: Sequence[str]) -> None:
        """Starts a section with a table, to which `row` adds rows."""
        self.line(f"\n## {title}\n\n{about}\n")
        self.row(*columns)
        self.line("|---" * len(columns) + "|")

    def row(self, *cells: object) -> None:
        texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
        self.line(f"| {' | '.join(texts)} |")

    def write(self) -> None:
        self.path.write_text("\n".join(self._lines) + "\n")


def microseconds(times: Any, calls: int = 1) -> str:
    value = np.median(times) / calls * 1e6
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times_ahead(ratio: float) -> str:
    """Formats a lead, in bold where flatnet is the slower."""
    return f"{ratio:.2f}×" if ratio >= 1 else f"**{ratio:.2f}×**"
