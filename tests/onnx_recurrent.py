"""Checks the import of recurrent ONNX graphs against ONNX Runtime.

It runs seeded random graphs and ONNX's own node tests. It also streams the public models in FOLDER.
Usage: onnx_recurrent.py PROGRAM COUNT [FOLDER]
"""

import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Feeds = dict[str, Any]
ROWS = 4
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Each activation has this many of the parameters alpha and beta.
ACTIVATIONS = {"Tanh": 0, "Sigmoid": 0, "Relu": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1, "Elu": 1}
ACTIVATIONS |= {"HardSigmoid": 2, "ScaledTanh": 2, "Affine": 2}


def session_of(model: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


class Declined(Exception):
    pass


def predict(model: onnx.ModelProto, inputs: Any, *options: str) -> Any:
    with tempfile.TemporaryDirectory() as name:
        path, x, y = (f"{name}/{file}" for file in ("model.onnx", "x.npy", "y.npy"))
        onnx.save(model, path)
        np.save(x, inputs.astype(np.float32))
        command = [sys.argv[1], "predict", path, x, "-o", y, "--device", "host", *options]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode == 1 and "cannot load" in result.stderr:
            raise Declined(result.stderr.partition("model.onnx: ")[2].strip())
        assert result.returncode == 0, result.stderr
        return np.load(y)


def side_by_side(arrays: list[Any], axes: list[int], rows: int) -> Any:
    return np.hstack(
        [
            np.moveaxis(np.atleast_1d(x), axis, 0).reshape(rows, -1)
            for x, axis in zip(arrays, axes, strict=True)
        ]
    )


class Graph:
    """A few recurrent operators and loops in a row. Between them a value is [steps, rows, width]."""

    def __init__(self, seed: int) -> None:
        self.begin(seed)
        if self.number(3):
            self.steps = self.steps if self.number(5) else 1
            x = self.node(
                "Transpose", [self.input(self.reals(self.rows, self.steps, self.width), 0)], perm=[1, 0, 2]
            )
        else:
            x = self.input(self.reals(self.steps, self.rows, self.width), 1)
        for layer in range(1 + self.number(3)):
            x = [self.cell, self.cell, self.scan, self.loop, self.each_step][self.number(5 if layer else 4)](
                x
            )
        ending = self.number(4)
        if ending == 0:
            self.outputs[self.node("Transpose", [x], perm=[1, 0, 2])] = 0
        elif ending == 1:
            self.outputs[self.node("Gather", [x, self.constant(self.number(self.steps + 1) - 1)])] = 0
        elif ending == 2:
            self.outputs[self.node("ReduceMean", [x], axes=[0], keepdims=0)] = 0
        else:
            self.outputs[x] = 1

    def begin(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.declared: int | str = ["rows", "rows", ROWS, 1][self.number(4)]
        self.rows = 1 if self.declared == 1 else ROWS
        self.steps, self.width = 2 + self.number(5), 1 + self.number(4)
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.feeds: Feeds = {}
        self.input_axes: list[int] = []
        self.outputs: dict[str, int] = {}
        self.names = 0

    def number(self, below: int) -> int:
        return int(self.random.integers(below))

    def reals(self, *shape: int) -> Any:
        return self.random.uniform(-0.7, 0.7, shape).astype(np.float32)

    def name(self) -> str:
        self.names += 1
        return f"v{self.names}"

    def constant(self, values: Any) -> str:
        self.tensors.append(numpy_helper.from_array(np.asarray(values), self.name()))
        return str(self.tensors[-1].name)

    def input(self, values: Any, axis: int) -> str:
        name, shape = self.name(), list(values.shape)
        shape[axis] = self.declared
        self.inputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), shape)
        )
        self.feeds[name] = values
        self.input_axes.append(axis)
        return name

    def several(self, op: str, inputs: list[str], count: int, **attributes: Any) -> list[str]:
        outputs = [self.name() for _ in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def node(self, op: str, inputs: list[str], **attributes: Any) -> str:
        return self.several(op, inputs, 1, **attributes)[0]

    def dense(self, x: str, inputs: int, units: int) -> str:
        product = self.node("MatMul", [x, self.constant(self.reals(inputs, units))])
        return self.node("Add", [product, self.constant(self.reals(units))])

    def start(self, x: str, before: list[int], units: int) -> str:
        """A first state: an input, zeros, or a constant for each row."""
        kind = self.number(3)
        if kind == 0:
            return self.input(self.reals(*before, self.rows, units), len(before))
        rows = self.node("Gather", [self.node("Shape", [x]), self.constant([1])])
        sizes = [*(self.constant([size]) for size in before), rows, self.constant([units])]
        shape = self.node("Concat", sizes, axis=0)
        return self.node("Expand", [self.constant(self.reals(*before, 1, units) * (kind - 1)), shape])

    def each_step(self, x: str) -> str:
        if self.number(2):  # As attention does, this merges the rows with the steps.
            flat = self.node("Reshape", [x, self.constant([-1, self.width])])
            flat = self.dense(flat, self.width, self.width)
            x = self.node("Reshape", [flat, self.constant([self.steps, -1, self.width])])
        x = self.node(
            "Add", [x, self.constant(self.reals(self.steps if self.number(2) else 1, 1, self.width))]
        )
        return self.node("Softmax", [x], axis=2 * self.number(2))

    def cell(self, x: str) -> str:
        op = list(GATES)[self.number(3)]
        direction = ["forward", "reverse", "bidirectional"][self.number(3)]
        ways, units, gates = 1 + (direction == "bidirectional"), 1 + self.number(4), GATES[op]
        attributes: dict[str, Any] = {"hidden_size": units, "direction": direction}
        if self.number(3) == 0:
            attributes["clip"] = 0.4
        if self.number(2):
            names = [list(ACTIVATIONS)[self.number(10)] for _ in range(ways * max(1, gates - 1))]
            attributes["activations"] = names
            for key, least in ("activation_alpha", 1), ("activation_beta", 2):
                # For an RNN, ONNX Runtime reads the lists by direction, whatever each activation needs.
                values = [
                    0.3 + 0.1 * i * (op != "RNN")
                    for i, name in enumerate(names)
                    if op == "RNN" or ACTIVATIONS[name] >= least
                ]
                attributes |= {key: values} if values else {}
        attributes |= {
            "LSTM": {"input_forget": self.number(2)},
            "GRU": {"linear_before_reset": self.number(2)},
        }.get(op, {})
        inputs = [x, *(self.constant(self.reals(ways, gates * units, size)) for size in (self.width, units))]
        inputs.append(self.constant(self.reals(ways, 2 * gates * units)) if self.number(4) else "")
        # For a length of 0, ONNX Runtime's RNN gives a last state from memory that it never wrote.
        lengths = self.random.integers(int(op == "RNN"), self.steps + 1, self.rows).astype(np.int32)
        inputs.append("" if self.number(4) else self.input(lengths, 0))
        states = 1 + (op == "LSTM")
        inputs += [self.start(x, [ways], units) if self.number(2) else "" for _ in range(states)]
        if op == "LSTM" and self.number(3) == 0:
            inputs.append(self.constant(self.reals(ways, 3 * units)))
        y, *ends = self.several(op, inputs, 1 + states, **attributes)
        self.outputs |= {end: 1 for end in ends if self.number(3) == 0}
        self.width = ways * units
        return self.node(
            "Reshape", [self.node("Transpose", [y], perm=[0, 2, 1, 3]), self.constant([0, 0, -1])]
        )

    def body_step(self, x: str, h: str, units: int) -> list[str]:
        both = self.node("Concat", [x, h], axis=1)
        after = self.node("Tanh", [self.dense(both, self.width + units, units)])
        self.width = units
        return [after, self.node("Sub", [after, h])]

    def body(
        self, outer: list[onnx.NodeProto], inputs: dict[str, int], outputs: dict[str, int]
    ) -> onnx.GraphProto:
        ports = [
            [
                helper.make_tensor_value_info(name, kind, [None, None] if kind == 1 else [])
                for name, kind in each.items()
            ]
            for each in (inputs, outputs)
        ]
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(nodes, "body", *ports)

    def scan(self, x: str) -> str:
        units, step, h = 1 + self.number(4), self.name(), self.name()
        start = self.start(x, [], units)
        outer, self.nodes = self.nodes, []
        body = self.body(outer, {h: 1, step: 1}, dict.fromkeys(self.body_step(step, h, units), 1))
        axis, ways = (
            self.number(2),
            {f"scan_{side}_directions": [self.number(2)] for side in ("input", "output")},
        )
        end, y = self.several(
            "Scan", [start, x], 2, body=body, num_scan_inputs=1, scan_output_axes=[axis], **ways
        )
        self.outputs |= {end: 0} if self.number(2) else {}
        return self.node("Transpose", [y], perm=[1, 0, 2]) if axis else y

    def loop(self, x: str) -> str:
        """A while loop with a counter of its own, as tf2onnx writes it."""
        units, (i, goes, counter, h) = 1 + self.number(4), (self.name() for _ in range(4))
        start = self.start(x, [], units)
        outer, self.nodes = self.nodes, []
        step = self.node("Gather", [x, counter])
        if self.number(3) == 0:
            step = self.node("Add", [step, self.node("Cast", [i], to=1)])
        after = self.node("Add", [counter, self.constant(1)])
        results = {self.node("Less", [after, self.constant(self.steps)]): 9, after: 7}
        body = self.body(
            outer,
            {i: 7, goes: 9, counter: 7, h: 1},
            results | dict.fromkeys(self.body_step(step, h, units), 1),
        )
        inputs = [self.constant(100) if self.number(2) else "", self.constant(True), self.constant(0), start]
        return self.several("Loop", inputs, 3, body=body)[2]

    def model(self) -> onnx.ModelProto:
        outputs = [helper.make_tensor_value_info(name, 1, None) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.tensors)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


def verdict(label: str, model: onnx.ModelProto, inputs: Any, expected: Any) -> str:
    try:
        ours = predict(model, inputs)
    except Declined as error:
        print(f"{label}: {error}")
        return "declined"
    if ours.size == expected.size and np.allclose(ours.reshape(expected.shape), expected, 1e-4, 1e-4):
        return "right"
    print(f"{label} is wrong")
    return "wrong"


def random_graphs(count: int) -> Iterator[str]:
    for seed in range(count):
        graph = Graph(seed)
        model = graph.model()
        results = session_of(model).run(None, graph.feeds)
        inputs = side_by_side(list(graph.feeds.values()), graph.input_axes, graph.rows)
        yield verdict(
            f"seed {seed}", model, inputs, side_by_side(results, list(graph.outputs.values()), graph.rows)
        )


def node_tests() -> Iterator[str]:
    """ONNX's tests give all the operands as inputs. All but the data become initialisers here."""
    from onnx.backend.test.case import node

    data = {"LSTM": 0, "GRU": 0, "RNN": 0, "Size": 0, "Scan": -1, "Loop": -1}
    for case in node.collect_testcases(None):
        model, (inputs, outputs) = case.model, case.data_sets[0]
        op = model.graph.node[0].op_type
        if len(model.graph.node) != 1 or op not in data:
            continue
        if not all(isinstance(each, np.ndarray | np.generic) for each in [*inputs, *outputs]):
            print(f"{case.name}: it has sequence or optional types")
            yield "not of tensors"
            continue
        kept, x = model.graph.input[data[op]], inputs[data[op]]
        for port, values in zip(model.graph.input, inputs, strict=True):
            if port.name != kept.name:
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), port.name))
        axis = int(op in GATES and "batchwise" not in case.name)
        rows = x.shape[axis] if op in {*GATES, "Size"} and x.shape[0] != 1 else 1
        if op == "Size":
            expected = np.full((rows, 1), outputs[0])
        else:
            axes = [axis * (each.ndim - 2) if rows > 1 else 0 for each in outputs]
            expected = side_by_side(list(outputs), axes, rows)
        yield verdict(case.name, model, side_by_side([x], [axis * (rows > 1)], rows), expected)


