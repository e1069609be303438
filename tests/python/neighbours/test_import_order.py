"""Importing flatnet before and after other native packages."""

import subprocess
import sys

import pytest

OTHERS = ["torch", "onnx", "onnxruntime", "sklearn.ensemble"]
# Each of them comes directly after flatnet and directly before it, in a process that has loaded no other.
ORDERS = [
    order
    for at in range(4)
    for rest in [OTHERS[at:] + OTHERS[:at]]
    for order in (["flatnet", *rest], [rest[0], "flatnet", *rest[1:]])
]

WORK = """
import numpy as np
x = np.float32(np.random.default_rng(1).normal(size=(40, 3)))
flatnet.Builder(3).dense(4, "tanh").dense(1).build().save("net.onnx")
onnx.checker.check_model(onnx.load("net.onnx"))
expected = onnxruntime.InferenceSession("net.onnx").run(None, {"input": x})[0]
assert np.allclose(flatnet.load("net.onnx").predict(torch.from_numpy(x)), expected, atol=1e-5)
sklearn.ensemble.HistGradientBoostingRegressor(max_iter=2).fit(x, expected[:, 0])
"""


@pytest.mark.parametrize("order", [*ORDERS, [*OTHERS, "flatnet"]], ids=" ".join)
def test_it_works_in_any_order_of_imports(order, tmp_path):
    subprocess.run([sys.executable, "-c", f"import {', '.join(order)}\n{WORK}"], cwd=tmp_path, check=True)
