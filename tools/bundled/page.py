"""The page of results. Every command adds to the same file, so a user has one file to send in."""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from machine import BUNDLE


def show(text: str) -> None:
    """Prints a line. The report matters more than the terminal, so a closed pipe does not end the command."""
    with contextlib.suppress(OSError):
        os.write(sys.stdout.fileno(), f"{text}\n".encode())


class Page:
    """Writes each line as it comes, so that a run which is cut short still leaves its results."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a", encoding="utf-8")
        self._width = 0
        self.failures = 0

    def line(self, text: str = "") -> None:
        # Messages name files, and a folder's name may be its user's.
        for folder, short in ((BUNDLE, "flatnet-bundle"), (Path.home(), "~")):
            text = text.replace(f"{folder}/", f"{short}/")
        print(text, file=self._file, flush=True)
        os.fsync(self._file.fileno())
        show(text)

    def table(self, title: str, about: str, columns: Sequence[str]) -> None:
        self.line(f"\n## {title}\n\n{about}\n")
        self._width = len(columns)
        self.row(*columns)
        self.line("|---" * len(columns) + "|")

    def row(self, *cells: object) -> None:
        texts = [" ".join(str(cell).split()).replace("|", "\\|") for cell in cells]
        self.line(f"| {' | '.join(texts + [''] * (self._width - len(texts)))} |")

    def failed_row(self, names: Sequence[object], cause: str) -> None:
        self.failures += 1
        self.row(*names, f"**Failed:** {cause}")

    def failure(self, text: str) -> None:
        self.failures += 1
        self.line(f"\n**{text}**")

    def unfinished(self, done: int, count: int, things: str) -> None:
        if done < count:
            self.line(f"\nThe time limit ended this table after {done} of its {count} {things}.")
