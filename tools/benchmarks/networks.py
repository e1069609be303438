"""Evaluating and training dense networks, beside ONNX Runtime, JAX and PyTorch."""

from statistics import geometric_mean

import chart
import numpy as np
import with_jax
import with_onnxruntime
import with_torch
from dense import Dense
from report import Report, times_ahead
from timing import Contestant, Timer, alternate, check_agreement, lead

HEADLINE = (
    "8-16-16-1-tanh",
    "32-64-64-64-16-relu",
    "64-128-128-128-128-16-relu",
    "784-256-128-10-relu",
    "1024-1024-1024-16-relu",
)
ODD = ("12-20-20-2-tanh", "30-72-72-1-relu", "50-100-100-100-2-relu")
WORKS = {"Evaluating": 0, "Training at batch 128": 128, "Training at batch 4096": 4096}


def peers_for(timer: Timer, network: Dense, batch: int) -> tuple[int, dict[str, Contestant]]:
    """Gives flatnet its data, and returns the number of rows and the peers. Batch 0 means evaluating.

    The rows are about 20 ms of work for the fastest engine, and make at least two whole batches.
    """
    most = {0: 64, 128: 4, 4096: 16}[batch]
    rows = 4096 * int(np.clip(8e9 / network.flops(batch > 0) / 4096, 2 if batch == 4096 else 1, most))
    if batch == 128 and network.flops(True) > 5e6:
        rows = 1024
    inputs, targets = network.data(rows)
    timer.provide(weights=network.flat(), inputs=inputs, targets=targets)
    module = with_torch.module(network)
    if batch > 0:
        return rows, {
            "JAX": with_jax.training(module, inputs, targets, batch),
            "PyTorch": with_torch.training(module, inputs, targets, batch),
        }
    model = with_onnxruntime.serialized(network)
    return rows, {
        "ONNX Runtime": with_onnxruntime.evaluating(model, inputs, (256, 512, 1024, 2048, 4096, 16384)),
        "JAX": with_jax.evaluating(module, inputs, (256, 1024, 4096)),
        "PyTorch": with_torch.evaluating(module, inputs, (512, 2048, 8192)),
    }


def compare_one(timer: Timer, report: Report, network: Dense, batch: int) -> float:
    """Writes the network's row of the table, and returns the lead of the device `auto`."""
    rows, peers = peers_for(timer, network, batch)
    work = "train" if batch else "evaluate"
    own = timer.cases(("auto", "opencl"), work, network.name, rows, batch)
    check_agreement(f"{work} {network.name}", own | peers, 2e-3 if batch else 1e-5)
    times = alternate({"peak": timer.case("host", "peak")} | own | peers, rounds=9, repeats=8)
    shares = [network.flops(batch > 0) * rows / times[device].min() * times["peak"].min() for device in own]
    report.row(
        network.title,
        *(rows / np.median(times[name]) / 1e6 for name in own | peers),
        *(times_ahead(lead(times, device, peers)) for device in own),
        ", ".join(f"{share:.0%}" for share in shares),
    )
    return lead(times, "auto", peers)


def compare(timer: Timer, report: Report) -> None:
    report.begin("Dense networks", ("onnxruntime", "jax", "torch"))
    report.line(f"\n![flatnet's lead over the fastest peer]({report.path.stem}.svg)")
    networks = [Dense(name) for name in (*HEADLINE, *ODD)]
    leads = {}
    for title, batch in WORKS.items():
        peers = ["JAX", "PyTorch"] if batch else ["ONNX Runtime", "JAX", "PyTorch"]
        report.table(
            title,
            "Millions of rows a second, and the lead over the fastest peer.",
            ["Network", "`auto`", "OpenCL", *peers, "Lead", "OpenCL's lead", "Shares of the peak"],
        )
        leads[title] = [compare_one(timer, report, network, batch) for network in networks]
        mean = geometric_mean(leads[title][: len(HEADLINE)])
        report.line(f"\nThe geometric mean of the first five leads is {mean:.2f}×.")
    chart.draw([network.title for network in networks], leads, report.path.with_suffix(".svg"))
