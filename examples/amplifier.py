"""Reads a guitar amplifier from a Neural Amp Modeler file into the builder, and plays it as a stream.

Usage: python amplifier.py MODEL.nam INPUT.npy EXPECTED.npy

The model is a WaveNet: stacks of dilated causal convolutions, whose results are summed in a "head".
INPUT holds audio samples, and EXPECTED the last samples that the amplifier should give for them.
"""

import json
import sys
from pathlib import Path
from typing import Any

import flatnet
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ACTIVATIONS = {"Tanh": "tanh(x + taps)", "ReLU": "max(x + taps, 0)", "Sigmoid": "1 / (1 + exp(-x - taps))"}
BLOCK = 64  # The samples that an audio driver hands over at a time.


class Weights:
    """Hands out the file's one list of numbers, a layer at a time, in flatnet's order."""

    def __init__(self, numbers: list[float]) -> None:
        self.rest: Floats = np.array(numbers)

    def take(self, count: int) -> Floats:
        if count > len(self.rest):
            raise ValueError("the file has too few weights for its layers")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def layer(self, inputs: int, units: int, *, taps: int = 1, bias: bool) -> Floats:
        """The file has [unit][input][tap], and flatnet [tap][input][unit]. The biases follow in both."""
        matrix = self.take(units * inputs * taps).reshape(units, inputs, taps)
        return np.concatenate([matrix.T.ravel(), self.take(units if bias else 0)])


def check_supported(file: dict[str, Any]) -> None:
    if file["architecture"] != "WaveNet" or not file["version"].startswith("0.5."):
        raise ValueError("this example reads only a WaveNet, in version 0.5 of the format")
    if file["config"]["head"] is not None:
        raise ValueError("this example reads no layers after the head")
    for stack in file["config"]["layers"]:
        if stack["gated"] or stack["activation"] not in ACTIVATIONS:
            raise ValueError(f"this example reads only layers without a gate, with {', '.join(ACTIVATIONS)}")


def amplifier(path: str | Path) -> flatnet.Model:
    """Returns a model from samples to samples. Its window is the samples that one output depends on."""
    file = json.loads(Path(path).read_text(encoding="utf-8"))
    check_supported(file)
    stacks = file["config"]["layers"]
    window = 1 + sum((stack["kernel_size"] - 1) * sum(stack["dilations"]) for stack in stacks)
    builder = flatnet.Builder.sequence(window, 1)
    source = Weights(file["weights"])
    weights: list[Floats] = []  # For each layer that has any, in the order in which they are appended.
    signal, head = "input", ""  # The names of the layers that hold these two so far.

    for s, stack in enumerate(stacks):
        channels, size = stack["channels"], stack["kernel_size"]
        builder.branch(signal).dense(channels, bias=False).name(signal := f"signal_{s}")
        weights.append(source.layer(stack["input_size"], channels, bias=False))

        for i, dilation in enumerate(stack["dilations"]):
            taps, active = f"taps_{s}_{i}", f"active_{s}_{i}"
            builder.branch(signal).causal_convolution(channels, size, dilation=dilation).name(taps)
            weights.append(source.layer(channels, channels, taps=size, bias=True))

            # Each layer also hears the dry input.
            builder.branch("input").dense(channels, bias=False)
            weights.append(source.layer(1, channels, bias=False))
            builder.formula(ACTIVATIONS[stack["activation"]].replace("taps", taps)).name(active)

            if head:
                builder.add(head)
            builder.name(head := f"head_{s}_{i}")

            # Nothing reads the signal after the very last layer, so those weights have no effect.
            mixing = source.layer(channels, channels, bias=True)
            if (s + 1, i + 1) != (len(stacks), len(stack["dilations"])):
                builder.branch(active).dense(channels).add(signal).name(signal := f"signal_{s}_{i}")
                weights.append(mixing)

        builder.branch(head).dense(stack["head_size"], bias=stack["head_bias"]).name(head := f"head_{s}")
        weights.append(source.layer(channels, stack["head_size"], bias=stack["head_bias"]))

    builder.formula(f"{source.take(1)[0]} * x")
    if len(source.rest) > 0:
        raise ValueError("the file has more weights than its layers")
    return builder.build().with_weights(np.concatenate(weights))


def main(model_path: str, input_path: str, expected_path: str) -> int:
    samples, expected = np.load(input_path).reshape(-1, 1), np.load(expected_path)
    stream = amplifier(model_path).stream()
    played = np.concatenate([stream.run(samples[at : at + BLOCK]) for at in range(0, len(samples), BLOCK)])
    error = np.abs(played[-len(expected) :, 0] - expected).max()
    print(f"the last {len(expected)} of {len(samples)} samples are within {error:.1e} of those expected")
    return 0 if error < 1e-5 else 1


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
