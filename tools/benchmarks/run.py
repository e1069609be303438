"""Benchmarks flatnet beside its peers, and writes a page for each suite."""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from report import Report
from timing import THREADS, Timer

SUITES = (
    "workloads",
    "random_networks",
    "networks",
    "features",
    "sequences",
    "tokens",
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
WITH_CASES = ("random_networks", "sequences", "tokens")
ON_ONE_CORE = ("sequences", "tokens")
# PoCL ignores a process's affinity, and OMP_NUM_THREADS would override it for flatnet and PyTorch.
ONE_THREAD = {"POCL_MAX_PTHREAD_COUNT": "1", "POCL_CPU_MAX_CU_COUNT": "1", "OMP_NUM_THREADS": "1"}


def is_on_one_core() -> bool:
    return THREADS == 1 and ONE_THREAD.items() <= os.environ.items()


def run_on_one_core(arguments: list[str]) -> None:
    """Runs this script in a new process, since JAX and PoCL count the cores only once, as they start."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    status = subprocess.run([sys.executable, __file__, *arguments], env=os.environ | ONE_THREAD).returncode
    os.sched_setaffinity(0, cores)
    if status != 0:
        raise SystemExit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)} and gpu; by default all but gpu")
    parser.add_argument(
        "--into", type=Path, default="build/benchmarks", help="docs/benchmarks for the manual"
    )
    parser.add_argument("--programs", type=Path, required=True, help="the folder of flatnet's programs")
    parser.add_argument("--suffix", default="", help="for the names of the pages")
    group = parser.add_argument_group(f"for one of the suites {', '.join(WITH_CASES)}")
    group.add_argument("--only", action="append", metavar="CASE", help="a name, or a pattern like 'train-*'")
    group.add_argument("--without", action="append", choices=("peers", "opencl", "import"))
    group.add_argument("--seed", type=int, help="draws the random sizes")
    group.add_argument("--rounds", type=int, help="1 is enough to see that the answers agree")
    arguments = parser.parse_intermixed_args()
    options = {
        name: value
        for name in ("only", "without", "seed", "rounds")
        if (value := getattr(arguments, name)) is not None
    }
    if options and arguments.suites not in ([suite] for suite in WITH_CASES):
        parser.error(f"--{next(iter(options))} is for one of these suites alone: {', '.join(WITH_CASES)}")
    if "import" in options.get("without", ()) and arguments.suites != ["tokens"]:
        parser.error("--without import is for the suite tokens")
    if "peers" in options.get("without", ()) and arguments.suites == ["random_networks"]:
        parser.error("--without peers is not for the suite random_networks, which reports only leads")
    if options.get("rounds", 1) < 1 or options.get("seed", 0) < 0:
        parser.error("--rounds must be at least 1, and --seed at least 0")
    if unknown := set(arguments.suites) - {*SUITES, "gpu"}:
        parser.error(f"there is no suite {', '.join(sorted(unknown))}")

    arguments.into.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        timer = Timer(arguments.programs, Path(folder))
        for suite in arguments.suites or SUITES:
            if suite in ON_ONE_CORE and not is_on_one_core():
                shared = [f"--{name}={getattr(arguments, name)}" for name in ("into", "programs", "suffix")]
                run_on_one_core(sys.argv[1:] if options else [suite, *shared])
                continue
            report = Report(timer, arguments.into / f"{suite}{arguments.suffix}.md")
            # A suite imports its own peers, so only those need be installed.
            importlib.import_module(suite).compare(timer, report, **options)
            # A part of a suite is only printed, so that it never replaces the whole page.
            if not (arguments.only or arguments.without):
                report.write()


if __name__ == "__main__":
    main()
