"""The same work through each interface that users call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flatnet
import numpy as np
import pandas as pd
import scipy.sparse
import torch
import with_libtorch
import with_torch
from dense import Dense
from flatnet.sklearn import FlatnetRegressor
from flatnet.torch import Module
from report import Report, microseconds, times_ahead
from timing import Contestant, Timer, alternate, check_agreement, check_and_time, lead, peer, repeatedly

LANGUAGES = {"C++": "c++", "C": "c", "Fortran": "fortran"}
WORKS = {
    "load": "Load a model, and evaluate",
    "by-row": "One row at a time",
    "jacobian-by-row": "One row's Jacobian at a time",
    "batch": "A batch",
    "doubles": "A batch of doubles",
    "columns": "A column-major batch",
    "jacobians": "A batch's Jacobians",
    "fit": "An epoch at batch 256",
    "own-step": "A step with the caller's loss",
}
# Each size is a network, the rows in a call, and the number of calls that are timed together.
SIZES = (("5-24-24-2-tanh", 12, 300), ("40-96-96-7-relu", 200_000, 1))


def provide(timer: Timer, network: Dense, rows: int) -> tuple[flatnet.Model, Any, Any]:
    """Saves the network and its data for the timer. Returns the model, the inputs and the targets."""
    builder = flatnet.Builder(network.widths[0])
    for units in network.widths[1:-1]:
        builder.dense(units, network.activation)
    model = builder.dense(network.widths[-1]).build().with_weights(network.flat())
    names = [f"x{place}" for place in range(model.inputs)], [f"u{place}" for place in range(model.outputs)]
    model = model.with_labels(flatnet.Labels(*names))
    model.save(timer.folder / "model.flatnet")
    inputs, targets = network.data(rows)
    timer.provide(weights=network.flat(), inputs=inputs, targets=targets)
    return model, inputs, targets


def in_python(timer: Timer, model: flatnet.Model, x: Any, targets: Any) -> dict[str, Callable[[], Any]]:
    trainer = flatnet.Trainer(model, flatnet.TrainOptions(batch=256))
    wide, tall = x.astype(np.float64), np.asfortranarray(x)
    rows = list(x[:, None])

    def own_step() -> None:
        trainer.forward(x)
        trainer.backward(x, targets)
        trainer.step()

    return {
        "load": lambda: flatnet.load(timer.folder / "model.flatnet").predict(x),
        "by-row": lambda: [model.predict(row) for row in rows],
        "jacobian-by-row": lambda: [model.jacobian(row).outputs for row in rows],
        "batch": lambda: model.predict(x),
        "doubles": lambda: model.predict(wide),
        "columns": lambda: model.predict(tall).T,
        "jacobians": lambda: model.jacobian(x).outputs,
        "fit": lambda: trainer.fit(x, targets, epochs=1),
        "own-step": own_step,
    }


def in_program(timer: Timer, x: Any, targets: Any) -> dict[str, Contestant]:
    arrays = {"x": x, "wide": x.astype(np.float64), "tall": np.asfortranarray(x), "targets": targets}
    for name, values in arrays.items():
        np.save(timer.folder / name, values)

    lines = {
        "load": "predict model.flatnet x.npy -o y.npy",
        "doubles": "predict model.flatnet wide.npy -o y.npy",
        "columns": "predict model.flatnet tall.npy -o y.npy",
        "jacobians": "predict model.flatnet x.npy --jacobian -o y.npy",
        "fit": "train x.npy --labels targets.npy --from model.flatnet --epochs 1 --batch 256 -o new.flatnet",
    }
    return {work: command(timer, line) for work, line in lines.items()}


def command(timer: Timer, words: str) -> Contestant:
    return peer(partial(timer.run_program, *words.split()))


def side_by_side(timer: Timer, report: Report, name: str, rows: int, calls: int) -> None:
    network = Dense(name)
    model, inputs, targets = provide(timer, network, rows)
    report.table(
        f"{network.title}, {rows:,} rows",
        "Microseconds for all the rows, in float32. The program is a new process each time, and reads "
        "and writes files. An empty cell is a call that the interface lacks.",
        ["Work", *LANGUAGES, "Python", "Program"],
    )
    program = in_program(timer, inputs, targets)
    for work, title in WORKS.items():
        count = min(rows, 2000) if work.endswith("by-row") else rows
        timed_calls = max(1, calls // 30) if work == "load" else calls
        timer.ask("forget", "all")
        runs = {name: timer.case("auto", word, work, count, timed_calls) for name, word in LANGUAGES.items()}
        function = in_python(timer, model, inputs[:count], targets[:count])[work]
        runs["Python"] = repeatedly(function, (), timed_calls)
        if work not in ("fit", "own-step"):
            check_agreement(title, runs, 1e-6)
        times = alternate(runs | ({"Program": program[work]} if work in program else {}), rounds=7, repeats=4)
        cells = [microseconds(times[name], timed_calls) for name in runs]
        cells.append(microseconds(times["Program"]) if work in program else "")
        report.row(title if count == rows else f"{title}, {count:,} rows", *cells)
    without_c(timer, report, model, inputs, calls)


def without_c(timer: Timer, report: Report, model: flatnet.Model, x: Any, calls: int) -> None:
    """Adds rows for the features that C and Fortran lack. Only the tests check that their answers agree."""
    formula = "d(u0,x0)+d(u1,x1)"
    frame = pd.DataFrame(x.astype(np.float64), columns=model.labels.inputs)
    frame.to_csv(timer.folder / "table.csv", index=False, float_format="%.7g")
    sparse = scipy.sparse.csr_array(np.where(x > 1, x, 0))
    trainer = flatnet.Trainer(model, flatnet.TrainOptions(batch=256))
    population = flatnet.Population([model] * 8)
    options: dict[str, Any] = {"layers": "32:relu,1", "epochs": 1, "validation": 0}
    works = {
        "formula": (
            "A divergence",
            lambda: model.evaluate(formula, x),
            f"evaluate model.flatnet x.npy {formula} -o y.npy",
        ),
        "term": (
            "An epoch on that as a term",
            lambda: trainer.fit([flatnet.Term(formula, x)], epochs=1),
            f"solve --term x.npy {formula} --from model.flatnet --optimizer adam --batch 256 --epochs 1 -o m",
        ),
        "population": ("A population of 8", lambda: population.run(x), ""),
        "sparse": ("Sparse rows, 16% filled", lambda: model.predict(sparse), ""),
        "table": (
            "Named columns, or a CSV file",
            lambda: model.predict(frame),
            "predict model.flatnet table.csv -o y.csv",
        ),
        "train": (
            "`train` for an epoch, likewise",
            lambda: flatnet.train(frame, quiet=True, **options),
            "train table.csv --layers 32:relu,1 --epochs 1 --validation 0 -o new",
        ),
    }
    for work, (title, function, words) in works.items():
        timed_calls = max(1, calls // 30) if work == "train" else calls
        timer.ask("forget", "all")
        runs = {
            "C++": timer.case("auto", "c++-alone", work, len(x), timed_calls),
            "Python": repeatedly(function, (), timed_calls),
        }
        times = alternate(runs | ({"Program": command(timer, words)} if words else {}), rounds=5, repeats=3)
        program = microseconds(times["Program"]) if words else ""
        cpp, python = (microseconds(times[name], timed_calls) for name in runs)
        report.row(title, cpp, "", "", python, program)


def beside_libtorch(timer: Timer, report: Report) -> None:
    network = Dense("32-64-64-64-16-relu")
    _, inputs, _ = provide(timer, network, 1024)
    runs = {name: timer.case("auto", word, "by-row", len(inputs), 4) for name, word in LANGUAGES.items()}
    script = "TorchScript, through libtorch"
    runs[script] = with_libtorch.row_by_row(timer.folder, network, inputs)
    times = check_and_time("one row", runs, 1e-5, rounds=31, repeats=8)
    times[script] *= 4
    report.table(
        f"One row of {network.title}",
        "C++ is a `RowEvaluator` with a workspace. TorchScript is the best of traced, frozen and optimised.",
        ["From", "µs a row", "Time over C++'s", "Lead over TorchScript"],
    )
    for name, seconds in times.items():
        ahead = "" if name == script else times_ahead(lead(times, name, [script]))
        report.row(name, microseconds(seconds, 4 * len(inputs)), lead(times, "C++", [name]), ahead)


def in_kernels(timer: Timer, report: Report) -> None:
    report.table(
        "Inside a user's kernel",
        "The embedded OpenCL functions' time on 65,536 rows, over an `Evaluator`'s on the same device.",
        ["Network", "`Evaluator`, µs", "`net_run_rows`", "`net_run`"],
    )
    for name in (
        "32-64-64-64-16-relu",
        "2-20-20-20-1-tanh",
        "16-64-64-4-gelu",
        "6-32-32-3-silu",
        "48-128-128-12-relu",
    ):
        network = Dense(name)
        timer.provide(weights=network.flat(), inputs=network.normal(65536, network.widths[0]))
        runs = {
            work: timer.case("opencl", work, name, 65536) for work in ("evaluate", "kernel-rows", "kernel")
        }
        times = check_and_time(name, runs, 1e-5, rounds=9, repeats=4)
        ratios = (lead(times, "evaluate", [work]) for work in ("kernel-rows", "kernel"))
        report.row(network.title, microseconds(times["evaluate"]), *ratios)


def wrappers(timer: Timer, report: Report, name: str, rows: int, calls: int) -> None:
    """Times the PyTorch module beside `torch.nn`, and the scikit-learn regressor beside its own model."""
    network = Dense(name)
    model, inputs, targets = provide(timer, network, rows)

    def race(title: str, own: Callable[[], Any], other: str, function: Callable[[], Any]) -> None:
        runs = {"own": repeatedly(own, (), calls), other: repeatedly(function, (), calls)}
        times = check_and_time(title, runs, 1e-4, rounds=7, repeats=4)
        cells = microseconds(times["own"], calls), other, microseconds(times[other], calls)
        report.row(title, f"{network.title}, {rows:,} rows", *cells)

    def gradient_of(module: Any) -> Callable[[], Any]:
        x = torch.from_numpy(inputs).requires_grad_()

        # The outputs are compared and not the gradients, since rounding near 0 can flip a ReLU's slope.
        def forward_and_backward() -> Any:
            outputs = module(x)
            torch.autograd.grad(outputs, [x, *module.parameters()], torch.from_numpy(targets))
            return outputs.detach()

        return forward_and_backward

    twin = with_torch.module(network)
    race("`Module`, forward and backward", gradient_of(Module(model)), "`torch.nn`", gradient_of(twin))
    hidden_layers = ",".join(f"{units}:relu" for units in network.widths[1:-1])
    regressor = FlatnetRegressor(hidden_layers=hidden_layers, epochs=1)
    regressor.fit(inputs, targets)
    race(
        "`FlatnetRegressor.predict`",
        lambda: regressor.predict(inputs),
        "`Model.predict`",
        lambda: regressor.model_.predict(inputs),
    )


def compare(timer: Timer, report: Report) -> None:
    report.begin("C++, C, Fortran, Python and the program", ("torch", "scikit-learn"))
    beside_libtorch(timer, report)
    in_kernels(timer, report)
    for size in SIZES:
        side_by_side(timer, report, *size)
    report.table(
        "PyTorch and scikit-learn", "Microseconds for a call.", ["Work", "Size", "µs", "Beside", "µs"]
    )
    for size in SIZES:
        wrappers(timer, report, *size)
