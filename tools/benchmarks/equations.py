"""Losses on derivatives, and the optimisers that use curvature, from Python."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import chart
import equation_peers as peers
import flatnet
import jax
import numpy as np
import problems
import term_forms
from flatnet import Trainer, TrainOptions
from problems import Problem
from report import Report, times_ahead
from timing import Timer, check_and_time, lead, peer, seconds_of, wait_for_quiet

ERRORS = (1e-2, 1e-3, 1e-4)
STEPS_BETWEEN_CHECKS = 50
# For each STEPS_BETWEEN_CHECKS steps of a training, the seconds that they took and the model after them.
Trajectory = Iterator[tuple[float, flatnet.Model]]


def start_of(problem: Problem, dtype: str) -> Any:
    """Returns the starting weights followed by the unknowns, as the peers take them."""
    return np.append(problem.model(dtype).weights, [*problem.unknowns.values()]).astype(dtype)


def race_gradients(report: Report, problem: Problem, dtype: str) -> Any:
    """Writes a row of the table of gradients, and returns JAX's fastest gradient function."""
    trainer = Trainer(problem.model(dtype), TrainOptions(unknowns=problem.unknowns))
    terms, start = problem.terms(), start_of(problem, dtype)
    runs = {"flatnet": peer(lambda: trainer.gradient(terms).gradient)}
    functions = {}
    for name, method in (("nested", peers.nested_jvp), ("by hand", peers.by_hand)):
        functions[name], runs[name] = peers.best_jax_gradient(problem, method, start)
    runs["PyTorch"] = peers.torch_gradient(problem, start)
    times = check_and_time(problem.title, runs, 1e-4 if dtype == "float32" else 1e-11, rounds=7, repeats=10)
    leads = [times_ahead(lead(times, "flatnet", [name])) for name in list(runs)[1:]]
    report.row(problem.title, dtype, 1e3 * np.median(times["flatnet"]), *leads)
    return functions[min(functions, key=lambda name: np.median(times[name]))]


