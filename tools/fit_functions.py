"""Prints the coefficients in engine/math/functions-inl.hpp, highest power first. It needs mpmath."""

from collections.abc import Callable
from typing import Any

from mpmath import mp

Function = Callable[[Any], Any]
mp.dps = 50


def fit(
    name: str, wanted: Function, weight: Function, span: tuple[Any, Any], degrees: tuple[int, int]
) -> Any:
    """Prints a ratio of polynomials that approximates `wanted` over `span`, and returns its numerator.

    Lawson's method minimises the largest error, weighted by `weight`. `degrees` are those of the numerator
    and the denominator.
    """
    above, below = degrees
    middle, reach = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
    points = [middle + reach * mp.cospi((k + 0.5) / 100) for k in range(100)]
    values, weights = ([function(x) for x in points] for function in (wanted, weight))
    rows = [
        [x**k for k in range(above, -1, -1)] + [-y * x**k for k in range(below, 0, -1)]
        for x, y in zip(points, values, strict=True)
    ]
    shares, denominator = [mp.one] * len(points), [mp.one]
    for iteration in range(40):
        scales = [
            mp.sqrt(s) * w / mp.polyval(denominator, x)
            for x, w, s in zip(points, weights, shares, strict=True)
        ]
        left = mp.matrix([[scale * each for each in row] for scale, row in zip(scales, rows, strict=True)])
        found = list(mp.qr_solve(left, [scale * y for scale, y in zip(scales, values, strict=True)])[0])
        numerator, denominator = found[: above + 1], [*found[above + 1 :], mp.one]
        errors = [
            abs(w * (mp.polyval(numerator, x) / mp.polyval(denominator, x) - y))
            for x, y, w in zip(points, values, weights, strict=True)
        ]
        if iteration > 3:
            shares = [
                share * error / max(errors) + 1e-12 for share, error in zip(shares, errors, strict=True)
            ]
    print(f"{name}: within {float(max(errors)):.1e}")
    for part in (numerator, denominator) if below else (numerator,):
        print("  " + ", ".join(f"{float(each):.{9 if 'float32' in name else 17}g}" for each in part))
    return numerator


def tail(x: Any) -> Any:
    """Returns the upper tail of the standard normal distribution."""
    return mp.ncdf(-x)


def odd_part(function: Function) -> Function:
    """Returns f(x) / x, as a function of x²."""
    return lambda square: function(mp.sqrt(square)) / mp.sqrt(square)


def past_first_term(function: Function) -> Function:
    """Returns (f(x) - x) / x³, as a function of x²."""
    return lambda square: (odd_part(function)(square) - 1) / square


def main() -> None:
    reach = mp.ln2 / 2
    for kind, exp, atanh, sin in (("float32", 4, 3, 3), ("float64", 10, 9, 7)):
        fit(f"exp, {kind}", lambda x: (mp.expm1(x) - x) / x**2, abs, (-reach, reach), (exp, 0))
        fit(f"atanh, {kind}", past_first_term(mp.atanh), abs, (0, mp.one / 9), (atanh, 0))
        fit(f"sin, {kind}", past_first_term(mp.sin), abs, (0, 2.47), (sin, 0))
    for kind, atan in (("float32", 3), ("float64", 10)):
        fit(f"atan, {kind}", past_first_term(mp.atan), abs, (0, 0.1716), (atan, 0))
    fit("tanh, float32", odd_part(mp.tanh), lambda u: 1 / odd_part(mp.tanh)(u), (0, 81), (4, 4))
    fit("tanh near 0, float64", odd_part(mp.tanh), lambda _: 1, (0, (reach / 2) ** 2), (2, 2))
    fit("erf, float32", odd_part(mp.erf), lambda u: 1 / odd_part(mp.erf)(u), (0, 16), (5, 5))
    fit("erf near 0, float64", odd_part(mp.erf), lambda _: 1, (0, 0.25), (8, 0))
    fit(
        "tail over bell, float64",
        lambda x: tail(x) * mp.exp(x * x / 2),
        lambda x: mp.exp(-x * x / 4),
        (0, 9),
        (7, 8),
    )
    root = fit(
        "Φ^(-1/8), float32",
        lambda x: tail(-x) ** -0.125,
        lambda x: 8 * max(1, -x) * tail(-x) ** 1.125,
        (-6, 0),
        (8, 0),
    )
    fit(
        "GELU's slope over Φ, float32",
        lambda x: (tail(-x) + x * mp.npdf(x)) * mp.polyval(root, x) ** 8,
        lambda x: tail(-x),
        (-6.5, 0),
        (7, 0),
    )


if __name__ == "__main__":
    main()
