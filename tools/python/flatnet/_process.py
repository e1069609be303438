"""Devices and threads, and what remains of them in a forked child."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, ParamSpec, TypeVar

from . import _native
from ._arrays import count
from ._errors import ForkError, InputError

_P = ParamSpec("_P")
_R = TypeVar("_R")

_SPAWN = "or start processes with multiprocessing.get_context('spawn')"

# The threads that are inside flatnet now, once for each call.
_callers: list[int] = []
forked_mid_call = False


def _note_fork() -> None:
    global forked_mid_call
    forked_mid_call |= any(caller != threading.get_ident() for caller in _callers)


os.register_at_fork(after_in_child=_note_fork)


def fork_checked(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes a call raise in a child that was forked during another thread's call, whose locks stay taken."""

    @functools.wraps(function)
    def checked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if forked_mid_call:
            raise ForkError(
                f"this process was forked while another thread was inside flatnet; fork before that, {_SPAWN}"
            )
        _callers.append(threading.get_ident())
        try:
            return function(*args, **kwargs)
        finally:
            _callers.remove(threading.get_ident())

    return checked


def usable_device(name: str) -> str:
    """The device to use for `name` in this process."""
    if not isinstance(name, str):
        raise InputError(
            f"the device is {name!r}; it must be a name such as 'auto' or 'host', or a device's id"
        )
    if not _native.opencl_is_inherited():
        return name
    if name in ("auto", "host"):
        return "host"
    raise ForkError(
        f"the device {name!r} cannot be used: OpenCL started before this process was forked, and does not "
        f"survive that; use the device 'host', fork earlier, {_SPAWN}"
    )


class Device(NamedTuple):
    """`id` is what a `device` argument takes. `kind` is host, cpu, gpu, accelerator or simulator."""

    id: str
    name: str
    driver: str
    kind: str
    compute_units: int
    memory_bytes: int
    float64: bool


@fork_checked
def devices() -> list[Device]:
    """The host, then every OpenCL device that this process can use. It starts OpenCL."""
    found = [Device(*fields) for fields in _native.devices()]
    return found[:1] if _native.opencl_is_inherited() else found


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    """Inside the block, this thread's work on the host uses at most so many threads."""
    with closing(_native.ThreadLimit(count(threads, "the thread limit", least=1))):
        yield
