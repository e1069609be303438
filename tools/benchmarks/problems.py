"""Differential equations with known solutions.

Each residual is written twice: as a formula for flatnet, and as a Python function for the peers.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flatnet
import numpy as np
from numpy import pi

Columns = dict[str, Any]
# d("u", "x", "x") is a derivative, d("u") an output, and d("x") a column or an unknown.
Lookup = Callable[..., Any]


class Part(NamedTuple):
    """One term of a loss: some residuals, and the points at which they should be 0."""

    formulas: list[str]
    residuals: Callable[[Lookup, Any], list[Any]]
    """Takes a Lookup and the peer's module, jax.numpy or torch, and returns the formulas' values."""
    points: Columns


class Problem(NamedTuple):
    title: str
    inputs: list[str]
    outputs: list[str]
    hidden: list[int]
    parts: list[Part]
    steps: int
    fresh: Columns
    """Points that training does not see, with the true outputs."""
    unknowns: Mapping[str, float] = {}

    def model(self, dtype: str, seed: int = 1) -> flatnet.Model:
        builder = flatnet.Builder(len(self.inputs))
        for units in self.hidden:
            builder.dense(units, "tanh")
        model = builder.dense(len(self.outputs)).build(dtype=dtype, seed=seed)
        return model.with_labels(flatnet.Labels(inputs=self.inputs, targets=self.outputs))

    def terms(self) -> list[flatnet.Term]:
        return [flatnet.Term(part.formulas, part.points) for part in self.parts]

    def error(self, model: flatnet.Model) -> float:
        """Returns the model's relative L2 error on the fresh points."""
        truth = np.stack([self.fresh[name] for name in self.outputs], 1)
        found = model.predict({name: self.fresh[name] for name in self.inputs})
        return float(np.linalg.norm(found - truth) / np.linalg.norm(truth))


def known(points: Columns, values: Columns) -> Part:
    """Returns the part that asks the outputs to have these values at these points."""
    formulas = [f"{name} - known_{name}" for name in values]
    columns = points | {f"known_{name}": column for name, column in values.items()}
    return Part(formulas, lambda d, _: [d(name) - d(f"known_{name}") for name in values], columns)


def within(random: Any, count: int, **ranges: tuple[float, float]) -> Columns:
    """Returns uniformly random points in a box, with a column for each coordinate."""
    return {name: random.uniform(*ends, count) for name, ends in ranges.items()}


