"""The exceptions. The native module raises them by name."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """Every failure that flatnet reports."""


class InputError(Error, ValueError):
    """An array, a table or an argument has the wrong shape, type or content."""


class ResourceError(Error, MemoryError):
    """A device has too little memory for the work."""


class BuildError(Error):
    """An OpenCL program did not build. The message carries the compiler's log."""


class DivergedError(Error, ArithmeticError):
    """The training loss or a weight stopped being finite."""


class ForkError(Error):
    """A forked process asked for something that did not survive the fork."""


class TableWarning(UserWarning):
    """A table has cells that the model has learnt nothing about, such as a new category."""


class ConvergenceWarning(UserWarning):
    """`solve` has ended while a residual is still large."""


@contextmanager
def as_input_errors(role: str = "") -> Iterator[None]:
    """For calls in which the engine's plain errors are all about the data or the arguments."""
    try:
        yield
    except Error as error:
        if type(error) is not Error:
            raise
        raise InputError(f"{role}: {error}" if role else str(error)) from None
