"""The shapes of sequences in Python and in the program, and builders that start several models."""

import json
import subprocess

import flatnet
import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def windows():
    return np.random.default_rng(0).normal(size=(96, 5, 2)).astype(np.float32)


def delayed(windows):
    """Each step's target is the first value of the step before, in a unit of its own. The first has none."""
    targets = np.full((*windows.shape[:2], 1), np.nan)
    targets[:, 1:] = 500 + 100 * windows[:, :-1, :1]
    return targets


def new():
    return flatnet.Builder.sequence(5, 2)


def test_one_start_gives_independent_models():
    cell = flatnet.Builder(6).dense(5, "tanh").build(dtype=np.float64)
    chains = [
        lambda start: start.lstm(4).last().dense(1),
        lambda start: start.scan(cell, state=4),
        lambda start: start.name("x").causal_convolution(2, 3, "tanh", dilation=2).add("x").gru(3),
        lambda start: start.name("x").dense(3).layer_norm(),
    ]
    start = new()
    for chain in chains:
        assert chain(start).build().to_bytes() == chain(new()).build().to_bytes()
    trunk = start.gru(3)
    for units in (1, 2):
        assert trunk.dense(units).build().to_bytes() == new().gru(3).dense(units).build().to_bytes()


def test_statements_stay_in_a_builder():
    builder = new()
    builder.gru(3).name("h")
    builder.dense(3)
    builder = builder.add("h")
    builder.dense(1)
    assert builder.shape == (5, 1, 1)
    for seed in (1, 2):
        expected = new().gru(3).name("h").dense(3).add("h").dense(1).build(seed=seed)
        assert builder.build(seed=seed).to_bytes() == expected.to_bytes()
    plain = flatnet.Builder(2)
    assert plain.dense(3).build().to_bytes() == plain.build().to_bytes()


def test_a_chain_that_fails_or_is_only_looked_at_leaves_nothing_behind():
    start, expected = new(), new().dense(1).build().to_bytes()
    with pytest.raises(flatnet.Error):
        start.gru(3).dense(2).dense(2, "nope(")
    assert start.dense(1).build().to_bytes() == expected
    assert start.gru(3).dense(4).shape == (5, 1, 4)
    assert start.dense(1).build().to_bytes() == expected
    start.gru(3).copy()
    assert start.dense(1).build().to_bytes() == expected
    # A chain that is still held may have been meant as a statement.
    held = start.gru(3).dense(4)
    assert held.shape == start.shape == (5, 1, 4)
    with pytest.raises(flatnet.InputError, match=r"start\.copy\(\)"):
        start.dense(1).build()


def test_two_unfinished_models_from_one_start_need_copies():
    start = new()
    first, second = start.copy().lstm(3), start.copy().gru(3)
    assert second.build().to_bytes() == new().gru(3).build().to_bytes()
    assert first.build().to_bytes() == new().lstm(3).build().to_bytes()
    first, second = start.lstm(3), start.gru(3)
    for builder in (second, first):
        with pytest.raises(flatnet.InputError, match=r"start\.copy\(\)"):
            builder.build()


def test_results_have_an_axis_for_the_steps(windows):
    model = new().gru(4).dense(3).build()
    x = windows[:7]
    expected = model.stream(count=7).run(x)
    population = flatnet.Population([model, model])
    results = [model.predict(x), model.predict(x), model.jacobian(x).outputs, model.jacobian(x).outputs]
    results += [model.vjp(x, expected).outputs, flatnet.Trainer(model).forward(x)]
    for found in [*results, population.run(x)[1], population.predict(x).mean]:
        assert found.shape == (7, 5, 3)
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_exchanged_axes_are_refused(windows):
    trainer, y = flatnet.Trainer(new().gru(4).dense(3).build()), np.zeros((96, 5, 3))
    calls = [
        lambda: trainer.fit(windows, y.swapaxes(1, 2)),
        lambda: trainer.fit(windows, y, weights=np.ones((96, 3))),
        lambda: trainer.fit(windows, y, validation=(windows.swapaxes(1, 2), y)),
        lambda: trainer.backward(windows, y.swapaxes(1, 2)),
        lambda: flatnet.Builder.sequence(10, 1).gru(2).build().predict(windows),
    ]
    for call in calls:
        with pytest.raises(flatnet.InputError, match=r"but \(rows, \d+, \d\) is needed"):
            call()


