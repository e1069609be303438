import flatnet
import numpy as np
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
