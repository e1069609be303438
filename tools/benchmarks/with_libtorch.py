"""TorchScript through libtorch as a contestant, called from C++ as FTorch calls it."""

import ctypes
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
import with_torch
from dense import Dense
from timing import Contestant, fastest, peer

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
    home = Path(torch.__file__).parent
    (folder / "script.cpp").write_text(LOOP)
    command = [
        "c++",
        "-std=c++20",
        "-O2",
        "-shared",
        "-fPIC",
        f"-I{home}/include",
        "script.cpp",
        "-o",
        "script.so",
    ]
    subprocess.run([*command, f"-L{home}/lib", "-ltorch_cpu", "-lc10"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "script.so"))
    library.open_script.restype = ctypes.c_void_p
    outputs = np.empty((len(inputs), network.widths[-1]), np.float32)
    sizes = len(inputs), inputs.shape[1], outputs.shape[1]

    def contestant(script: Any) -> Contestant:
        script.save(str(folder / "script.pt"))
        handle = ctypes.c_void_p(library.open_script(bytes(folder / "script.pt")))
        return peer(lambda: library.all(handle, inputs.ctypes, outputs.ctypes, *sizes), lambda _: outputs)

    traced = torch.jit.trace(with_torch.module(network).eval(), torch.from_numpy(inputs[:1]))
    scripts = {
        "traced": traced,
        "frozen": torch.jit.freeze(traced),
        "optimised": torch.jit.optimize_for_inference(traced),
    }
    return fastest({name: contestant(script) for name, script in scripts.items()})[1]