def test_classes_at_each_step_may_be_numbers_or_names(windows):
    model = new().gru(4).dense(3, "softmax").build(dtype=np.float64)
    numbers = np.random.default_rng(1).integers(3, size=(96, 5))
    counts = np.arange(5) <= np.arange(96)[:, None] % 5
    chances = np.take_along_axis(model.predict(windows), numbers[..., None], axis=2)
    named = model.with_labels(flatnet.Labels(classes=["a", "b", "c"]))
    names = np.array(["a", "b", "c"])
    for own, y in ((model, np.where(counts, numbers, -100)), (named, np.where(counts, names[numbers], ""))):
        loss = flatnet.Trainer(own).gradient(windows, y, weights=counts).loss
        assert loss == pytest.approx(-np.log(chances[counts]).mean(), rel=1e-12)
    np.testing.assert_array_equal(named.classify(windows), names[model.predict(windows).argmax(axis=2)])


def test_padding_never_counts_unnoticed(windows):
    model, y = new().gru(4).dense(1).build(), delayed(windows)
    counts = ~np.isnan(y[..., 0])
    with pytest.raises(flatnet.Error, match="validation data needs weights"):
        flatnet.Trainer(model).fit(windows, y, weights=counts, validation=(windows, np.nan_to_num(y)))
    with pytest.raises(flatnet.Error, match="every validation row has the weight 0"):
        flatnet.Trainer(model).fit(windows, y, weights=counts, validation=(windows, y, 0 * counts))
    with pytest.raises(flatnet.DivergedError, match="without a target needs the weight 0"):
        flatnet.Trainer(model).fit(windows, y)


@pytest.mark.parametrize("values_in_part", [1 << 22, 500])
def test_a_population_is_scored_with_weights(windows, monkeypatch, values_in_part):
    monkeypatch.setattr(flatnet._arrays, "_VALUES_IN_PART", values_in_part)
    members = [new().gru(3).dense(1).build(dtype=np.float64, seed=seed) for seed in (1, 2)]
    population, y = flatnet.Population(members), delayed(windows)
    weights = np.random.default_rng(2).random((2, 96, 5)) * (np.arange(5) > 0)
    weights[0, :60] = 0
    errors = [np.nan_to_num(member.predict(windows) - y)[..., 0] ** 2 for member in members]
    expected = [np.average(own, weights=weights[0]) for own in errors]
    np.testing.assert_allclose(population.score(windows, y, weights=weights[0]), expected, rtol=1e-12)
    found = population.score([windows] * 2, [y] * 2, own_rows=True, weights=weights)
    np.testing.assert_allclose(found, np.average(errors, (1, 2), weights), rtol=1e-12)
    with pytest.raises(flatnet.InputError, match="weight 0"):
        population.score(windows, y, weights=np.zeros(96))


def test_a_population_has_one_window():
    flat, long = flatnet.Builder(12).dense(6).build(), flatnet.Builder.sequence(6, 2).dense(1).build()
    with pytest.raises(flatnet.Error, match="member 2 takes 3 steps of 4, but member 1 6 steps of 2"):
        flatnet.Population([flat, long, flatnet.Builder.sequence(3, 4).dense(2).build()])
    with pytest.raises(flatnet.Error, match="member 1 gives 3 steps"):
        flatnet.Population([long, flatnet.Builder(12).dense(6).reshape(2, steps=3).build()])


@pytest.fixture
def files(tmp_path, monkeypatch, windows):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", windows * np.float32([1, 50]) + np.float32([0, 1000]))
    np.save("y.npy", delayed(windows))


@pytest.fixture
def run(program, files):
    return lambda line: program(*line.split())


@pytest.fixture
def refuses(run, capfd):
    def check(line, cause):
        with pytest.raises(subprocess.CalledProcessError):
            run(line)
        assert cause in capfd.readouterr().err

    return check


def test_the_program_trains_scores_and_streams_a_sequence(run, windows):
    train = "train x.npy --labels y.npy --layers causal4x2,gru4,1 --validation 0.25 --epochs 60 --json -o m"
    report = json.loads(run(train))
    assert report["held_out_rows"] == 24
    assert report["held_out_r2"] > 0.9
    x, y, model = np.load("x.npy"), delayed(windows), flatnet.load("m")
    run("predict m x.npy -o p.npy")
    np.testing.assert_array_equal(np.load("p.npy"), model.predict(x), strict=True)
    score = json.loads(run("score m x.npy --labels y.npy --json"))
    assert (score["rows"], score["steps"]) == (96, 96 * 4)
    assert score["mse"] == pytest.approx(np.nanmean((model.predict(x) - y) ** 2))
    # These steps fill more than one block of the reader.
    steps = np.tile(x.reshape(-1, 2), (70, 1))
    np.save("steps.npy", steps)
    run("predict m steps.npy --stream -o s.npy")
    np.testing.assert_array_equal(np.load("s.npy"), model.stream().run(steps), strict=True)


