import copy

import flatnet
import numpy as np
import pandas as pd
import pytest


def test_a_plain_rnn_follows_its_equation_in_windows_and_in_streams():
    model = flatnet.Builder.sequence(9, 2).rnn(3).build(dtype=np.float64)
    matrix, bias = model.layer_weights(3)
    x = np.random.default_rng(0).normal(size=(4, 9, 2))
    h, expected = np.zeros((4, 3)), []
    for step in range(9):
        h = np.tanh(np.hstack([x[:, step], h]) @ matrix + bias)
        expected.append(h)
    expected = np.stack(expected, axis=1)
    np.testing.assert_allclose(model.predict(x).reshape(4, 9, 3), expected, atol=1e-13)

    streams = model.stream(count=4)
    found = [streams.run(x[:, :4]), streams.run(x[:, 4:4]), streams.run(x[:, 4:])]
    np.testing.assert_allclose(np.concatenate(found, axis=1), expected, atol=1e-13)
    streams.reset([1])
    np.testing.assert_allclose(streams.state, expected[:, -1] * [[1], [0], [1], [1]], atol=1e-13)

    one = model.stream()
    one.state = expected[2, 3]
    np.testing.assert_allclose(one.run(x[2, 4:]), expected[2, 4:], atol=1e-13)


def test_a_cell_of_ones_own_is_rolled_out_and_reduced_over_its_steps():
    halving = flatnet.Builder(2).activation("x / 2").build()
    model = flatnet.Builder(2).scan(halving, state=2, steps=3).reduce("sum").build()
    np.testing.assert_array_equal(model.predict([[8, 16]]), [[7, 14]])


def test_arrays_with_their_axes_exchanged_are_refused():
    model = flatnet.Builder.sequence(9, 2).gru(3).last().build()
    with pytest.raises(flatnet.InputError, match="shape"):
        model.predict(np.zeros((4, 2, 9), np.float32))
    with pytest.raises(flatnet.InputError, match=r"\(steps, 2\) is needed"):
        model.stream().run(np.zeros((2, 9)))


