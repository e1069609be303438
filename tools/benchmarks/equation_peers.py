"""JAX and PyTorch on losses that contain derivatives.

Throughout, `numbers` is one vector of all that is learnt: the network's weights, and then the unknowns.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from problems import Columns, Part, Problem
from scipy.optimize import line_search
from timing import Contestant, fastest_setting, peer

Layers = list[tuple[Any, Any]]
# A method of differentiating. Given the layers and the rows, it returns a function from a tuple of input
# indices to all the outputs' derivatives by those inputs. The empty tuple gives the outputs themselves.
Method = Callable[[Layers, Any], Callable[[tuple[int, ...]], Any]]
# Takes the numbers, and returns the loss and its gradient.
Gradient = Callable[[Any], Any]


def layers_of(problem: Problem, numbers: Any) -> Layers:
    layers, at = [], 0
    for rows, columns in itertools.pairwise([len(problem.inputs), *problem.hidden, len(problem.outputs)]):
        end = at + rows * columns
        layers.append((numbers[at:end].reshape(rows, columns), numbers[end : end + columns]))
        at = end + columns
    return layers


def outputs(module: Any, layers: Layers, x: Any) -> Any:
    """Evaluates the network. `module` is jax.numpy or torch."""
    for matrix, bias in layers[:-1]:
        x = module.tanh(x @ matrix + bias)
    return x @ layers[-1][0] + layers[-1][1]


def nested_jvp(layers: Layers, x: Any) -> Any:
    """The Method that nests one `jax.jvp` for each order of derivative."""

    def along(function: Any, column: int, x: Any) -> Any:
        return jax.jvp(function, (x,), (jnp.zeros_like(x).at[:, column].set(1),))[1]

    def derivative(by: tuple[int, ...]) -> Any:
        function: Any = partial(outputs, jnp, layers)
        for column in by:
            function = partial(along, function, column)
        return function(x)

    return derivative


def by_hand(layers: Layers, x: Any) -> Any:
    """The Method that carries first and second derivatives through tanh layers by explicit formulas."""

    @cache
    def before(layer: int, by: tuple[int, ...]) -> Any:
        matrix, bias = layers[layer]
        if layer == 0 and by:
            return matrix[by[0]] * (len(by) == 1)
        return (after(layer - 1, by) if layer else x) @ matrix + (0 if by else bias)

    @cache
    def after(layer: int, by: tuple[int, ...]) -> Any:
        if not by:
            return jnp.tanh(before(layer, ()))
        y = after(layer, ())
        bend = 2 * y * before(layer, by[:1]) * before(layer, by[1:]) if len(by) == 2 else 0
        return (1 - y * y) * (before(layer, by) - bend)

    return partial(before, len(layers) - 1)


def in_reverse(layers: Layers, x: Any) -> Any:
    """The Method that uses reverse mode. It serves only first derivatives of a network with one output."""
    y, pull_back = jax.vjp(partial(outputs, jnp, layers), x)
    (slopes,) = pull_back(jnp.ones_like(y))
    return lambda by: slopes[:, by[0], None] if by else y


def part_loss(problem: Problem, part: Part, module: Any, derivative: Any, named: Columns) -> Any:
    """Returns the sum of a part's mean squared residuals. `named` holds the columns and the unknowns."""

    def d(name: str, *by: str) -> Any:
        if name not in problem.outputs:
            return named[name]
        return derivative(problem.outputs.index(name), tuple(map(problem.inputs.index, by)))

    return sum((residual**2).mean() for residual in part.residuals(d, module))


def unknowns_of(problem: Problem, numbers: Any) -> Columns:
    return {name: numbers[place - len(problem.unknowns)] for place, name in enumerate(problem.unknowns)}


def jax_loss(problem: Problem, part: Part, method: Method, numbers: Any, points: Columns) -> Any:
    rows = jnp.stack([points[name] for name in problem.inputs], 1)
    derivative = cache(method(layers_of(problem, numbers), rows))
    named = points | unknowns_of(problem, numbers)
    return part_loss(problem, part, jnp, lambda output, by: derivative(by)[:, output], named)


def jax_gradient(problem: Problem, method: Method, dtype: str, pieces: int) -> Gradient:
    """Returns the jitted gradient. The first part's points are cut into `pieces`, to fit the caches."""
    first, *others = (
        {name: jnp.asarray(column, dtype) for name, column in part.points.items()} for part in problem.parts
    )
    first = {name: column.reshape(pieces, -1) for name, column in first.items()}
    each = [jax.value_and_grad(partial(jax_loss, problem, part, method)) for part in problem.parts]

    def whole(numbers: Any, first: Columns, others: list[Columns]) -> Any:
        cut = jax.tree.map(lambda values: values.mean(0), jax.lax.map(partial(each[0], numbers), first))
        rest = (function(numbers, points) for function, points in zip(each[1:], others, strict=True))
        return jax.tree.map(lambda *values: sum(values), cut, *rest)

    compiled = jax.jit(whole)
    return lambda numbers: jax.block_until_ready(compiled(numbers, first, others))