def test_the_program_learns_classes_of_rows_and_of_steps(run, windows):
    signs = (windows[:, :, 0] > 0).astype(int)
    np.save("each.npy", signs)
    np.save("hot.npy", np.eye(2)[signs])
    np.save("one.npy", signs[:, 0])
    cases = {
        "rnn4,2:softmax": "each",
        "gru4,2": "each",
        "gru4,1:sigmoid": "each",
        "gru4(bidirectional),2:softmax": "hot",
        "lstm4(reverse),first,2:softmax": "one",
        "delay4,rnn4:relu,2:softmax,last": "one",
    }
    for layers, labels in cases.items():
        line = (
            f"train x.npy --labels {labels}.npy --layers {layers} --validation 0.25 --epochs 80 --json -o m"
        )
        report = json.loads(run(line))
        assert report["held_out_accuracy"] == pytest.approx(report["validation_accuracy"]), layers
        assert report["held_out_accuracy"] > 0.85, layers


def test_windows_may_be_the_flat_rows_of_a_table(run, windows):
    np.savetxt("flat.csv", np.hstack([windows.reshape(96, 10), windows[:, -1, :1]]), delimiter=",")
    layers = "--input-shape 5x2 --layers gru3,last,1"
    run(f"train flat.csv {layers} --epochs 1 -o m")
    assert json.loads(run("inspect m --json"))["input_steps"] == 5
    run("predict m flat.csv -o p.npy")
    np.testing.assert_array_equal(np.load("p.npy"), flatnet.load("m").predict(windows), strict=True)


def test_step_weights_count_and_survive_a_checkpoint(run, windows):
    y, weights = np.nan_to_num(delayed(windows), nan=1e9), np.tile([0, 1, 1, 2, 5], (96, 1))
    np.save("y.npy", y)
    np.save("w.npy", weights)
    data = "train x.npy --labels y.npy --json"
    new_model = "--step-weights w.npy --layers gru3,1 --batch full --rate-decay constant"
    run(f"{data} {new_model} --epochs 2 --checkpoint c -o m")
    errors = (flatnet.load("m").predict(np.load("x.npy")) - y)[..., 0] ** 2
    x, (subtract, multiply) = np.load("x.npy").astype(float), flatnet.load("m").layer_weights(1)
    np.testing.assert_allclose([subtract[0], 1 / multiply], [x.mean((0, 1)), x.std((0, 1))], rtol=1e-5)
    resumed = json.loads(run(f"{data} --resume c --epochs 3 -o m"))
    assert resumed["loss"] == pytest.approx(np.average(errors, weights=weights), rel=1e-5)


def test_a_validation_file_and_a_score_have_step_weights(run, refuses, windows):
    counts = np.arange(5) <= np.arange(96)[:, None] % 5
    classes = (windows[:, :, 0] > 0).astype(int)
    np.save("y.npy", np.where(counts, classes, -100))
    np.save("w.npy", counts.astype(float))
    np.save("none.npy", np.zeros((96, 5)))
    data = "train x.npy --labels y.npy --json -o m"
    train = (
        f"{data} --layers gru3,2:softmax --step-weights w.npy --validation x.npy --validation-labels y.npy"
    )
    refuses(train, "needs --validation-step-weights")
    run(f"{train} --validation-step-weights w.npy --epochs 1 --checkpoint c")
    report = json.loads(run(f"{data} --resume c --epochs 2"))
    right = flatnet.load("m").predict(np.load("x.npy")).argmax(axis=2) == classes
    score = json.loads(run("score m x.npy --labels y.npy --step-weights w.npy --json"))
    assert score["steps"] == counts.sum()
    for accuracy in (score["accuracy"], report["validation_accuracy"], report["held_out_accuracy"]):
        assert accuracy == pytest.approx(right[counts].mean())
    refuses("score m x.npy --labels y.npy --step-weights none.npy", "no step has")


def test_a_stream_is_scored_on_the_steps_that_count(run, refuses, windows):
    model = new().gru(3).dense(1).build()
    model.save("m")
    steps, y = windows[:4].reshape(20, 2), np.r_[[np.nan] * 5, np.arange(15.0)]
    np.save("steps.npy", steps)
    np.save("gaps.npy", y)
    np.save("padded.npy", np.nan_to_num(y, nan=-999))
    np.save("w.npy", np.isfinite(y).astype(float))
    pd.DataFrame({"a": steps[:, 0], "b": steps[:, 1], "y": y}).to_csv("gaps.csv", index=False)
    expected = np.nanmean((model.stream().run(steps)[:, 0] - y) ** 2)
    for data in (
        "gaps.csv",
        "steps.npy --labels gaps.npy",
        "steps.npy --labels padded.npy --step-weights w.npy",
    ):
        score = json.loads(run(f"score m {data} --stream --json"))
        assert (score["rows"], score["mse"]) == (15, pytest.approx(expected))
    refuses("score m gaps.csv --stream --strict", "missing value")


