"""Says whether OpenCL works, and if not, why. It needs nothing but Python's standard library."""

import math
import shutil
import sys
from array import array

from devices import NotWorking, find_device
from machine import NVIDIA_DRIVER, PROGRAMS, Deadline, Machine
from page import Page


def load_error(machine: Machine, library: str, deadline: Deadline) -> str:
    """Returns why a library cannot be loaded, or nothing. Loading a broken driver may crash a process."""
    code = "import ctypes, sys\ntry: ctypes.CDLL(sys.argv[1])\nexcept OSError as error: sys.exit(str(error))"
    outcome = machine.run([sys.executable, "-c", code, library], deadline.within(2))
    return "" if outcome.status == 0 else outcome.cause()


def describe_drivers(page: Page, machine: Machine, deadline: Deadline) -> None:
    for library in machine.drivers():
        error = load_error(machine, library, deadline)
        page.line(f"- Driver {library}: " + (f"it does not load: {error}" if error else "it loads"))
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_mode", "--format=csv,noheader"]
        outcome = machine.run(query, deadline.within(2))
        page.line(f"- nvidia-smi: {' '.join(outcome.output.split()) or outcome.cause()}")


def check_computes(page: Page, machine: Machine, device: str, deadline: Deadline) -> None:
    """Runs a dense layer of 2 inputs and 1 output on whole numbers, whose results must be exact."""
    inputs = [float(number) for number in range(16)]
    (machine.folder / "weights").write_bytes(array("f", [2, -3, 5]).tobytes())
    (machine.folder / "inputs").write_bytes(array("f", inputs).tobytes())
    requests = f"name {device}\n{device} evaluate:2-1-linear:8:8:style=gpu\nsave 8\n"
    seconds = math.ceil(deadline.left())
    outcome = machine.run([PROGRAMS / "flatnet_timer", machine.folder], deadline, requests)
    if outcome.status is None:
        raise NotWorking(
            f"The device did not build and run a tiny network within {seconds} s. It may be busy."
        )
    if outcome.status != 0:
        hint = ""
        if NVIDIA_DRIVER in " ".join(machine.drivers()) and "did not build" in outcome.errors:
            hint = " NVIDIA's driver builds nothing without libnvidia-nvvm, which containers often lack."
        raise NotWorking(f"The device could not run a tiny network: {outcome.cause()}.{hint}")
    got = list(array("d", (machine.folder / "result").read_bytes()))
    expected = [2 * a - 3 * b + 5 for a, b in zip(inputs[::2], inputs[1::2], strict=True)]
    if got != expected:
        raise NotWorking(f"The device gives wrong numbers: {got} in place of {expected}. Try another driver.")
    page.line(f"\n**OpenCL works on {outcome.output.splitlines()[0]}.**")


def probe(page: Page, machine: Machine, device: str, deadline: Deadline) -> None:
    describe_drivers(page, machine, deadline.within(deadline.left() / 4))
    find_device(page, machine, device, deadline)
    check_computes(page, machine, device, deadline)
