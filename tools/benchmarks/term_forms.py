"""Energies, means and other points: their gradients beside JAX's, and what `solve` reaches."""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import equation_peers as peers
import flatnet
import jax
import jax.numpy as jnp
import numpy as np
from flatnet import Box, Term
from numpy import pi
from problems import Problem
from report import Report, times_ahead
from timing import check_and_time, fastest_setting, lead, peer, wait_for_quiet

SEEDS = (1, 2, 3, 4, 5)
POINTS = 4000
# Takes rows of x and t, and returns a function from the inputs' indices to that derivative of u there.
Field = Callable[[Any], Callable[..., Any]]


class Form(NamedTuple):
    formula: str
    squared: bool
    means: Callable[[Field, Any], Any]
    """Gives the means over some rows that the loss is a function of."""
    loss: Callable[[Any], Any] = jnp.sum


def mean_of(*values: Any) -> Any:
    return jnp.stack([each.mean() for each in values])


def energy(field: Field, rows: Any) -> Any:
    u = field(rows)
    return mean_of(0.5 * (u(0) ** 2 + u(1) ** 2) - u())


def quotient(field: Field, rows: Any) -> Any:
    u = field(rows)
    return mean_of(u(0) ** 2 + u(1) ** 2, u() ** 2)


def periodic(field: Field, rows: Any) -> Any:
    u, far = field(rows), field(rows + jnp.array([2, 0]))
    return mean_of((u() - far()) ** 2 + (u(0) - far(0)) ** 2)


def delay(field: Field, rows: Any) -> Any:
    u = field(rows)
    return mean_of((u(1) - u(0, 0) + field(rows - jnp.array([0, 1]))()) ** 2)


FORMS = {
    "An energy": Form("0.5*(d(u,x)^2 + d(u,t)^2) - u", False, energy),
    "A norm": Form(
        "mean(u^2) - 1", True, lambda field, rows: mean_of(field(rows)() ** 2), lambda m: (m[0] - 1) ** 2
    ),
    "A Rayleigh quotient": Form(
        "mean(d(u,x)^2 + d(u,t)^2) / mean(u^2)", False, quotient, lambda m: m[0] / m[1]
    ),
    "A periodic condition": Form("u - at(u, x=x+2); d(u,x) - at(d(u,x), x=x+2)", True, periodic),
    "A delay": Form("d(u,t) - d(u,x,x) + at(u, t=t-1)", True, delay),
}


def jax_gradient(problem: Problem, form: Form, method: peers.Method, rows: Any, pieces: int) -> Any:
    """Returns the jitted gradient. The rows are cut into `pieces`, to fit the caches."""

    def means(numbers: Any, rows: Any) -> Any:
        def field(rows: Any) -> Any:
            derivative = cache(method(peers.layers_of(problem, numbers), rows))
            return lambda *by: derivative(by)[:, 0]

        return form.means(field, rows)

    def whole(numbers: Any, rows: Any) -> Any:
        if pieces == 1:
            return jax.grad(lambda numbers: form.loss(means(numbers, rows)))(numbers)
        cut = rows.reshape(pieces, -1, 2)
        if jax.eval_shape(means, numbers, rows).size == 1:
            values, slopes = jax.lax.map(
                partial(jax.value_and_grad(lambda *both: means(*both)[0]), numbers), cut
            )
            return jax.grad(form.loss)(values.mean(keepdims=True))[0] * slopes.mean(0)
        shares = jax.grad(form.loss)(jax.lax.map(partial(means, numbers), cut).mean(0))
        return jax.lax.map(partial(jax.grad(lambda *both: shares @ means(*both)), numbers), cut).mean(0)

    compiled = jax.jit(whole)
    return lambda numbers: jax.block_until_ready(compiled(numbers, rows))


def race_form(report: Report, title: str, width: int, dtype: str) -> None:
    form, problem = FORMS[title], Problem(title, ["x", "t"], ["u"], [width] * 3, [], 0, {})
    rows = np.random.default_rng(0).uniform(-1, 1, (POINTS, 2)).astype(dtype)
    model = problem.model(dtype)
    trainer, start = flatnet.Trainer(model), jnp.asarray(model.weights, dtype)
    terms = [Term(form.formula.split(";"), rows, squared=form.squared)]
    runs = {"flatnet": peer(lambda: trainer.gradient(terms).gradient)}
    for name, method in (("nested", peers.nested_jvp), ("by hand", peers.by_hand)):
        settings = {
            pieces: peer(partial(jax_gradient(problem, form, method, jnp.asarray(rows), pieces), start))
            for pieces in (1, 4, 20)
        }
        runs[name] = settings[fastest_setting(settings)]
    times = check_and_time(title, runs, 1e-4 if dtype == "float32" else 1e-11, rounds=7, repeats=10)
    leads = [times_ahead(lead(times, "flatnet", [name])) for name in list(runs)[1:]]
    report.row(title, width, dtype, 1e3 * np.median(times["flatnet"]), *leads)


class Job(NamedTuple):
    """What `solve` is given, and the error of its result."""

    terms: list[Term]
    names: dict[str, Any]
    error: Callable[[flatnet.Model], float]


def relative_error(model: flatnet.Model, truth: Any, **points: Any) -> float:
    found = model.evaluate("u", {name: column.ravel() for name, column in points.items()})
    return float(np.linalg.norm(found - truth.ravel()) / np.linalg.norm(truth))


