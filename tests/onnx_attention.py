"""Checks the import of attention against ONNX Runtime, on seeded random graphs.

The graphs spell attention as PyTorch's exporters, Keras and hand-written models do, or use ONNX's operator.
Usage: onnx_attention.py PROGRAM COUNT
"""

import sys
from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_recurrent import Graph, session_of, side_by_side, verdict


class Attention(Graph):
    """One attention over one or two inputs. Tokens are [rows, tokens, width] between its parts."""

    def __init__(self, seed: int) -> None:
        self.begin(seed)
        self.heads, self.depth, self.features = (1 + self.number(4) for _ in range(3))
        self.queries, self.width = 1 + self.number(5), 1 + self.number(4)
        self.is_operator = self.is_causal = False
        x = memory = self.input(self.reals(self.rows, self.queries, self.width), 0)
        self.keys = self.queries
        if self.number(2):
            self.keys = 1 + self.number(6)
            memory = self.input(self.reals(self.rows, self.keys, self.width), 0)
        sizes = [self.heads * each for each in (self.depth, self.depth, self.features)]
        if memory == x and self.number(2):
            packed = self.dense(x, self.width, sum(sizes))
            q, k, v = self.several("Split", [packed, self.constant(sizes)], 3, axis=2)
        else:
            q, k, v = (self.dense(each, self.width, sizes.pop(0)) for each in (x, memory, memory))
        y = [self.by_products, self.merged, self.by_einsum, self.operator][self.number(4)](q, k, v)
        y = self.dense(
            self.reshape(y, -1, self.queries, self.heads * self.features),
            self.heads * self.features,
            self.width,
        )
        self.outputs[self.node("Add", [x, y])] = 0

    def reshape(self, x: str, *dims: int) -> str:
        return self.node("Reshape", [x, self.constant(dims)])

    def real(self, value: float) -> str:
        return self.constant(np.float32(value))

    def with_heads(self, x: str, tokens: int, size: int, *order: int) -> str:
        return self.node("Transpose", [self.reshape(x, -1, tokens, self.heads, size)], perm=order)

    def seen(self, always_first: bool) -> str:
        """A boolean mask of four axes: causal, constant, or from an input."""
        if self.number(4) == 0:
            return self.constant(np.tril(np.ones((1, 1, self.queries, self.keys), bool)))
        heads, queries = (each if self.number(2) else 1 for each in (self.heads, self.queries))
        if self.is_causal:
            queries = self.queries  # ONNX's reference takes its causal mask's shape from this one.
        is_input = self.number(3) > 0
        values = self.reals(self.rows if is_input else 1, heads, queries, self.keys) > -0.1
        values[..., 0] |= always_first
        return self.input(values, 0) if is_input else self.constant(values)

    def weights(self, scores: str, is_merged: bool = False) -> str:
        """Scales and masks the scores, and takes their softmax."""
        if is_merged:
            scores = self.reshape(scores, -1, self.heads, self.queries, self.keys)
        scores = self.node(["Mul", "Div"][self.number(2)], [scores, self.real(0.4)])
        is_guarded, is_finite = self.number(3) == 0, True
        for _ in range(self.number(3)):
            kind = self.number(6)
            fill, is_finite = (-np.inf, False) if kind < 2 else (-1e9, is_finite)
            seen = self.seen(always_first=not is_guarded and kind < 2)
            hidden = self.node("Not", [seen])
            if kind == 0:
                scores = self.node("Add", [self.node("Where", [seen, self.real(0), self.real(fill)]), scores])
            elif kind < 3:
                scores = self.node("Where", [hidden, self.real(fill), scores])
            elif kind == 3 and is_finite:
                kept = self.node("Mul", [self.node("Cast", [seen], to=1), scores])
                rest = self.node("Mul", [self.real(fill), self.node("Cast", [hidden], to=1)])
                scores = self.node("Add", [kept, rest])
            elif kind == 4:
                scores = self.node("Add", [scores, self.constant(self.reals(self.heads, 1, self.keys))])
            else:
                scores = self.node("Tanh", [scores]) if self.number(2) else scores
        weights = self.node("Softmax", [scores], axis=-1)
        if is_guarded:
            weights = self.node("Where", [self.node("IsNaN", [weights]), self.real(0), weights])
        if self.number(5) == 0:
            self.outputs[weights] = 0
        return self.reshape(weights, -1, self.queries, self.keys) if is_merged else weights

    def by_products(self, q: str, k: str, v: str) -> str:
        q = self.node("Mul", [self.with_heads(q, self.queries, self.depth, 0, 2, 1, 3), self.real(3)])
        scores = self.node("MatMul", [q, self.with_heads(k, self.keys, self.depth, 0, 2, 3, 1)])
        y = self.node(
            "MatMul", [self.weights(scores), self.with_heads(v, self.keys, self.features, 0, 2, 1, 3)]
        )
        return self.node("Transpose", [y], perm=[0, 2, 1, 3])

    def merged(self, q: str, k: str, v: str) -> str:
        """As nn.MultiheadAttention does, this merges the rows with the heads."""

        def split(x: str, tokens: int, size: int, *order: int) -> str:
            x = self.reshape(self.node("Transpose", [x], perm=[1, 0, 2]), tokens, -1, size)
            return self.node("Transpose", [x], perm=order)

        pair = [split(q, self.queries, self.depth, 1, 0, 2), split(k, self.keys, self.depth, 1, 2, 0)]
        weights = self.weights(self.node("MatMul", pair), is_merged=True)
        y = self.node("MatMul", [weights, split(v, self.keys, self.features, 1, 0, 2)])
        y = self.reshape(y, -1, self.heads, self.queries, self.features)
        return self.node("Transpose", [y], perm=[0, 2, 1, 3])

    def by_einsum(self, q: str, k: str, v: str) -> str:
        """These are Keras's equations."""
        q, k = (
            self.reshape(x, -1, n, self.heads, self.depth) for x, n in ((q, self.queries), (k, self.keys))
        )
        weights = self.weights(self.node("Einsum", [k, q], equation="aecd,abcd->acbe"))
        v = self.reshape(v, -1, self.keys, self.heads, self.features)
        return self.node("Einsum", [weights, v], equation="acbe,aecd->abcd")

    def operator(self, q: str, k: str, v: str) -> str:
        self.is_operator, self.is_causal = True, bool(self.number(2))
        shared = [n for n in range(1, self.heads + 1) if self.heads % n == 0]
        groups = shared[self.number(len(shared))]
        attributes: dict[str, Any] = {"is_causal": int(self.is_causal)}
        attributes |= {"scale": 2.5} if self.number(2) else {}
        attributes |= {"softcap": 0.3} if self.number(4) == 0 else {}
        k, v = (
            self.node("Slice", [x, *(self.constant([n]) for n in (0, groups * size, 2))])
            for x, size in ((k, self.depth), (v, self.features))
        )
        operands, has_heads = [q, k, v], self.number(2)
        if has_heads:
            shapes = [(self.queries, self.heads, self.depth), (self.keys, groups, self.depth)]
            shapes.append((self.keys, groups, self.features))
            operands = [
                self.node("Transpose", [self.reshape(x, -1, *shape)], perm=[0, 2, 1, 3])
                for x, shape in zip(operands, shapes, strict=True)
            ]
        else:
            attributes |= {"q_num_heads": self.heads, "kv_num_heads": groups}
        if kind := self.number(3):
            seen = self.seen(always_first=False)
            operands.append(seen if kind == 1 else self.node("Where", [seen, self.real(0.5), self.real(-2)]))
        outputs = [self.name()]
        if self.number(4) == 0:
            attributes["qk_matmul_output_mode"] = (
                2 + self.number(2) if "softcap" in attributes else [0, 2, 3][self.number(3)]
            )
            outputs += ["", "", self.name()]
            self.outputs[outputs[3]] = 0
        self.nodes.append(helper.make_node("Attention", operands, outputs, **attributes))
        return self.node("Transpose", outputs[:1], perm=[0, 2, 1, 3]) if has_heads else outputs[0]

    def model(self) -> onnx.ModelProto:
        model = super().model()
        model.opset_import[0].version = 23
        return model


def check(seed: int) -> str:
    graph = Attention(seed)
    model = graph.model()
    # Releases of ONNX Runtime differ on the operator's corners, such as a query that sees no key.
    with np.errstate(all="ignore"):
        results = (ReferenceEvaluator(model) if graph.is_operator else session_of(model)).run(
            None, graph.feeds
        )
    inputs = side_by_side(list(graph.feeds.values()), graph.input_axes, graph.rows)
    return verdict(f"seed {seed}", model, inputs, side_by_side(results, [0] * len(results), graph.rows))


def main(count: str) -> bool:
    verdicts = Counter(check(seed) for seed in range(int(count)))
    print("random attention:", ", ".join(f"{number} {each}" for each, number in verdicts.most_common()))
    return set(verdicts) != {"right"}


if __name__ == "__main__":
    sys.exit(main(sys.argv[2]))
