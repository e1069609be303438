"""Equations through `flatnet.solve`."""

import os
import signal

import flatnet
import numpy as np
import pytest
from flatnet import Term

X = np.linspace(0, 0.02, 30)
WALL = [
    Term("45*d(T,x,x) + q", {"x": X}),
    Term("T - 293", {"x": [0, 0.02]}),
    Term("T - seen", {"x": [0.01], "seen": [293 + 5e7 * 0.02**2 / 360]}),
]
SMALL = {"inputs": ["x"], "outputs": ["T"], "layers": "8:tanh,1"}


def press_ctrl_c(progress):
    if progress.epoch == 5:
        # A shell starts a background job with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.kill(os.getpid(), signal.SIGINT)


def test_solve_finds_a_solution_and_its_unknown_in_physical_units():
    wall = flatnet.solve(WALL, unknowns={"q": 1e7}, epochs=300, **SMALL)
    assert wall.unknowns["q"] == pytest.approx(5e7, rel=1e-4)
    assert wall.evaluate("T", {"x": X}) == pytest.approx(293 + 5e7 / 90 * X * (0.02 - X), abs=1e-2)
    assert wall.progress.stop in ("epochs", "converged")


def test_solve_warns_of_a_large_loss_and_goes_on_from_a_model():
    with pytest.warns(flatnet.ConvergenceWarning, match="still large"):
        first = flatnet.solve(WALL, unknowns={"q": 1e7}, epochs=0, **SMALL)
    assert flatnet.solve(WALL, from_model=first, epochs=300).unknowns["q"] == pytest.approx(5e7, rel=1e-4)
    assert first.with_unknowns({"q": 2}).unknowns == {"q": 2}


def test_ctrl_c_hands_over_what_was_learnt():
    with pytest.raises(KeyboardInterrupt) as stopped:
        flatnet.solve(WALL, unknowns={"q": 1e7}, on_epoch=press_ctrl_c, **SMALL)
    assert stopped.value.model.unknowns["q"] != 1e7

    table = {"x": X, "y": 3 * X}
    settings = {"layers": "4:tanh,1", "validation": 0, "rate_decay": "constant", "quiet": True}
    with pytest.raises(KeyboardInterrupt) as stopped:
        flatnet.train(table, "y", epochs=1000, on_epoch=press_ctrl_c, **settings)
    assert np.array_equal(
        stopped.value.model.weights, flatnet.train(table, "y", epochs=5, **settings).weights
    )
