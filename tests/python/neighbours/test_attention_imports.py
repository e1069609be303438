"""Importing PyTorch's attention. The modules themselves are the oracle, for outputs and for training."""

import copy
import re
import warnings

import flatnet
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

TOKENS, WIDTH, HEADS = 5, 12, 3
CAUSAL = nn.Transformer.generate_square_subsequent_mask(TOKENS)


class Wired(nn.Module):
    """A module made of some parts and a function that joins them."""

    def __init__(self, wiring, **parts):
        super().__init__()
        self.wiring = wiring
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, y=None):
        return self.wiring(self, x) if y is None else self.wiring(self, x, y)


def mha(**options):
    return nn.MultiheadAttention(WIDTH, HEADS, **{"batch_first": True} | options)


def layer(kind=nn.TransformerEncoderLayer, **options):
    return kind(WIDTH, HEADS, 16, **{"batch_first": True, "dropout": 0} | options)


def learnt(*shape):
    return nn.Parameter(torch.randn(shape))


def by_hand(attend, **parts):
    """Attention over one packed projection. `attend` takes queries, keys and values with their heads."""

    def wiring(own, x, *more):
        split = [each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in own.qkv(x).chunk(3, -1)]
        return attend(own, *split, *more).transpose(1, 2).flatten(2)

    return Wired(wiring, qkv=nn.Linear(WIDTH, 3 * WIDTH), **parts)


def classifier(own, x):
    tokens = torch.cat([own.token.expand(x.shape[0], -1, -1), own.embed(x)], 1) + own.positions
    return own.head(own.encoder(tokens)[:, 0])


def filled(own, q, k, v, hidden):
    hidden = hidden[:, None, :, None] | hidden[:, None, None, :]
    return (q @ k.transpose(2, 3) / 2).masked_fill(hidden, -1e9).softmax(-1) @ v


def encoder(**options):
    layers = nn.TransformerEncoder(layer(**options), 2, enable_nested_tensor=False)
    parts = {"embed": nn.Linear(WIDTH, WIDTH), "layers": layers, "head": nn.Linear(WIDTH, 2)}
    return Wired(lambda own, x: own.head(own.layers(own.embed(x)).mean(1)), **parts)


# Each case has a module, its second input if any, and the count of attention layers that it must become.
CASES = {
    "encoder": (encoder, None, 2),
    "pre-norm": (lambda: encoder(norm_first=True, activation="gelu"), None, 2),
    "tokens first": (lambda: Wired(lambda own, x: own.e(x), e=layer(batch_first=False)), None, 1),
    "causal and padded": (
        lambda: Wired(lambda own, x, y: own.e(x, CAUSAL < 0, src_key_padding_mask=y), e=layer()),
        "padding",
        1,
    ),
    "decoder": (
        lambda: Wired(lambda own, x, y: own.d(x, y, CAUSAL), d=layer(nn.TransformerDecoderLayer)),
        (7, WIDTH),
        2,
    ),
    "weights too": (
        lambda: Wired(lambda own, x, y: own.a(x, x, x, key_padding_mask=y), a=mha()),
        "padding",
        1,
    ),
    "narrow keys": (lambda: Wired(lambda own, x, y: own.a(x, y, y)[0], a=mha(kdim=4, vdim=4)), (7, 4), 1),
    "causal": (lambda: by_hand(lambda _, *qkv: scaled_dot_product_attention(*qkv, is_causal=True)), None, 1),
    "boolean mask": (
        lambda: by_hand(lambda _, q, k, v, y: scaled_dot_product_attention(q, k, v, ~y[:, None, None])),
        "padding",
        1,
    ),
    "learnt bias": (
        lambda: by_hand(
            lambda own, *qkv: scaled_dot_product_attention(*qkv, own.shifts, scale=0.3),
            shifts=learnt(HEADS, TOKENS, TOKENS),
        ),
        None,
        1,
    ),
    "shared keys": (
        lambda: by_hand(lambda _, q, k, v: scaled_dot_product_attention(q, k[:, :1], v[:, :1])),
        None,
        1,
    ),
    "queries that see nothing": (lambda: by_hand(filled), "padding", 1),
    "no softmax": (lambda: by_hand(lambda _, q, k, v: q @ (k.transpose(2, 3).tanh() @ v)), None, 0),
    "class token": (
        lambda: Wired(
            classifier,
            token=learnt(1, 1, WIDTH),
            positions=learnt(1, TOKENS + 1, WIDTH),
            embed=nn.Linear(WIDTH, WIDTH),
            encoder=layer(),
            head=nn.Linear(WIDTH, 2),
        ),
        None,
        1,
    ),
    "learnt query": (
        lambda: Wired(
            lambda own, x: own.a(own.seed.expand(x.shape[0], -1, -1), x, x)[0],
            seed=learnt(1, 1, WIDTH),
            a=mha(),
        ),
        None,
        1,
    ),
    "repeated queries": (
        lambda: Wired(
            lambda own, x: own.a(own.seed.repeat(x.shape[0], 1, 1), x, x)[0],
            seed=learnt(1, 2, WIDTH),
            a=mha(),
        ),
        None,
        1,
    ),
    "mask token": (
        lambda: Wired(
            lambda own, x, hidden: own.encoder(torch.where(hidden[..., None], own.token, x)),
            token=learnt(WIDTH),
            encoder=layer(),
        ),
        "padding",
        1,
    ),
    "learnt key and value": (
        lambda: Wired(lambda own, x: own.a(x, x, x)[0], a=mha(add_bias_kv=True)),
        None,
        1,
    ),
    "deep set": (
        lambda: Wired(
            lambda own, x: own.head(own.each(x).sum(1)),
            each=nn.Sequential(nn.Linear(WIDTH, 8), nn.Tanh(), nn.LayerNorm(8), nn.Linear(8, 8)),
            head=nn.Linear(8, 2),
        ),
        None,
        0,
    ),
}


