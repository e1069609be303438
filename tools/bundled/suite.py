"""Runs the tests that compare OpenCL devices with an oracle, each in a process of its own."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from devices import NotWorking, find_device
from machine import PROGRAMS, Deadline, Machine, Outcome
from page import Page

# The files of tests, from the most telling to the least. They need no files from the source tree.
FILES = (
    "gpu_kernel",
    "equivalence",
    "sequence",
    "attention",
    "term",
    "derivative",
    "graph",
    "population",
    "blas",
    "lookup",
    "image",
    "reduction",
    "tensor",
)
# A test that takes longer is taken to hang.
TEST_SECONDS = 400


def test_names(machine: Machine, deadline: Deadline) -> list[str]:
    names: list[str] = []
    for file in FILES:
        command = [PROGRAMS / "flatnet_tests", "--list-test-cases", f"--source-file=*/{file}_test.cpp"]
        outcome = machine.run(command, deadline)
        own = [line for line in outcome.output.splitlines() if not line.startswith(("[doctest]", "====="))]
        if not own:
            raise NotWorking(f"The tests of {file}_test.cpp could not be listed: {outcome.cause()}")
        names += own
    # Tests that name the host seldom use a device, so they come last.
    return sorted(names, key=lambda name: "on the host" in name and "OpenCL" not in name)


def first_error(outcome: Outcome) -> str:
    found = re.search(r"ERROR: (.*?)(?:\n\S+:\d+:|\n=====|\Z)", outcome.output, re.DOTALL)
    if not found:
        return outcome.cause()
    # A table of the network's layers would push the numbers out of the report.
    return re.sub(r"layer +kind +reads.*? weights in float\d\d", "a network", found[1], flags=re.DOTALL)[:600]


def test_devices(page: Page, machine: Machine, device: str, deadline: Deadline) -> None:
    def run(name: str) -> tuple[str, Outcome, float] | None:
        """Returns None if the command's time ran out before the test had ended."""
        if deadline.left() == 0:
            return None
        start = time.monotonic()
        pattern = name.replace("\\", "\\\\").replace(",", "\\,")
        command = [PROGRAMS / "flatnet_tests", f"--test-case={pattern}"]
        outcome = machine.run(command, deadline.within(TEST_SECONDS))
        is_cut_off = outcome.status is None and deadline.left() == 0
        return None if is_cut_off else (name, outcome, time.monotonic() - start)

    find_device(page, machine, device, deadline)
    names = test_names(machine, Deadline(20))
    page.table(
        "Tests",
        "A test that uses OpenCL takes the devices above. Some use only the host.",
        ["Test", "Seconds", "Result"],
    )
    # Most of a test's time is the driver's compiler, which uses one core.
    pool = ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0))))
    ended = 0
    try:
        for future in as_completed([pool.submit(run, name) for name in names]):
            if (result := future.result()) is None:
                continue
            name, outcome, seconds = result
            ended += 1
            if outcome.status == 0 and re.search(r"test cases: +[1-9]", outcome.output):
                page.row(name, f"{seconds:.0f}", "Passed")
            else:
                page.failed_row([name, f"{seconds:.0f}"], first_error(outcome))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    page.line(f"\nPassed: {ended - page.failures}. Failed: {page.failures}." if ended else "\nNo test ended.")
    page.unfinished(ended, len(names), "tests")
