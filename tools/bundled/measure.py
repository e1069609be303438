"""Fills the tables of benchmarks/gpu.py. That program is started again after each row that fails."""

import importlib.util
import json
import queue
import sys
import tempfile
import threading
from collections.abc import Iterable
from typing import Any

from devices import NotWorking, find_device
from machine import BUNDLE, PROGRAMS, Deadline, Machine, Outcome
from page import Page

# A row that takes longer is taken to hang.
ROW_SECONDS = 60
PURPOSES = {"host": "beside the host", "torch": "beside PyTorch", "schedules": "of other schedules"}


def pass_on(lines: Iterable[str], events: "queue.Queue[dict[str, Any] | None]") -> None:
    """Queues each event, and None at the end. Drivers may print lines of their own in between."""
    for line in lines:
        if line.startswith('{"'):
            events.put(json.loads(line))
    events.put(None)


class Measurement:
    def __init__(self, page: Page, machine: Machine, device: str, table: str) -> None:
        self._page = page
        self._machine = machine
        self._command = [sys.executable, BUNDLE / "benchmarks" / "gpu.py", PROGRAMS, device, table]
        self._purpose = PURPOSES[table]
        self._rows: int | None = None
        self._done = 0
        self._started: list[str] = []

    def run(self, deadline: Deadline) -> None:
        while self._rows != self._done and deadline.left() > 0:
            cause = self._run_worker(deadline).cause()
            if self._rows == self._done or deadline.left() == 0:
                break
            if not self._started:
                return self._page.failure(f"The timing {self._purpose} could not go on: {cause}")
            self._page.failed_row(self._started, cause)
            self._done += 1
        if self._rows is None:
            self._page.line(f"\nThe time limit ended before the timing {self._purpose} had started.")
        else:
            self._page.unfinished(self._done, self._rows, "rows")

    def _run_worker(self, deadline: Deadline) -> Outcome:
        self._started = []
        events: queue.Queue[dict[str, Any] | None] = queue.Queue()
        with (
            tempfile.TemporaryFile("w+", errors="replace") as errors,
            self._machine.started([*self._command, self._done], errors) as worker,
        ):
            threading.Thread(target=pass_on, args=(worker.stdout, events), daemon=True).start()
            try:
                while event := events.get(timeout=deadline.within(ROW_SECONDS).left()):
                    self._note(event)
            except queue.Empty:
                return Outcome(None, "", "")
            status = worker.wait()
            errors.seek(0)
            return Outcome(status, "", errors.read())

    def _note(self, event: dict[str, Any]) -> None:
        if "started" in event:
            self._started = event["started"]
        elif "measured" in event:
            self._page.row(*self._started, *event["measured"])
            self._started = []
            self._done += 1
        elif self._rows is None:
            self._page.table(event["title"], event["about"], event["columns"])
            self._rows = event["rows"]


def prepare(page: Page, machine: Machine, device: str, deadline: Deadline) -> None:
    if importlib.util.find_spec("numpy") is None:
        raise NotWorking("This command needs NumPy. Install it, or set PYTHON to a Python that has it.")
    find_device(page, machine, device, deadline)


def time_device(page: Page, machine: Machine, device: str, deadline: Deadline) -> None:
    prepare(page, machine, device, deadline)
    has_torch = importlib.util.find_spec("torch") is not None
    share = deadline.within(deadline.left() * 0.6) if has_torch else deadline
    Measurement(page, machine, device, "host").run(share)
    if has_torch:
        Measurement(page, machine, device, "torch").run(deadline)
    else:
        page.line("\nThis Python has no PyTorch to compare with. PYTHON may name one that has.")


def tune_device(page: Page, machine: Machine, device: str, deadline: Deadline) -> None:
    prepare(page, machine, device, deadline)
    Measurement(page, machine, device, "schedules").run(deadline)