def values(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_global_pools_go_over_flat_steps_and_over_each_image():
    x, start = values(4, 5, 6), flatnet.Builder.sequence(5, 6)
    np.testing.assert_array_equal(start.global_max_pool().build().predict(x), x.max(axis=1), strict=True)
    np.testing.assert_allclose(start.global_average_pool().build().predict(x), x.mean(axis=1), atol=1e-6)
    images = start.reshape((2, 1, 3), steps=5).global_max_pool().build()
    np.testing.assert_array_equal(images.predict(x), x.reshape(4, 5, 2, 3).max(axis=3), strict=True)


def test_reshape_makes_a_sequence():
    x = values(4, 6)
    model = flatnet.Builder(6).reshape(2, steps=3).delay().build()
    np.testing.assert_array_equal(model.predict(x), np.c_[np.zeros((4, 2)), x[:, :4]].reshape(4, 3, 2))


@pytest.mark.parametrize("window", [0, 1, 5])
def test_a_stream_finds_columns_by_name(window, tmp_path):
    start = flatnet.Builder.sequence(window, 2).gru(3) if window else flatnet.Builder(2)
    model = start.dense(1).build().with_labels(flatnet.Labels(inputs=["a", "b"], targets=["y"]))
    x = values(5, 2)
    expected, swapped = model.stream().run(x), pd.DataFrame({"b": x[:, 1], "other": 7, "a": x[:, 0]})
    for name in ("m.flatnet", "m.onnx") if window != 1 else ("m.flatnet",):
        model.save(tmp_path / name)
        np.testing.assert_allclose(flatnet.load(tmp_path / name).stream().run(swapped), expected, atol=1e-6)
    np.testing.assert_allclose(model.stream(2).run([swapped, dict(swapped)]), [expected] * 2, atol=1e-6)
    with pytest.raises(flatnet.InputError, match="'a'"):
        model.stream().run(pd.DataFrame(x, columns=["p", "b"]))


def test_the_names_of_a_step_survive_onnx(tmp_path):
    start = flatnet.Builder.sequence(2, 1)
    for model in (start.dense(1).build(), start.causal_convolution(1, 2).build(), start.gru(1).build()):
        model.with_labels(flatnet.Labels(inputs=["a"], targets=["y"])).save(tmp_path / "m.onnx")
        loaded = flatnet.load(tmp_path / "m.onnx")
        assert loaded.labels.inputs == (("a",) if loaded._input_steps else ("a_step_1", "a_step_2"))
        assert loaded.labels.targets == (("y",) if loaded._output_steps else ("y_step_1", "y_step_2"))


def test_the_names_of_a_step_serve_windows_but_not_the_reverse():
    model, x = flatnet.Builder.sequence(3, 2).gru(2, reverse=True).build(), values(4, 3, 2)
    named = model.with_labels(flatnet.Labels(inputs=["a", "b"], targets=["u", "v"]))
    frames = [pd.DataFrame({"v": own[:, 1], "b": own[:, 1], "a": own[:, 0], "u": own[:, 0]}) for own in x]
    for given in (x, frames, pd.DataFrame(x.reshape(4, 6))):
        np.testing.assert_array_equal(named.predict(given), model.predict(x))
    assert flatnet.Trainer(named).gradient(frames, frames).loss == flatnet.Trainer(model).gradient(x, x).loss
    with pytest.raises(flatnet.Error, match="whole window"):
        named.evaluate("u", x)
    whole = flatnet.Builder.sequence(3, 2).gru(2).build().with_labels(flatnet.Labels(inputs=list("abcdef")))
    with pytest.raises(flatnet.InputError, match="whole window"):
        whole.stream().run(frames[0][["a", "b"]])


def test_streams_are_reset_by_numbers_or_by_a_mask():
    streams = flatnet.Builder.sequence(2, 1).delay().build().stream(3)
    mask = [False, False, True]
    for chosen in ([2], np.array([2]), mask, np.array(mask), pd.Series(mask)):
        streams.state = [[1], [2], [3]]
        streams.reset(chosen)
        assert streams.state.tolist() == [[1], [2], [0]]
    for wrong in ([True, True], [0, True], [0, 3], [0, -1], 0, np.ones((3, 1), bool)):
        with pytest.raises(flatnet.InputError):
            streams.reset(wrong)
        assert streams.state.tolist() == [[1], [2], [0]]
    with pytest.raises(flatnet.InputError, match="whole number"):
        flatnet.Builder(3).select(mask)


def test_a_state_is_copied_and_never_shared():
    start, x = flatnet.Builder.sequence(5, 2), values(6, 2)
    model = start.gru(4).build()
    expected = model.stream().run(x)[3:]
    stream, successor = model.stream(), model.stream()
    stream.run(x[:3])
    successor.take_state(stream)
    stream.take_state(stream)
    for each in (copy.copy(stream), copy.deepcopy(stream), successor, stream):
        np.testing.assert_array_equal(each.run(x[3:]), expected)
    with pytest.raises(ValueError, match="read-only"):
        stream.state[:] = 0
    with pytest.raises(flatnet.InputError, match="states and delays"):
        start.lstm(2).build().stream().take_state(stream)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [None, 2])
def test_a_stream_gives_the_same_for_any_layout_and_length(dtype, count):
    model = flatnet.Builder.sequence(4, 2).rnn(2).build(dtype=dtype)
    x = values(*([count] if count else []), 30, 2)
    expected = model.stream(count).run(x.astype(dtype))
    spaced = np.repeat(np.repeat(x, 2, axis=-1), 3, axis=-2)[..., ::3, ::2]
    for given in (x, x.astype(np.float64), x.astype(">f8"), np.asfortranarray(x), spaced, x.tolist()):
        np.testing.assert_array_equal(model.stream(count).run(given), expected, strict=True)
    # Each stream's steps here are cut into several parts, and a delay shows a step that is lost or repeated.
    long = values(*x.shape[:-2], 2 * flatnet._arrays._VALUES_IN_PART // 512 + 3, 512)
    found = (
        flatnet.Builder.sequence(4, 512).delay().select([0, 511]).build(dtype=dtype).stream(count).run(long)
    )
    np.testing.assert_array_equal(found[..., 1:, :], long[..., :-1, ::511])


def test_the_manuals_example_runs(run_manual):
    assert run_manual("sequences.md")["levels"].shape == (2, 1)
