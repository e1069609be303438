"""Networks in plain NumPy and float64, from the documented layout of the weights."""

import flatnet
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def mlp(seed=1, dtype=np.float32):
    model = flatnet.Builder(5).dense(7, "tanh").dense(3).build(dtype=dtype)
    return model.with_weights(np.random.default_rng(seed).normal(0, 0.5, model.weights.size))


def take(weights, *shapes):
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    assert ends[-1] == len(weights)
    return [part.reshape(shape) for part, shape in zip(np.split(weights, ends[:-1]), shapes, strict=True)]


def run(weights, x):
    w1, b1, w2, b2 = take(np.asarray(weights, float), (5, 7), 7, (7, 3), 3)
    return np.tanh(np.asarray(x, float) @ w1 + b1) @ w2 + b2


def jacobian(weights, x):
    w1, b1, w2, _ = take(weights, (5, 7), 7, (7, 3), 3)
    return np.einsum("ih,rh,ho->roi", w1, 1 - np.tanh(x @ w1 + b1) ** 2, w2)


def gradient(loss, weights):
    steps = 1e-6 * np.eye(len(weights))
    return np.array([(loss(weights + step) - loss(weights - step)) / 2e-6 for step in steps])


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def convolve(images, filters, bias, padding=(0, 0, 0, 0), stride=(1, 1)):
    top, left, bottom, right = padding
    padded = np.pad(images, ((0, 0), (0, 0), (top, bottom), (left, right)))
    windows = sliding_window_view(padded, filters.shape[:2], axis=(2, 3))[:, :, :: stride[0], :: stride[1]]
    return np.einsum("nchwij,ijcf->nfhw", windows, filters, optimize=True) + bias[:, None, None]


def pool(images, reduce):
    return reduce(sliding_window_view(images, (2, 2), axis=(2, 3))[:, :, ::2, ::2], axis=(4, 5))
