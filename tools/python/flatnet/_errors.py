"""The exceptions. The native module raises them by name."""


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
