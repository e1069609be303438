"""Compares `flatnet train --target` with scikit-learn's MLP on held-out rows of small tables."""

import csv
import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from report import Report
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import Timer

SPLITS = 10
# scikit-learn's default of 200 epochs often stops too early, so it also gets 2000. Its better score counts.
PEER_EPOCHS = (200, 2000)


class Table(NamedTuple):
    load: Callable[[], tuple[Any, Any]]
    classes: bool


TABLES = {
    "iris": Table(lambda: datasets.load_iris(return_X_y=True), True),
    "wine": Table(lambda: datasets.load_wine(return_X_y=True), True),
    "cancer": Table(lambda: datasets.load_breast_cancer(return_X_y=True), True),
    "digits": Table(lambda: datasets.load_digits(return_X_y=True), True),
    "diabetes": Table(lambda: datasets.load_diabetes(return_X_y=True, scaled=False), False),
    # Made-up tables, some noisy and some intricate, so that the defaults do not just suit the five above.
    "moons": Table(lambda: datasets.make_moons(400, noise=0.3, random_state=0), True),
    "clusters": Table(
        lambda: datasets.make_classification(
            1500, 20, n_informative=8, n_classes=4, flip_y=0.1, random_state=0
        ),
        True,
    ),
    "friedman1": Table(lambda: datasets.make_friedman1(600, noise=1, random_state=0), False),
    "friedman3": Table(lambda: datasets.make_friedman3(400, noise=0.02, random_state=0), False),
}


def write_table(path: Path, inputs: Any, targets: Any) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*(f"x{column}" for column in range(inputs.shape[1])), "target"])
        for row, target in zip(inputs.tolist(), targets.tolist(), strict=True):
            writer.writerow([*row, target])


def flatnet_score(timer: Timer, split: Sequence[Any], classes: bool) -> float:
    write_table(timer.folder / "train.csv", split[0], split[2])
    write_table(timer.folder / "test.csv", split[1], split[3])
    timer.run_program("train", "train.csv", "--target", "target", "-o", "model")
    report = json.loads(timer.run_program("score", "model", "test.csv", "--json"))
    return float(report["accuracy" if classes else "r2"])


def peer_score(split: Sequence[Any], classes: bool, epochs: int, seed: int) -> float:
    network = (MLPClassifier if classes else MLPRegressor)(max_iter=epochs, random_state=seed)
    model = make_pipeline(StandardScaler(), network)
    if not classes:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    return float(model.fit(split[0], split[2]).score(split[1], split[3]))


def splits_of(table: Table) -> list[Any]:
    inputs, targets = table.load()
    strata = targets if table.classes else None
    return [
        train_test_split(inputs, targets, test_size=0.25, random_state=seed, stratify=strata)
        for seed in range(SPLITS)
    ]


def peer_points(table: Table) -> float:
    splits = list(enumerate(splits_of(table)))
    return max(
        100 * mean(peer_score(split, table.classes, epochs, seed) for seed, split in splits)
        for epochs in PEER_EPOCHS
    )


def compare(timer: Timer, report: Report) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    report.begin("Small tables", ("scikit-learn",))
    report.table(
        "`flatnet train --target` beside a scaler and an MLP",
        f"Accuracy or R² on held-out rows, in points, as the mean of {SPLITS} shared splits.",
        ["Table", "flatnet", "scikit-learn", "Difference"],
    )
    for name, table in TABLES.items():
        own = 100 * mean(flatnet_score(timer, split, table.classes) for split in splits_of(table))
        rival = peer_points(table)
        report.row(name, f"{own:.1f}", f"{rival:.1f}", f"{own - rival:+.1f}")
