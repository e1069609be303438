import flatnet
import numpy as np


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
