"""Writes small ONNX files node by node, which is much quicker than an export from PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

Ports = Mapping[str, Sequence[int | str]]
# The domain of the operators that only ONNX Runtime has.
CONTRIBUTED = "com.microsoft"


class Graph:
    """Its calls take and return the names of values. An array among a node's inputs becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def constant(self, array: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def add(self, operator: str, inputs: Sequence[Any], outputs: Sequence[str], **attributes: Any) -> None:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node with one output."""
        name = f"value{len(self._nodes)}"
        self.add(operator, inputs, [name], **attributes)
        return name

    def dense(self, value: str, layers: Sequence[Sequence[Any]], activation: str) -> str:
        """Adds layers that each have a matrix and a bias, with the operator `activation` between them."""
        for index, layer in enumerate(layers):
            value = self.node("Gemm", self.node(activation, value) if index > 0 else value, *layer)
        return value

    def serialized(self, inputs: Ports, outputs: Ports) -> Any:
        """Returns the file's bytes. The inputs and the outputs are given by their names and shapes."""
        ports = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in each.items()]
            for each in (inputs, outputs)
        )
        graph = helper.make_graph(self._nodes, "network", *ports, self._constants)
        opsets = [helper.make_opsetid("", 17)]
        if any(node.domain == CONTRIBUTED for node in self._nodes):
            opsets.append(helper.make_opsetid(CONTRIBUTED, 1))
        model = helper.make_model(graph, ir_version=8, opset_imports=opsets)
        return model.SerializeToString()
