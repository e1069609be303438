"""Exported functions keep their exact values and their limits."""

import flatnet
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def exported(activation, dtype, x, folder):
    path = str(folder / "model.onnx")
    flatnet.Builder(1).activation(activation).build(dtype=dtype).save(path)
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: np.array(x, dtype)[:, None]})[0][:, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("base", [2, 10])
def test_exported_logarithms_are_exact_at_whole_powers(base, dtype, tmp_path):
    exponents = range(-37, 38)
    powers = [float(f"1e{k}") if base == 10 else 2.0**k for k in exponents]
    others = np.array([0, -1, np.inf, np.nan, 0.3, 1.001, 77, 3e38], dtype)
    found = exported(f"log{base}(x)", dtype, [*powers, *others], tmp_path)
    assert_array_equal(found[: len(powers)], exponents)
    with np.errstate(all="ignore"):
        expected = getattr(np, f"log{base}")(others)
    assert_allclose(found[len(powers) :], expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "below", "above"),
    [("elliott", 0, 1), ("elliott_symmetric", -1, 1), ("gelu", 0, np.inf), ("silu", 0, np.inf)],
)
def test_exported_built_ins_reach_their_limits(name, below, above, dtype, tmp_path):
    assert_array_equal(exported(name, dtype, [-np.inf, np.inf, np.nan], tmp_path), [below, above, np.nan])