def test_the_program_finds_a_steps_columns_by_name(run, refuses, windows):
    columns = [f"{name}{step}" for step in range(5) for name in "ab"]
    flat = pd.DataFrame(windows.reshape(96, 10), columns=columns).assign(y=windows[:, -1, 0])
    flat.to_csv("flat.csv", index=False)
    run("train flat.csv --input-shape 5x2 --layers gru3,last,1 --epochs 1 -o m")
    steps = windows[0]
    expected = flatnet.load("m").stream().run(steps)[:, 0]
    swapped = pd.DataFrame({"y": expected, "b": steps[:, 1], "a": steps[:, 0]})
    swapped.to_csv("swapped.csv", index=False)
    refuses("predict m swapped.csv --stream --ignore y", "--step-names")
    refuses("predict m swapped.csv --stream --step-names a", "a step has 2")
    refuses("predict m swapped.csv --stream --step-names a,c", "'c'")
    run("convert m named --step-names a,b")
    flatnet.load("m").with_labels(flatnet.Labels(inputs=["a", "b"], targets=[])).save("inputs")
    for model in ("m --step-names a,b", "named", "inputs"):
        found = run(f"predict {model} swapped.csv --stream --raw")
        np.testing.assert_array_equal(np.float32(found.split()), expected)
        assert json.loads(run(f"score {model} swapped.csv --stream --json"))["mse"] == 0
    assert run("predict named x.npy") == run("predict m x.npy")
    run("train x.npy --labels y.npy --from named --keep-layers 1 --layers gru2,1 --epochs 1 -o head")
    assert flatnet.load("head").labels.inputs == ("a", "b")


def test_a_model_with_a_state_and_no_window_streams_or_is_refused(run, refuses, windows):
    model = flatnet.Builder.sequence(1, 2).rnn(3).dense(1).build()
    model.save("m")
    steps = windows[0]
    expected = model.stream().run(steps)
    np.savetxt("steps.csv", steps, delimiter=",")
    np.savetxt("both.csv", np.hstack([steps, expected]), delimiter=",")
    np.testing.assert_array_equal(np.float32(run("predict m steps.csv --raw").split()), expected[:, 0])
    assert json.loads(run("score m both.csv --json"))["mse"] == 0
    refuses("score m both.csv --importance", "steps of a stream")
    refuses("predict m steps.csv --jacobian", "steps of a stream")
    refuses("train both.csv --from m -o n", "no window")
    refuses("evaluate m steps.csv output_1", "has a state")
    with pytest.raises(flatnet.InputError, match="stream"):
        model.predict(steps)
    named = model.with_labels(flatnet.Labels(inputs=["a", "b"], targets=["u"]))
    points = {"a": steps[:, 0], "b": steps[:, 1]}
    stateless = flatnet.Builder.sequence(1, 2).dense(1).build()
    calls = [
        lambda: named.evaluate("u", points),
        lambda: named.evaluate("u", steps),
        lambda: named.jacobian(steps),
        lambda: named.vjp(steps, expected),
        lambda: named.importance(steps, expected),
        lambda: flatnet.Trainer(named).fit(steps, expected),
        lambda: flatnet.Trainer(named).fit([flatnet.Term("u - a", points)]),
        lambda: flatnet.Trainer(named).gradient([flatnet.Term("u - a", points)]),
        lambda: flatnet.Trainer(named).forward(steps),
        lambda: flatnet.Population([stateless, model]).run(steps),
        lambda: flatnet.solve([flatnet.Term("u - a", points)], from_model=named),
    ]
    for call in calls:
        with pytest.raises(flatnet.Error, match="has a state"):
            call()


def test_the_program_refuses_sequences_that_do_not_fit(refuses, windows):
    new().gru(3, reverse=True).build().save("m")
    np.save("swapped.npy", windows.swapaxes(1, 2))
    np.save("one.npy", np.arange(96) % 2)
    np.save("steps.npy", windows[0])
    refuses("predict m steps.npy --stream", "layer 1 (state) cannot be streamed")
    refuses("predict m steps.npy", "--stream takes the rows as steps")
    refuses("predict m swapped.npy", "windows of 5 steps of 2")
    refuses("score m x.npy --labels swapped.npy", "[rows, 5, 3]")
    refuses("train x.npy --labels swapped.npy --layers gru2 -o n", "[rows, 5, 2]")
    refuses("train x.npy --labels swapped.npy --layers gru2 -o n", "has [2, 5]")
    refuses("train x.npy --labels one.npy --layers gru4,2:softmax -o n", "put 'last' among the layers")
    refuses("train x.npy --labels y.npy --layers gru4,1 --strict -o n", "not a finite number")
    refuses("train x.npy --labels y.npy --layers gru4,1 --step-weights swapped.npy -o n", "1 or 5")
    refuses("train x.npy --labels y.npy --layers gru4(both),1 -o n", "no setting")
    refuses("train steps.npy --layers gru4,last,1 -o n", "STEPSxVALUES")