def best_jax_gradient(problem: Problem, method: Method, numbers: Any) -> tuple[Gradient, Contestant]:
    """Returns `jax_gradient` with its fastest number of pieces, and a contestant that calls it."""
    start = jnp.asarray(numbers)
    functions = {pieces: jax_gradient(problem, method, numbers.dtype, pieces) for pieces in (1, 4, 20)}
    runs = {pieces: peer(partial(functions[pieces], start), lambda found: found[1]) for pieces in functions}
    best = fastest_setting(runs)
    return functions[best], runs[best]


def torch_gradient(problem: Problem, start: Any) -> Contestant:
    numbers = torch.tensor(start, requires_grad=True)
    columns = [
        {name: torch.tensor(column, dtype=numbers.dtype) for name, column in part.points.items()}
        for part in problem.parts
    ]

    def loss(part: Part, points: Columns) -> Any:
        x = torch.stack([points[name] for name in problem.inputs], 1).requires_grad_()
        y = outputs(torch, layers_of(problem, numbers), x)

        @cache
        def slopes(output: int, by: tuple[int, ...]) -> Any:
            return torch.autograd.grad(derivative(output, by).sum(), x, create_graph=True)[0]

        def derivative(output: int, by: tuple[int, ...]) -> Any:
            return slopes(output, by[:-1])[:, by[-1]] if by else y[:, output]

        return part_loss(problem, part, torch, derivative, points | unknowns_of(problem, numbers))

    return peer(lambda: torch.autograd.grad(sum(map(loss, problem.parts, columns)), numbers)[0])


@partial(jax.jit, donate_argnums=0)
def self_scaled_broyden(inverse: Any, s: Any, y: Any, gradient: Any, length: Any) -> tuple[Any, Any]:
    """Returns the updated inverse Hessian and the next direction."""
    hy = inverse @ y
    yhy, sy = y @ hy, s @ y
    h, b = yhy / sy, -length * (s @ (gradient - y)) / sy
    a = jnp.maximum(abs(b * h - 1), 1e-30)
    r = jnp.minimum(1, h * (1 - jnp.sqrt(a / (1 + a))))
    theta = jnp.clip((1 - b) / b, (r - 1) / a, 1 / r)
    sigma = 1 + a * theta
    p, m = jnp.abs(sigma) ** (1 / (1 - len(s))), jnp.minimum(1, 1 / b)
    tau = jnp.where(theta <= 0, jnp.minimum(m * p, sigma), m * jnp.minimum(p, 1 / theta))
    v = s / sy - hy / yhy
    inverse = (
        inverse - jnp.outer(hy / yhy, hy) + jnp.outer((1 - theta) / sigma * yhy * v, v)
    ) / tau + jnp.outer(s / sy, s)
    return inverse, -inverse @ gradient


def jax_bfgs(function: Gradient, numbers: Any) -> Iterator[Any]:
    """Minimises a loss. Yields the numbers once everything is compiled, and then after each step."""

    @cache
    def at(point: bytes) -> tuple[float, Any]:
        loss, gradient = function(np.frombuffer(point))
        return float(loss), np.asarray(gradient)

    loss_at, gradient_at = (lambda x: at(x.tobytes())[0]), (lambda x: at(x.tobytes())[1])
    loss, gradient = at(numbers.tobytes())
    jax.block_until_ready(self_scaled_broyden(jnp.eye(len(numbers)), numbers, numbers, gradient, 1.0))
    inverse = None
    while True:
        yield numbers
        if inverse is None:
            direction = -gradient * min(1 / np.linalg.norm(gradient), 2 * loss / (gradient @ gradient))
        length = line_search(loss_at, gradient_at, numbers, direction, gradient, loss, maxiter=40)[0]
        if length is None:
            # As in flatnet, a failed line search resets the inverse Hessian.
            inverse = None
            continue
        s, old = length * direction, gradient
        numbers = numbers + s
        loss, gradient = at(numbers.tobytes())
        y = gradient - old
        if inverse is None:
            scale = s @ y / (y @ y)
            inverse, length = scale * jnp.eye(len(s)), np.linalg.norm(s) / np.linalg.norm(old) / scale
        inverse, found = self_scaled_broyden(inverse, s, y, gradient, float(length))
        direction = np.asarray(found)


def jax_adam_epoch(problem: Problem, numbers: Any, batch: int) -> Contestant:
    """One epoch of Adam, as one jitted scan over the batches. Its result is their mean loss."""
    (part,) = problem.parts
    batches = {
        name: jnp.asarray(column, numbers.dtype).reshape(-1, batch) for name, column in part.points.items()
    }

    def step(state: Any, points: Columns) -> Any:
        weights, mean, square, count = state
        loss, gradient = jax.value_and_grad(partial(jax_loss, problem, part, in_reverse))(weights, points)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        change = 1e-3 * mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
        return (weights - change, mean, square, count + 1), loss

    scan = jax.jit(partial(jax.lax.scan, step))
    zeros = jnp.zeros_like(numbers)
    start = jnp.asarray(numbers), zeros, zeros.copy(), jnp.ones((), numbers.dtype)
    return peer(lambda: jax.block_until_ready(scan(start, batches))[1], np.mean)
