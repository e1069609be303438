import flatnet
import numpy as np
import pandas as pd
import pytest
from flatnet.sklearn import FlatnetClassifier, FlatnetRegressor
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks


@parametrize_with_checks([FlatnetClassifier(), FlatnetRegressor()])
def test_the_estimator_checks_pass(estimator, check):
    check(estimator)


def test_a_frame_gives_the_model_of_train():
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"town": random.choice(["York", "Ely"], 120), "area": random.normal(size=120)})
    frame.loc[::9, "area"] = np.nan
    price = 3 * frame.area.fillna(0) + (frame.town == "Ely")
    regressor = FlatnetRegressor().fit(frame, price)
    model = flatnet.train(frame.assign(price=price), "price", quiet=True)
    np.testing.assert_array_equal(regressor.predict(frame), model.predict(frame)[:, 0])
    assert regressor.score(frame, price) > 0.95


def test_many_classes_keep_their_order():
    labels = np.repeat(np.arange(12) * 7 - 20, 20)
    rows = np.repeat(np.eye(12), 20, axis=0)
    np.testing.assert_array_equal(FlatnetClassifier().fit(rows, labels).predict(rows), labels)


def test_a_search_runs_in_other_processes():
    grid = {"hidden_layers": ["8:tanh", "16:relu"]}
    search = GridSearchCV(FlatnetClassifier(epochs=100), grid, cv=3, n_jobs=2).fit(
        *load_iris(return_X_y=True)
    )
    assert search.best_score_ > 0.9


def test_a_row_does_not_depend_on_a_gap_in_another():
    rows = np.random.default_rng(3).normal(size=(60, 3))
    rows[:, 2] = 7
    regressor = FlatnetRegressor().fit(rows, rows[:, 0])
    rows[:, 2] = -50
    whole = regressor.predict(rows)
    rows[0, 1] = np.nan
    with pytest.warns(flatnet.TableWarning):
        gappy = regressor.predict(rows)
    assert np.isfinite(gappy[0])
    np.testing.assert_array_equal(gappy[1:], whole[1:])
