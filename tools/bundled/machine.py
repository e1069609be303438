"""Runs the bundle's programs with a time limit, and finds them an OpenCL driver."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

BUNDLE = Path(__file__).resolve().parent.parent
PROGRAMS = BUNDLE / "bin"
SYSTEM_DRIVERS = Path("/etc/OpenCL/vendors")
NVIDIA_DRIVER = "libnvidia-opencl.so.1"


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def within(self, seconds: float) -> "Deadline":
        return Deadline(min(seconds, self.left()))


class Outcome(NamedTuple):
    status: int | None
    """None if the program was stopped at its deadline."""
    output: str
    errors: str

    def cause(self) -> str:
        """Says why the program failed, with the end of its messages."""
        if self.status is None:
            return "it gave no answer in time"
        lines = [line.strip() for line in self.errors.splitlines() if line.strip()]
        if self.status < 0:
            lines.append(f"it crashed: {signal.strsignal(-self.status)}")
        return "; ".join(lines[-8:])[-600:] or f"it ended with status {self.status}"


class Machine:
    """The programs keep their temporary files in `folder`, so that a stopped one leaves nothing behind."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._running: set[subprocess.Popen[str]] = set()
        # With a cache of its own, the user's tuned schedules play no part.
        self.environment = os.environ | {"TMPDIR": str(folder), "FLATNET_CACHE_DIR": str(folder / "cache")}
        # A container often has NVIDIA's driver without the file through which OpenCL finds it.
        listed = "OCL_ICD_VENDORS" in os.environ or any("nvidia" in name for name in self.drivers())
        if shutil.which("nvidia-smi") and not listed:
            (folder / "vendors").mkdir()
            for number, library in enumerate([NVIDIA_DRIVER, *self.drivers()]):
                (folder / "vendors" / f"{number}.icd").write_text(library + "\n")
            self.environment["OCL_ICD_VENDORS"] = str(folder / "vendors")

    def drivers(self) -> list[str]:
        """Returns the libraries that OpenCL's loader is told to load."""
        named = self.environment.get("OCL_ICD_VENDORS") or str(SYSTEM_DRIVERS)
        if Path(named).is_dir():
            return [file.read_text().strip() for file in sorted(Path(named).glob("*.icd"))]
        if named.endswith(".icd"):
            files = (SYSTEM_DRIVERS / named, Path(named))
            return [file.read_text().strip() for file in files if file.is_file()][:1]
        return [] if named == str(SYSTEM_DRIVERS) else [named]

    @contextlib.contextmanager
    def started(self, command: Sequence[object], errors: IO[str] | int) -> Iterator["subprocess.Popen[str]"]:
        """Starts a program. At the end it is killed, with any programs that it has started."""
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=self.environment,
            cwd=self.folder,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self._running.add(process)
        try:
            yield process
        finally:
            self._running.remove(process)
            kill(process)

    def run(self, command: Sequence[object], deadline: Deadline, requests: str = "") -> Outcome:
        with self.started(command, subprocess.PIPE) as process:
            try:
                output, errors = process.communicate(requests, deadline.left())
            except subprocess.TimeoutExpired:
                return Outcome(None, "", "")
            return Outcome(process.returncode, output, errors)

    def stop_all(self) -> None:
        for process in list(self._running):
            kill(process)


def kill(process: "subprocess.Popen[str]") -> None:
    """Does not wait for the process, since one that hangs inside a driver may never end."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
