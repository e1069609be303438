import copy
import io

import flatnet
import numpy as np
import pytest
import torch
from flatnet.torch import Module

MODELS = {
    "dense": lambda: (
        flatnet.Builder(3).scaling([1, 2, 3], [0.5, 1, 2]).dense(5, "gelu").dropout(0.5).layer_norm().dense(2)
    ),
    "images": lambda: (
        flatnet.Builder((2, 4, 4)).convolution(3, 3, "tanh", padding="same").max_pool(2).dense(3, "softmax")
    ),
    "grid": lambda: flatnet.Builder(2).hash_grid(levels=2, features=2, table=16, base=2).dense(2, "silu"),
    "no weights": lambda: flatnet.Builder(2).activation("tanh"),
}


@pytest.mark.parametrize("device", ["host", "opencl"])
@pytest.mark.parametrize("name", MODELS)
def test_gradcheck_passes_for_inputs_and_weights(name, device):
    torch.manual_seed(1)
    model = MODELS[name]().build()
    module = Module(model, device=device).double()
    x = torch.rand(3, model.inputs, dtype=torch.float64, requires_grad=True)
    weights = torch.randn_like(module.weights, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda w, x: torch.func.functional_call(module, {"weights": w}, x), (weights, x)
    )


def test_it_trains_as_the_same_torch_layers_do():
    model = flatnet.Builder(4).dense(6, "tanh").dense(4).build(dtype="float64")
    twin = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 4)).double()
    for layer, linear in ((1, twin[0]), (2, twin[2])):
        matrix, biases = model.layer_weights(layer)
        linear.load_state_dict({"weight": torch.tensor(matrix.T), "bias": torch.tensor(biases)})
    module = Module(model)
    x = torch.randn(5, 7, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(2))
    for net in (module, twin):
        optimizer = torch.optim.AdamW(net.parameters(), 0.01)
        for _ in range(20):
            optimizer.zero_grad()
            (net(net(x)) - x.sin()).square().mean().backward()
            optimizer.step()
    np.testing.assert_allclose(module.model.predict(x[0]), twin(x[0]).detach(), atol=1e-10)


def test_frozen_weights_are_no_parameters_and_copies_are_whole():
    model = MODELS["dense"]().build()
    module = Module(model)
    assert module.weights.numel() == len(model.weights) - 6
    x = torch.ones(2, 3)
    expected = model.predict(x)
    np.testing.assert_allclose(module(x).detach(), expected, rtol=1e-5)
    stored = io.BytesIO()
    torch.save(module, stored)
    for twin in (copy.deepcopy(module), torch.load(io.BytesIO(stored.getvalue()), weights_only=False)):
        np.testing.assert_array_equal(twin(x).detach(), module(x).detach())
    assert module(x[0]).shape == (2,) and module(x[:0]).shape == (0, 2)


def test_what_it_cannot_do_is_an_error():
    module = Module(MODELS["images"]().build())
    x = torch.ones(1, 2, 4, 4, requires_grad=True)
    with pytest.raises(flatnet.InputError, match="second derivatives"):
        torch.autograd.grad(module(x).sum(), x, create_graph=True)
    with pytest.raises(flatnet.InputError, match="channels, height and width"):
        module(x.permute(0, 2, 3, 1))
    with pytest.raises(flatnet.InputError, match="float64"):
        module(x.double())


def test_the_manual(run_manual):
    variables = run_manual("sklearn-and-torch.md")
    assert variables["scores"].mean() > 0.9 and variables["loss"] < 0.02


def test_a_state_dict_carries_the_frozen_weights():
    first, second = (Module(flatnet.Builder(2).fourier(4).dense(1).build(seed=seed)) for seed in (1, 2))
    x = torch.ones(1, 2)
    assert first(x) != second(x)
    stored = io.BytesIO()
    torch.save(first.state_dict(), stored)
    second.load_state_dict(torch.load(io.BytesIO(stored.getvalue())))
    assert first(x) == second(x)
