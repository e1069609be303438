"""Imports seeded random ONNX graphs, and compares flatnet's outputs with ONNX Runtime's.

Where those differ, ONNX's reference evaluator decides. A graph may be declined, but never be wrong.
Each import is also exported again, for ONNX's checker.
Usage: onnx_graphs.py PROGRAM COUNT [FIRST_SEED [DEVICE]]
"""

import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, inliner, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

ROWS = 7
FLOAT, INT, BOOL = np.float32, np.int64, np.bool_


class Value(NamedTuple):
    name: str
    shape: tuple  # None stands for the rows.
    dtype: type = FLOAT
    # It has been through no rounding, so that a tie or a step falls alike in every runtime.
    exact: bool = True

    @property
    def axes(self):
        return [axis for axis, side in enumerate(self.shape) if side is not None]

    def with_side(self, axis, *sides):
        return self.shape[:axis] + sides + self.shape[axis + 1 :]


class Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = int(self.random.integers(9, 23))
        self.nodes, self.tensors, self.functions = [], [], []
        self.input = Value("x", (None, *self.random.integers(1, 5, self.random.integers(1, 3)).tolist()))
        self.values = [self.input]

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def flip(self):
        return int(self.random.integers(2))

    def eighths(self, *shape):
        return (self.random.integers(-16, 17, shape) / 8).astype(FLOAT)

    def constant(self, values, dtype=INT):
        name = f"c{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weights(self, *shape):
        if self.random.random() < 0.2:
            return self.node("Cast", [self.constant(self.eighths(*shape), np.float16)], to=1)
        return self.constant(self.eighths(*shape), FLOAT)

    def node(self, op, inputs, **attributes):
        name = f"v{len(self.nodes)}"
        names = [each.name if isinstance(each, Value) else each for each in inputs]
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        return name

    def with_axes(self, op, x, axes, since, **attributes):
        if self.opset >= since:
            return self.node(op, [x, self.constant(axes)], **attributes)
        return self.node(op, [x], axes=axes, **attributes)

    def like(self, x):
        """A value of the same type that broadcasts with x."""
        return self.pick([y for y in self.values if y.shape == x.shape and y.dtype == x.dtype])

    def list_for(self, x):
        shape = [1 if side is None or self.flip() else side for side in x.shape][self.flip() :]
        return Value(self.constant(self.eighths(*shape) * (1 if x.dtype == FLOAT else 4), x.dtype), ())

    def places(self, x, size):
        """Whole numbers in the shape of x that are valid along an axis of that size."""
        low = -size if self.opset >= 11 else 0
        chosen = self.constant(self.random.integers(low, size, [side or 1 for side in x.shape]))
        above = self.node("Greater", [x, self.constant(0, x.dtype)])
        return self.node("Where", [above, chosen, self.constant(size - 1)])


# Each step makes a value of x, or gives None if it does not apply.


def smooth(g, x):
    ops = [
        "Abs",
        "Neg",
        "Relu",
        "Tanh",
        "Sigmoid",
        "Exp",
        "Log",
        "Sqrt",
        "Softplus",
        "Elu",
        "Erf",
        "Reciprocal",
        "LeakyRelu",
        "Softsign",
    ]
    op = g.pick(ops)
    if x.dtype == FLOAT and (x.exact or op not in ("Log", "Sqrt", "Reciprocal")):
        return x._replace(name=g.node(op, [x]), exact=x.exact and op in ops[:3])


def step(g, x):
    if x.dtype == FLOAT and x.exact:
        op = g.pick(["Floor", "Ceil", "Sign", "IsNaN", *(["Round", "IsInf"] if g.opset >= 11 else [])])
        return Value(g.node(op, [x]), x.shape, BOOL if op.startswith("Is") else FLOAT)


def arithmetic(g, x):
    y = g.like(x) if g.flip() else g.list_for(x)
    if x.dtype == BOOL:
        return Value(g.node(g.pick(["And", "Or", "Xor"]), [x, g.like(x)]), x.shape, BOOL)
    ops = ["Add", "Sub", "Mul"] + (["Max", "Min", "Div", "Pow"] if x.dtype == FLOAT else [])
    op = g.pick(ops if x.exact and y.exact else ops[:5])
    exact = x.exact and y.exact and op not in ("Div", "Pow")
    return Value(g.node(op, [x, y] if g.flip() else [y, x]), x.shape, x.dtype, exact)


def whole_division(g, x):
    if x.dtype == INT and g.opset >= 10:
        return x._replace(name=g.node(g.pick(["Div", "Mod"]), [x, g.constant(g.pick([2, 3, -2]))]))


