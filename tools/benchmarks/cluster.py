"""Compares training on two one-core MPI ranks on one machine with training on one core."""

import json
import os
import subprocess
from statistics import median

from report import Report
from timing import Timer

BENCH = "bench --input-shape 64 --layers 128:relu,128:relu,128:relu,128:relu,16 --train --rows 16384"
MPIRUN = (
    "mpirun --allow-run-as-root -n 2 --bind-to core "
    "--mca btl self,vader --mca pml ob1 --mca oob_tcp_if_include lo"
)


def rows_a_second(timer: Timer, launcher: str, batch: int) -> tuple[float, float]:
    """Returns the median and the best speed that one `flatnet bench` command reports."""
    arguments = f"{BENCH} --batch {batch} --device host --json"
    command = [*launcher.split(), str(timer.program), *arguments.split()]
    fields = json.loads(subprocess.check_output(command, env=dict(os.environ, OMP_NUM_THREADS="1")))
    return fields["rows_per_second"], fields["best_rows_per_second"]


def compare(timer: Timer, report: Report) -> None:
    report.begin("Ranks")
    report.table(
        "Training 64-128-128-128-128-16",
        "Rows a second, and two ranks' speed over twice one's, as medians of alternating commands.",
        ["Batch", "Commands", "One core", "Two one-core ranks", "Efficiency", "Of the best runs"],
    )
    for batch, rounds in ((4096, 7), (256, 3)):
        pairs = [[rows_a_second(timer, launcher, batch) for launcher in ("", MPIRUN)] for _ in range(rounds)]
        speeds = (median(pair[side][0] for pair in pairs) for side in (0, 1))
        efficiency = median(two[0] / one[0] / 2 for one, two in pairs)
        best = max(two[1] for _, two in pairs) / max(one[1] for one, _ in pairs) / 2
        report.row(batch, rounds, *(f"{speed:,.0f}" for speed in speeds), f"{efficiency:.0%}", f"{best:.0%}")
