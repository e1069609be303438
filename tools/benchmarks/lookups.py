"""Hash grids beside JAX, and sparse rows beside scikit-learn and PyTorch, from Python."""

from functools import partial
from typing import Any

import flatnet
import lookup_peers as peers
import numpy as np
import scipy.sparse
from flatnet import Trainer, TrainOptions
from report import Report, times_ahead
from sklearn.datasets import load_sample_image
from timing import Timer, alternate, check_agreement, fastest, lead, peer, repeatedly

BATCH = 16384
LEVELS = 12
EPOCHS = 20
DEVICES = ("host", "opencl")
GRID_ADAM = flatnet.Adam(rate=0.01, beta2=0.99, epsilon=1e-15)


def photograph() -> tuple[Any, Any]:
    """Returns the coordinates and the colours of a photograph's pixels, cropped to whole batches."""
    image = load_sample_image("china.jpg")[:384].astype(np.float32) / 255
    down, across = np.indices(image.shape[:2], np.float32).reshape(2, -1)
    return (np.stack([across, down], axis=1) + 0.5) / image.shape[1], image.reshape(-1, 3)


def grid_model(entries: int, seed: int = 1, axes: int = 2) -> flatnet.Model:
    grid = flatnet.Builder(axes).hash_grid(LEVELS, 2, entries)
    return grid.dense(64, "relu").dense(64, "relu").dense(3).build(seed=seed)


def grid_trainer(model: flatnet.Model, device: str = "host") -> Trainer:
    return Trainer(model, TrainOptions(optimizer=GRID_ADAM, batch=BATCH), device=device)


