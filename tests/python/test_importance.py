"""Permutation importance."""

import flatnet
import numpy as np
import pandas as pd
import pytest


def test_importance_is_the_fall_in_r2_over_all_pairs_of_rows():
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"area": random.normal(size=30), "town": random.choice(["York", "Ely", "Bath"], 30)})
    price = (frame.area + 5 * (frame.town == "Ely")).to_numpy()
    model = flatnet.train(
        frame.assign(price=price), layers="8:tanh,1", epochs=200, precision="f64", quiet=True
    )
    row, donor = np.nonzero(1 - np.eye(30))

    def unexplained(rows):
        return np.mean((model.predict(rows)[:, 0] - price[row]) ** 2) / price.var()

    found = model.importance(frame, price)
    assert [own.name for own in found] == ["town", "area"]
    for own in found:
        permuted = frame.iloc[row].assign(**{own.name: frame[own.name].to_numpy()[donor]})
        assert own.r2_fall == pytest.approx(unexplained(permuted) - unexplained(frame.iloc[row]), rel=1e-9)
