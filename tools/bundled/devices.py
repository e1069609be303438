"""Lists the OpenCL devices on the page, and stops a command at once if its device is not among them."""

import json
from typing import Any

from machine import PROGRAMS, Deadline, Machine
from page import Page


class NotWorking(Exception):
    """The command cannot go on. The message names the cause, and what to do next."""


def listed_devices(machine: Machine, deadline: Deadline) -> list[dict[str, Any]]:
    started = machine.run([PROGRAMS / "flatnet", "--version"], deadline)
    if started.status is None:
        raise NotWorking("The time limit ended before the devices were listed. Give more --seconds.")
    if started.status != 0:
        raise NotWorking(
            f"The bundle's programs do not start: {started.cause()}. They need x86-64 Linux, with C and C++ "
            "libraries as new as those of the machine that packed them."
        )
    outcome = machine.run([PROGRAMS / "flatnet", "devices", "--json"], deadline)
    if outcome.status != 0:
        raise NotWorking(
            f"A driver failed while the devices were listed: {outcome.cause()}. To try one driver alone, set "
            "OCL_ICD_VENDORS to its .icd file."
        )
    return [device for device in json.loads(outcome.output) if device["id"] != "host"]


def check_is_listed(machine: Machine, devices: list[dict[str, Any]], name: str) -> None:
    if not machine.drivers():
        raise NotWorking(
            "No OpenCL driver is registered. Install your GPU maker's OpenCL driver, which puts an .icd file "
            "in /etc/OpenCL/vendors."
        )
    if not devices:
        raise NotWorking(
            "No driver offers a device with OpenCL 1.2. If a driver above loads, see that you may open "
            "the GPU's files in /dev, and that a container has been given the GPU."
        )
    if any(name in ("opencl", each["id"]) or name == each["kind"] == "gpu" for each in devices):
        return
    choice = f"choose a device above, as in --device {devices[0]['id']}."
    if name == "gpu":
        raise NotWorking(f"OpenCL has devices, but no GPU. Install the GPU's OpenCL driver, or {choice}")
    raise NotWorking(f"There is no OpenCL device '{name}'. Leave --device out for the best GPU, or {choice}")


def find_device(page: Page, machine: Machine, name: str, deadline: Deadline) -> None:
    devices = listed_devices(machine, deadline.within(20))
    for each in devices:
        size = f"{each['compute_units']} compute units, {each['memory_bytes'] / 2**30:.0f} GiB"
        page.line(f"- Device {each['id']}: {each['name']}, {each['kind']}, {size}; {each['driver']}")
    check_is_listed(machine, devices, name)
