"""Trainers and populations."""

import dataclasses
import itertools
import pickle

import flatnet
import numpy as np
import oracle
import pytest
from flatnet import Trainer, TrainOptions
from numpy.testing import assert_allclose, assert_array_equal


def one_step(**options):
    return TrainOptions(**{"optimizer": flatnet.SGD(0.1, momentum=0), "batch": None} | options)


@pytest.mark.parametrize(
    ("options", "cell_loss", "move"),
    [
        ({}, np.square, lambda g, w: 0.1 * g),
        ({"loss_formula": "(y - t) ^ 4"}, lambda e: e**4, lambda g, w: 0.1 * g),
        (
            {"loss": "huber", "huber_delta": 0.3},
            lambda e: np.where(abs(e) < 0.3, e * e / 2, 0.3 * (abs(e) - 0.15)),
            lambda g, w: 0.1 * g,
        ),
        ({"clip_norm": 0.01}, np.square, lambda g, w: 0.001 * g / np.linalg.norm(g)),
        ({"optimizer": flatnet.Adam(0.2, epsilon=0.1)}, np.square, lambda g, w: 0.2 * g / (abs(g) + 0.1)),
        (
            {"optimizer": flatnet.AdamW(0.2, epsilon=0.1, decay=0.5)},
            np.square,
            lambda g, w: 0.1 * w + 0.2 * g / (abs(g) + 0.1),
        ),
        ({"optimizer": flatnet.Rprop(0.3)}, np.square, lambda g, w: 0.3 * np.sign(g)),
        ({"optimizer": flatnet.IRprop(0.3)}, np.square, lambda g, w: 0.3 * np.sign(g)),
        ({"optimizer": flatnet.Manhattan(0.4)}, np.square, lambda g, w: 0.4 * np.sign(g)),
    ],
)
def test_a_step_follows_the_numerical_gradient(x, y, options, cell_loss, move):
    model = oracle.mlp(dtype=np.float64)
    shares = np.arange(1, 38)

    def loss(weights):
        return np.average(cell_loss(oracle.run(weights, x) - y).mean(axis=1), weights=shares)

    trainer = Trainer(model, one_step(**options))
    assert trainer.fit(x, y, epochs=1, weights=shares).loss == pytest.approx(loss(model.weights))
    wanted = model.weights - move(oracle.gradient(loss, model.weights), model.weights)
    assert_allclose(trainer.model.weights, wanted, atol=1e-7)


def test_batches_momentum_and_cosine_decay(x, y):
    model = oracle.mlp(dtype=np.float64)
    weights, velocity = model.weights, 0
    for rows, rate in [(slice(0, 20), 0.1), (slice(20, 37), 0.05)]:
        gradient = oracle.gradient(lambda w, at=rows: np.mean((oracle.run(w, x[at]) - y[at]) ** 2), weights)
        velocity = 0.5 * velocity + gradient
        weights = weights - rate * velocity
    trainer = Trainer(
        model, TrainOptions(optimizer=flatnet.SGD(0.1, 0.5), batch=20, shuffle=False, rate_decay="cosine")
    )
    trainer.fit(x, y, epochs=1)
    assert_allclose(trainer.model.weights, weights, atol=1e-7)


def test_classes_are_numbers_names_or_rows(x):
    model = flatnet.Builder(5).dense(3, "softmax").build(dtype=np.float64)
    named = model.with_labels(flatnet.Labels(classes=["c", "a", "b"]))
    classes = np.arange(37) % 3
    shares = np.array([1.0, 2, 5])
    losses = -np.log(oracle.softmax(x @ model.weights[:15].reshape(5, 3)))[np.arange(37), classes]
    for each, y in [(model, classes), (model, np.eye(3)[classes]), (named, np.array(list("cab"))[classes])]:
        progress = Trainer(each, one_step(class_weights=shares)).fit(x, y, epochs=1)
        assert progress.loss == pytest.approx(np.average(losses, weights=shares[classes]))
    with pytest.raises(flatnet.InputError, match="'3' is none of the model's 3 classes"):
        Trainer(model).fit(x, classes + 1)


@pytest.mark.parametrize("device", ["host", "opencl"])
def test_validation_and_early_stopping(x, y, device):
    trainer = Trainer(oracle.mlp(), TrainOptions(optimizer=flatnet.Adam(0.05), patience=3), device=device)
    last = trainer.fit(x[:20], y[:20], epochs=1000, validation=(x[20:], y[20:]))
    assert trainer.device.startswith(device)
    assert len(trainer.history) == last.epoch == last.best_epoch + 3
    best = min(record.validation_loss for record in trainer.history)
    assert best == pytest.approx(np.mean((oracle.run(trainer.model.weights, x[20:]) - y[20:]) ** 2), rel=1e-5)


