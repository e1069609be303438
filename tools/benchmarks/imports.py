"""Times small policies and pipelines, as their exporters wrote them, beside ONNX Runtime."""

from pathlib import Path
from typing import Any

import flatnet
import numpy as np
from report import Report, times_ahead
from timing import THREADS, Contestant, Timer, check_and_time, fastest, lead, peer
from with_onnxruntime import session_of

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/onnx"
CASES = (
    "legacy_sb3_dqn",
    "legacy_sb3_ppo_box",
    "legacy_sb3_ppo_discrete",
    "legacy_embedding",
    "sklearn_imputer",
)
MANY = 65536
CALLS = 500


def with_onnxruntime(path: Path, parts: list[Any], threads: int) -> Contestant:
    """Evaluates each part in one call, with its columns divided among the model's inputs beforehand."""
    session = session_of(str(path), threads)
    ports = session.get_inputs()
    ends = np.cumsum([port.shape[1] for port in ports])[:-1]
    feeds = [
        {
            port.name: np.ascontiguousarray(own, np.int64 if "int64" in port.type else np.float32)
            for port, own in zip(ports, np.split(part, ends, axis=1), strict=True)
        }
        for part in parts
    ]
    names = [port.name for port in session.get_outputs()]
    return peer(
        lambda: [session.run(names, feed) for feed in feeds],
        lambda results: np.vstack([np.column_stack(outputs) for outputs in results]),
    )


def race(path: Path, own_parts: list[Any], peer_parts: list[list[Any]]) -> dict[str, Any]:
    """Returns both engines' times. ONNX Runtime gets the fastest of the partitions in `peer_parts`."""
    model = flatnet.load(path)
    variants = {
        (len(parts), threads): with_onnxruntime(path, parts, threads)
        for parts in peer_parts
        for threads in {1, THREADS}
    }
    runs = {
        "flatnet": peer(lambda: [model.predict(part) for part in own_parts], np.vstack),
        "ONNX Runtime": fastest(variants),
    }
    return check_and_time(path.parent.name, runs, 1e-4, rounds=7, repeats=5)


def compare(timer: Timer, report: Report) -> None:
    report.begin("Imported policies and pipelines", ("onnxruntime",))
    report.table(
        "From Python",
        f"Microseconds for a call of one row, and for {MANY} rows. ONNX Runtime gets its best count of "
        "threads and size of batch. The models are the tests' fixtures, with layers of 6 to 8 units.",
        ["Model", "One row", "ONNX Runtime", "Lead", "Many rows", "ONNX Runtime", "Lead"],
    )
    for name in CASES:
        path = FIXTURES / name / "model.onnx"
        seen = np.loadtxt(path.with_name("input.csv"), np.float32, delimiter=",")
        rows = np.resize(seen, (MANY, seen.shape[1]))
        singles = np.split(rows[:CALLS], CALLS)
        cells: list[object] = []
        for times, calls in (
            (race(path, singles, [singles]), CALLS),
            (race(path, [rows], [np.split(rows, parts) for parts in (1, 16, 64)]), 1),
        ):
            cells += [f"{1e6 * np.median(each) / calls:.2f}" for each in times.values()]
            cells.append(times_ahead(lead(times, "flatnet", ["ONNX Runtime"])))
        report.row(name, *cells)