def inputs_of(name, rows):
    x, second = torch.randn(rows, TOKENS, WIDTH), CASES[name][1]
    if second == "padding":
        return x, torch.arange(TOKENS) > torch.arange(rows)[:, None]
    return (x,) if second is None else (x, torch.randn(rows, *second))


def swapped(name, tensors):
    return tuple(each.transpose(0, 1) if name == "tokens first" else each for each in tensors)


def side_by_side(tensors):
    return torch.cat([each.flatten(1).float() for each in tensors], 1)


def outputs_of(name, module, inputs):
    results = module(*swapped(name, inputs))
    return side_by_side(swapped(name, results if isinstance(results, tuple) else [results]))


def imported(name, module, path, rows, dynamo, **options):
    """Exports the module for so many rows, or with 0 for any number, and imports that."""
    inputs, axis = swapped(name, inputs_of(name, rows or 2)), int(name == "tokens first")
    names = ["x", "y"][: len(inputs)]
    if dynamo:
        pytest.importorskip("onnxscript")
    if rows == 0 and dynamo:
        options["dynamic_shapes"] = [{axis: torch.export.Dim.DYNAMIC}] * len(inputs)
    elif rows == 0:
        options["dynamic_axes"] = {each: {axis: "rows"} for each in names}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), inputs, path, input_names=names, dynamo=dynamo, **options)
    return flatnet.load(path)


def kinds_in(model):
    return [line.split()[1] for line in model.summary().splitlines() if re.match(r" +\d", line)]


def made(name):
    torch.manual_seed(1)
    module = CASES[name][0]()
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return module


def check_outputs(name, module, model):
    inputs = inputs_of(name, 4)
    ours = model.predict(side_by_side(inputs).numpy(), device="host")
    assert_allclose(ours.reshape(4, -1), outputs_of(name, module, inputs).detach(), 1e-5, 1e-5)


def check_training(name, module, model):
    """A step of gradient descent, taken back to a copy of the module, is PyTorch's own step."""
    inputs, back = inputs_of(name, 4), copy.deepcopy(module)
    outputs = outputs_of(name, module, inputs)
    targets = torch.randn_like(outputs)
    nn.functional.mse_loss(outputs, targets).backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    options = flatnet.TrainOptions(loss="mse", optimizer=flatnet.SGD(0.5, momentum=0), batch=4)
    trainer = flatnet.Trainer(model, options, device="host")
    trainer.fit(side_by_side(inputs).numpy(), targets.numpy(), epochs=1)
    trainer.model.load_into(back)
    for key, expected in module.state_dict().items():
        assert_allclose(back.state_dict()[key], expected, 1e-4, 1e-5, err_msg=key)


