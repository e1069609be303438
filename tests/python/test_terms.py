"""Training on terms, and evaluating formulas."""

import pickle
import warnings

import flatnet
import numpy as np
import pandas as pd
import pytest
from flatnet import Term, Trainer, TrainOptions
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def model():
    built = flatnet.Builder(2).dense(5, "tanh").dense(1).build(dtype="float64")
    return built.with_labels(flatnet.Labels(inputs=["x", "t"], targets=["u"]))


@pytest.fixture
def points():
    return pd.DataFrame({"t": np.linspace(0, 1, 9), "name": "text", "x": np.linspace(1, -1, 9) ** 3})


def second_by_hand(model, points):
    (first, bias), (last, _) = model.layer_weights(1), model.layer_weights(2)
    hidden = np.tanh(points[["x", "t"]].to_numpy() @ first + bias)
    return (-2 * hidden * (1 - hidden**2) * first[0] ** 2) @ last[:, 0]


def test_evaluate_gives_a_value_or_a_column_for_each_formula(model, points):
    expected = second_by_hand(model, points)
    assert_allclose(model.evaluate("d(u,x,x)", points), expected, atol=1e-14)
    both = model.evaluate(["d(u,x,x)", "t"], points[["x", "t"]].to_numpy())
    assert_allclose(both, np.c_[expected, points["t"]], atol=1e-14)
    assert_array_equal(model.evaluate("t + k", {"x": [1, 2], "t": 3, "k": 4}), [7, 7])


def test_the_gradient_is_by_the_weights_and_then_the_unknowns(model, points):
    def loss(numbers):
        return 3 * np.mean((second_by_hand(model.with_weights(numbers[:-1]), points) - numbers[-1]) ** 2)

    numbers = np.append(model.weights, 0.5)
    found, gradient = Trainer(model, TrainOptions(unknowns={"C": 0.5})).gradient(
        [Term("d(u,x,x) - C", points, 3)]
    )
    assert found == pytest.approx(loss(numbers), rel=1e-13)
    steps = 1e-6 * np.eye(len(numbers))
    assert_allclose(
        gradient, [(loss(numbers + step) - loss(numbers - step)) / 2e-6 for step in steps], atol=1e-8
    )


@pytest.mark.parametrize("optimizer", [flatnet.LBFGS(), flatnet.BFGS(), flatnet.LevenbergMarquardt()])
def test_python_and_the_program_solve_alike(optimizer, model, points, program, tmp_path):
    trainer = Trainer(model, TrainOptions(optimizer=optimizer, unknowns={"C": 2}))
    last = trainer.fit([Term(["d(u,t) - C", "u - x"], points, weight=2)], epochs=6)
    assert last.term_losses == trainer.history[-1].term_losses == (pytest.approx(last.loss / 2),)
    assert pickle.loads(pickle.dumps(last)).term_losses == last.term_losses
    model.save(tmp_path / "start.flatnet")
    points.to_csv(tmp_path / "points.csv", index=False)
    options = [
        "--unknown",
        "C=2",
        "--optimizer",
        optimizer._name,
        "--epochs",
        6,
        "-o",
        tmp_path / "end.flatnet",
    ]
    program(
        "solve",
        "--from",
        tmp_path / "start.flatnet",
        "--term",
        tmp_path / "points.csv",
        "d(u,t) - C;u - x",
        2,
        *options,
    )
    solved = flatnet.load(tmp_path / "end.flatnet")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", flatnet.ConvergenceWarning)
        term = flatnet.Term(["d(u,t) - C", "u - x"], points, 2)
        settings = {"unknowns": {"C": 2}, "optimizer": optimizer._name, "epochs": 6}
        alike = flatnet.solve(term, from_model=model, **settings)
    assert_array_equal(solved.weights, alike.weights)
    assert solved.unknowns == alike.unknowns != {"C": 2}


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ([Term("u - name", {"x": [1], "t": [1], "name": ["a"]})], "'name'"),
        ([Term("u", {"x": [1, 2], "t": [1]})], "shape"),
        ([Term("u", {"x": [1, 2]})], "'t'"),
        ([Term("u - 1", {"x": [1], "t": [1], "u": [1]})], "'u'"),
        ([Term(3, {"x": [1], "t": [1]})], "text"),
        (np.zeros((3, 2)), "Term"),
    ],
)
def test_bad_terms_are_refused(model, terms, cause):
    with pytest.raises(flatnet.Error, match=cause):
        Trainer(model).fit(terms)


def test_forward_backward_and_step_take_the_step_of_fit(x, y):
    model = flatnet.Builder(5).dense(4, "tanh").dense(3).build(dtype="float64")
    options = TrainOptions(optimizer=flatnet.SGD(0.1), batch=None)
    by_hand, fitted = Trainer(model, options), Trainer(model, options)
    slopes = 2 * (by_hand.forward(x) - y) / y.size
    assert_allclose(
        by_hand.backward(x, slopes, input_gradient=True), model.vjp(x, slopes).derivatives, atol=1e-15
    )
    by_hand.step()
    assert_allclose(by_hand.model.weights, model.weights - 0.1 * fitted.gradient(x, y).gradient, atol=1e-15)
    fitted.fit(x, y, epochs=1)
    assert_allclose(by_hand.model.weights, fitted.model.weights, atol=1e-15)


def test_a_new_head_trains_on_frozen_layers(model, x, y):
    matrix = np.arange(10).reshape(2, 5) / 10
    below = model.with_layer_weights(1, matrix, np.ones(5))
    start = below.up_to(1).dense(3).start("zeros").build().with_frozen([1])
    assert start.dtype == np.float64
    assert start.frozen == [1]
    trainer = Trainer(start, TrainOptions(optimizer=flatnet.LevenbergMarquardt()))
    assert trainer.fit(x[:, :2], y, epochs=200).converged
    assert_array_equal(trainer.model.layer_weights(1)[0], matrix)
    features = np.c_[np.tanh(x[:, :2] @ matrix + 1), np.ones(len(x))]
    assert_allclose(trainer.model.predict(x[:, :2]), features @ np.linalg.lstsq(features, y)[0], atol=1e-5)


def test_the_manual_solves_burgers(run_manual):
    solution = run_manual("equations.md")["solution"]
    # By the Cole-Hopf integral.
    assert solution.evaluate("u", {"x": 0.5, "t": 0.25})[0] == pytest.approx(-0.80319842, abs=1e-4)
