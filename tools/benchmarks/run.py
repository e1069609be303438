"""Benchmarks flatnet beside its peers, and writes a page for each suite."""

import argparse
import importlib
import tempfile
from pathlib import Path

from report import Report
from timing import Timer

SUITES = (
    "workloads",
    "networks",
    "features",
    "interfaces",
    "equations",
    "lookups",
    "imports",
    "scaling",
    "cluster",
    "neighbours",
    "images",
    "tensors",
    "tables",
    "real_tables",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)} and gpu; by default all but gpu")
    parser.add_argument(
        "--into", type=Path, default="build/benchmarks", help="docs/benchmarks for the manual"
    )
    parser.add_argument("--programs", type=Path, required=True, help="the folder of flatnet's programs")
    parser.add_argument("--suffix", default="", help="for the names of the pages")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {*SUITES, "gpu"}:
        parser.error(f"there is no suite {', '.join(sorted(unknown))}")

    arguments.into.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        timer = Timer(arguments.programs, Path(folder))
        for suite in arguments.suites or SUITES:
            report = Report(timer, arguments.into / f"{suite}{arguments.suffix}.md")
            # A suite imports its own peers, so only those need be installed.
            importlib.import_module(suite).compare(timer, report)
            report.write()


if __name__ == "__main__":
    main()
