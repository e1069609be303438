"""A transformer's outputs, gradients and second derivatives equal PyTorch's."""

import flatnet
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn.attention import SDPBackend, sdpa_kernel

TOKENS, WIDTH = 5, 6


def in_flatnets_order(layer, part):
    """`part` gives the values or the gradient of a parameter."""
    attention = layer.self_attn
    pairs = list(
        zip(part(attention.in_proj_weight).chunk(3), part(attention.in_proj_bias).chunk(3), strict=True)
    )
    for each in (attention.out_proj, layer.norm1, layer.linear1, layer.linear2, layer.norm2):
        pairs.append((part(each.weight), part(each.bias)))
    return torch.cat([values.t().flatten() for pair in pairs for values in pair]).numpy()


@pytest.mark.parametrize(("device", "causal"), [("host", False), ("host", True), ("opencl", True)])
def test_an_encoder_layer_equals_pytorchs(device, causal):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 2, 7, 0.0, "gelu", batch_first=True).double()
    for parameter in layer.parameters():
        parameter.data += torch.randn_like(parameter) / 4
    builder = flatnet.Builder.sequence(TOKENS, WIDTH).transformer(2, 7, "gelu", causal=causal).flatten()
    names = [f"x{i}" for i in range(TOKENS * WIDTH)]
    model = builder.build(dtype=np.float64).with_weights(in_flatnets_order(layer, torch.Tensor.detach))
    model = model.with_labels(flatnet.Labels(inputs=names, targets=[f"y{name}" for name in names]))

    x = torch.randn(3, TOKENS, WIDTH, dtype=torch.float64, requires_grad=True)
    targets = torch.randn(3, TOKENS * WIDTH, dtype=torch.float64)
    with sdpa_kernel(SDPBackend.MATH):
        y = layer(x, torch.ones(TOKENS, TOKENS).triu(1).bool() if causal else None).flatten(1)
    (slopes,) = torch.autograd.grad(y[:, 20].sum(), x, create_graph=True)
    (curvatures,) = torch.autograd.grad(slopes[:, 0, 1].sum(), x, retain_graph=True)
    torch.nn.functional.mse_loss(y, targets).backward()

    rows = x.detach().numpy()
    assert_allclose(model.predict(rows, device=device), y.detach(), atol=1e-13)
    found = flatnet.Trainer(model, device=device).gradient(rows, targets.numpy())
    assert_allclose(found.gradient, in_flatnets_order(layer, lambda each: each.grad), atol=1e-13)
    second = model.evaluate("d(yx20, x1, x8)", rows.reshape(3, -1), device=device)
    assert_allclose(second, curvatures.flatten(1)[:, 8], atol=1e-12)
