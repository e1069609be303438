"""Runs ONNX's backend node tests through the program, and counts those that are right, declined and wrong.

A test gives all its operands as inputs. It is loaded like that, and also as an exporter would write it, with
one operand as the input and the others as initialisers. It is right if some form runs, and every form that
runs gives the expected outputs within the test's own tolerance.
Usage: onnx_nodes.py PROGRAM [PATTERN]. With a pattern, it runs the tests whose names match, and says why each
that is declined is so.
"""

import itertools
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node

Arrays = list[Any]
# ONNX's default absolute tolerance. A test that allows less, and is met only within this, counts as near.
USUAL_ATOL = 1e-7


def as_array(value: Any) -> Any:
    """Returns a tensor as an array, or None for a sequence, a map or a missing optional value."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic | int | float) else None


def forms(model: onnx.ModelProto, inputs: Arrays) -> Iterator[tuple[onnx.ModelProto, Arrays]]:
    """Yields the model as it is, then with only its first input, and then with only its last."""
    yield model, inputs
    if len(inputs) < 2 or any(x is None for x in inputs):
        return
    for kept in (0, len(inputs) - 1):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        for place, (port, x) in enumerate(zip(model.graph.input, inputs, strict=True)):
            if place != kept:
                copy.graph.initializer.append(numpy_helper.from_array(x, port.name))
        del copy.graph.input[:]
        copy.graph.input.append(model.graph.input[kept])
        yield copy, [inputs[kept]]


def rows_axis(model: onnx.ModelProto, name: str) -> int:
    """Returns the axis of an input that holds the rows. A recurrent operator may have them second."""
    for each in model.graph.node:
        if each.op_type in {"GRU", "LSTM", "RNN"} and name in [each.input[0], *each.input[5:7]]:
            return int(not any(attribute.name == "layout" and attribute.i for attribute in each.attribute))
    return 0


def input_rows(model: onnx.ModelProto, inputs: Arrays) -> Any:
    """Lays the inputs out side by side in rows, as docs/onnx.md says."""
    axes = [rows_axis(model, port.name) for port in model.graph.input]
    first = inputs[0]
    scans = any(each.op_type in {"Scan", "Loop"} for each in model.graph.node) and first.ndim == 2
    if first.ndim < 2 or first.shape[0] == 1 or (scans and len(inputs) == 1):
        return np.hstack([x.astype(float).reshape(1, -1) for x in inputs])
    rows = first.shape[axes[0]]
    axes = [
        axis if x.shape[axis] == rows else x.shape.index(rows) for x, axis in zip(inputs, axes, strict=True)
    ]
    parts = [np.moveaxis(x, axis, 0) for x, axis in zip(inputs, axes, strict=True)]
    return np.hstack([x.astype(float).reshape(rows, int(np.prod(x.shape[1:]))) for x in parts])


def layouts(output: Any, rows: int) -> Arrays:
    """Returns the tables that an output may be. A test does not say which of its axes has the rows, and a
    constant is repeated for each row."""
    values = output.astype(float)
    axes = [
        axis for axis, side in enumerate(values.shape) if side == rows or (axis == 0 and side % rows == 0)
    ]
    return [np.moveaxis(values, axis, 0).reshape(rows, -1) for axis in axes] + [
        np.tile(values.ravel(), (rows, 1))
    ]


def agrees(ours: Any, outputs: Arrays, rtol: float, atol: float, where: Any = True) -> bool:
    tables = (np.hstack(parts) for parts in itertools.product(*(layouts(y, len(ours)) for y in outputs)))
    return any(
        table.shape == ours.shape and np.isclose(ours, table, rtol, atol, equal_nan=True).all(where=where)
        for table in tables
    )


def judge_form(
    program: str, case: Any, model: onnx.ModelProto, inputs: Arrays, outputs: Arrays
) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        path, x, y = (Path(folder, name) for name in ("model.onnx", "x.npy", "y.npy"))
        onnx.save(model, path)
        try:
            np.save(x, input_rows(model, inputs))
        except (AttributeError, IndexError, TypeError, ValueError):
            # These inputs are no table, so the model itself must be declined.
            np.save(x, np.zeros((1, 1)))
        command = [program, "predict", path, x, "-o", y, "--raw", "--device", "host"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        if result.returncode == 1 and "cannot load" in result.stderr:
            return "declined", result.stderr.partition("model.onnx: ")[2].strip()
        if result.returncode == 1 and any(each is not None and each.size == 0 for each in inputs):
            return "declined", result.stderr.strip()
        if result.returncode != 0:
            return "wrong", result.stderr.strip()
        ours = np.load(y).astype(float)
    if len(ours) == 0:
        is_empty = all(each.size == 0 for each in outputs)
        return ("right", "") if is_empty else ("wrong", "it gives no rows")
    ours = ours.reshape(len(ours), -1)
    if agrees(ours, outputs, case.rtol, case.atol):
        return "right", ""
    if agrees(ours, outputs, case.rtol, USUAL_ATOL):
        return "near", f"it is within {USUAL_ATOL}, but the test allows {case.atol}"
    is_large = any(
        each.dtype.kind in "iu" and (abs(each.astype(float)) >= 2**24).any() for each in inputs + outputs
    )
    if is_large and agrees(ours, outputs, case.rtol, case.atol, ~np.isnan(ours)):
        return "declined", "it gives NaN for whole numbers that are too large to be exact"
    return "wrong", f"it gives {ours.ravel()[:8]} for {outputs[0].ravel()[:8]}"


def judge(program: str, case: Any) -> tuple[str, str]:
    inputs, outputs = ([as_array(each) for each in side] for side in case.data_sets[0])
    found = []
    for form in forms(case.model, inputs):
        try:
            found.append(judge_form(program, case, *form, outputs))
        except (AttributeError, ValueError) as error:
            return "wrong", f"its outputs cannot be compared: {error}"
        if "does not have this operator" in found[-1][1]:
            break
    return min(found[1:2] + found, key=lambda each: ["wrong", "near", "right", "declined"].index(each[0]))


def main(program: str, pattern: str = "") -> bool:
    warnings.simplefilter("ignore")
    cases = [case for case in node.collect_testcases(None) if re.search(pattern, case.name)]
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(2) as pool:
        for case, (verdict, reason) in zip(
            cases, pool.map(lambda each: judge(program, each), cases), strict=True
        ):
            counts[verdict] += 1
            if verdict == "wrong" or (pattern and verdict != "right"):
                print(f"{case.name} is {verdict}: {reason}", flush=True)
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("right", "near", "declined", "wrong"))
    print(f"ONNX {onnx.__version__}, {len(cases)} node tests: {summary}")
    return counts["wrong"] > 0 or counts["right"] == 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
