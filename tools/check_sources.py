"""Checks that each source file says what it is for, and that folders include each other in order.

The order is that of the table of folders in docs/architecture.md, so the page cannot fall behind the code.
Usage: check_sources.py FILE...
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

INTERNAL_HEADER = "internal.hpp"
CLIENTS = ("tools/cli/", "tools/python/")


def folder_ranks() -> dict[str, int]:
    """Folders in one row of the table have the same rank, and so may not include each other."""
    rows = re.findall(r"^\| (`engine/.*?) \|", Path("docs/architecture.md").read_text(), re.MULTILINE)
    return {name: rank for rank, row in enumerate(rows) for name in re.findall(r"`(engine/.*?)`", row)}


def listed_folder(path: Path, ranks: dict[str, int]) -> str | None:
    return next((str(folder) for folder in path.parents if str(folder) in ranks), None)


def faults_of(path: Path, ranks: dict[str, int]) -> Iterator[str]:
    text = path.read_text()
    header = path.with_suffix(".hpp")
    if not text.startswith(("//", "/*")) and (path == header or not header.exists()):
        yield "does not open by saying what it is for"
    own = listed_folder(path, ranks)
    if path.parts[0] == "engine" and own is None and path.name != INTERNAL_HEADER:
        yield "lies in a folder that docs/architecture.md does not list"
    for name in re.findall(r'^#include "(.*)"', text, re.MULTILINE):
        other = listed_folder(Path("engine", name), ranks)
        if other is None or other == own:
            continue
        if own is not None and ranks[other] >= ranks[own]:
            yield f"includes {name}, which docs/architecture.md does not list above {own}"
        if str(path).startswith(CLIENTS):
            yield f"includes {name}; it may use only the public headers and engine/{INTERNAL_HEADER}"


def main() -> int:
    ranks = folder_ranks()
    faults = [f"{name}: {fault}" for name in sys.argv[1:] for fault in faults_of(Path(name), ranks)]
    print(*faults, sep="\n", end="\n" if faults else "")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
