"""Benchmarks flatnet beside NumPy, PyTorch and ONNX Runtime. docs/performance.md has the method."""

import argparse
import tempfile
from importlib.metadata import version
from pathlib import Path

import images
import tensors
from timing import Flatnet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["tensors", "images"])
    parser.add_argument("--only", default="", help="run only the tensor cases whose name holds this text")
    parser.add_argument("--timer", type=Path, default=Path(__file__).parents[2] / "build/bin/flatnet_timer")
    arguments = parser.parse_args()

    print(", ".join(f"{name} {version(name)}" for name in ("numpy", "torch", "onnxruntime")))
    with tempfile.TemporaryDirectory() as folder:
        flatnet = Flatnet(arguments.timer, Path(folder))
        if arguments.suite == "tensors":
            tensors.compare(flatnet, Path(folder), arguments.only)
        else:
            images.compare(flatnet, Path(folder))


if __name__ == "__main__":
    main()