@pytest.mark.filterwarnings("error:.*(froze|trains|constant|fixed in|folded into)")
@pytest.mark.parametrize("name", CASES)
def test_attention_imports_trains_and_goes_back(name, tmp_path):
    module = made(name)
    # The exporter would lose the names of the three separate projections.
    folds = name != "narrow keys"
    model = imported(name, module, tmp_path / "model.onnx", 0, dynamo=False, do_constant_folding=folds)
    assert kinds_in(model).count("attention") == CASES[name][2]
    check_outputs(name, module, model)
    model.save(tmp_path / "model.flatnet")
    check_training(name, module, flatnet.load(tmp_path / "model.flatnet"))


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("name", ["tokens first", "causal and padded", "class token"])
def test_a_file_for_a_fixed_batch_runs_any(name, rows, tmp_path):
    module = made(name)
    check_outputs(name, module, imported(name, module, tmp_path / "model.onnx", rows, dynamo=False))


@pytest.mark.parametrize(
    ("name", "options"), [("learnt query", {"optimize": False}), ("causal and padded", {"opset_version": 23})]
)
def test_the_newer_exporter(name, options, tmp_path):
    module = made(name)
    model = imported(name, module, tmp_path / "model.onnx", 0, dynamo=True, **options)
    assert kinds_in(model).count("attention") == CASES[name][2]
    check_outputs(name, module, model)
    check_training(name, module, model)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_new_encoder_becomes_the_builders_layers(dynamo, tmp_path):
    """Its two layers start out equal, so the exporters merge their tensors."""
    module = encoder()
    # The newer exporter's optimiser would drop the biases that are still 0.
    model = imported("encoder", module, tmp_path / "model.onnx", 0, dynamo, optimize=False)
    start = flatnet.Builder.sequence(TOKENS, WIDTH).dense(WIDTH)
    built = start.transformer(HEADS, 16).transformer(HEADS, 16).reduce("mean").dense(2).build()
    assert kinds_in(model) == [kind for kind in kinds_in(built) if kind != "reshape"]
    assert np.size(model.weights) == np.size(built.weights)
    check_training("encoder", module, model)


def test_an_open_count_of_tokens_needs_a_shape(tmp_path):
    module, path = made("causal"), tmp_path / "model.onnx"
    axes = {"x": {0: "rows", 1: "tokens"}}
    torch.onnx.export(
        module, inputs_of("causal", 2), path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    with pytest.raises(flatnet.Error, match="fixed count of tokens; fix it with `shapes`"):
        flatnet.load(path)
    check_outputs("causal", module, flatnet.load(path, shapes={"x": [TOKENS, WIDTH]}))


def test_repeated_queries_train_in_a_file_for_a_fixed_batch(tmp_path):
    name = "repeated queries"
    module = made(name)
    model = imported(name, module, tmp_path / "model.onnx", 3, dynamo=False, do_constant_folding=False)
    check_training(name, module, model)


def test_a_sole_token_trains_no_extra_weights(tmp_path):
    module, path = Wired(lambda own, x: own.e(x), e=layer()).eval(), tmp_path / "model.onnx"
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    torch.onnx.export(module, (torch.randn(2, 1, WIDTH),), path, dynamo=False)
    assert np.size(flatnet.load(path).weights) == sum(each.numel() for each in module.parameters())


@pytest.mark.parametrize(
    ("wiring", "note"),
    [
        (lambda own, x: own.e(torch.cat([own.c + torch.zeros_like(x[:, :1]), x], 1)), "'c' is fixed in"),
        (lambda own, x: x + own.c * own.a(x, x, x)[0], "'c' is folded into"),
        (lambda own, x: x + own.c * own.e(x), "'c' is folded into"),
    ],
)
def test_a_parameter_that_trains_otherwise_gets_a_note(wiring, note, tmp_path):
    module = Wired(wiring, c=learnt(WIDTH), e=layer(), a=mha())
    with pytest.warns(Warning, match=note):
        imported("encoder", module, tmp_path / "model.onnx", 0, dynamo=False, do_constant_folding=False)
