"""Checks the import of ConvTranspose, Resize, Upsample, DepthToSpace and SpaceToDepth against ONNX Runtime.

Each graph is one node with seeded random attributes. Usage: onnx_resizing.py PROGRAM COUNT
"""

import sys
from collections import Counter
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx_recurrent import session_of, verdict

ROWS = 2
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
# An operator, its set, the shape of a row, its constant inputs and its attributes.
Node = tuple[str, int, list[int], list[Any], dict[str, Any]]


def transposed_convolution(random: np.random.Generator) -> Node:
    axes, groups = int(random.integers(1, 3)), int(random.integers(1, 4))
    channels, filters = (int(each) * groups for each in random.integers(1, 4, 2))
    sides, kernel, strides, dilations = (random.integers(1, end, axes) for end in (5, 5, 4, 3))
    extra = random.integers(0, strides)
    whole = (sides - 1) * strides + (kernel - 1) * dilations + 1 + extra
    attributes: dict[str, Any] = {"strides": strides, "dilations": dilations, "output_padding": extra}
    padding = random.integers(4)
    if padding == 0:
        attributes["pads"] = random.integers(0, np.tile((kernel + 1) // 2, 2))
    if padding == 1:
        attributes["output_shape"] = np.maximum(sides, whole - random.integers(0, 3, axes))
    if padding in (1, 2) and (whole >= sides * strides).all():
        attributes["auto_pad"] = random.choice(["SAME_UPPER", "SAME_LOWER", "NOTSET"])
    weights = [random.normal(size=(channels, filters // groups, *kernel)), random.normal(size=filters)]
    inputs = [each.astype(np.float32) for each in weights[: random.integers(1, 3)]]
    return "ConvTranspose", 17, [channels, *sides.tolist()], inputs, attributes | {"group": groups}


def resize(random: np.random.Generator) -> Node:
    mode = random.choice(["nearest", "nearest", "linear", "linear", "cubic"])
    axes = 2 if mode == "cubic" else int(random.integers(1, 3))
    sides = random.integers(3, 9, axes)
    scales = random.choice([1, 2, 3] if random.integers(2) else [0.4, 0.5, 0.75, 1, 1.5, 2.6], axes)
    is_last = mode != "cubic" and axes == 2 and random.integers(3) == 0

    def with_channels(channels: int, values: Any) -> list[Any]:
        return [*values.tolist(), channels] if is_last else [channels, *values.tolist()]

    shape, all_scales = with_channels(3, sides), np.array([1, *with_channels(1, scales)], np.float32)
    if mode != "cubic" and random.integers(6) == 0:
        op, opset = ("Upsample", 9) if scales.min() >= 1 else ("Resize", 10)
        return op, opset, shape, [all_scales], {"mode": mode}
    coordinates = random.choice(COORDINATES)
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        attributes["nearest_mode"] = random.choice(ROUNDINGS)
    elif axes == 2 and scales.max() < 1 and coordinates == "half_pixel":
        attributes["antialias"] = random.integers(2)
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": random.choice([-0.5, -0.75]), "exclude_outside": random.integers(2)}
    if coordinates != "align_corners" and random.integers(2):
        return "Resize", 19, shape, [None, all_scales], attributes
    sizes = np.array([ROWS, *with_channels(3, (sides * scales).astype(np.int64))])
    return "Resize", 19, shape, [None, None, sizes], attributes


def blocks(random: np.random.Generator) -> Node:
    side, channels, height, width = random.integers(1, 4, 4).tolist()
    if random.integers(3) == 0:
        return "SpaceToDepth", 17, [channels, height * side, width * side], [], {"blocksize": side}
    attributes = {"blocksize": side, "mode": random.choice(["DCR", "CRD"])}
    return "DepthToSpace", 17, [channels * side * side, height, width], [], attributes


def check(seed: int) -> str:
    random = np.random.default_rng(seed)
    make = [transposed_convolution, transposed_convolution, resize, resize, resize, blocks][seed % 6]
    op, opset, shape, constants, attributes = make(random)
    names = ["" if each is None else f"c{k}" for k, each in enumerate(constants)]
    plain = {key: np.asarray(value).tolist() for key, value in attributes.items()}
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], ["y"], **plain)],
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [ROWS, *shape])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(each, name) for each, name in zip(constants, names, strict=True) if name],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    x = random.normal(size=(ROWS, *shape)).astype(np.float32)
    expected = session_of(model).run(None, {"x": x})[0]
    if np.array_equal(expected[0], expected[1]):
        return "with all its windows cut off"
    label = f"seed {seed}, {op} of {shape} to {list(expected.shape[1:])} with {plain}"
    return verdict(label, model, x.reshape(ROWS, -1), expected)


if __name__ == "__main__":
    verdicts = Counter(check(seed) for seed in range(int(sys.argv[2])))
    print("resizing nodes:", ", ".join(f"{number} {each}" for each, number in verdicts.most_common()))
    sys.exit(verdicts["wrong"] + verdicts["declined"] > 0 or verdicts["right"] < 0.9 * verdicts.total())
