"""Compares ONNX Runtime's outputs for each NAME.onnx in a folder with flatnet's, in NAME.txt."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
TYPES = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(int64)": "int64"}


def sides(port):
    """A port's shape, with -1 for the rows, which is not always the first axis."""
    return [side if isinstance(side, int) else -1 for side in port.shape]


def call(session, ports, rows, states):
    """Feeds flat rows to `ports`. Returns the outputs as flat rows, and then the next states."""
    sizes = [abs(int(np.prod(sides(port)))) for port in ports]
    columns = np.split(rows.reshape(-1, sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
    feeds = dict(states)
    for port, own in zip(ports, columns, strict=True):
        by_rows = own.astype(TYPES[port.type]).reshape(-1, *(side for side in sides(port) if side > 0))
        feeds[port.name] = np.ascontiguousarray(np.moveaxis(by_rows, 0, sides(port).index(-1)))
    results = []
    for port, result in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        assert all(side in (-1, found) for side, found in zip(sides(port), result.shape, strict=True))
        results.append(np.moveaxis(result, sides(port).index(-1), 0))
    count = len(results) - len(states)
    outputs = np.hstack([each.reshape(len(columns[0]), -1) for each in results[:count]])
    return outputs, dict(zip(states, results[count:], strict=True))


def run(session, inputs):
    """If the file has states, the inputs are two streams, and each call takes a step of both."""
    count = sum(port.name.startswith("state_out_") for port in session.get_outputs())
    ports = session.get_inputs()
    if count == 0:
        return call(session, ports, inputs, {})[0]
    states = {port.name: np.zeros([2, *port.shape[1:]], TYPES[port.type]) for port in ports[-count:]}
    steps = []
    for step in inputs.reshape(2, -1, int(np.prod(ports[0].shape[1:]))).swapaxes(0, 1):
        outputs, states = call(session, ports[:-count], step, states)
        steps.append(outputs)
    return np.stack(steps, axis=1)


def compare(model, inputs, expected):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    is_wide = any(port.type == "tensor(double)" for port in session.get_inputs() + session.get_outputs())
    precision = "float64" if is_wide else "float32"
    outputs = run(session, inputs).reshape(expected.shape)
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