def allen_cahn() -> Job:
    """The reference splits each small step into exact diffusion, by Fourier series, and exact reaction."""
    x, step = np.arange(4096) / 2048 - 1, 1e-4
    u, diffusion = x * x * np.cos(pi * x), np.exp(-1e-4 * (pi * np.arange(2049)) ** 2 * step / 2)
    truth = [u]
    for _ in range(100):
        for _ in range(100):
            u = np.fft.irfft(diffusion * np.fft.rfft(u))
            u /= np.sqrt(u * u + (1 - u * u) * np.exp(-10 * step))
            u = np.fft.irfft(diffusion * np.fft.rfft(u))
        truth.append(u)
    places, times = np.meshgrid(x[::8], np.linspace(0, 1, 101))
    terms = [
        Term("d(u,t) - 1e-4*d(u,x,x) + 5*u^3 - 5*u", Box(x=(-1, 1), t=(0, 1))),
        Term("u - x^2*cos(pi*x)", Box(x=(-1, 1), t=0)),
        Term("u - at(u, x=1)", Box(x=-1, t=(0, 1))),
    ]
    return Job(
        terms, {"inputs": "x,t"}, partial(relative_error, truth=np.array(truth)[:, ::8], x=places, t=times)
    )


def deep_ritz() -> Job:
    energy = "0.5*(d(u,x)^2 + d(u,y)^2) - 2*pi^2*sin(pi*x)*sin(pi*y)*u"
    edges = [
        Term("u", Box({fixed: end, free: (0, 1)}))
        for fixed, free in (("x", "y"), ("y", "x"))
        for end in (0, 1)
    ]
    x, y = np.meshgrid(*[np.linspace(0, 1, 101)] * 2)
    error = partial(relative_error, truth=np.sin(pi * x) * np.sin(pi * y), x=x, y=y)
    return Job([Term(energy, Box(x=(0, 1), y=(0, 1)), squared=False), *edges], {"inputs": "x,y"}, error)


def oscillator() -> Job:
    energy, line = "mean(0.5*d(u,x)^2 + 0.5*x^2*u^2) / mean(u^2)", Box(x=(-6, 6))
    terms = [Term(energy, line, squared=False), Term("12*mean(u^2) - 1", line)]
    fresh = {"x": np.linspace(-6, 6, 10001)}
    return Job(terms, {"inputs": "x"}, lambda model: abs(model.evaluate(energy, fresh)[0] - 0.5))


def delay_equation() -> Job:
    t = np.linspace(0, 3, 1001)
    truth = 1 - t + np.maximum(t - 1, 0) ** 2 / 2 - np.maximum(t - 2, 0) ** 3 / 6
    terms = [Term("d(u,t) + (t < 1 ? 1 : at(u, t=t-1))", Box(t=(0, 3))), Term("u - 1", Box(t=0))]
    return Job(terms, {"inputs": "t"}, lambda model: abs(model.evaluate("u", {"t": t}) - truth).max())


def inverse_heat() -> Job:
    """A steel plate of 5 cm cools for a minute. Three sensors measure it 20 times, without noise."""
    diffusivity, x, t = 1.2e-5, np.repeat([0.01, 0.025, 0.04], 20), np.tile(np.linspace(3, 60, 20), 3)
    seen = 293 + 80 * np.sin(pi * x / 0.05) * np.exp(-diffusivity * (pi / 0.05) ** 2 * t)
    terms = [
        Term("d(u,t) - a*d(u,x,x)", Box(x=(0, 0.05), t=(0, 60))),
        Term("u - 293 - 80*sin(pi*x/0.05)", Box(x=(0, 0.05), t=0)),
        *(Term("u - 293", Box(x=end, t=(0, 60))) for end in (0, 0.05)),
        Term("u - seen", {"x": x, "t": t, "seen": seen}),
    ]
    names = {"inputs": "x,t", "unknowns": {"a": 1e-6}}
    return Job(terms, names, lambda model: abs(model.unknowns["a"] / diffusivity - 1))


JOBS = {
    ("Allen-Cahn with a periodic term", "Relative L2"): allen_cahn,
    ("Deep Ritz for Poisson on a square", "Relative L2"): deep_ritz,
    ("The harmonic oscillator", "The lowest eigenvalue"): oscillator,
    ("u'(t) = -u(t - 1)", "The largest"): delay_equation,
    ("Inverse heat conduction in SI units", "The diffusivity, relative"): inverse_heat,
}


def report_jobs(report: Report) -> None:
    report.table(
        "What `solve` reaches",
        f"With its defaults and points from boxes. Each figure is the worst of {len(SEEDS)} seeds.",
        ["Problem", "Error", "Its size", "Seconds", "Epochs"],
    )
    for titles, make in JOBS.items():
        job, figures = make(), []
        for seed in SEEDS:
            wait_for_quiet()
            began = time.perf_counter()
            model = flatnet.solve(job.terms, outputs="u", seed=seed, **job.names)
            seconds = time.perf_counter() - began
            figures.append((job.error(model), seconds, model.progress.epoch if model.progress else 0))
        error, seconds, epochs = np.max(figures, axis=0)
        report.row(*titles, float(error), float(seconds), int(epochs))


def report_forms(report: Report) -> None:
    report.table(
        "Energies, means and other points",
        f"One gradient on {POINTS:,} points, for three layers of tanh units, with the leads as above.",
        ["Term", "Width", "Type", "flatnet, ms", "Nested", "By hand"],
    )
    for title in FORMS:
        for width, dtype in ((20, "float64"), (32, "float32"), (32, "float64")):
            race_form(report, title, width, dtype)
