"""ONNX Runtime on sequences. Every size is fixed, and the arrays are bound beforehand with IOBinding."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from onnx_graph import Graph
from sequence_networks import Layer, Network, Weights
from timing import Contestant, fastest, peer, stepping
from with_onnxruntime import bound, session_of

# The place among PyTorch's gates of each of ONNX's.
GATE_ORDERS = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2], "rnn": [0]}


def cell_weights(layer: Layer, directions: Sequence[Weights]) -> list[Any]:
    """Returns the inputs W, R and B of ONNX's operator."""
    order = GATE_ORDERS[layer.kind]
    columns = np.arange(len(order) * layer.units).reshape(len(order), -1)[order].ravel()
    matrix, bias, recurrent, recurrent_bias = (
        np.stack([part.T[columns] for part in parts]) for parts in zip(*directions, strict=True)
    )
    return [matrix, recurrent, np.hstack([bias, recurrent_bias])]


def convolutional(network: Network, rows: int, steps: int) -> Any:
    graph, value = Graph(), "x"
    for layer, (own,) in zip(network.layers, network.weights, strict=True):
        filters = own.matrix.reshape(layer.size, -1, layer.units).T
        window = {"dilations": [layer.dilation], "pads": [(layer.size - 1) * layer.dilation, 0]}
        value = graph.node("Tanh", graph.node("Conv", value, filters, own.bias, **window))
    ((matrix, bias),) = network.head
    value = graph.node("Conv", value, matrix.T[..., None], bias)
    return graph.serialized({"x": [rows, network.inputs, steps]}, {value: [rows, network.outputs, steps]})


def recurrent(network: Network, rows: int, steps: int, has_state: bool = False) -> Any:
    """Returns the file's bytes. Any states follow the first input and the first output."""
    graph, value = Graph(), "x"
    states: dict[str, list[int]] = {}
    for index, (layer, directions) in enumerate(zip(network.layers, network.weights, strict=True)):
        is_final = index + 1 == len(network.layers)
        before = [f"{part}{index}" for part in ("hc" if layer.kind == "lstm" else "h")]
        after = [f"next_{name}" for name in before]
        inputs = [value, *cell_weights(layer, directions)]
        if has_state:
            inputs += ["", *before]
            states |= {name: [1, rows, layer.units] for name in before}
        options = {
            "hidden_size": layer.units,
            "direction": ("forward", "bidirectional")[layer.directions - 1],
        }
        if layer.kind == "gru":
            options["linear_before_reset"] = 1
        # Where only the last step is read, the final h serves, and the operator need not give the others.
        each_step = (
            "" if layer.directions == 1 and (steps == 1 or (network.last and is_final)) else f"y{index}"
        )
        graph.add(layer.kind.upper(), inputs, [each_step, *after], **options)
        value = each_step or after[0]
        if layer.directions == 2:
            value = graph.node("Transpose", value, perm=[0, 2, 1, 3])
        if each_step or is_final:
            shape = [-1] if is_final else [steps, rows]
            value = graph.node("Reshape", value, np.array([*shape, layer.directions * layer.units]))
    value = graph.dense(value, network.head, "Elu")
    results = {value: [rows if network.last else steps * rows, network.outputs]}
    results |= {f"next_{name}": shape for name, shape in states.items()}
    return graph.serialized({"x": [steps, rows, network.inputs]} | states, results)


def evaluating(network: Network, inputs: Any) -> Contestant:
    steps = inputs.shape[1]

    @cache
    def session_for(rows: int) -> Any:
        return session_of((convolutional if network.is_convolutional else recurrent)(network, rows, steps))

    def prepared(part: Any) -> tuple[Any, Any, Any]:
        session, x = session_for(len(part)), network.laid_out(part)
        y = np.empty(session.get_outputs()[0].shape, np.float32)
        shaped = y if network.last or network.is_convolutional else y.reshape(steps, len(part), -1)
        return session, bound(session, [x], [y]), shaped

    def in_chunks(chunk: int) -> Contestant:
        calls = [prepared(inputs[first : first + chunk]) for first in range(0, len(inputs), chunk)]
        return peer(
            lambda: [session.run_with_iobinding(binding) for session, binding, _ in calls],
            lambda _: np.concatenate([network.laid_out(y) for *_, y in calls]),
        )

    return fastest({chunk: in_chunks(chunk) for chunk in {min(len(inputs), most) for most in (16, 64, 512)}})


def streaming_file(
    model: Any,
    blocks: Sequence[Any],
    output: Sequence[int],
    states: Sequence[Any],
    constants: Sequence[Any] = (),
) -> Contestant:
    """Runs a file that maps [a block, *states, *constants] to [an output, *states].

    `output` and `states` are given as shapes, and `constants` as arrays.
    """
    session = session_of(model)
    x, y = np.empty_like(blocks[0]), np.empty(output, np.float32)
    # Two bindings take turns, so that each reads the state where the other has written it.
    even, odd = ([np.zeros(shape, np.float32) for shape in states] for _ in range(2))
    bindings = [bound(session, [x, *old, *constants], [y, *new]) for old, new in ((even, odd), (odd, even))]
    run = session.run_with_iobinding

    def step(block: Any) -> Any:
        x[...] = block
        run(bindings[0])
        bindings.reverse()
        return y

    def reset() -> None:
        for array in even + odd:
            array.fill(0)

    return stepping(step, reset, blocks)


def streaming(network: Network, blocks: Sequence[Any]) -> Contestant:
    rows, steps, _ = blocks[0].shape
    states = [(1, rows, layer.units) for layer in network.layers for _ in range(1 + (layer.kind == "lstm"))]
    model = recurrent(network, rows, steps, has_state=True)
    return streaming_file(model, list(map(network.laid_out, blocks)), (steps * rows, network.outputs), states)


def silero(with_open_sizes: Path, with_fixed_sizes: Path, chunks: Sequence[Any]) -> Contestant:
    """Takes the faster of Silero's two files. Only the first has the sampling rate as an input."""
    rates = {with_open_sizes: [np.array(16000)], with_fixed_sizes: []}
    return fastest(
        {file: streaming_file(file, chunks, (1, 1), [(2, 1, 128)], rate) for file, rate in rates.items()}
    )
