"""Tensor operations on a 4096 x 4096 float32 matrix, beside NumPy and PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from report import Report, times_ahead
from timing import Timer, alternate, check_agreement, lead, peer

SIDE = 4096
GEMM_SIDE = 1024
ENGINES = ("host", "opencl", "numpy", "torch")
Peers = dict[str, Callable[[], Any]]

ARITHMETIC = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "minimum": "minimum",
    "maximum": "maximum",
}
TRUTHS = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
    "logical_and": "logical_and",
    "logical_or": "logical_or",
}
REDUCTIONS = {
    "sum": ("sum", "sum"),
    "product": ("prod", "prod"),
    "min": ("min", "amin"),
    "max": ("max", "amax"),
    "mean": ("mean", "mean"),
    "variance": ("var", "var"),
    "standard_deviation": ("std", "std"),
    "argmin": ("argmin", "argmin"),
    "argmax": ("argmax", "argmax"),
}


def elementwise(a: Any, b: Any, out: Any) -> Iterator[tuple[str, Peers]]:
    row, column = b[:1].copy(), b[:, :1].copy()
    flags = out > 0
    forms = {
        "matrix": (a, b),
        "row": (a, row),
        "column": (a, column),
        "scalar": (a, np.array(1.01, np.float32)),
        "outer": (column, row),
    }
    for name, torch_name in (ARITHMETIC | TRUTHS).items():
        for form, operands in forms.items():
            tensors = [torch.from_numpy(each) for each in operands]
            peers: Peers = {}
            for suffix, result in ({"": out, " to bool": flags} if name in TRUTHS else {"": out}).items():
                peers["numpy" + suffix] = partial(getattr(np, name), *operands, out=result)
                peers["torch" + suffix] = partial(
                    getattr(torch, torch_name), *tensors, out=torch.from_numpy(result)
                )
            yield f"{name}/{form}", peers


def composite(a: Any, b: Any, c: Any, out: Any) -> Iterator[tuple[str, Peers]]:
    """Yields the work that is one call in flatnet and several in the peers."""

    def mapped(library: Any, a: Any, b: Any, c: Any, out: Any) -> Any:
        library.subtract(a, b, out=out)
        library.multiply(out, c, out=out)
        return library.add(out, a, out=out)

    def compared(library: Any, a: Any, b: Any, spare: Any, out: Any) -> Any:
        library.subtract(a, b, out=out)
        library.abs(out, out=spare)
        library.greater(spare, 0.01, out=spare)
        library.sign(out, out=out)
        return library.multiply(out, spare, out=out)

    for name, function, arrays in (
        ("map/two_matrices", mapped, (a, b, b, out)),
        ("map/three_matrices", mapped, (a, b, c, out)),
        ("compare_and_set", compared, (a, b, out.copy(), out)),
    ):
        tensors = [torch.from_numpy(each) for each in arrays]
        yield name, {"numpy": partial(function, np, *arrays), "torch": partial(function, torch, *tensors)}


def reductions(a: Any) -> Iterator[tuple[str, Peers]]:
    for name, (numpy_name, torch_name) in REDUCTIONS.items():
        for per, axis in (("all", None), ("row", 1), ("column", 0)):
            sample = {"ddof": 1} if numpy_name in ("var", "std") else {}
            by_numpy = partial(getattr(np, numpy_name), a, axis=axis, keepdims=True, **sample)
            out = by_numpy()
            tensor = torch.from_numpy(a.reshape(1, -1) if axis is None else a)
            options = {"dim": 1 if axis is None else axis, "keepdim": True, "out": torch.from_numpy(out)}
            by_torch = partial(getattr(torch, torch_name), tensor, **options)
            yield f"{name}/{per}", {"numpy": partial(by_numpy, out=out), "torch": by_torch}


def compare_gemm(timer: Timer, report: Report, a: Any, b: Any) -> None:
    x, y, out = (each[:GEMM_SIDE, :GEMM_SIDE].copy() for each in (a, b, a))
    runs = timer.cases(("host", "opencl"), "gemm")
    runs["numpy"] = peer(partial(np.matmul, x, y, out=out))
    runs["torch"] = peer(partial(torch.mm, *map(torch.from_numpy, (x, y)), out=torch.from_numpy(out)))
    check_agreement("gemm", runs, 1e-5)
    times = alternate(runs | {"peak": timer.case("host", "peak")}, rounds=9, repeats=10)
    peak = 1 / times.pop("peak").min()
    report.table(
        "Matrix product, 1024³",
        "The best times, beside the best peak.",
        ["Engine", "GFLOP/s", "Share of the peak"],
    )
    for name, seconds in times.items():
        rate = 2 * GEMM_SIDE**3 / seconds.min()
        report.row(name, f"{rate / 1e9:.0f}", f"{rate / peak:.0%}")


def compare_one(timer: Timer, report: Report, name: str, peers: Peers) -> None:
    runs = timer.cases(("host", "opencl"), name)
    runs |= {library: peer(function) for library, function in peers.items()}
    # In float32, a product of 16 million factors is right to a few digits at best.
    check_agreement(name, runs, 0.1 if name == "product/all" else 1e-3)
    reduces = name.split("/")[0] in REDUCTIONS
    rounds = 9 if reduces or name.startswith("map") else 3
    times = alternate(runs | ({"read": timer.case("host", "read")} if reduces else {}), rounds, 3)
    if reduces:
        last = ", ".join(f"{lead(times, each, ['read']):.0%}" for each in ("host", "opencl"))
    else:
        to_bool = [each for each in peers if each.endswith("to bool")]
        last = times_ahead(lead(times, "host", to_bool)) if to_bool else ""
    milliseconds = (np.median(times[each]) * 1e3 for each in ENGINES)
    report.row(name, *milliseconds, times_ahead(lead(times, "host", ["numpy", "torch"])), last)


def compare(timer: Timer, report: Report) -> None:
    # The values are near 1, so that even the product of all of `a` avoids the slow subnormal numbers.
    random = np.random.default_rng(1)
    a, b, c = (
        np.exp(random.normal(0, scale, (SIDE, SIDE))).astype(np.float32) for scale in (0.002, 0.1, 0.1)
    )
    timer.provide(a=a, b=b, c=c)
    out = a.copy()

    report.begin("Tensor operations", ("numpy", "torch"))
    columns = ["Case", "Host", "OpenCL", "NumPy", "PyTorch", "Host's lead"]
    report.table("Reductions of 4096 × 4096", "Milliseconds.", [*columns, "Shares of the read bandwidth"])
    for name, peers in reductions(a):
        compare_one(timer, report, name, peers)
    report.table(
        "Element-wise operators on 4096 × 4096",
        "Milliseconds to write float32 into a matrix that exists. Booleans take a quarter of the bytes.",
        [*columns, "Lead if the peers write booleans"],
    )
    for name, peers in (*elementwise(a, b, out), *composite(a, b, c, out)):
        compare_one(timer, report, name, peers)
    compare_gemm(timer, report, a, b)
