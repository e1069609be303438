"""Checks examples/amplifier.py."""

import json
import os
import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(os.environ["FLATNET_DOCS"]).parent / "examples" / "amplifier.py"
RECORDED = Path(os.environ.get("FLATNET_SHARED", "absent")) / "public" / "sequences"


def small_amplifier(activation, function, x):
    """Returns a file's content with random weights, and the outputs that it should give for x."""
    random, weights = np.random.default_rng(1), []

    def convolve(values, units, size=1, dilation=1, bias=True):
        matrix = random.uniform(-0.7, 0.7, (units, len(values), size))
        biases = random.uniform(-0.7, 0.7, units if bias else 0)
        weights.extend([*matrix.ravel(), *biases])
        padded = np.pad(values, [(0, 0), ((size - 1) * dilation, 0)])
        sums = sum(matrix[:, :, tap] @ padded[:, tap * dilation :][:, : len(x)] for tap in range(size))
        return sums + biases[:, None] if bias else sums

    common = {"condition_size": 1, "activation": activation, "gated": False}
    stacks = [
        dict(common, input_size=1, channels=4, head_size=3, head_bias=False, kernel_size=3, dilations=[1, 5]),
        dict(common, input_size=4, channels=3, head_size=1, head_bias=True, kernel_size=2, dilations=[2, 9]),
    ]
    signal, head = x[None], 0
    for stack in stacks:
        signal = convolve(signal, stack["channels"], bias=False)
        for dilation in stack["dilations"]:
            taps = convolve(signal, stack["channels"], stack["kernel_size"], dilation)
            active = function(taps + convolve(x[None], stack["channels"], bias=False))
            signal, head = signal + convolve(active, stack["channels"]), head + active
        head = convolve(head, stack["head_size"], bias=stack["head_bias"])
    config = {"layers": stacks, "head": None, "head_scale": 0.25}
    file = {"version": "0.5.0", "architecture": "WaveNet", "config": config, "weights": [*weights, 0.25]}
    return file, 0.25 * head[0]


@pytest.mark.parametrize(
    ("activation", "function"),
    [("Tanh", np.tanh), ("ReLU", lambda x: np.maximum(x, 0)), ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))],
)
def test_the_example_reads_a_small_amplifier(tmp_path, activation, function):
    amplifier = runpy.run_path(str(EXAMPLE))["amplifier"]
    x = np.random.default_rng(2).uniform(-1, 1, 100)
    file, expected = small_amplifier(activation, function, x)
    path = tmp_path / "small.nam"
    path.write_text(json.dumps(file))
    np.testing.assert_allclose(amplifier(path).stream().run(x[:, None])[:, 0], expected, atol=1e-5)
    for weights, cause in [(file["weights"][1:], "too few"), ([*file["weights"], 0], "more weights")]:
        path.write_text(json.dumps(file | {"weights": weights}))
        with pytest.raises(ValueError, match=cause):
            amplifier(path)


@pytest.mark.skipif(not RECORDED.is_dir(), reason="FLATNET_SHARED does not name the reference cases")
def test_the_example_matches_a_real_amplifier():
    files = [
        str(RECORDED / name) for name in ["nam_a1_standard.nam", "nam_input.npy", "nam_last_outputs.npy"]
    ]
    assert runpy.run_path(str(EXAMPLE))["main"](*files) == 0
