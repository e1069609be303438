"""Working with PyTorch."""

import copy
import io

import flatnet
import numpy as np
import pytest
import torch
from flatnet.torch import Module
from torch.fx.experimental.proxy_tensor import make_fx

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

    def with_same_masks(w, x):
        torch.manual_seed(2)
        return torch.func.functional_call(module, {"weights": w}, x)

    assert torch.autograd.gradcheck(with_same_masks, (weights, x))


@pytest.mark.parametrize("device", ["host", "opencl"])
def test_dropout_works_in_training_and_follows_the_seed(device):
    model = flatnet.Builder(8).dense(8, bias=False).dropout(0.25).build(dtype="float64")
    module = Module(model.with_layer_weights(1, np.eye(8)), device=device)
    torch.manual_seed(3)
    x = (1 + torch.rand(70001, 8, dtype=torch.float64)).requires_grad_()
    torch.manual_seed(4)
    first, second = module(x), module(x)
    factors = (first != 0).double() / 0.75
    assert abs((first == 0).double().mean() - 0.25) < 0.005
    assert abs(((first == 0) & (second == 0)).double().mean() - 0.25**2) < 0.005
    torch.testing.assert_close(first, x * factors)
    torch.manual_seed(4)
    assert torch.equal(module(x), first)
    torch.testing.assert_close(module.eval()(x), x)
    # The backward pass has the masks of its own forward pass, whatever has run since.
    first.sum().backward()
    torch.testing.assert_close(x.grad, factors)
    torch.testing.assert_close(module.weights.grad, (x.T @ factors).flatten())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "record",
    [
        lambda net, x: torch.onnx.export(net, x, io.BytesIO(), dynamo=False),
        lambda net, x: torch.export.export(net, x, strict=False),
        lambda net, x: make_fx(net)(*x),
    ],
)
def test_a_recorded_graph_is_refused(record):
    module = Module(flatnet.Builder(3).dense(3, "tanh").build()).eval().requires_grad_(False)
    with pytest.raises(flatnet.InputError, match="cannot be traced or exported"):
        record(module, (torch.zeros(1, 3),))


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
    module = Module(model).eval()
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
    (by_weights,) = torch.autograd.grad(module(x).square().sum(), module.weights, create_graph=True)
    with pytest.raises(flatnet.InputError, match="cannot be differentiated again"):
        by_weights.square().sum().backward()
    with pytest.raises(flatnet.InputError, match="reverse mode"):
        torch.func.jacfwd(lambda w: torch.func.functional_call(module, {"weights": w}, x))(module.weights)
    with pytest.raises(flatnet.InputError, match="vectorize"):
        torch.autograd.functional.jacobian(module, x, vectorize=True)
    with pytest.raises(flatnet.InputError, match="channels, height and width"):
        module(x.permute(0, 2, 3, 1))
    with pytest.raises(flatnet.InputError, match="float64"):
        module(x.double())


def twins():
    """A module as a function of its weights and inputs, the same in PyTorch, and their arguments."""
    module = Module(flatnet.Builder(3).dense(4, "tanh").dense(2, "sigmoid").build(dtype="float64"))

    def plain(w, x):
        return torch.sigmoid(torch.tanh(x @ w[:12].view(3, 4) + w[12:16]) @ w[16:24].view(4, 2) + w[24:])

    torch.manual_seed(1)
    weights, x = torch.randn(26, dtype=torch.float64), torch.randn(5, 3, dtype=torch.float64)
    return lambda w, x: torch.func.functional_call(module, {"weights": w}, x), plain, weights, x


def laplacian_gradient(f, w, x):
    w, x = w.clone().requires_grad_(), x.clone().requires_grad_()
    (slopes,) = torch.autograd.grad(f(w, x).square().sum(), x, create_graph=True)
    bends = [torch.autograd.grad(slopes[:, k].sum(), x, create_graph=True)[0][:, k] for k in range(3)]
    by_weights, by_inputs = torch.autograd.grad(sum(bends).square().sum(), (w, x))
    return torch.cat([by_weights, by_inputs.flatten()])


vmap, jacrev, jacfwd, grad = torch.vmap, torch.func.jacrev, torch.func.jacfwd, torch.func.grad
TRANSFORMS = {
    "rows along another axis": lambda f, w, x: vmap(f, (None, 1))(w, x.T),
    "an ensemble": lambda f, w, x: vmap(f, (0, None))(torch.stack([w, -w]), x),
    "Jacobians": lambda f, w, x: vmap(jacrev(f, 1), (None, 0))(w, x),
    "forward Jacobians": lambda f, w, x: vmap(jacfwd(f, 1), (None, 0))(w, x),
    "a Jacobian by the weights": lambda f, w, x: jacrev(f, 0)(w, x),
    "each row's gradient": lambda f, w, x: vmap(grad(lambda w, x: f(w, x).square().sum()), (None, 0))(w, x),
    "Hessians": lambda f, w, x: vmap(torch.func.hessian(f, 1), (None, 0))(w, x),
    "forward twice": lambda f, w, x: jacfwd(jacfwd(f, 1), 1)(w, x[0]),
    "three modes": lambda f, w, x: jacfwd(jacrev(jacfwd(lambda w, x: f(w, x * x) ** 2, 1), 1), 1)(w, x[0]),
    "reverse thrice": lambda f, w, x: jacrev(jacrev(jacrev(lambda w, x: f(w, x * x) ** 2, 1), 1), 1)(w, x[0]),
    "a loss on Hessians": lambda f, w, x: grad(
        lambda w: vmap(torch.func.hessian(f, 1), (None, 0))(w, x).square().sum()
    )(w),
    "a loss on a Laplacian": laplacian_gradient,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_give_what_they_do_for_pytorchs_own_layers(name):
    own, plain, weights, x = twins()
    expected = TRANSFORMS[name](plain, weights, x)
    assert expected.abs().max() > 1e-3
    np.testing.assert_allclose(TRANSFORMS[name](own, weights, x), expected, atol=1e-12)


def test_a_jacobian_under_dropout_has_the_masks_of_its_forward_pass():
    module = Module(flatnet.Builder(20).dropout(0.5).build(dtype="float64"))
    torch.manual_seed(1)
    jacobian, y = jacrev(lambda x: (module(x),) * 2, has_aux=True)(torch.ones(20, dtype=torch.float64))
    assert 0 < y.count_nonzero() < 20
    np.testing.assert_array_equal(jacobian, torch.diag(y))


def test_training_keeps_a_positive_layer_positive_and_notes_the_range():
    module = Module(flatnet.Builder(1).dense(1).positive().build())
    optimizer = torch.optim.SGD(module.parameters(), 0.05)
    x = torch.tensor([[-1.0], [2.0]])
    for _ in range(40):
        optimizer.zero_grad()
        (module(x) + x).square().mean().backward()
        optimizer.step()
    assert 0 <= module.model.weights[0] < 0.3
    module.eval()(10 * x).sum().backward()
    twin = Module(flatnet.Builder(1).dense(1).positive().build())
    twin.load_state_dict(module.state_dict())
    np.testing.assert_array_equal(twin.model.input_range, [[-1], [2]])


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
