"""A suite's page of results, in Markdown, with the machine and the versions that they come from."""

import datetime
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from timing import THREADS, Flatnet, alternate


def processor() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    family = f", family {fields['cpu family']}" if "cpu family" in fields else ""
    return fields.get("model name", platform.machine()) + family


class Report:
    """Prints each line as it comes, and writes the page at the end."""

    def __init__(self, flatnet: Flatnet, path: Path) -> None:
        self.path = path
        self._flatnet = flatnet
        self._lines: list[str] = []

    def begin(self, title: str, packages: Iterable[str], device: str = "opencl") -> None:
        probes = {name: self._flatnet.case("host", name) for name in ("peak", "read")}
        times = alternate(probes, rounds=7, repeats=5)
        self.line(f"# {title}\n")
        arguments = self.path.stem.replace("-", " --")
        self.line(f"`tools/bench {arguments}` wrote this page on {datetime.date.today()}.")
        self.line("[Performance](../performance.md) has the method.\n")
        self.line(
            f"- Host: {THREADS} cores of {processor()}; {self._flatnet.ask('name', 'host').split(', ')[-1]}"
        )
        self.line(
            f"- Its best multiply-add peak is {1e-9 / times['peak'].min():.0f} GFLOP/s, "
            f"and it reads {2**26 / 1e9 / times['read'].min():.0f} GB/s."
        )
        self.line(f"- OpenCL: {self._flatnet.ask('name', device)}")
        if packages:
            self.line("- Peers: " + ", ".join(f"{name} {version(name)}" for name in packages))

    def line(self, text: str) -> None:
        print(text, flush=True)
        self._lines.append(text)

    def table(self, title: str, about: str, columns: Sequence[str]) -> None:
        self.line(f"\n## {title}\n\n{about}\n")
        self.row(*columns)
        self.line("|---" * len(columns) + "|")

    def row(self, *cells: object) -> None:
        self.line(
            "| "
            + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
            + " |"
        )

    def write(self) -> None:
        self.path.write_text("\n".join(self._lines) + "\n")


def times_ahead(ratio: float) -> str:
    """A loss stands out."""
    return f"{ratio:.2f}×" if ratio >= 1 else f"**{ratio:.2f}×**"