def own_trajectory(problem: Problem, seed: int) -> Trajectory:
    options = TrainOptions(optimizer=flatnet.BFGS(), unknowns=problem.unknowns)
    trainer, terms = Trainer(problem.model("float64", seed), options), problem.terms()
    for _ in range(problem.steps // STEPS_BETWEEN_CHECKS):
        yield seconds_of(trainer.fit, terms, epochs=STEPS_BETWEEN_CHECKS), trainer.model


def jax_trajectory(problem: Problem, function: Any) -> Trajectory:
    model = problem.model("float64")
    steps = peers.jax_bfgs(function, start_of(problem, "float64"))
    numbers = next(steps)
    for _ in range(problem.steps // STEPS_BETWEEN_CHECKS):
        began = time.perf_counter()
        numbers = [numbers, *itertools.islice(steps, STEPS_BETWEEN_CHECKS)][-1]
        yield time.perf_counter() - began, model.with_weights(numbers[: len(model.weights)])


def follow(problem: Problem, trajectory: Trajectory) -> list[float]:
    """Runs a training, and returns the figures for its row of the table.

    They are the seconds to reach each of ERRORS, the seconds for all steps, the last error, and the error of
    the unknown C, which is NaN where the problem has none.
    """
    wait_for_quiet()
    seconds, models = zip(*trajectory, strict=True)
    clock, errors = np.cumsum(seconds), np.array([problem.error(model) for model in models])
    reached = [np.min(clock[errors <= error], initial=np.inf) for error in ERRORS]
    return [*reached, clock[-1], errors[-1], abs(models[-1].unknowns.get("C", np.nan) - 1)]


def race_solutions(report: Report, problem: Problem, function: Any) -> None:
    own = np.median([follow(problem, own_trajectory(problem, seed)) for seed in (1, 2, 3)], axis=0)
    for title, engine, figures in (
        (f"{problem.title}, {problem.steps:,} steps", "flatnet", own),
        ("", "JAX", follow(problem, jax_trajectory(problem, function))),
    ):
        report.row(title, engine, *(float(figure) if np.isfinite(figure) else "" for figure in figures))


def draw_burgers(report: Report, problem: Problem) -> None:
    model = list(own_trajectory(problem, 1))[-1][1]
    x, t = np.meshgrid(np.linspace(-1, 1, 401), np.linspace(0, 1, 101))
    found = model.evaluate("u", {"x": x.ravel(), "t": t.ravel()}).reshape(x.shape)
    fields = {"u": found, "Its error": found - problems.cole_hopf(x, t)["u"]}
    chart.draw_fields(x, t, fields, report.path.with_name("burgers.png"))


def race_forces(report: Report, dtype: str, batch: int) -> None:
    problem = problems.forces(np.random.default_rng(0))
    trainer, terms = Trainer(problem.model(dtype), TrainOptions(batch=batch, shuffle=False)), problem.terms()
    runs = {
        "flatnet": peer(lambda: trainer.fit(terms, epochs=1).loss),
        "JAX": peers.jax_adam_epoch(problem, start_of(problem, dtype), batch),
    }
    times = check_and_time(problem.title, runs, 1e-3, rounds=7, repeats=4)
    microseconds = 1e6 * np.median(times["flatnet"]) * batch / 16384
    report.row(dtype, batch, microseconds, times_ahead(lead(times, "flatnet", ["JAX"])))


def race_optimizers(report: Report, seconds: float) -> None:
    """Writes the error that each optimiser reaches on a smooth function in the given time."""
    x, fresh = np.random.default_rng(0).uniform(-1, 1, (2, 2000, 2))

    def smooth(rows: Any) -> Any:
        a, b = rows.T
        return np.stack([np.sin(3 * a) * np.cos(2 * b), np.exp(-2 * (a * a + b * b)), a * b / (2 + a)], 1)

    def error(options: TrainOptions, dtype: str) -> float:
        model = flatnet.Builder(2).dense(20, "tanh").dense(20, "tanh").dense(3).build(dtype=dtype)
        trial = Trainer(model, options)
        trial.fit(x, smooth(x), epochs=1)
        last = trial.fit(x, smooth(x), epochs=10**6, on_epoch=lambda progress: progress.seconds < 0.1)
        trainer = Trainer(model, options)
        # Cosine decay needs its number of epochs, which the trial estimates. Other runs stop by the clock.
        if options.rate_decay == "cosine":
            trainer.fit(x, smooth(x), epochs=round(last.epoch * seconds / last.seconds))
        else:
            trainer.fit(x, smooth(x), epochs=10**6, on_epoch=lambda progress: progress.seconds < seconds)
        return float(np.sqrt(np.mean((trainer.model.predict(fresh) - smooth(fresh)) ** 2)))

    adam = min(
        error(TrainOptions(optimizer=flatnet.Adam(rate), batch=batch, rate_decay="cosine"), "float32")
        for rate in (0.003, 0.01, 0.03)
        for batch in (32, 128, 512)
    )
    report.row("Adam, the best of 9 settings", adam, "")
    for optimizer in (flatnet.LBFGS(), flatnet.BFGS(), flatnet.LevenbergMarquardt()):
        found = error(TrainOptions(optimizer=optimizer), "float64")
        report.row(f"`{type(optimizer).__name__}`", found, times_ahead(adam / found))


def compare(_: Timer, report: Report) -> None:
    report.begin("Equations and forces", ("jax", "torch"))
    equations = [make(np.random.default_rng(0)) for make in problems.EQUATIONS]
    with jax.enable_x64():
        report.table(
            "One gradient",
            "Leads over jitted JAX with nested `jvp`, JAX with the derivatives carried by hand, and PyTorch.",
            ["Problem", "Type", "flatnet, ms", "Nested", "By hand", "PyTorch"],
        )
        functions = []
        for problem in equations:
            race_gradients(report, problem, "float32")
            functions.append(race_gradients(report, problem, "float64"))
        term_forms.report_forms(report)
        term_forms.report_jobs(report)
        report.table(
            "Seconds to an error",
            "Self-scaled Broyden in float64. Errors are relative L2 on fresh points, and an empty cell was "
            "not reached. flatnet's figures are medians of three seeds. JAX has the first seed, its faster "
            "gradient and SciPy's line search, and its compiling is not timed.",
            ["Problem", "Engine", *(f"To {e:.0e}" for e in ERRORS), "All steps", "Last error", "Error of C"],
        )
        for problem, function in zip(equations, functions, strict=True):
            race_solutions(report, problem, function)
        draw_burgers(report, equations[-1])
        report.table(
            "Energies with forces",
            "Adam on 12-64-64-1 tanh. JAX takes the forces in reverse mode.",
            ["Type", "Batch", "flatnet, µs a step", "Lead over JAX"],
        )
        for dtype, batch in itertools.product(("float32", "float64"), (64, 1024)):
            race_forces(report, dtype, batch)
    report.table(
        "A smooth function in two seconds",
        "2-20-20-3 tanh on 2,000 rows. Adam has cosine decay and float32, and the others float64.",
        ["Optimiser", "RMS error on fresh rows", "Smaller than Adam's"],
    )
    race_optimizers(report, 2)
