"""ONNX Runtime on tokens and images. Every size is fixed, and the arrays are bound beforehand."""

import io
from typing import Any

import numpy as np
from models import export
from onnx_graph import CONTRIBUTED, Graph
from timing import Contestant, fastest, repeatedly
from token_networks import Network, arrays
from with_onnxruntime import bound, session_of


def exported(network: Network, rows: int) -> Any:
    return export(network.module, network.inputs(rows), io.BytesIO(), has_open_rows=False).getvalue()


def with_fused_operators(network: Network, rows: int) -> Any:
    """Returns a transformer in ONNX Runtime's own operators, which it does not find in PyTorch's export."""
    graph, x = Graph(), "x"
    *layers, _, head = network.module

    def add_and_norm(x: str, y: str, linear: Any, norm: Any) -> str:
        matrix, bias = arrays(*linear.parameters())
        inputs = graph.node("MatMul", y, matrix), x, *arrays(*norm.parameters()), bias
        return graph.node("SkipLayerNormalization", *inputs, domain=CONTRIBUTED, epsilon=norm.eps)

    for layer in layers:
        attention = layer.self_attn
        weights = arrays(attention.in_proj_weight, attention.in_proj_bias)
        y = graph.node("Attention", x, *weights, domain=CONTRIBUTED, num_heads=attention.num_heads)
        x = add_and_norm(x, y, attention.out_proj, layer.norm1)
        matrix, bias = arrays(*layer.linear1.parameters())
        y = graph.node("Relu", graph.node("Add", graph.node("MatMul", x, matrix), bias))
        x = add_and_norm(x, y, layer.linear2, layer.norm2)
    y = graph.node("Gemm", graph.node("ReduceMean", x, axes=[1], keepdims=0), *arrays(*head.parameters()))
    return graph.serialized({"x": [rows, *network.shape]}, {y: [rows, head.out_features]})


def evaluating(network: Network, inputs: Any, calls: int) -> Contestant:
    def variant(write: Any, chunk: int) -> Contestant:
        session, count = session_of(write(network, chunk)), len(inputs) // chunk
        outputs = np.empty((count, *session.get_outputs()[0].shape), np.float32)
        bindings = [bound(session, [x], [y]) for x, y in zip(np.split(inputs, count), outputs, strict=True)]
        run = session.run_with_iobinding
        return repeatedly(lambda: [run(binding) for binding in bindings], (), calls, lambda _: outputs)

    forms = [exported, with_fused_operators] if network.has_attention else [exported]
    chunks = network.chunks(len(inputs))
    return fastest({(form, chunk): variant(form, chunk) for form in forms for chunk in chunks})