def choice(g, x):
    y = g.like(x)
    if x.dtype == BOOL or not (x.exact and y.exact):
        return None
    test = g.node(g.pick(["Less", "Greater", *(["Equal"] if g.opset >= 11 else [])]), [x, y])
    return (
        x._replace(name=g.node("Where", [test, y, g.list_for(x)])) if g.flip() else Value(test, x.shape, BOOL)
    )


def cast(g, x):
    if x.dtype != FLOAT:
        return Value(g.node("Cast", [x], to=1), x.shape)
    if x.exact:
        # ONNX leaves open what becomes of NaN and infinities.
        is_small = g.node("Less", [g.node("Abs", [x]), g.constant(99, FLOAT)])
        return Value(
            g.node("Cast", [g.node("Where", [is_small, x, g.constant(0, FLOAT)])], to=7), x.shape, INT
        )


def reduction(g, x):
    op = g.pick(["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"])
    if x.axes and x.dtype == FLOAT:
        axis, keep = g.pick(x.axes), g.flip()
        name = g.with_axes("Reduce" + op, x, [axis], 13 if op == "Sum" else 18, keepdims=keep)
        return Value(name, x.with_side(axis, *[1] * keep), FLOAT, x.exact and op in ("Sum", "Max", "Min"))


def extreme(g, x):
    if x.axes and x.dtype == FLOAT and x.exact:
        axis, keep = g.pick(x.axes), g.flip()
        last = {"select_last_index": g.flip()} if g.opset >= 12 else {}
        # Runtimes disagree on the place of a NaN.
        numbers = g.node("Where", [g.node("IsNaN", [x]), g.constant(0, FLOAT), x])
        name = g.node(g.pick(["ArgMax", "ArgMin"]), [numbers], axis=axis, keepdims=keep, **last)
        return Value(name, x.with_side(axis, *[1] * keep), INT)


def remainder(g, x):
    if x.dtype == FLOAT and x.exact and g.opset >= 10:
        y = g.like(x) if g.flip() else Value(g.constant(g.pick([0.1, -0.75, 2]), FLOAT), ())
        return x._replace(name=g.node("Mod", [x, y], fmod=1), exact=False) if y.exact else None


def running_sum(g, x):
    if x.axes and x.dtype != BOOL and g.opset >= 11:
        axis = g.constant(g.pick(x.axes) - g.flip() * len(x.shape))
        name = g.node("CumSum", [x, axis], exclusive=g.flip(), reverse=g.flip())
        return x._replace(name=name, exact=x.dtype == INT)


def top_k(g, x):
    if x.axes and x.dtype == FLOAT and x.exact and g.opset >= 11:
        axis = g.pick(x.axes)
        k = int(g.random.integers(x.shape[axis])) + 1
        # Runtimes disagree on the rank of a NaN.
        numbers = g.node("Where", [g.node("IsNaN", [x]), g.constant(0, FLOAT), x])
        name = g.node("TopK", [numbers, g.constant([k])], axis=axis, largest=g.flip())
        g.nodes[-1].output.append(name + "_places")
        shape = x.with_side(axis, k)
        return Value(name, shape) if g.flip() else Value(name + "_places", shape, INT)


def triangle(g, x):
    if len(x.shape) > 2 and None not in x.shape[-2:] and g.opset >= 14:
        return x._replace(name=g.node("Trilu", [x, g.constant(g.pick([-1, 0, 2]))], upper=g.flip()))


def layer_norm(g, x):
    if x.dtype == FLOAT and x.shape[-1] is not None and g.opset >= 17:
        axis = int(g.random.integers(x.shape.index(None) + 1, len(x.shape)))
        lists = [g.weights(*x.shape[axis:]) for _ in range(1 + g.flip())]
        return x._replace(name=g.node("LayerNormalization", [x, *lists], axis=axis, epsilon=0.1), exact=False)


def softmax(g, x):
    if x.axes and x.dtype == FLOAT and (g.opset >= 13 or x.shape[-1] is not None):
        axis = g.pick(x.axes) if g.opset >= 13 else len(x.shape) - 1
        return x._replace(name=g.node(g.pick(["Softmax", "LogSoftmax"]), [x], axis=axis), exact=False)


def transpose(g, x):
    axes = g.random.permutation(len(x.shape)).tolist()
    return x._replace(name=g.node("Transpose", [x], perm=axes), shape=tuple(x.shape[axis] for axis in axes))


