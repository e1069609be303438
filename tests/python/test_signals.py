"""Signals of one axis, in the builder and in the program."""

import flatnet
import numpy as np
import pytest
from numpy.testing import assert_array_equal


def test_one_number_is_for_the_one_axis_of_a_signal():
    signal = flatnet.Builder((3, 32)).convolution(4, 5, "tanh", padding=(1, 3), stride=2).max_pool(2)
    signal.transposed_convolution(2, 3, stride=2, padding=1, output_padding=1).upsample(2, "bilinear")
    image = flatnet.Builder((3, 1, 32)).convolution(4, (1, 5), "tanh", padding=(0, 1, 0, 3), stride=(1, 2))
    image.max_pool((1, 2))
    image.transposed_convolution(2, (1, 3), stride=(1, 2), padding=(0, 1, 0, 1), output_padding=(0, 1))
    image.upsample((1, 2), "bilinear")
    assert signal.shape == (2, 1, 32)
    x = np.random.default_rng(1).normal(size=(5, 3, 32))
    assert_array_equal(signal.build().predict(x), image.build().predict(x))
    assert signal.build().up_to(1).upsample(3).shape == (4, 1, 48)
    assert flatnet.Builder(4).dense(16).reshape((2, 8)).upsample(2).shape == (2, 1, 16)


def test_one_number_is_for_both_sides_of_an_image_of_height_1():
    assert flatnet.Builder((3, 1, 8)).convolution(1, 3, padding=1, bias=False).build().weights.size == 27


def test_align_corners_needs_bilinear():
    with pytest.raises(flatnet.InputError, match="align_corners"):
        flatnet.Builder((1, 4)).upsample(2, align_corners=True)


@pytest.mark.parametrize(
    ("row", "options", "shape"),
    [
        ((3, 256), ["--layers", "conv4x3:relu,maxpool2,2:softmax"], (3, 1, 256)),
        ((3, 12), ["--layers", "conv4x5:relu,2:softmax"], (3, 1, 12)),
        ((6, 7), ["--layers", "conv4x3:relu,2:softmax"], (1, 6, 7)),
        ((1, 3, 256), ["--layers", "conv4x3:relu,2:softmax"], (1, 3, 256)),
        ((3, 256), ["--layers", "conv4x3:relu,2:softmax", "--input-shape", "3x256"], (1, 3, 256)),
    ],
)
def test_the_program_reads_an_array_as_its_layers_suggest(row, options, shape, program, tmp_path):
    x, y, model = (tmp_path / name for name in ("x.npy", "y.npy", "model"))
    np.save(x, np.random.default_rng(2).normal(size=(20, *row)))
    np.save(y, np.arange(20) % 2)
    program("train", x, "--labels", y, *options, "--epochs", "1", "--device", "host", "-o", model)
    assert flatnet.load(model).input_shape == shape
    assert len(program("predict", model, x, "--device", "host").splitlines()) == 21