def race_grid(report: Report, entries: int, x: Any, y: Any) -> None:
    model = grid_model(entries, axes=x.shape[1])
    grids = {joined: peers.JaxGrid(model, LEVELS, entries, joined) for joined in (True, False)}
    rows = x[np.random.default_rng(1).permutation(len(x))[:BATCH]]
    evaluating = {device: peer(partial(model.predict, rows, device=device)) for device in DEVICES}
    evaluating["JAX"] = fastest({joined: grid.evaluating(rows) for joined, grid in grids.items()})
    check_agreement("the grid", evaluating, 1e-3)
    training = {device: peer(partial(grid_trainer(model, device).fit, x, y, epochs=1)) for device in DEVICES}
    for run in training.values():
        run.seconds()
    training["JAX"] = fastest({joined: grid.training(x, y, BATCH) for joined, grid in grids.items()})
    for work, runs, steps in (("evaluate", evaluating, 1), ("train", training, len(x) // BATCH)):
        times = alternate(runs, rounds=7, repeats=10)
        leads = (times_ahead(lead(times, device, ["JAX"])) for device in DEVICES)
        milliseconds = (1e3 * np.median(times[name]) / steps for name in ("host", "JAX"))
        report.row(x.shape[1], entries, work, *milliseconds, *leads)


def compare_sizes(report: Report, x: Any, y: Any) -> None:
    report.table(
        "The table's size",
        "Milliseconds for a step, and the ratio of the larger table's to the smaller's.",
        ["Steps in a call", "2¹⁵ entries", "2¹⁹ entries", "Ratio"],
    )
    order = np.random.default_rng(1).permutation(len(x))
    for rows in (len(x), BATCH):
        data, runs = (x[order[:rows]], y[order[:rows]]), {}
        for name, entries in (("small", 2**15), ("large", 2**19)):
            fit = partial(grid_trainer(grid_model(entries)).fit, epochs=1)
            runs[name] = repeatedly(fit, data, calls=len(x) // rows)
        times = alternate(runs, rounds=9, repeats=3)
        each = (1e3 * np.median(times[name]) * BATCH / len(x) for name in runs)
        report.row(rows // BATCH, *each, lead(times, "small", ["large"]))


def compare_quality(report: Report, x: Any, y: Any) -> None:
    report.table(
        "A photograph",
        f"PSNR in dB after {EPOCHS} epochs from the same weights, of which the last 5 are at a tenth "
        "of the rate. Each side shuffles in its own way.",
        ["Seed", "flatnet", "JAX"],
    )
    for seed in (1, 2, 3):
        model = grid_model(2**15, seed)
        options = TrainOptions(
            optimizer=GRID_ADAM, batch=BATCH, seed=seed, rate_decay="step", decay_epochs=EPOCHS - 5
        )
        trainer = Trainer(model, options, device="host")
        trainer.fit(x, y, epochs=EPOCHS)
        grid = peers.JaxGrid(model, LEVELS, 2**15, joined=False)
        for epoch in range(EPOCHS):
            grid.epoch(x, y, BATCH, 0.01 if epoch < EPOCHS - 5 else 0.001)
        fitted = trainer.model.predict(x), grid.evaluating(x).result()
        report.row(seed, *(f"{-10 * np.log10(np.mean((each - y) ** 2)):.2f}" for each in fitted))


def sparse_rows(rows: int, columns: int, each: int) -> tuple[Any, Any]:
    """Returns random rows with up to `each` non-zeros, and a class for each row."""
    random = np.random.default_rng(2)
    places = np.sort(random.integers(columns, size=(rows, each), dtype=np.int32))
    x = scipy.sparse.csr_matrix(
        (random.random(rows * each, np.float32), places.ravel(), np.arange(rows + 1) * each), (rows, columns)
    )
    x.sum_duplicates()
    return x, (x @ random.normal(size=columns) > 0).astype(np.int64)


def race_sparse(report: Report, x: Any, y: Any, units: int, batch: int) -> None:
    model = flatnet.Builder(x.shape[1]).dense(units, "relu").dense(2, "softmax").build()
    trainer = Trainer(model, TrainOptions(batch=batch), device="host")
    # A peer's whole epoch takes too long to repeat. Its steps are all alike, so a tenth of them are timed.
    share = 10
    few_x, few_y = x[: len(y) // share], y[: len(y) // share]
    runs = {
        "flatnet": peer(lambda: trainer.fit(x, y, epochs=1)),
        "scikit-learn": peers.sklearn_epoch(few_x, few_y, units, batch),
    }
    runs["PyTorch"] = fastest(peers.torch_epochs(few_x, few_y, units, batch))
    times = alternate(runs, rounds=5, repeats=1)
    seconds = [np.median(times[name]) * (1 if name == "flatnet" else share) for name in runs]
    ahead = times_ahead(share * lead(times, "flatnet", ["scikit-learn", "PyTorch"]))
    report.row(f"{x.shape[0]} × {x.shape[1]}", units, batch, *seconds, ahead)


def compare(timer: Timer, report: Report) -> None:
    report.begin("Look-ups", ["jax", "scikit-learn", "torch"])
    x, y = photograph()
    report.table(
        "Hash grids",
        f"{LEVELS} levels of 2 features and two layers of 64, in batches of {BATCH}. "
        "Times are milliseconds for a batch, and a step includes Adam.",
        ["Coordinates", "Table", "Work", "Host", "JAX", "Host's lead", "OpenCL's lead"],
    )
    race_grid(report, 2**15, x, y)
    race_grid(report, 2**17, np.random.default_rng(3).random((4 * BATCH, 3), np.float32), y[: 4 * BATCH])
    compare_sizes(report, x, y)
    compare_quality(report, x, y)
    report.table(
        "Sparse rows",
        "Seconds for an epoch of Adam, with 40 non-zeros in a row. The peers' are ten times those for a "
        "tenth of the rows. PyTorch has `EmbeddingBag`, with the faster of a sparse and a dense gradient, "
        "and batches that are cut beforehand.",
        ["Rows", "Units", "Batch", "flatnet", "scikit-learn", "PyTorch", "Lead"],
    )
    x, y = sparse_rows(100_000, 20_000, 40)
    race_sparse(report, x, y, 64, 128)
    race_sparse(report, x, y, 100, 1000)
    race_sparse(report, *sparse_rows(20_000, 300_000, 40), 16, 200)