def reshape(g, x):
    rows = x.shape.index(None)
    before, after = (int(np.prod(sides, dtype=int)) for sides in (x.shape[:rows], x.shape[rows + 1 :]))
    shape = (*[before] * (before > 1 or g.flip()), None, *g.pick([(after,), (1, after), (after, 1)]))
    return x._replace(name=g.node("Reshape", [x, g.constant([side or -1 for side in shape])]), shape=shape)


def unsqueeze(g, x):
    ones = [axis for axis in x.axes if x.shape[axis] == 1]
    if ones and g.flip():
        axis = g.pick(ones)
        return x._replace(name=g.with_axes("Squeeze", x, [axis], 13), shape=x.with_side(axis))
    axis = int(g.random.integers(len(x.shape) + 1))
    if len(x.shape) < 4:
        return x._replace(
            name=g.with_axes("Unsqueeze", x, [axis], 13), shape=(*x.shape[:axis], 1, *x.shape[axis:])
        )


def concat(g, x):
    if x.axes:
        axis, y = g.pick(x.axes), g.like(x)
        name = g.node("Concat", [x, y], axis=axis)
        return Value(name, x.with_side(axis, 2 * x.shape[axis]), x.dtype, x.exact and y.exact)


def tile(g, x):
    repeats = [1 if side is None else 1 + g.flip() for side in x.shape]
    shape = tuple(side and side * times for side, times in zip(x.shape, repeats, strict=True))
    return x._replace(name=g.node("Tile", [x, g.constant(repeats)]), shape=shape)


def gather(g, x):
    if x.axes:
        axis, sides = g.pick(x.axes), g.pick([(), (2,), (1, 3)])
        places = g.constant(g.random.integers(x.shape[axis], size=sides))
        return x._replace(name=g.node("Gather", [x, places], axis=axis), shape=x.with_side(axis, *sides))


def embedding(g, x):
    if x.dtype == FLOAT and x.exact and len(x.shape) < 4:
        axis = g.flip()
        name = g.node("Gather", [g.weights(3, 3), g.places(x, 3)], axis=axis)
        return Value(name, (3, *x.shape) if axis else (*x.shape, 3))


def gather_elements(g, x):
    y = g.like(x)
    if x.axes and x.shape[0] is None and x.dtype == FLOAT and y.exact and g.opset >= 11:
        axis = g.pick(x.axes)
        return x._replace(name=g.node("GatherElements", [x, g.places(y, x.shape[axis])], axis=axis))


def scatter_elements(g, x):
    y = g.like(x)
    if x.axes and x.shape[0] is None and x.dtype == FLOAT and y.exact and g.opset >= 11:
        axis = g.pick(x.axes)
        first = Value(g.node("Gather", [y, g.constant([0])], axis=axis), x.with_side(axis, 1))
        return x._replace(
            name=g.node("ScatterElements", [x, g.places(first, x.shape[axis]), first], axis=axis)
        )


def gather_nd(g, x):
    if g.opset < 12 or x.dtype != FLOAT or not x.axes:
        return None
    if x.shape[0] is not None:
        places = g.constant(g.random.integers(-x.shape[0], x.shape[0], (2, 1)))
        return x._replace(name=g.node("GatherND", [x, places]), shape=(2, *x.shape[1:]))
    if x.exact and len(x.shape) < 4:
        places = g.with_axes("Unsqueeze", g.places(x, x.shape[1]), [len(x.shape)], 13)
        return x._replace(name=g.node("GatherND", [x, places], batch_dims=1), shape=x.shape + x.shape[2:])


def scatter_nd(g, x):
    if g.opset < 13 or x.dtype != FLOAT or not x.axes:
        return None
    axis = 0 if x.shape[0] else 1
    place, y = int(g.random.integers(x.shape[axis])), g.like(x)
    updates = g.node("Gather", [y, g.constant([0] if axis == 0 else 0)], axis=axis)
    places = g.constant([[place]])
    if axis == 1:
        count = g.node("Gather", [g.node("Shape", [x]), g.constant(0)])
        rows = g.with_axes("Unsqueeze", g.node("Range", [g.constant(0), count, g.constant(1)]), [1], 13)
        places = g.node("Concat", [rows, g.node("Expand", [places, g.node("Shape", [rows])])], axis=1)
    return x._replace(name=g.node("ScatterND", [x, places, updates]), exact=x.exact and y.exact)


def one_hot(g, x):
    if x.dtype == FLOAT and x.exact and x.shape[0] is None and len(x.shape) < 4 and g.opset >= 11:
        return Value(g.node("OneHot", [g.places(x, 3), g.constant(3), g.weights(2)]), (*x.shape, 3))


