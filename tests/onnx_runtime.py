"""Compares ONNX Runtime's outputs for each NAME.onnx in a folder with flatnet's, in NAME.txt."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
TYPES = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(int64)": "int64"}


def compare(model, inputs, expected):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    ports = session.get_inputs()
    sizes = [int(np.prod(port.shape[1:])) for port in ports]
    columns = np.split(inputs.reshape(-1, sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
    feeds = {
        port.name: own.astype(TYPES[port.type]).reshape(-1, *port.shape[1:])
        for port, own in zip(ports, columns, strict=True)
    }
    results = session.run(None, feeds)
    assert [list(each.shape[1:]) for each in results] == [port.shape[1:] for port in session.get_outputs()]
    is_wide = any(port.type == "tensor(double)" for port in ports + session.get_outputs())
    precision = "float64" if is_wide else "float32"
    outputs = np.hstack([each.reshape(len(columns[0]), -1) for each in results]).reshape(expected.shape)
    assert np.array_equal(np.isnan(outputs), np.isnan(expected)), "NaN is in other places"
    return precision, np.max((abs(outputs - expected) / np.maximum(1, abs(expected)))[~np.isnan(expected)])


def main(folder):
    models = sorted(folder.glob("*.onnx"))
    worst = dict.fromkeys(TOLERANCE, 0.0)
    failures = 0
    for model in models:
        inputs, expected, summary = model.with_suffix(".txt").read_text().split("\n", 2)
        try:
            precision, error = compare(
                model, np.array(inputs.split(), float), np.array(expected.split(), float)
            )
            worst[precision] = max(worst[precision], error)
            assert error <= TOLERANCE[precision], f"the error is {error:.1e}"
        except Exception as cause:
            failures += 1
            print(f"{model.name}: {cause}\n{summary}")
    errors = ", ".join(f"{error:.1e} in {precision}" for precision, error in worst.items())
    print(
        f"ONNX Runtime {onnxruntime.__version__}: {len(models) - failures} of {len(models)} agree; {errors}"
    )
    return failures > 0 or not models


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
