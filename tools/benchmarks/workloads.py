"""The networks of models.py, through ONNX and the Python package, beside ONNX Runtime, JAX and PyTorch."""

from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import chart
import jax
import models
import numpy as np
from models import Model
from races import Race, few_rows, many_rows, training
from report import Report, times_ahead
from timing import Timer, check_and_time, lead

COLUMNS = ("Many rows", "64 rows", "One row", "Train 32", "Train 4096")
OPENCL_COLUMNS = ("Many rows", "Train 4096")
Rows = list[list[Any]]


def measure(model: Model, path: Path, column: str) -> tuple[dict[str, float], str]:
    """Returns each device's lead, and a text with the microseconds a row of `auto` and the fastest peer."""
    devices = ("auto", "opencl") if column in OPENCL_COLUMNS else ("auto",)
    many = {1: 131072, 2: 4096, 3: 512}[len(model.shape)]
    chunks = (256, 1024, 4096, 16384) if model.is_dense else (2, 8, 32, 128)
    races: dict[str, Callable[[], Race]] = {
        "Many rows": lambda: many_rows(model, path, devices, many, chunks),
        "64 rows": lambda: few_rows(model, path, 64, calls=500 if model.is_dense else 2),
        "One row": lambda: few_rows(model, path, 1, calls=500 if model.is_dense else 100),
        "Train 32": lambda: training(model, path, devices, 32, batches=128 if model.is_dense else 8),
        "Train 4096": lambda: training(model, path, devices, 4096, batches=8),
    }
    with jax.enable_x64(model.data(1)[0].dtype == np.float64):
        rows, runs = races[column]()
        tolerance = 2e-3 if column.startswith("Train") else 1e-5
        times = check_and_time(f"{column} of {model.title}", runs, tolerance, rounds=7, repeats=5)
    peers = [name for name in runs if name not in devices]
    fastest = min(peers, key=lambda name: lead(times, "auto", [name]))
    own, theirs = (np.median(times[name]) / rows * 1e6 for name in ("auto", fastest))
    return {each: lead(times, each, peers) for each in devices}, f"{own:.3g}; {fastest} {theirs:.3g}"


def table_of_leads(report: Report, folder: Path, title: str, group: list[Model]) -> tuple[Rows, Rows]:
    """Writes a table of leads. Returns those leads, and the rows for the table of times."""
    places = [(column, "auto") for column in COLUMNS] + [(column, "opencl") for column in OPENCL_COLUMNS]
    headings = [column if device == "auto" else f"OpenCL: {column.lower()}" for column, device in places]
    report.table(title, "The lead over the fastest peer.", ["Network", *headings])
    leads, times = [], []
    for model in group:
        path = model.export(folder / "model.onnx")
        columns = [column for column in COLUMNS if model.is_dense or column != "Train 4096"]
        found = {column: measure(model, path, column) for column in columns}
        leads.append([found[column][0][device] if column in found else None for column, device in places])
        times.append([model.title, *(found[column][1] if column in found else "" for column in COLUMNS)])
        report.row(model.title, *(times_ahead(each) if each else "" for each in leads[-1]))
    means = (geometric_mean(filter(None, column)) for column in zip(*leads, strict=True))
    report.row("Geometric mean", *map(times_ahead, means))
    return leads, times


def compare(timer: Timer, report: Report) -> None:
    report.begin("Networks as people use them", ("onnxruntime", "jax", "torch"))
    common = models.common()
    leads, times = table_of_leads(report, timer.folder, "Eleven common networks", common)
    charted = ("Many rows", "One row", "Train 32")
    drawn = {column: [row[COLUMNS.index(column)] for row in leads] for column in charted}
    chart.draw([model.title for model in common], drawn, report.path.with_suffix(".svg"))
    report.line(f"\n![flatnet's lead over the fastest peer]({report.path.stem}.svg)")
    times += table_of_leads(report, timer.folder, "Other widths and formulas", models.others())[1]
    report.table("Times", "Microseconds a row, on `auto` and on the fastest peer.", ["Network", *COLUMNS])
    for row in times:
        report.row(*row)
