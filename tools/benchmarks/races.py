"""Sets flatnet and its peers the same work on a PyTorch module, which `path` holds as ONNX."""

import copy
from pathlib import Path

import flatnet
import with_jax
import with_onnxruntime
import with_torch
from dense import RATE
from models import Model
from timing import Contestant, peer, repeatedly

# The number of rows that one timed run handles, and the contestants.
Race = tuple[int, dict[str, Contestant]]


def many_rows(model: Model, path: Path, devices: tuple[str, ...], rows: int, chunks: tuple[int, ...]) -> Race:
    """A peer takes the rows whole or in one of the `chunks`, whichever is fastest."""
    inputs, _ = model.data(rows)
    loaded = flatnet.load(path)

    def own(device: str) -> Contestant:
        return peer(lambda: loaded.predict(inputs, device=device))

    return rows, {device: own(device) for device in devices} | {
        "ONNX Runtime": with_onnxruntime.evaluating(path, inputs, chunks),
        "JAX": with_jax.evaluating(model.module, inputs, chunks),
        "PyTorch": with_torch.evaluating(model.module, inputs, chunks),
    }


def few_rows(model: Model, path: Path, rows: int, calls: int) -> Race:
    """Each call takes a NumPy array and returns one, as in the loop of a simulation or a policy."""
    inputs, _ = model.data(rows)
    return rows * calls, {
        "auto": repeatedly(flatnet.load(path).predict, (inputs,), calls),
        "ONNX Runtime": with_onnxruntime.calling(path, inputs, calls),
        "JAX": with_jax.calling(model.module, inputs, calls),
        "PyTorch": with_torch.calling(model.module, inputs, calls),
    }


def training(model: Model, path: Path, devices: tuple[str, ...], batch: int, batches: int) -> Race:
    inputs, targets = model.data(batch * batches)
    options = flatnet.TrainOptions(optimizer=flatnet.Adam(RATE), batch=batch, shuffle=False)
    # The peers' cross-entropy includes the softmax.
    module = model.module[:-1] if model.is_classifier else model.module

    def own(device: str) -> Contestant:
        trainer = flatnet.Trainer(flatnet.load(path), options, device=device)
        return peer(lambda: trainer.fit(inputs, targets, epochs=1).loss)

    return len(inputs), {device: own(device) for device in devices} | {
        "JAX": with_jax.training(module, inputs, targets, batch),
        "PyTorch": with_torch.training(copy.deepcopy(module), inputs, targets, batch),
    }
