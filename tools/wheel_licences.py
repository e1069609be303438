"""Adds the licences and notices of other people's code to an unpacked wheel. tools/wheel runs it.

Usage: wheel_licences.py UNPACKED_WHEEL BUILD_FOLDER BUILD_PACKAGES

It keeps no list of libraries, which could go out of date. It takes every header that the compiler read
in BUILD_FOLDER and every library that auditwheel bundled, and finds the package that owns each: one of
Debian's, one of pip's in BUILD_PACKAGES, or Python itself. A file without an owner is an error.
"""

import hashlib
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

# The C and C++ runtimes. The wheel uses the system's, and their headers ask for no notice.
RUNTIMES = re.compile(r"glibc|linux|gcc-.*|llvm-toolchain-.*")
COMMON_LICENCES = Path("/usr/share/common-licenses")


class Component(NamedTuple):
    name: str
    source: str
    """Its version, and where to get its source."""
    texts: dict[str, bytes]
    """Its licences and notices, by the file names that they get in the wheel."""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def headers_read(build: Path) -> set[Path]:
    """Returns the headers that the compiler read from outside the project, which is `build`'s parent."""
    ninja = re.findall(r"^CMAKE_MAKE_PROGRAM:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.M)[0]
    names = set(re.findall(r"^ +(\S.*)", output_of(ninja, "-C", build, "-t", "deps"), re.M))
    if not names:
        sys.exit(f"Ninja lists no headers in {build}, so their licences cannot be gathered")
    paths = {(build / name).resolve() for name in names}
    return {path for path in paths if not path.is_relative_to(build.parent)}


def debian_owners(patterns: list[str]) -> dict[Path, str]:
    """Returns the installed files that match the patterns, each with its Debian package."""
    found = subprocess.run(["dpkg-query", "--search", *patterns], capture_output=True, text=True).stdout
    return {
        Path(path): package for package, path in re.findall(r"^([^\s,]+)\S*?(?:, .*)?: (/.*)", found, re.M)
    }


def owner_of_bundled(library: Path) -> str:
    """Returns a bundled library's Debian package. auditwheel put part of the file's SHA-256 in its name."""
    stem, digest, suffix = re.findall(r"(.*)-([0-9a-f]{8})(\..*)", library.name)[0]
    for original, package in debian_owners([f"*/{stem}{suffix}"]).items():
        if hashlib.sha256(original.read_bytes()).hexdigest().startswith(digest):
            return package
    sys.exit(f"no Debian package has {stem}{suffix}, so its licence is not known")


def debian_component(package: str) -> Component:
    name, version = output_of("dpkg-query", "-Wf", "${source:Package} ${source:Version}", package).split()
    folder = Path("/usr/share/doc", package.partition(":")[0])
    texts = [folder / "copyright", *folder.glob("NOTICE*")]
    # A copyright file only refers to the usual licences, and the LGPL 3 consists of additions to the GPL 3.
    common = set(re.findall(rf"{COMMON_LICENCES}/([\w.-]*\w)", texts[0].read_text(errors="replace")))
    common |= {"GPL-3"} if common & {"LGPL", "LGPL-3"} else set()
    texts += [COMMON_LICENCES / each for each in common]
    source = f"{version}; apt-get source {name}={version}"
    return Component(name, source, {text.name: text.read_bytes() for text in texts})


def pip_components(packages: Path, headers: set[Path]) -> tuple[list[Component], set[Path]]:
    """Returns the pip packages that own some of the headers, and the headers that none of them owns."""
    components = []
    for package in metadata.distributions(path=[str(packages)]):
        files = {str(file): Path(file.locate()).resolve() for file in package.files or ()}
        if headers.isdisjoint(files.values()):
            continue
        texts = {
            name: path.read_bytes()
            for name, path in files.items()
            if re.match("LICEN[CS]E|COPYING|NOTICE", path.name)
        }
        # A package may hold another project's headers, whose licence is only in their first comment.
        for header in headers & set(files.values()):
            if notice := re.match(rb"/\*((?!\*/).)*Permission is hereby.*?\*/", header.read_bytes(), re.S):
                texts[f"{header.name}.txt"] = notice[0]
        headers = headers - set(files.values())
        source = f"{package.version}; https://pypi.org/project/{package.name}/{package.version}"
        components.append(Component(package.name, source, texts))
    return components, headers


def components_of(wheel: Path, build: Path, packages: Path) -> list[Component]:
    components, headers = pip_components(packages, headers_read(build))
    owners = debian_owners([str(header) for header in headers])
    unowned = headers - owners.keys()
    # No package owns the headers of a Python that is not Debian's, such as conda's.
    include = Path(sysconfig.get_path("include")).resolve()
    if of_python := {path for path in unowned if path.is_relative_to(include)}:
        licence = Path(sysconfig.get_path("stdlib"), "LICENSE.txt")
        source = f"{platform.python_version()}; python.org"
        components.append(Component("python", source, {licence.name: licence.read_bytes()}))
    if unowned - of_python:
        sys.exit(f"no package has {min(unowned - of_python)}, so its licence is not known")
    debian = {*owners.values(), *map(owner_of_bundled, wheel.glob("flatnet.libs/*"))}
    return components + [
        each for each in map(debian_component, sorted(debian)) if not RUNTIMES.fullmatch(each.name)
    ]


def main(wheel: Path, build: Path, packages: Path) -> None:
    if not shutil.which("dpkg-query"):
        sys.exit(
            "the libraries' licences come from Debian's packages; elsewhere, install with `pip install .`"
        )
    folder = next(wheel.glob("*.dist-info")) / "licenses" / "third-party"
    components = components_of(wheel, build, packages)
    for component in components:
        if not component.texts:
            sys.exit(f"{component.name} has no licence text")
        for name, text in component.texts.items():
            target = folder / component.name / name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text)
    (folder / "NOTICE").write_text(
        "This wheel holds code of the projects below. It is compiled in, or in shared libraries in\n"
        "flatnet.libs, which you may replace. Each project has a folder here with its licences and\n"
        "notices. Those cover only its own code.\n\n"
        + "".join(sorted({f"{each.name} {each.source}\n" for each in components}))
    )


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
