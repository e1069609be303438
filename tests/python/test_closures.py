"""Boxes, means, validation, losses of one's own, positive weights and the inputs' range, from Python."""

import flatnet
import numpy as np
import pytest
from flatnet import Box, Term
from numpy.testing import assert_allclose, assert_array_equal


def curve(seed=1):
    model = flatnet.Builder(1).dense(8, "tanh").dense(1).build(dtype="float64", seed=seed)
    return model.with_labels(flatnet.Labels(inputs=["x"], targets=["u"]))


def test_a_mean_covers_all_the_rows_of_a_long_call():
    x = np.linspace(0, 1, 5_000_001)
    assert_allclose(curve().evaluate("mean(x)", {"x": x})[[0, -1]], 0.5, rtol=1e-12)
    assert_allclose(curve().evaluate("mean(sin(x))", Box(x=(0, np.pi))), 2 / np.pi, rtol=1e-13)


@pytest.mark.parametrize("sides", [{}, {"x": (0, 1, 2)}, {"x": "wide"}])
def test_a_box_needs_numbers_or_pairs(sides):
    with pytest.raises(flatnet.InputError, match="side"):
        Box(sides)


def test_solve_finds_a_likelihoods_maximum():
    seen = np.random.default_rng(1).normal(3, 0.5, 400)
    term = Term("(seen - mu)^2 / (2*exp(2*s)) + s", {"x": 0, "seen": seen}, squared=False)
    model = flatnet.solve(term, inputs="x", outputs="mu,s", layers="4:tanh,2")
    assert_allclose(model.predict([[0]])[0], [seen.mean(), np.log(seen.std())], atol=1e-6)


def test_forces_stop_early_on_validation_terms():
    def noisy(seed):
        random = np.random.default_rng(seed)
        x = random.uniform(-1, 1, 30)
        return [Term("d(u,x) + force", {"x": x, "force": -2 * x + random.normal(0, 0.3, 30)})]

    trainer = flatnet.Trainer(curve(), flatnet.TrainOptions(optimizer=flatnet.BFGS(), patience=10))
    last = trainer.fit(noisy(1), validation=noisy(2), epochs=1000)
    assert last.stop == "patience"
    assert_allclose(
        trainer.model.evaluate("mean((d(u,x) + force)^2)", noisy(2)[0].points)[0],
        min(record.validation_loss for record in trainer.history),
    )


def test_a_population_on_terms_spreads_where_the_terms_say_nothing():
    population = flatnet.Population(curve(seed) for seed in range(4))
    options = flatnet.TrainOptions(optimizer=flatnet.BFGS(), unknowns={"k": 1})
    terms = [Term("d(u,x) + k*u", Box(x=(0, 1))), Term("u - seen", {"x": [0, 1], "seen": [1, 0.5]})]
    population.fit(terms, options, epochs=200)
    assert_allclose([member.unknowns["k"] for member in population], np.log(2), rtol=1e-4)
    mean, spread = population.predict([[0.5], [6.0]])
    assert abs(mean[0, 0] - 0.5**0.5) < 1e-4 and spread[1, 0] > 100 * spread[0, 0]


def test_minimize_follows_a_loss_of_ones_own_and_passes_its_errors_on():
    model = flatnet.Builder(1).dense(1).build(dtype="float64")
    trainer = flatnet.Trainer(model, flatnet.TrainOptions(optimizer=flatnet.LBFGS()))
    x = np.array([[0.0], [1.0], [4.0]])

    def loss():
        errors = trainer.forward(x) - (3 * x + 2)
        trainer.backward(x, np.tanh(errors))
        return np.log(np.cosh(errors)).sum()

    with pytest.raises(ZeroDivisionError):
        trainer.minimize(lambda: loss() + 1 / 0)
    trainer.minimize(loss, epochs=100)
    assert_allclose(trainer.model.weights, [3, 2], atol=1e-6)
    assert_array_equal(trainer.model.outside([[-0.1], [4], [np.nan]]), [True, False, True])


def test_a_convex_network_stays_convex_through_onnx_and_further_training(tmp_path):
    x = np.linspace(-2, 2, 65, dtype=np.float32)[:, None]
    model = (
        flatnet.Builder(1).dense(8, "softplus").dense(8, "softplus").positive().dense(1).positive().build()
    )
    for _ in range(2):
        trainer = flatnet.Trainer(model, flatnet.TrainOptions(optimizer=flatnet.Adam(0.05)))
        trainer.fit(x, x * x + 2 * np.cos(3 * x), epochs=200)
        trainer.model.save(tmp_path / "convex.onnx")
        model = flatnet.load(tmp_path / "convex.onnx")
        assert model.summary().count("positive") == 2
        assert np.diff(model.with_dtype("float64").predict(x)[:, 0], 2).min() > -1e-12
        assert_array_equal(model.input_range, [[-2], [2]])


def test_a_model_of_a_table_knows_its_range_and_another_can_be_told():
    area = np.linspace(40, 120, 200)
    model = flatnet.train({"area": area, "price": 2000 * area}, target="price", quiet=True)
    assert_array_equal(model.outside(np.array([[40], [80], [125]])), [False, False, True])
    assert curve().input_range is None
    with pytest.raises(flatnet.Error, match="does not know"):
        curve().outside([[0.0]])
    assert_array_equal(curve().with_input_range([0], [2]).outside([[2.1], [2.3]], margin=0.1), [False, True])


def test_tied_layers_stay_tied_through_onnx(tmp_path):
    builder = flatnet.Builder(2).select([0]).dense(4, "tanh").name("first")
    model = builder.branch("input").select([1]).dense(4, "tanh").tie("first").add("first").dense(1).build()
    model.save(tmp_path / "symmetric.onnx")
    trainer = flatnet.Trainer(flatnet.load(tmp_path / "symmetric.onnx"))
    x = np.random.default_rng(1).normal(size=(64, 2))
    trainer.fit(x, x[:, 0], epochs=50)
    assert trainer.model.weights.size == model.weights.size
    assert_allclose(trainer.model.predict(x), trainer.model.predict(x[:, ::-1]), atol=1e-6)