def test_a_checkpoint_resumes_with_its_options(x, y, tmp_path):
    options = TrainOptions(batch=8, seed=7, validation_share=0.2)
    whole, first, reseeded = (
        Trainer(oracle.mlp(), o) for o in (options, options, TrainOptions(batch=8, validation_share=0.2))
    )
    assert whole.fit(x, y, epochs=5).validation_loss > 0
    reseeded.fit(x, y, epochs=5)
    first.fit(x, y, epochs=2)
    first.save_checkpoint(tmp_path / "run.ckpt")
    resumed = Trainer.load_checkpoint(tmp_path / "run.ckpt")
    resumed.fit(x, y, epochs=3)
    assert_array_equal(resumed.model.weights, whole.model.weights)
    assert not np.array_equal(reseeded.model.weights, whole.model.weights)


def test_callbacks_read_stop_and_raise(x, y):
    trainer = Trainer(oracle.mlp())
    seen = []
    trainer.fit(x, y, on_epoch=lambda p: seen.append(trainer.model.weights.tobytes()) or np.less(p.epoch, 3))
    assert len(set(seen)) == len(trainer.history) == 3
    assert trainer.model.weights.tobytes() == seen[-1]
    with pytest.raises(ZeroDivisionError):
        trainer.fit(x, y, on_epoch=lambda _: 1 / 0)
    with pytest.raises(flatnet.Error, match="a callback may read the trainer"):
        trainer.fit(x, y, on_epoch=lambda _: trainer.fit(x, y))
    assert trainer.fit(x, y, epochs=1).epoch == 6


def test_an_exception_within_an_epoch_keeps_the_place():
    x = np.random.default_rng(1).normal(size=(60000, 64)).astype(np.float32)
    model = flatnet.Builder(64).dense(512, "relu").dense(512, "relu").dense(1).build()
    whole, stopped = Trainer(model, device="host"), Trainer(model, device="host")
    whole.fit(x, x[:, 0], epochs=1)
    with pytest.raises(ZeroDivisionError):
        stopped.fit(x, x[:, 0], epochs=1, on_progress=lambda _: 1 / 0)
    assert stopped.history == []
    stopped.fit(x, x[:, 0], epochs=1)
    assert_array_equal(stopped.model.weights, whole.model.weights)


def test_errors(x, y):
    with pytest.raises(flatnet.DivergedError, match="NaN or infinite"):
        Trainer(oracle.mlp(), TrainOptions(optimizer=flatnet.SGD(1e12))).fit(x, y, epochs=100)
    with pytest.raises(flatnet.InputError, match="37 rows, but the targets have 36"):
        Trainer(oracle.mlp()).fit(x, y[1:])
    for name, value in [
        ("batch", -1),
        ("batch", 1.5),
        ("loss", "l2"),
        ("optimizer", "adam"),
        ("shuffle", "no"),
    ]:
        with pytest.raises(flatnet.Error, match=f"the option {name} is {value!r}"):
            Trainer(oracle.mlp(), TrainOptions(**{name: value}))


@pytest.mark.parametrize("values_in_part", [200, 1 << 22])
def test_a_population_runs_and_scores(x, y, monkeypatch, values_in_part):
    monkeypatch.setattr(flatnet._arrays, "_VALUES_IN_PART", values_in_part)
    members = [oracle.mlp(seed) for seed in range(4)]
    weights = np.stack([member.weights for member in members])
    own_x, own_y = (np.stack([(1 + index) / 4 * data for index in range(4)]) for data in (x, y))
    shared = np.stack([oracle.run(row, x) for row in weights])
    own = np.stack([oracle.run(row, rows) for row, rows in zip(weights, own_x, strict=True)])
    listed = flatnet.Population(members)
    for population in (
        listed,
        flatnet.Population.from_weights(members[0], weights),
        pickle.loads(pickle.dumps(listed)),
    ):
        assert_allclose(population.run(x), shared, atol=1e-5)
        assert_allclose(population.run(own_x, own_rows=True), own, atol=1e-5)
        assert_allclose(population.predict(x), (shared.mean(axis=0), shared.std(axis=0)), atol=1e-5)
        assert_allclose(population.score(x, y), ((shared - y) ** 2).mean(axis=(1, 2)), atol=1e-5)
        scores = population.score(own_x, own_y, "abs(y - t)", own_rows=True)
        assert_allclose(scores, abs(own - own_y).mean(axis=(1, 2)), atol=1e-5)
    listed.weights = weights[::-1]
    assert_array_equal(listed.weights, weights[::-1])
    assert_array_equal(listed[-1].weights, weights[0])
    assert listed.run(x[:0]).shape == (4, 0, 3)
    with pytest.raises(flatnet.InputError, match="own rows need"):
        listed.run(x, own_rows=True)
    with pytest.raises(flatnet.Error, match="members, not 0"):
        flatnet.Population([])


def test_a_population_trains(x, y):
    members = [oracle.mlp(seed, np.float64) for seed in range(3)]
    population = flatnet.Population(members)
    assert population.fit(x, y, one_step(), epochs=5, on_epoch=lambda _: False).epoch == 1
    for before, after in zip(members, population, strict=True):
        gradient = oracle.gradient(lambda w: np.mean((oracle.run(w, x) - y) ** 2), before.weights)
        assert_allclose(after.weights, before.weights - 0.1 * gradient, atol=1e-7)


