"""How the names in formulas find the columns of points."""

import flatnet
import pytest
from numpy.testing import assert_array_equal


def test_the_names_of_points_keep_their_case():
    model = flatnet.Builder(2).dense(1).build().with_labels(flatnet.Labels(inputs=["x", "t"], targets=["u"]))
    assert_array_equal(model.evaluate("T - t", {"T": [300, 400], "x": 0, "t": [1, 2]}), [299, 398])
    without_time = {"x": [0, 1], "T": [300, 400]}
    with pytest.raises(flatnet.InputError, match="no column 't'"):
        model.evaluate("u", without_time)
    with pytest.raises(flatnet.InputError, match="no column 't'"):
        flatnet.Trainer(model).gradient([flatnet.Term("u - T", without_time)])
