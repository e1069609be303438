"""The scikit-learn estimators."""

import flatnet
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from flatnet.sklearn import FlatnetClassifier, FlatnetRegressor
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks


def checks_that_cannot_hold(estimator):
    reason = "a repeated row falls into other mini-batches than a row of that weight"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [FlatnetClassifier(), FlatnetRegressor()], expected_failed_checks=checks_that_cannot_hold
)
def test_the_estimator_checks_pass(estimator, check):
    # These fit once for each of SciPy's formats, and look only at shapes.
    is_about_formats = check.func.__name__.startswith("check_estimator_sparse")
    check(clone(estimator).set_params(epochs=1) if is_about_formats else estimator)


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


def test_what_happens_to_a_column_is_a_warning():
    frame = pd.DataFrame({"area": np.random.default_rng(1).normal(size=40), "note": np.nan})
    with pytest.warns(flatnet.TableWarning, match="'note' is left out"):
        FlatnetRegressor(epochs=20).fit(frame, frame.area)


@pytest.mark.parametrize("width", [4, 3000])
def test_weights_give_the_weighted_means_and_wide_rows_stay_sparse(width, monkeypatch):
    shop, second = np.arange(400) % 4, np.arange(400) >= 200
    rows = scipy.sparse.csr_array((np.ones(400), (np.arange(400), shop)), (400, width))
    if width > 256:
        monkeypatch.setattr(scipy.sparse.csr_array, "toarray", None)
    weights = np.where(second, 1, 3)
    takings = np.stack([shop + 4.0 * second, -shop], axis=1)
    options = {"hidden_layers": "8:tanh", "epochs": 60, "rate": 0.02}
    regressor = FlatnetRegressor(**options).fit(rows, takings, sample_weight=weights)
    np.testing.assert_allclose(regressor.predict(rows[:4]), [[1, 0], [2, -1], [3, -2], [4, -3]], atol=0.1)
    classifier = FlatnetClassifier(**options, class_weight={True: 9}).fit(rows, second, sample_weight=weights)
    np.testing.assert_allclose(classifier.predict_proba(rows[:4]), [[0.25, 0.75]] * 4, atol=0.03)
    balanced = classifier.set_params(class_weight="balanced").fit(rows, second, sample_weight=weights)
    np.testing.assert_allclose(balanced.predict_proba(rows[:4]), 0.5, atol=0.03)


def test_a_row_of_weight_zero_is_absent_and_probabilities_sum_to_one():
    rows, labels = load_iris(return_X_y=True)
    kept = labels != 1
    weighted = FlatnetClassifier(epochs=5).fit(rows, labels, sample_weight=kept).predict_proba(rows)
    without = FlatnetClassifier(epochs=5).fit(rows[kept], labels[kept]).predict_proba(rows)
    np.testing.assert_array_equal(weighted, np.insert(without, 1, 0, axis=1))
    np.testing.assert_allclose(weighted.sum(axis=1), 1, rtol=1e-15)


def test_a_row_without_an_answer_gets_no_class():
    rows = scipy.sparse.eye_array(300, format="csr")
    classifier = FlatnetClassifier(hidden_layers="4:tanh", epochs=1).fit(rows, np.arange(300) % 2)
    rows.data[7] = np.nan
    with pytest.raises(flatnet.InputError, match="row 7"):
        classifier.predict(rows)