def test_fit_remembers_a_frames_column_names(tmp_path, x, y):
    import pandas as pd

    inputs, targets = pd.DataFrame(x, columns=list("abcde")), pd.DataFrame(y, columns=list("pqr"))
    turned_inputs, turned_targets = inputs.iloc[:, ::-1], targets.iloc[:, ::-1]
    plain, named = Trainer(oracle.mlp()), Trainer(oracle.mlp())
    wanted = plain.fit(x, y, epochs=1, validation=(x, y)).validation_loss
    assert (
        named.fit(inputs, targets, epochs=1, validation=(turned_inputs, turned_targets)).validation_loss
        == wanted
    )
    named.save_checkpoint(tmp_path / "point")
    named = Trainer.load_checkpoint(tmp_path / "point")
    plain.fit(x, y, epochs=1)
    named.fit(turned_inputs, turned_targets, epochs=1)
    assert_array_equal(named.model.predict(turned_inputs), plain.model.predict(x))
    with pytest.raises(flatnet.InputError, match="no column 'a'"):
        named.model.predict(inputs.rename(columns={"a": "z"}))

    population = flatnet.Population([oracle.mlp()] * 2)
    population.fit(inputs, targets, epochs=1)
    assert_array_equal(population.predict(turned_inputs).mean, population.predict(x).mean)
    assert_array_equal(population[1].predict(turned_inputs), population[1].predict(x))


def test_logits_learn_classes_by_cross_entropy(x):
    model = oracle.mlp(dtype=np.float64)
    classes = np.arange(len(x)) % 3

    def loss(weights):
        logits = oracle.run(weights, x)
        return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(x)), classes])

    trainer = Trainer(model, one_step())
    assert trainer.fit(x, classes, epochs=1).loss == pytest.approx(loss(model.weights))
    wanted = model.weights - 0.1 * oracle.gradient(loss, model.weights)
    assert_allclose(trainer.model.predict(x), oracle.run(wanted, x), atol=1e-7)


def test_a_loop_of_short_calls_learns_under_the_cosine_decay(x, y):
    options = TrainOptions(optimizer=flatnet.Adam(0.01), batch=8, rate_decay="cosine")
    looped = Trainer(oracle.mlp(), options)
    losses = [looped.fit(x, y, epochs=1).loss for _ in range(50)]
    at_once = Trainer(oracle.mlp(), options).fit(x, y, epochs=50).loss
    assert losses[0] - losses[-1] > 0.8 * (losses[0] - at_once)


WRONG_VALUES = [
    None,
    3.5,
    -1,
    True,
    "text",
    "mse\0",
    b"\x01",
    [1.5],
    ["a"],
    {"a": 1},
    1j,
    object(),
    np.ones((2, 2)),
    int,
]


def is_right(field, value):
    """The few of those that an option takes."""
    kind = str(field.type)
    return (
        (value is None and "None" in kind)
        or (isinstance(value, float) and field.type is float)
        or (value is True and field.type is bool)
        or (isinstance(value, list) and value == [1.5] and "Sequence[float]" in kind)
        or (isinstance(value, dict) and "Mapping[str, float]" in kind)
    )


@pytest.mark.parametrize(
    "settings",
    [TrainOptions, flatnet.Schedule, flatnet.AdamW, flatnet.SGD, flatnet.IRprop, flatnet.Manhattan],
)
def test_every_option_refuses_every_wrong_type_by_name(settings):
    model = oracle.mlp()
    wrap = {TrainOptions: lambda own: own, flatnet.Schedule: lambda own: TrainOptions(schedule=own)}.get(
        settings, lambda own: TrainOptions(optimizer=own)
    )
    for field, value in itertools.product(dataclasses.fields(settings), WRONG_VALUES):
        if is_right(field, value):
            continue
        # The engine itself judges a number's range and a formula's text.
        is_judged = (value is WRONG_VALUES[2] and field.type is float) or (
            isinstance(value, str) and field.type is str
        )
        with pytest.raises(flatnet.Error, match=None if is_judged else field.name):
            Trainer(model, wrap(settings(**{field.name: value})))


@pytest.mark.parametrize("value", WRONG_VALUES)
def test_every_call_refuses_an_argument_of_a_wrong_type(x, y, value):
    model = oracle.mlp()
    calls = [
        lambda: Trainer(model, value),
        lambda: Trainer(model, device=value),
        lambda: model.predict(x, device=value),
        lambda: model.predict(x, schedule=value),
        lambda: flatnet.Population([model], schedule=value),
        lambda: flatnet.Population([model]).fit(x, y, value),
    ]
    if value is not None and not callable(value):
        calls.append(lambda: Trainer(model).fit(x, y, on_epoch=value))
    for call in calls:
        with pytest.raises(flatnet.Error):
            call()
