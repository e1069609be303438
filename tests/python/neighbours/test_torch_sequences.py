"""Causal and recurrent PyTorch modules, as both exporters write them: they stream, train and go back."""

import copy

import flatnet
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import pad

pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore")

OLDER = {"dynamo": False}
UNFOLDED = OLDER | {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}, "do_constant_folding": False}


class Parts(nn.Module):
    def __init__(self, compute, **parts):
        super().__init__()
        self.compute = compute
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.compute(self, x)


def around_a_gru():
    def compute(own, x):
        y = own.gru(own.padded(pad(x.transpose(1, 2), (4, 0))).transpose(1, 2))[0]
        return own.chomped(y.transpose(1, 2)).tanh()[:, :, :-2].transpose(1, 2)

    return Parts(
        compute,
        padded=nn.Conv1d(3, 2, 3, dilation=2),
        gru=nn.GRU(2, 4, batch_first=True),
        chomped=nn.Conv1d(4, 4, 3, padding=2, groups=4),
    )


def residual_block():
    def compute(own, x):
        x = x.transpose(1, 2)
        return (own.wide(x)[:, :, :-8].relu() + own.narrow(x)).transpose(1, 2)

    return Parts(compute, wide=nn.Conv1d(3, 4, 3, padding=8, dilation=4), narrow=nn.Conv1d(3, 4, 1))


def learnt_start():
    return Parts(
        lambda own, x: own.gru(x, own.start.repeat(1, x.shape[0], 1))[0],
        gru=nn.GRU(3, 4, 2, batch_first=True),
        start=nn.Parameter(torch.randn(2, 1, 4)),
    )


def applied_twice():
    return Parts(lambda own, x: own.gru(own.gru(x)[0])[0], gru=nn.GRU(3, 3, 2, batch_first=True))


def equal_copies():
    gru = nn.GRU(3, 3, batch_first=True)
    return Parts(lambda own, x: own.second(own.first(x)[0])[0], first=gru, second=copy.deepcopy(gru))


def imported(module, path, options):
    torch.onnx.export(module.eval(), (torch.zeros(2, 6, 3),), path, verbose=False, **options)
    return flatnet.load(path)


def check_streams_and_goes_back(module, model):
    x, long = torch.randn(5, 6, 3), torch.randn(1, 25, 3)
    np.testing.assert_allclose(model.stream().run(long[0].numpy()), module(long)[0].detach(), atol=1e-5)
    before = copy.deepcopy(module.state_dict())
    trainer = flatnet.Trainer(model, flatnet.TrainOptions(loss="mse"), device="host")
    trainer.fit(x.numpy(), model.predict(x.numpy(), device="host") + 1, epochs=3)
    trainer.model.load_into(module)
    np.testing.assert_allclose(trainer.model.predict(x.numpy(), device="host"), module(x).detach(), atol=1e-5)
    unchanged = {name for name, own in module.state_dict().items() if torch.equal(own, before[name])}
    assert unchanged <= {"start"}


@pytest.mark.parametrize("options", [OLDER, UNFOLDED])
@pytest.mark.parametrize("make", [around_a_gru, residual_block, learnt_start, applied_twice, equal_copies])
def test_the_older_exporter(make, options, tmp_path):
    torch.manual_seed(1)
    module = make()
    check_streams_and_goes_back(module, imported(module, tmp_path / "model.onnx", options))


@pytest.mark.parametrize("make", [around_a_gru, learnt_start])
def test_the_default_exporter(make, tmp_path):
    pytest.importorskip("onnxscript")
    torch.manual_seed(1)
    module = make()
    check_streams_and_goes_back(module, imported(module, tmp_path / "model.onnx", {"dynamo": True}))


def test_a_stream_starts_from_the_state_that_it_is_given(tmp_path):
    torch.manual_seed(1)
    module = Parts(lambda own, x: own.lstm(x)[0], lstm=nn.LSTM(3, 4, 2, batch_first=True))
    x, h0, c0 = torch.randn(1, 9, 3), torch.randn(2, 1, 4), torch.randn(2, 1, 4)
    stream = imported(module, tmp_path / "model.onnx", OLDER).stream()
    stream.state = np.concatenate([h0, c0], axis=-1).ravel()
    np.testing.assert_allclose(stream.run(x[0].numpy()), module.lstm(x, (h0, c0))[0][0].detach(), atol=1e-5)