def joined(*parts: Columns) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def edges(random: Any, count: int, **ranges: tuple[float, float]) -> Columns:
    """Returns random points on a box's sides, equally many on each."""
    sides = [ranges | {name: (end, end)} for name, ends in ranges.items() for end in ends]
    return joined(*(within(random, count // len(sides), **side) for side in sides))


def poisson(random: Any) -> Problem:
    def truth(x: Any, y: Any) -> Columns:
        return {"u": np.sin(pi * x) * np.sin(pi * y)}

    def residuals(d: Lookup, m: Any) -> list[Any]:
        return [d("u", "x", "x") + d("u", "y", "y") + 2 * pi**2 * m.sin(pi * d("x")) * m.sin(pi * d("y"))]

    box = {"x": (0.0, 1.0), "y": (0.0, 1.0)}
    edge, fresh = edges(random, 200, **box), within(random, 5000, **box)
    formula = "d(u,x,x) + d(u,y,y) + 2*pi^2*sin(pi*x)*sin(pi*y)"
    parts = [Part([formula], residuals, within(random, 1000, **box)), known(edge, truth(**edge))]
    return Problem("Poisson", ["x", "y"], ["u"], [20, 20], parts, 1500, fresh | truth(**fresh))


def inverse(random: Any) -> Problem:
    def truth(x: Any, t: Any) -> Columns:
        return {"u": np.exp(-t) * np.sin(pi * x)}

    def residuals(d: Lookup, m: Any) -> list[Any]:
        return [d("u", "t") - d("C") * d("u", "x", "x") - (pi**2 - 1) * m.exp(-d("t")) * m.sin(pi * d("x"))]

    box = {"x": (-1.0, 1.0), "t": (0.0, 1.0)}
    seen, fresh = joined(edges(random, 80, **box), within(random, 10, **box)), within(random, 5000, **box)
    formula = "d(u,t) - C*d(u,x,x) - (pi^2 - 1)*exp(-t)*sin(pi*x)"
    parts = [Part([formula], residuals, within(random, 500, **box)), known(seen, truth(**seen))]
    fresh |= truth(**fresh)
    return Problem("Inverse heat", ["x", "t"], ["u"], [20, 20], parts, 1500, fresh, unknowns={"C": 2.0})


def kovasznay(random: Any) -> Problem:
    def truth(x: Any, y: Any) -> Columns:
        rate = 10 - np.sqrt(100 + 4 * pi**2)
        fall = np.exp(rate * x)
        return {
            "u": 1 - fall * np.cos(2 * pi * y),
            "v": rate / (2 * pi) * fall * np.sin(2 * pi * y),
            "p": (1 - fall**2) / 2,
        }

    def residuals(d: Lookup, _: Any) -> list[Any]:
        def momentum(w: str, z: str) -> Any:
            return (
                d("u") * d(w, "x") + d("v") * d(w, "y") + d("p", z) - (d(w, "x", "x") + d(w, "y", "y")) / 20
            )

        return [momentum("u", "x"), momentum("v", "y"), d("u", "x") + d("v", "y")]

    formulas = [f"u*d({w},x) + v*d({w},y) + d(p,{z}) - (d({w},x,x) + d({w},y,y))/20" for w, z in ("ux", "vy")]
    box = {"x": (-0.5, 1.0), "y": (-0.5, 1.5)}
    edge, fresh = edges(random, 500, **box), within(random, 5000, **box)
    inside = Part([*formulas, "d(u,x) + d(v,y)"], residuals, within(random, 2600, **box))
    parts = [inside, known(edge, truth(**edge))]
    fresh |= truth(**fresh)
    return Problem("Kovasznay", ["x", "y"], ["u", "v", "p"], [24, 24, 24], parts, 2000, fresh)


VISCOSITY = 0.01 / pi


def cole_hopf(x: Any, t: Any) -> Columns:
    """Returns the exact solution of Burgers' equation, by the Cole-Hopf transformation."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    back = x[..., None] - np.sqrt(4 * VISCOSITY * t[..., None]) * nodes
    heat = weights * np.exp(-np.cos(pi * back) / (2 * pi * VISCOSITY))
    return {"u": -(np.sin(pi * back) * heat).sum(-1) / heat.sum(-1)}


def burgers(random: Any) -> Problem:
    def residuals(d: Lookup, _: Any) -> list[Any]:
        return [d("u", "t") + d("u") * d("u", "x") - VISCOSITY * d("u", "x", "x")]

    everywhere = within(random, 8000, x=(-1, 1), t=(0, 1))
    points = joined(everywhere, within(random, 2000, x=(-0.05, 0.05), t=(0, 1)))  # More of them at the shock.
    start = within(random, 256, x=(-1, 1), t=(0, 0))
    edge = joined(start, *(within(random, 100, x=(end, end), t=(0, 1)) for end in (-1, 1)))
    fresh = within(random, 20000, x=(-1, 1), t=(0, 1))
    inside = Part(["d(u,t) + u*d(u,x) - 0.01/pi*d(u,x,x)"], residuals, points)
    parts = [inside, known(edge, cole_hopf(**edge))]
    return Problem("Burgers", ["x", "t"], ["u"], [20, 20, 20], parts, 3000, fresh | cole_hopf(**fresh))


def forces(random: Any) -> Problem:
    """Returns the problem of fitting an energy of 12 coordinates together with its forces."""
    names = [f"q{i}" for i in range(12)]
    places = within(random, 16384, **dict.fromkeys(names, (-1.0, 1.0)))
    columns = places | {f"f{name}": np.sin(q) for name, q in places.items()}
    columns["energy"] = np.cos([*places.values()]).sum(0)

    def residuals(d: Lookup, _: Any) -> list[Any]:
        return [d("E") - d("energy"), *(d("E", name) + d(f"f{name}") for name in names)]

    part = Part(["E - energy", *(f"d(E,{name}) + f{name}" for name in names)], residuals, columns)
    return Problem("Forces", names, ["E"], [64, 64], [part], 0, {})


EQUATIONS = (poisson, inverse, kovasznay, burgers)
