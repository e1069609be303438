"""ONNX Runtime as a contestant."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from dense import Dense
from onnx_graph import Graph
from timing import THREADS, Contestant, fastest, peer, repeatedly


def serialized(network: Dense) -> Any:
    """Returns the network as the bytes of an ONNX file."""
    graph = Graph()
    y = graph.dense("x", network.layers, network.activation.title())
    return graph.serialized({"x": ["rows", network.widths[0]]}, {y: ["rows", network.widths[-1]]})


def session_of(model: Any, threads: int = THREADS) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options)


def bound(session: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """Returns a binding through which the session reads and writes these arrays."""
    binding = session.io_binding()
    # ONNX Runtime keeps only the arrays' addresses.
    binding.kept_alive = inputs, outputs
    for port, array in zip(session.get_inputs(), inputs, strict=True):
        binding.bind_ortvalue_input(port.name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    for port, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(port.name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    return binding


def in_chunks(session: Any, inputs: Any, chunk: int) -> Contestant:
    feeds = [{"x": inputs[first : first + chunk]} for first in range(0, len(inputs), chunk)]
    names = [session.get_outputs()[0].name]
    return peer(lambda: [session.run(names, feed)[0] for feed in feeds], np.concatenate)


def evaluating(model: Any, inputs: Any, chunks: tuple[int, ...]) -> Contestant:
    session = session_of(model)
    return fastest({chunk: in_chunks(session, inputs, chunk) for chunk in (*chunks, len(inputs))})


def calling(model: Any, inputs: Any, calls: int) -> Contestant:
    def on(threads: int) -> Contestant:
        session = session_of(model, threads)
        return repeatedly(session.run, ([session.get_outputs()[0].name], {"x": inputs}), calls)

    return fastest({threads: on(threads) for threads in {1, THREADS}})


def row_by_row(network: Dense, inputs: Any) -> Contestant:
    return in_chunks(session_of(serialized(network), 1), inputs, 1)
