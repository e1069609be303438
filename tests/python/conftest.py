import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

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