def product(g, x):
    if x.dtype != FLOAT or len(x.shape) < 2:
        return None
    if len(x.shape) == 2 and g.flip():
        side, turned, leads = x.shape[x.axes[0]], g.flip(), g.flip()
        weights = g.weights(*((3, side) if turned != leads else (side, 3)))
        own_turned = int((x.shape[0] is None) == leads)
        flags = (turned, own_turned) if leads else (own_turned, turned)
        inputs = [weights, x, g.weights(3, 1)] if leads else [x, weights, g.weights(3)]
        name = g.node("Gemm", inputs, transA=flags[0], transB=flags[1], alpha=g.pick([1.0, 0.5]))
        return Value(name, (3, None) if leads else (None, 3), FLOAT, False)
    if x.shape[-1] is not None and g.flip():
        weights = g.node("MatMul", [g.weights(x.shape[-1], 2), g.weights(2, 3)])
        return Value(g.node("MatMul", [x, weights]), (*x.shape[:-1], 3), FLOAT, False)
    if x.shape[-2] is not None:
        return Value(
            g.node("MatMul", [g.weights(2, x.shape[-2]), x]), (*x.shape[:-2], 2, x.shape[-1]), FLOAT, False
        )


def pair_product(g, x):
    if x.dtype == FLOAT and len(x.shape) == 3 and x.shape[0] is None:
        other = g.node("Transpose", [g.like(x)], perm=[0, 2, 1])
        return Value(g.node("MatMul", [x, other]), (None, x.shape[1], x.shape[1]), FLOAT, False)


def einsum(g, x):
    if x.dtype != FLOAT or g.opset < 12:
        return None
    letters = "abcdefgh"[: len(x.shape)]
    sides = dict(zip(letters, x.shape, strict=True)) | {"u": 2}
    theirs = "".join(g.random.permutation([each for each in sides if sides[each] and g.flip()]).tolist())
    other = g.weights(*(sides[each] for each in theirs))
    if g.flip():
        theirs, other = letters, g.like(x)
    kept = [each for each in sorted({*letters, *theirs}) if sides[each] is None or g.flip()]
    result = "".join(g.random.permutation(kept).tolist())
    name = g.node("Einsum", [x, other], equation=f"{letters},{theirs}->{result}")
    return Value(name, tuple(sides[each] for each in result), FLOAT, False)


def table_step(g, x):
    if x.dtype != FLOAT or len(x.shape) != 2 or x.shape[0] is not None:
        return None
    ml, lists = {"domain": "ai.onnx.ml"}, g.eighths(2, x.shape[1]).tolist()
    op = g.pick(["Imputer", "Scaler", "OneHotEncoder", "LabelEncoder"] if x.exact else ["Scaler"])
    if op == "Imputer":
        gap = g.pick([np.nan, np.inf, 0.0])
        return x._replace(name=g.node(op, [x], imputed_value_floats=lists[0], replaced_value_float=gap, **ml))
    if op == "Scaler":
        return x._replace(name=g.node(op, [x], offset=lists[0], scale=lists[1], **ml), exact=False)
    if op == "LabelEncoder":
        return x._replace(
            name=g.node(op, [x], keys_floats=[0.0, 1.0], values_floats=[5.0, -2.0], default_float=9.0, **ml)
        )
    return Value(g.node(op, [g.places(x, 3)], cats_int64s=[2, 0, -1], zeros=1, **ml), (*x.shape, 3))


def branch(g, x):
    if x.dtype != FLOAT or g.opset < 11:
        return None
    graphs = {}
    for key, op in (("then_branch", "Neg"), ("else_branch", "Abs")):
        name = f"{key}{len(g.nodes)}"
        result = helper.make_tensor_value_info(name, 1, None)
        graphs[key] = helper.make_graph([helper.make_node(op, [x.name], [name])], name, [], [result])
    return x._replace(name=g.node("If", [g.constant(g.flip(), BOOL)], **graphs))


