"""Runs clang-tidy on every C and C++ source given. Usage: tidy.py BUILD_FOLDER FILE...

Nearly all of clang-tidy's time goes to the headers, so the sources that the build compiles as one unit are
checked as one. Their texts are joined and not included, because some checks see only the main file.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import nanobind
import numpy

# The SIMD files are the same text for every instruction set, so checking one set is enough.
COMMON_FLAGS = ["-DHWY_COMPILE_ONLY_STATIC", "-Wno-ignored-optimization-argument"]


@dataclass
class Unit:
    sources: list[Path]
    flags: list[str]


def flags_of(command: str) -> list[str]:
    """Returns a compile command's flags, which lie between the compiler and `-o OBJECT -c SOURCE`."""
    return shlex.split(command)[1:-4]


def built_units(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        sources = [Path(entry["file"])]
        if sources[0].parent.name == "Unity":
            sources = [Path(name) for name in re.findall(r'#include "(.*)"', sources[0].read_text())]
        units.append(Unit([source.resolve() for source in sources], flags_of(entry["command"])))
    return units


def units_of(build: Path, wanted: set[Path]) -> list[Unit]:
    units = [unit for unit in built_units(build) if wanted.intersection(unit.sources)]
    # The build leaves out the Python binding, the fuzzers, and the stand-ins for missing libraries.
    others = sorted(wanted.difference(*(unit.sources for unit in units)))
    flags = ["-std=c++20", "-Iinclude", "-Iengine", "-Itools", "-Itools/cli"]
    flags += ["-DCL_TARGET_OPENCL_VERSION=120", '-DFLATNET_VERSION=""']
    # NumPy comes first, since Python's own folder may hold the headers of another NumPy.
    for folder in (numpy.get_include(), sysconfig.get_path("include"), nanobind.include_dir()):
        flags += ["-isystem", folder]
    return units + [Unit([source], ["-Iinclude"] if source.suffix == ".c" else flags) for source in others]


def check(unit: Unit, joined: Path) -> bool:
    """Returns whether the unit passes. Prints any findings with the original files' names and lines."""
    texts = [source.read_text() for source in unit.sources]
    places = [
        f"{source}:{line + 1}"
        for source, text in zip(unit.sources, texts, strict=True)
        for line in range(text.count("\n"))
    ]
    main = unit.sources[0]
    if len(texts) > 1:
        main = joined
        joined.write_text("".join(texts))
    command = ["clang-tidy-19", "--quiet", "--config-file=.clang-tidy", str(main), "--"]
    command += [*unit.flags, *COMMON_FLAGS, "-iquote", str(unit.sources[0].parent)]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        place = re.escape(str(joined)) + r":(\d+)"
        print(re.sub(place, lambda match: places[int(match[1]) - 1], result.stdout), flush=True)
    return result.returncode == 0


def main() -> int:
    units = units_of(Path(sys.argv[1]), {Path(name).resolve() for name in sys.argv[2:]})
    units.sort(key=lambda unit: -sum(source.stat().st_size for source in unit.sources))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(check, units, [Path(folder, f"{n}.cpp") for n in range(len(units))]))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
