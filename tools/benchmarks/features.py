"""Jacobians, populations and single rows, beside the peers that offer them."""

import numpy as np
import with_header
import with_jax
import with_onnxruntime
import with_torch
from dense import Dense
from report import Report, times_ahead
from timing import Contestant, Timer, check_and_time, lead


def race(
    report: Report, title: str, rows: int, own: dict[str, Contestant], peers: dict[str, Contestant]
) -> None:
    """Writes a row of the table for each contestant."""
    times = check_and_time(title, own | peers, 1e-5, rounds=11, repeats=8)
    for name, seconds in times.items():
        median = np.median(seconds)
        ahead = times_ahead(lead(times, name, peers)) if name in own else ""
        report.row(title, name, rows / median / 1e6, median / rows * 1e6, ahead)
        title = ""


def compare(timer: Timer, report: Report) -> None:
    def own(*parts: object) -> dict[str, Contestant]:
        return {f"flatnet, {device}": timer.case(device, *parts) for device in ("auto", "opencl")}

    report.begin("Jacobians, populations and single rows", ("onnxruntime", "jax", "torch"))
    report.table(
        "Results",
        "A population's rows count once for each member. Single rows use one core.",
        ["Work", "Engine", "Million rows a second", "µs a row", "Lead over the fastest peer"],
    )

    network = Dense("8-64-64-3-tanh")
    inputs = network.normal(65536, 8)
    timer.provide(weights=network.flat(), inputs=inputs)
    peers = {
        "JAX": with_jax.differentiating(with_torch.module(network), inputs),
        "torch.func": with_torch.differentiating(with_torch.module(network), inputs),
    }
    title = f"Jacobians of {network.title}, 65,536 rows"
    race(report, title, len(inputs), own("jacobian", network.name, len(inputs)), peers)

    members = [Dense("8-16-16-1-tanh", seed) for seed in range(4096)]
    inputs = inputs[:256]
    timer.provide(weights=[member.flat() for member in members], inputs=inputs)
    peers = {"jax.vmap": with_jax.populating(with_torch.module(members[0]), members, inputs)}
    title = f"4,096 networks of {members[0].title}, 256 rows"
    race(report, title, 4096 * 256, own("population", members[0].name, 256), peers)

    network = Dense("32-64-64-64-16-relu")
    inputs = network.normal(4096, 32)
    timer.provide(weights=network.flat(), inputs=inputs)
    single = {"flatnet, `RowEvaluator`": timer.case("host", "row", network.name, len(inputs))}
    peers = {"ONNX Runtime, from Python": with_onnxruntime.row_by_row(network, inputs)}
    race(report, f"One row of {network.title}", len(inputs), single, peers)

    network = Dense("2-20-20-3-tanh")
    inputs = network.normal(4096, 2)
    timer.provide(weights=network.flat(), inputs=inputs)
    single = {"flatnet, `RowEvaluator`": timer.case("host", "row", network.name, len(inputs))}
    peers = {"Its C header, `-Ofast -march=native`": with_header.row_by_row(timer, network, inputs)}
    race(report, f"One row of {network.title}", len(inputs), single, peers)
    single = {"flatnet, `RowEvaluator`": timer.case("host", "row-jacobian", network.name, len(inputs))}
    peers = {"A batch on one core": timer.case("host", "one-core-jacobian", network.name, len(inputs))}
    race(report, f"The Jacobian of one row of {network.title}", len(inputs), single, peers)