def function(g, x):
    if x.dtype != FLOAT:
        return None
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(
        onnx.AttributeProto(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    )
    body, name = [leaky, helper.make_node("Add", ["a", "b"], ["c"])], f"Own{len(g.nodes)}"
    opsets = [helper.make_opsetid("", g.opset)]
    g.functions.append(helper.make_function("own", name, ["a"], ["c"], body, opsets, ["slope"]))
    return x._replace(name=g.node(name, [x], domain="own", slope=0.5))


STEPS = [
    smooth,
    step,
    arithmetic,
    arithmetic,
    whole_division,
    choice,
    cast,
    reduction,
    extreme,
    softmax,
    transpose,
]
STEPS += [
    reshape,
    unsqueeze,
    concat,
    tile,
    gather,
    embedding,
    gather_elements,
    gather_nd,
    scatter_nd,
    one_hot,
]
STEPS += [product, product, pair_product, einsum, table_step, branch, function, scatter_elements]
STEPS += [remainder, running_sum, top_k, triangle, layer_norm]


def random_model(seed):
    g = Graph(seed)
    length = g.random.integers(2, 9)
    while len(g.values) <= length:
        x = g.values[-1] if g.random.random() < 0.7 else g.pick(g.values)
        made = g.pick(STEPS)(g, x)
        if made is not None and np.prod([side or 1 for side in made.shape]) <= 200 and len(made.shape) <= 5:
            g.values.append(made)
    # The file is for any count of rows, or for just those of the test.
    rows = g.pick(["rows", "rows", ROWS])
    outputs = []
    for x in [g.values[-1], g.pick(g.values)][: 1 + g.flip()]:
        name = g.node("Transpose", [x], perm=[x.shape.index(None), *x.axes])
        outputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), None)
        )
    port = helper.make_tensor_value_info("x", 1, [rows, *g.input.shape[1:]])
    opsets = [helper.make_opsetid(*pair) for pair in (("", g.opset), ("ai.onnx.ml", 2), ("own", 1))]
    graph = helper.make_graph(g.nodes, "random", [port], outputs, g.tensors)
    inputs = g.random.integers(-4, 5, (ROWS, *g.input.shape[1:])) / g.pick([1, 2, 4])
    special = g.random.choice([np.nan, np.inf, -np.inf, 0], inputs[4:].shape)
    inputs[4:] = np.where(g.random.random(special.shape) < 0.4, special, inputs[4:])
    return helper.make_model(graph, opset_imports=opsets, functions=g.functions, ir_version=9), inputs.astype(
        FLOAT
    )


def side_by_side(outputs):
    return np.hstack([np.asarray(output, float).reshape(ROWS, -1) for output in outputs])


def agreeing_rows(ours, theirs):
    if ours.shape != theirs.shape:
        return np.zeros(ROWS, bool)
    return np.isclose(ours, theirs, 1e-4, 1e-4, equal_nan=True).all(axis=1)


class Softsign(OpRun):
    """flatnet gives its limits at the infinities, where the plain formula gives NaN."""

    def _run(self, x):
        return (np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),)


class LogSoftmax(OpRun):
    """By ONNX's definition, as in PyTorch, +inf makes a whole slice NaN. The runtimes keep some -inf."""

    def _run(self, x, axis):
        below = x - x.max(axis, keepdims=True)
        return (below - np.log(np.exp(below).sum(axis, keepdims=True)),)


def check(program, folder, seed, device):
    model, inputs = random_model(seed)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        expected = side_by_side(
            onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": inputs})
        )
    except Exception:
        return "not run by ONNX Runtime"
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", inputs.reshape(ROWS, -1))
    command = [
        program,
        "predict",
        folder / "model.onnx",
        folder / "x.npy",
        "-o",
        folder / "y.npy",
        "--device",
        device,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 1 and " node '" in result.stderr:
        print(f"seed {seed}:", result.stderr.partition("model.onnx: ")[2], end="")
        return "declined"
    assert result.returncode == 0, (seed, result.stderr)
    subprocess.run([program, "convert", folder / "model.onnx", folder / "again.onnx"], check=True)
    onnx.checker.check_model(folder / "again.onnx", full_check=True)
    ours = np.load(folder / "y.npy").reshape(len(inputs), -1)  # A sequence has its steps as an axis.
    right = agreeing_rows(ours, expected)
    if right.all():
        return "right"
    reference = side_by_side(
        ReferenceEvaluator(inliner.inline_local_functions(model), new_ops=[Softsign, LogSoftmax]).run(
            None, {"x": inputs}
        )
    )
    if (right | agreeing_rows(ours, reference)).all():
        return "right by the reference"
    row = np.argmin(right | agreeing_rows(ours, reference))
    print(
        f"seed {seed} is wrong:",
        onnx.printer.to_text(model),
        inputs[row],
        ours[row],
        expected[row],
        reference[row],
        sep="\n",
    )
    return "wrong"


def main(program, count, first=0, device="host"):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(int(first), int(first) + int(count))
        verdicts = Counter(check(program, Path(folder), seed, device) for seed in seeds)
    print("random graphs:", ", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common()))
    return verdicts["wrong"] > 0 or verdicts["right"] < 0.9 * len(seeds)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
