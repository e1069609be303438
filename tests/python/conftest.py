"""The fixtures that the Python tests share."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture
def x():
    return np.random.default_rng(2).normal(size=(37, 5)).astype(np.float32)


@pytest.fixture
def y():
    return np.random.default_rng(3).normal(size=(37, 3)).astype(np.float32)


@pytest.fixture(scope="session")
def program():
    def run(*arguments):
        command = [os.environ["FLATNET_PROGRAM"], *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run


@pytest.fixture
def script():
    """Runs Python in a new process and returns its lines. A hang, also of a child, fails the test."""

    def run(source):
        command = [sys.executable, "-c", "import os, sys, numpy as np, flatnet\n" + textwrap.dedent(source)]
        environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment, start_new_session=True
        ) as process:
            try:
                output, _ = process.communicate(timeout=60)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        assert process.returncode == 0, output
        return output.splitlines()

    return run


@pytest.fixture
def run_manual(tmp_path, monkeypatch):
    """Runs a page's Python snippets in turn, and returns their variables."""

    def run(page, **variables):
        monkeypatch.chdir(tmp_path)
        text = (Path(os.environ["FLATNET_DOCS"]) / page).read_text()
        for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(snippet, variables)
        return variables

    return run


@pytest.fixture(scope="session")
def table(program, tmp_path_factory):
    """A data frame with text and numbers, the program's model of it, and the program's predictions."""
    import pandas as pd

    folder = tmp_path_factory.mktemp("table")
    random = np.random.default_rng(4)
    frame = pd.DataFrame(
        {
            "size.m2": random.normal(size=60),
            "colour": random.choice(["red", "green", "blue"], 60),
            "zone": random.choice([1010, 2020], 60),
            "new": random.random(60) > 0.5,
        }
    )
    frame["kind"] = np.where((frame["size.m2"] > 0) ^ (frame["colour"] == "red"), "cat", "dog")
    frame.to_csv(folder / "data.csv", index=False)
    model = folder / "model.flatnet"
    program(
        "train",
        "--strict",
        folder / "data.csv",
        "--categorical",
        "zone",
        "--layers",
        "16:tanh,2:softmax",
        "--epochs",
        100,
        "--rate",
        0.03,
        "-o",
        model,
    )
    program("predict", model, folder / "data.csv", "-o", folder / "expected.csv")
    expected = pd.read_csv(folder / "expected.csv")
    assert set(expected["kind"]) == {"cat", "dog"}
    return frame, model, expected


@pytest.fixture(scope="session")
def raw(program, tmp_path_factory):
    """A frame with gaps, text and dates, the program's model of it, and its predictions for other rows."""
    import pandas as pd

    folder = tmp_path_factory.mktemp("raw")
    random = np.random.default_rng(8)
    rows = 400

    def with_gaps(values):
        return pd.Series(values).mask(random.random(rows) < 0.1)

    start = pd.Timestamp("2023-01-01")
    frame = pd.DataFrame(
        {
            "id": np.arange(rows),
            "name": [f'Shop "{row}", Ltd' for row in range(rows)],
            "area": with_gaps(random.uniform(20, 200, rows)),
            "share": random.random(rows, np.float32),
            "town": with_gaps(random.choice(["York", "Köln", "Ely"], rows)),
            "street": [f"street {number}" for number in random.integers(90, size=rows)],
            "open": random.random(rows) < 0.5,
            "fee": with_gaps([f"${fee:,.2f}" for fee in random.uniform(500, 3000, rows)]),
            "day": with_gaps(start + pd.to_timedelta(random.integers(800, size=rows), "D")),
            "at": (start + pd.to_timedelta(random.integers(10**7, size=rows), "s"))
            .tz_localize("UTC")
            .tz_convert("Asia/Tokyo"),
        }
    )
    frame["price"] = with_gaps(frame["area"].fillna(90) + 40 * (frame["town"] == "York") + 30 * frame["open"])
    known, new = frame[:300], frame[300:].replace({"town": {"Ely": "Leeds"}})
    known.to_csv(folder / "known.csv")
    new.to_csv(folder / "new.csv")
    program("train", folder / "known.csv", "--target", "price", "--device", "host", "-o", folder / "model")
    lines = program("predict", folder / "model", folder / "new.csv", "--raw", "--device", "host").splitlines()
    return SimpleNamespace(
        known=known, new=new, path=folder / "model", expected=np.loadtxt(lines, np.float32, ndmin=2)
    )
