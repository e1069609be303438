"""Starts the wheel's flatnet program. It lies outside the package, so as not to wait for NumPy's import."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these two, which the program would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "flatnet", "bin", "flatnet")
    os.execv(program, [program, *sys.argv[1:]])
