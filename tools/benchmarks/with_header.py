"""A network's exported C header as a contestant, compiled with -Ofast -march=native."""

import ctypes
import subprocess
from typing import Any

import numpy as np
import with_onnxruntime
from dense import Dense
from timing import Contestant, Timer, peer

# A simulation calls the network from its own code, so the compiler may not vectorise over the rows.
LOOP = """
#include "net.h"
__attribute__((noinline)) static void one(const float* x, float* y) { net_run(x, y); }
void all(const float* x, float* y, int rows) {
  for (int row = 0; row < rows; ++row) one(x + row * NET_INPUTS, y + row * NET_OUTPUTS);
}
"""


def row_by_row(timer: Timer, network: Dense, inputs: Any) -> Contestant:
    (timer.folder / "net.onnx").write_bytes(with_onnxruntime.serialized(network))
    (timer.folder / "net.c").write_text(LOOP)
    timer.run_program("convert", "net.onnx", "net.h")
    # Linking is a separate step, since a library linked with -Ofast makes this process flush subnormals to 0.
    for command in ("cc -Ofast -march=native -fPIC -c net.c", "cc -shared net.o -o net.so -lm"):
        subprocess.run(command.split(), cwd=timer.folder, check=True, capture_output=True)
    run = ctypes.CDLL(str(timer.folder / "net.so")).all
    outputs = np.empty((len(inputs), network.widths[-1]), np.float32)
    return peer(lambda: run(inputs.ctypes, outputs.ctypes, len(inputs)), lambda _: outputs)
