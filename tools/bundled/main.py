"""Probes, times, tests or tunes a GPU. Each command adds its results to FOLDER/report.md as they come."""

import argparse
import datetime
import math
import os
import platform
import signal
import sys
import tempfile
from pathlib import Path

from devices import NotWorking
from machine import BUNDLE, Deadline, Machine
from measure import time_device, tune_device
from page import Page, show
from probe import probe
from suite import test_devices

COMMANDS = {
    "probe": (probe, 19, "says whether OpenCL works, and why not"),
    "time": (time_device, 300, "times the device beside the host, and beside PyTorch if that is installed"),
    "test": (test_devices, 540, "compares every OpenCL device with an oracle"),
    "tune": (tune_device, 300, "times other schedules beside the default"),
}


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (_, limit, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"This command {purpose}.")
        command.add_argument("folder", nargs="?", type=Path, default="results", help="by default, results")
        command.add_argument(
            "--seconds", type=seconds, default=limit, help=f"the time limit; by default {limit}"
        )
        if name != "test":
            command.add_argument("--device", default="gpu", help="by default the best GPU; or as in opencl:1")
    return parser.parse_args()


def main() -> int:
    arguments = parsed_arguments()
    deadline = Deadline(arguments.seconds)
    path = arguments.folder / "report.md"
    try:
        page = Page(path)
    except OSError as error:
        sys.exit(f"run: cannot write the report: {error}")
    page.line(f"\n# {arguments.command.capitalize()}, {datetime.datetime.now():%Y-%m-%d %H:%M}\n")
    page.line(f"- {(BUNDLE / 'version').read_text().strip()}, with a limit of {arguments.seconds:g} s")
    libc = " ".join(platform.libc_ver())
    page.line(f"- Linux {platform.release()}, {libc}, {len(os.sched_getaffinity(0))} cores")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        machine = Machine(Path(folder))
        try:
            COMMANDS[arguments.command][0](page, machine, getattr(arguments, "device", "opencl"), deadline)
        except NotWorking as error:
            page.failure(str(error))
        except KeyboardInterrupt:
            page.line("\nThe command was interrupted.")
            return 128 + signal.SIGINT
        finally:
            machine.stop_all()
    show(f"\nThe results are in {path}.")
    return 1 if page.failures else 0


if __name__ == "__main__":
    sys.exit(main())
