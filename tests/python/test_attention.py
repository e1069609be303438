import subprocess

import flatnet
import numpy as np
import pytest


def test_the_manuals_padding_has_no_effect_and_its_set_has_no_order(run_manual):
    variables = run_manual("attention.md", flatnet=flatnet)
    random = np.random.default_rng(0)
    tokens = random.normal(size=(3, 16, 6)).astype(np.float32)
    tokens[..., 5] = np.arange(16) < 9
    changed = tokens.copy()
    changed[:, 9:, :5] = 100
    np.testing.assert_array_equal(variables["model"].predict(changed), variables["model"].predict(tokens))
    changed[:, 8, 0] += 1
    assert (variables["model"].predict(changed) != variables["model"].predict(tokens)).all()

    points = random.normal(size=(3, 64, 3))
    np.testing.assert_array_equal(
        variables["deep_set"].predict(points[:, ::-1]), variables["deep_set"].predict(points)
    )


def test_the_program_builds_a_deep_set_and_refuses_channels_last_targets(program, tmp_path, capfd):
    random = np.random.default_rng(0)
    x = random.normal(size=(20, 3, 32)).astype(np.float32)
    for name, values in {"x": x, "sums": x.sum((1, 2)), "last": x.transpose(0, 2, 1)}.items():
        np.save(tmp_path / f"{name}.npy", values)
    start = ["train", tmp_path / "x.npy", "--epochs", 1, "--device", "host", "-o", tmp_path / "model.flatnet"]
    program(*start, "--labels", tmp_path / "sums.npy", "--layers", "8:relu,globalmaxpool,1")
    model = flatnet.load(tmp_path / "model.flatnet")
    np.testing.assert_array_equal(model.predict(x[:, ::-1]), model.predict(x))
    with pytest.raises(subprocess.CalledProcessError):
        program(*start, "--labels", tmp_path / "last.npy", "--layers", "conv3x3")
    assert "axes in another order" in capfd.readouterr().err
