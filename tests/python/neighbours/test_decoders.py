"""Decoders against PyTorch: built here, imported from both exporters, and loaded back."""

import flatnet
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn


def images():
    return nn.Sequential(
        nn.ConvTranspose2d(4, 6, (3, 2), 2, (1, 0), (1, 0), groups=2, dilation=(1, 2)),
        nn.BatchNorm2d(6),
        nn.Tanh(),
        nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
        nn.ConvTranspose2d(6, 8, 2, 2, bias=False),
        nn.PixelShuffle(2),
        nn.Upsample(size=(9, 11), mode="bilinear"),
        nn.Upsample(scale_factor=2),
    )


def signals():
    return nn.Sequential(
        nn.ConvTranspose1d(4, 4, 4, 2, 1, groups=4),
        nn.Upsample(scale_factor=3, mode="linear"),
        nn.Tanh(),
        nn.ConvTranspose1d(4, 1, 3),
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(("make", "shape"), [(images, (4, 2, 3)), (signals, (4, 5))])
def test_a_decoder_is_imported_trained_and_loaded_back(make, shape, dynamo, tmp_path):
    torch.manual_seed(1)
    module, x = make().eval(), torch.randn(3, *shape)
    options = {"optimize": False} if dynamo else {"do_constant_folding": False}
    torch.onnx.export(module, (x,), tmp_path / "net.onnx", dynamo=dynamo, verbose=False, **options)
    model = flatnet.load(tmp_path / "net.onnx")

    def check(own):
        assert_allclose(own.predict(x.numpy()).reshape(3, -1), module(x).detach().flatten(1), atol=1e-5)

    check(model)
    trainer = flatnet.Trainer(model, device="host")
    trainer.fit(x.numpy(), np.ones((3, model.outputs)), epochs=20)
    assert abs(trainer.model.weights - model.weights).max() > 0.01
    flatnet.Model.from_bytes(trainer.model.to_bytes()).load_into(module)
    check(trainer.model)


def test_a_built_decoder_has_pytorchs_outputs_and_derivatives():
    torch.manual_seed(2)
    first = nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, dilation=2).double()
    module = nn.Sequential(first, nn.Tanh(), nn.Upsample(scale_factor=(2, 3), mode="bilinear"))
    builder = flatnet.Builder((2, 2, 2))
    builder.transposed_convolution(4, 3, "tanh", stride=2, padding=1, output_padding=1, dilation=2)

    def in_own_order(weight, bias):
        return torch.cat([weight.permute(0, 2, 3, 1).flatten(), bias]).detach().numpy()

    model = builder.upsample((2, 3), "bilinear").build(dtype="float64")
    model = model.with_weights(in_own_order(first.weight, first.bias))
    x = torch.randn(3, 8, dtype=torch.float64, requires_grad=True)
    y, rows = module(x.view(3, 2, 2, 2)).flatten(1), x.detach().numpy()
    assert_allclose(model.predict(rows).reshape(3, -1), y.detach(), atol=1e-13)
    gradient = torch.autograd.grad(y.square().mean(), [first.weight, first.bias], retain_graph=True)
    found = flatnet.Trainer(model, device="host").gradient(rows, np.zeros(y.shape))
    assert_allclose(found.gradient, in_own_order(*gradient), atol=1e-13)
    (slopes,) = torch.autograd.grad(y[:, 60].sum(), x, create_graph=True)
    (curvatures,) = torch.autograd.grad(slopes[:, 0].sum(), x)
    assert curvatures[:, 4].abs().min() > 1e-6
    labels = flatnet.Labels(
        inputs=[f"x{k}" for k in range(8)], targets=[f"y{k}" for k in range(model.outputs)]
    )
    assert_allclose(
        model.with_labels(labels).evaluate("d(y60, x0, x4)", rows).ravel(), curvatures[:, 4], atol=1e-13
    )
