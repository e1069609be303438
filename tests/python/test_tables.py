"""Training on tables with `flatnet.train`."""

import flatnet
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

FORMS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "categorical": lambda frame: frame.astype({"town": "category"}),
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=True),
    "arrow dictionary": lambda frame: pa.Table.from_pandas(
        frame.astype({"town": "category"}), preserve_index=False
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_frame_gives_the_bits_of_the_program(raw, form):
    model = flatnet.train(form(raw.known), target="price", device="host", quiet=True)
    assert model.to_bytes() == raw.path.read_bytes()
    with pytest.warns(flatnet.TableWarning, match="has not learnt"):
        assert_array_equal(model.predict(form(raw.new), device="host"), raw.expected)
    assert model.held_out.measure == "r2"
    assert model.held_out.score > 0.9 > 0.1 > model.held_out.baseline


def test_options_are_those_of_the_program(raw, program, tmp_path, capsys):
    file = raw.path.with_name("known.csv")
    flags = "--target open --ignore price,at --layers 4:tanh,2:softmax --epochs 3 --rate 0.02 --batch full"
    more = "--validation 0.25 --log-scale fee --class-weights true=2 --precision f64 --device host"
    program("train", file, *flags.split(), *more.split(), "-o", tmp_path / "model")
    options = {
        "ignore": ["price", "at"],
        "layers": "4:tanh,2:softmax",
        "epochs": 3,
        "rate": 0.02,
        "batch": "full",
    }
    options |= {"validation": 0.25, "log_scale": "fee", "class_weights": {True: 2}, "precision": "f64"}
    for data in (raw.known, file):
        assert (
            flatnet.train(data, "open", device="host", **options).to_bytes()
            == (tmp_path / "model").read_bytes()
        )
        assert "'name' is left out" in capsys.readouterr().err


def test_labels_keep_their_readings(raw):
    model = flatnet.load(raw.path)
    assert model.with_labels(model.labels).to_bytes() == model.to_bytes()
    trainer = flatnet.Trainer(model, device="host")
    complete = raw.known.dropna(subset="price")
    with pytest.warns(flatnet.TableWarning):
        assert np.isfinite(trainer.fit(complete, complete["price"], epochs=1).loss)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cost"}, "no column 'cost'"),
        ({"strict": True}, r"(?s)problems.*column 'area'.*column 'town'"),
        ({"task": "guess"}, "`task` is 'guess'"),
        ({"epochs": -1}, "epochs is -1"),
        ({"validation": 2}, "not a share"),
    ],
)
def test_a_bad_table_or_option_is_named(raw, options, message):
    with pytest.raises(flatnet.InputError, match=message):
        flatnet.train(raw.known, **options)


def test_the_manual(run_manual):
    assert run_manual("tables.md")["model"].held_out.score > 0.9


def test_validation_rows_come_from_a_frame_or_a_file(tmp_path):
    x = np.random.default_rng(3).uniform(0, 10, 160)
    known = pd.DataFrame({"x": x[:100], "y": 2 * x[:100]})
    later = pd.DataFrame({"y": 2 * x[100:] + 3, "x": x[100:]})
    later.to_csv(tmp_path / "later.csv", index=False)
    for rows in (later, tmp_path / "later.csv", str(tmp_path / "later.csv")):
        model = flatnet.train(known, "y", validation=rows, epochs=5, quiet=True)
        assert model.held_out.rows == 60
        assert model.held_out.score == pytest.approx(1 - 9 / later["y"].var(ddof=0), abs=0.01)


def test_split_by_holds_out_whole_groups():
    levels = np.random.default_rng(4).normal(size=60)
    visits = {"id": [f"p{row % 60}" for row in range(300)], "x": [row // 60 for row in range(300)]}
    visits["y"] = np.tile(levels, 5)
    at_random = flatnet.train(visits, "y", epochs=40, quiet=True).held_out
    assert at_random.score > 0.8
    assert "'id'" in at_random.caveat
    assert flatnet.train(visits, "y", epochs=40, split_by="id", quiet=True).held_out.score < 0.05


def test_rows_without_weight_have_no_part_in_the_score():
    x = np.linspace(0, 10, 200)
    is_bad = np.arange(200) % 25 == 0
    rows = {"x": x, "y": np.where(is_bad, -500, 2 * x), "w": np.where(is_bad, 0, 1.5)}
    score = flatnet.train(rows, "y", row_weights="w", epochs=5, quiet=True).held_out
    assert (score.rows, score.score) == (192, pytest.approx(1, abs=0.01))
    with pytest.raises(flatnet.InputError, match="names one column"):
        flatnet.train(rows, "y", row_weights=rows["w"])


def test_an_index_that_holds_data_is_mentioned():
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=5), "x": [1, 4, 2, 8, 5], "y": 0.5})
    for indexed, name in (
        (frame.set_index("day"), "'day'"),
        (frame.set_index("day").rename_axis(None), "of dates"),
    ):
        assert f"index {name} is left out" in flatnet.train(indexed, "y", epochs=0, quiet=True).notes[0]
    assert not any("index" in note for note in flatnet.train(frame, "y", epochs=0, quiet=True).notes)
