"""TorchScript through libtorch as a contestant, called from C++ as FTorch calls it."""

import ctypes
import subprocess
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import with_torch
from dense import Dense
from timing import THREADS, Contestant, fastest, peer

# torch.jit no longer exports these functions, though libtorch still runs the scripts that they make.
from torch.jit._freeze import freeze, optimize_for_inference
from torch.jit._trace import trace

LOOP = """
#include <torch/script.h>
#include <cstring>
extern "C" void* open_script(const char* path) { return new torch::jit::Module(torch::jit::load(path)); }
extern "C" void all(void* script, float* x, float* y, int rows, int inputs, int outputs) {
  const c10::InferenceMode without_gradients;
  const auto forward = static_cast<torch::jit::Module*>(script)->get_method("forward");
  for (int row = 0; row < rows; ++row) {
    const auto result = forward({torch::from_blob(x + row * inputs, {1, inputs})}).toTensor();
    std::memcpy(y + row * outputs, result.data_ptr<float>(), outputs * sizeof(float));
  }
}
"""


def row_by_row(folder: Path, network: Dense, inputs: Any) -> Contestant:
    """Compiles LOOP, and returns it with the fastest form of the script and number of threads."""
    home = Path(torch.__file__).parent
    (folder / "script.cpp").write_text(LOOP)
    command = ["c++", "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{home}/include", "script.cpp"]
    command += ["-o", "script.so", f"-L{home}/lib", "-ltorch_cpu", "-lc10"]
    subprocess.run(command, cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "script.so"))
    library.open_script.restype = ctypes.c_void_p
    outputs = np.empty((len(inputs), network.widths[-1]), np.float32)
    sizes = len(inputs), inputs.shape[1], outputs.shape[1]

    def contestant(script: Any, threads: int) -> Contestant:
        script.save(str(folder / "script.pt"))
        handle = ctypes.c_void_p(library.open_script(bytes(folder / "script.pt")))

        def run() -> None:
            torch.set_num_threads(threads)
            library.all(handle, inputs.ctypes, outputs.ctypes, *sizes)
            torch.set_num_threads(THREADS)

        return peer(run, lambda _: outputs)

    warnings.filterwarnings("ignore", "`torch.jit.*deprecated")
    traced = trace(with_torch.module(network).eval(), torch.from_numpy(inputs[:1]))
    scripts = {"traced": traced, "frozen": freeze(traced), "optimised": optimize_for_inference(traced)}
    settings = product(scripts, {1, THREADS})
    return fastest({(name, threads): contestant(scripts[name], threads) for name, threads in settings})