def public_models(folder: Path) -> Iterator[str]:
    """Streams 500 chunks of a tone that comes and goes in noise, or of its spectrum."""
    time = np.arange(500 * 576) / 16000
    voiced = sum(np.sin(2 * np.pi * k * (130 * time + 2 * np.sin(9 * time))) / k for k in range(1, 12))
    sound = 0.2 * voiced * np.maximum(0, np.sin(7 * time)) + np.random.default_rng(1).normal(
        0, 0.01, time.size
    )
    chunks = sound.reshape(500, 1, 576).astype(np.float32)
    spectra = np.abs(np.fft.rfft(chunks[..., None, :512])).astype(np.float32)
    frames = np.fft.rfft(chunks[..., :512] * np.hanning(512) ** 0.5)[..., None]
    cases: list[tuple[str, Any, list[tuple[int, ...]], list[str]]] = [
        ("silero_vad", chunks, [(2, 1, 128)], ["--shape", "input=576", "--constant", "sr=16000"]),
        ("silero_vad_openvino_16k", chunks, [(2, 1, 128)], []),
        ("dtln_1", spectra, [(1, 2, 128, 2)], []),
        (
            "gtcrn",
            np.stack([frames.real, frames.imag], -1).astype(np.float32),
            [(2, 1, 16, 16, 33), (2, 3, 1, 1, 16), (2, 1, 33, 16)],
            [],
        ),
    ]
    for name, steps, shapes, options in cases:
        model = onnx.load(folder / f"{name}.onnx")
        session, states, expected = session_of(model), [np.zeros(each, np.float32) for each in shapes], []
        x, *fed = (port.name for port in model.graph.input[: 1 + len(states)])
        constants = {"sr": np.array(16000)} if options else {}
        for step in steps:
            y, *states = session.run(None, {x: step, **dict(zip(fed, states, strict=True)), **constants})
            expected.append(y.ravel())
        loops = [f"--state={own}={port.name}" for own, port in zip(fed, model.graph.output[1:], strict=True)]
        ours = predict(model, steps.reshape(500, -1), "--stream", *loops, *options)
        error = np.abs(ours.reshape(500, -1) - expected).max()
        print(f"{name}: the error is {error:.1e}, and the largest output {np.max(expected):.2f}")
        yield "right" if error <= 1e-4 else "wrong"


def main(count: str, folder: str = "") -> bool:
    warnings.simplefilter("ignore")
    checks = {"public models": public_models(Path(folder))} if folder else {}
    checks |= {"random recurrent graphs": random_graphs(int(count)), "ONNX's node tests": node_tests()}
    failed = False
    for name, check in checks.items():
        verdicts = Counter(check)
        print(
            f"{name}:", ", ".join(f"{number} {each}" for each, number in verdicts.most_common()), flush=True
        )
        failed |= verdicts["wrong"] > 0 or verdicts["declined"] > 0.15 * verdicts.total()
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[2:]))
