"""What the cells of a table mean. The oracles are Python's datetime, pandas and plain arithmetic."""

import json
import warnings
from datetime import UTC, datetime, timedelta

import flatnet
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("error::flatnet.TableWarning")

EPOCH = datetime(1970, 1, 1)
TIMES = [datetime(2019, 12, 28) + timedelta(days=19 * row, minutes=617 * row) for row in range(60)]


def outline(cells, **options):
    """An untrained model of one column, x."""
    options = {"layers": "1", "epochs": 0, "validation": 0, "precision": "f64", "device": "host"} | options
    return flatnet.train({"x": cells, "y": np.sin(np.arange(len(cells)))}, "y", quiet=True, **options)


def inputs(model, cells):
    return model._encoder.encode([("x", cells)])


def days(model, cells):
    return inputs(model, cells)[:, 0] + json.loads(model.labels.readings[0]).get("time", 0)


def days_of(times):
    return [(time - EPOCH) / timedelta(days=1) for time in times]


def far_rows(model, cells):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        inputs(model, cells)
    return sum(int(str(each.message).split()[0]) for each in said if "far outside" in str(each.message))


@pytest.mark.parametrize(
    "form",
    [
        "%-m/%-d/%Y",
        "%d.%m.%Y",
        "%d/%m/%y",
        "%d-%b-%y",
        "%b %-d, %Y",
        "%A, %B %dth, %Y",
        "%d%b%Y",
        "%Y-%-m-%-d",
        "%Y%m%d",
        "%Y-%j",
        "%G-W%V-%u",
        "%GW%V%u",
        "%b-%y",
        "%B %Y",
        "%m/%Y",
        "%-m/%-d/%y %-I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%Y-%m-%dT%H",
        "%Y%m%dT%H%M%S",
        "%Y-%m-%dt%H:%M:%S,%f",
        "%a %b %d %H:%M:%S %Y",
        "%b %d, %Y, %I%p",
        "%Y年%m月%d日",
    ],
)
def test_dates_are_read_as_python_reads_them(form):
    cells = [time.strftime(form) for time in TIMES]
    expected = days_of(datetime.strptime(cell, form.replace("%-", "%")) for cell in cells)
    model = flatnet.Model.from_bytes(outline(cells).to_bytes())
    assert_allclose([days(model, [cell])[0] for cell in cells], expected, rtol=0, atol=1e-8)
    assert_allclose(
        days(model, ["2021-03-05", "5 March 2021", 20210305]), days_of([datetime(2021, 3, 5)] * 3)
    )


def test_a_date_in_doubt_is_asked_about():
    cells = [f"{1 + row % 12}/{1 + row % 7}/2024" for row in range(40)]
    with pytest.raises(flatnet.InputError, match="date_format"):
        outline(cells)
    assert_allclose(days(outline(cells, date_format="dmy"), ["1/2/2024"]), days_of([datetime(2024, 2, 1)]))
    model = outline(cells, date_format="mdy")
    assert_allclose(days(model, ["1/2/2024"]), days_of([datetime(2024, 1, 2)]))
    assert_allclose(days(model, ["31.01.2024"]), days_of([datetime(2024, 1, 31)]))
    assert_allclose(days(outline(TIMES), ["1/2/2024", "31/1/2024"])[:1], days_of([datetime(2024, 2, 1)]))
    for trained, new in ((model, ["1/2/2024", "31/1/2024"]), (outline(TIMES), ["1/2/2024"])):
        with pytest.raises(flatnet.InputError, match="in doubt"):
            inputs(trained, new)
    for unclear in ([*cells, "13/1/2024", "1/13/2024"], [time.strftime("%y/%m/%d") for time in TIMES]):
        with pytest.raises(flatnet.InputError, match="date_format"):
            outline(unclear)
    with pytest.raises(flatnet.InputError, match="dmy, mdy, ymd or a pattern"):
        outline(cells, date_format="DD/MM")
    model = outline([*TIMES, "9999-12-31"])
    with pytest.warns(flatnet.TableWarning, match="far outside"):
        assert_allclose(days(model, ["9999-12-31"]), days_of([datetime(9999, 12, 31)]))


@pytest.mark.parametrize("form", ["%d/%b/%Y:%H:%M:%S", "%Y_%m_%d %Hh%M", "%Y-%m-%d %H:%M EST"])
def test_an_unknown_form_of_date_takes_a_pattern(form):
    cells = [time.strftime(form) for time in TIMES]
    with pytest.raises(flatnet.InputError, match="date_format"):
        outline(cells)
    assert_allclose(days(outline(cells, date_format=form), cells), days_of(TIMES), rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    "write",
    [
        lambda span: span,
        str,
        lambda span: str(pd.Timedelta(span)),
        lambda span: pd.Timedelta(span).isoformat() if span.days >= 0 else str(span),
    ],
)
def test_time_spans_are_seconds(write):
    seconds = [7001.5 * row - 20000 for row in range(40)]
    cells = [write(timedelta(seconds=each)) for each in seconds]
    assert_allclose(inputs(outline(cells), cells)[:, 0], seconds)


@pytest.mark.parametrize(
    "meanings",
    [
        {"$(1,500.25)": -1500.25, "$-": 0, "$ 2.50": 2.5, "($3.00)": -3, "-$4": -4, "#DIV/0!": -3},
        {"'-4.5": -4.5, "(2.5)": -2.5, "1.50-": -1.5, "12,34,567": 1234567, "#NAME?": -1.5},
        {"43100 km": 43100, "-4.5km": -4.5, "0": 0},
        {"1 year": 1, "3 years": 3},
        {"USD 5": 5, "7.5 USD": 7.5},
        {"80 m2": 80, "45.5 m2": 45.5},
        {"1h 30m": 5400, "26:00:05": 93605, "3 days": 259200, "PT1M": 60},
    ],
)
def test_amounts_are_numbers(meanings):
    cells = list(meanings) * 3
    # Among so few values, the largest count as outliers.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*far outside")
        assert_array_equal(inputs(outline(cells), list(meanings))[:, 0], list(meanings.values()))


def test_data_is_refused_where_names_are_left_out():
    for form in ("{} kg|{} g", "kr {}.50", "${}K", "{} ft 9 in", "{}%|0.{}", "{} Okt 2024"):
        forms = form.split("|")
        with pytest.raises(flatnet.InputError, match="column 'x'"):
            outline([forms[row % len(forms)].format(row + 1) for row in range(30)])
    for form in ("Shop {}", "{} Main St", "A-{}", "E{}.5", "7_{:02}", "555-010-{:04}"):
        table = {"x": [form.format(row) for row in range(30)], "w": np.arange(20, 50), "y": np.arange(30) / 7}
        assert flatnet.train(table, epochs=0, quiet=True).labels.inputs == ("w",)
    assert outline(["1st", "2nd", "3rd"] * 5).labels.categories == ("1st", "2nd", "3rd")


@pytest.mark.parametrize(
    ("form", "new", "message"),
    [("{}%", 0.1, "lacks the '%'"), ("{} km", "5 mi", "has a unit"), ("{}", np.inf, "not a finite")],
)
def test_new_cells_of_another_kind_are_refused(form, new, message):
    with pytest.raises(flatnet.InputError, match=message):
        inputs(outline([form.format(row) for row in range(20)]), [new])


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_a_missing_or_added_zone_is_reported(column):
    zoned = column([time.replace(tzinfo=UTC) for time in TIMES])
    assert_allclose(days(outline(zoned), ["2021-01-01 09:00 +0900"]), days_of([datetime(2021, 1, 1)]))
    for old, new, word in ((zoned, column(TIMES), "lack"), (column(TIMES), zoned, "have")):
        with pytest.warns(flatnet.TableWarning, match=f"60 time.s. {word} a time zone"):
            inputs(outline(old), new)


def test_declared_types_are_obeyed():
    codes = [7, 30, None, 100] * 5
    for column in (pd.Series(codes, dtype="category"), pa.array(codes).dictionary_encode()):
        assert outline(column).labels.categories == ("7", "30", "100", "NA")
    assert outline(pl.Series(["7", "30"] * 5, dtype=pl.Categorical)).labels.categories == ("7", "30")
    large = [2**60 + 1, 2**60 + 2, None] * 5
    for column in (pd.Series(large, dtype="Int64"), pl.Series(large), pa.chunked_array([large])):
        assert outline(column, categorical="x").labels.categories == (str(large[0]), str(large[1]), "NA")
    with pytest.warns(flatnet.TableWarning, match="1 missing value"):
        assert_array_equal(inputs(outline(["EU", "NA"] * 5), ["NA", None]), [[0, 1], [0.5, 0.5]])
    grades = pd.DataFrame({"x": np.arange(60) / 7, "y": pd.Categorical(np.arange(60) % 12)})
    assert len(flatnet.train(grades, epochs=0, quiet=True).labels.classes) == 12


def test_a_class_may_be_named_na():
    table = {"x": np.arange(30) / 7, "y": ["EU", "NA", None] * 10}
    assert flatnet.train(table, epochs=0, quiet=True).labels.classes == ("EU", "NA")


def test_only_a_rare_spelling_is_a_slip():
    assert outline(["CO", "Co", "Ni", "Ni."] * 9 + ["Ni", "NI"]).labels.categories == ("CO", "Co", "Ni")


def test_rows_far_outside_the_training_range_are_counted():
    values = np.random.default_rng(1).random(200)
    for outliers in ([], [999999.0] * 3, [-9999.0, 999999.0]):
        model = outline([*values, *outliers])
        assert far_rows(model, [0.5, 1.1, -0.1, 2, 500, -3, *outliers]) == 3 + len(outliers)
    assert far_rows(outline(TIMES), ["2023-03-01", "2031-01-01"]) == 1
    assert far_rows(outline(values, layers="hashgrid(levels=2),1"), [0.5, values.max(), 1.01, -0.01]) == 2
    readings = [json.dumps({"kind": "number", "fill": 0.5})]
    without_range = model.with_labels(flatnet.Labels(readings=readings))
    assert far_rows(without_range, [500, np.inf]) == 0


@pytest.mark.parametrize("law", ["normal", "exponential", "lognormal", "standard_cauchy"])
def test_rows_like_the_training_rows_are_rarely_far(law):
    draw = getattr(np.random.default_rng(2), law)
    assert sum(far_rows(outline(draw(size=300)), draw(size=300)) for _ in range(20)) <= 6


def test_the_program_takes_another_order_for_new_rows(program, tmp_path):
    rows = "".join(f'{time:%m/%d/%Y},"{row * 37.5 + 990:,} km",{row / 7}\n' for row, time in enumerate(TIMES))
    (tmp_path / "old.csv").write_text("day,driven,y\n" + rows)
    (tmp_path / "iso.csv").write_text("day,driven\n2021-02-01,1200.5 km\n")
    (tmp_path / "dmy.csv").write_text("day;driven\n01/02/2021;1.200,5 km\n")
    program("train", tmp_path / "old.csv", "--epochs", 1, "--device", "host", "-o", tmp_path / "model")
    predict = ("predict", "--raw", tmp_path / "model")
    expected = program(*predict, tmp_path / "iso.csv")
    assert program(*predict, tmp_path / "dmy.csv", "--date-format", "dmy") == expected
    assert program(*predict, tmp_path / "dmy.csv") != expected


def test_a_frames_text_may_have_a_decimal_comma():
    cells = ["1.500", "800", "29,95", "1.234,5"]
    model = flatnet.Model.from_bytes(outline(cells, decimal=",").to_bytes())
    assert_array_equal(inputs(model, [*cells, "12.25"])[:, 0], [1500, 800, 29.95, 1234.5, 12.25])
    with pytest.raises(flatnet.InputError, match="are for files"):
        outline(cells, delimiter=";")


def test_years_of_two_digits_must_not_wrap_round():
    births = [datetime(1935 + row, 6, 15) for row in range(50)]
    with pytest.raises(flatnet.InputError, match="four digits"):
        outline([f"{each:%m/%d/%y}" for each in births])
    outline([f"{1950 + row}-01-01" for row in range(100)] + ["2049-12-31"])


@pytest.mark.parametrize("name", ["patient", "Subject", "patient_no", "PatientID"])
def test_people_who_come_again_are_categories(name):
    rows = {name: [100 + row % 12 for row in range(48)], "x": np.cos(np.arange(48)), "y": np.arange(48) / 7}
    model = flatnet.train(rows, "y", layers="1", epochs=1, quiet=True)
    assert model.inputs == 13
    assert name in model.held_out.caveat
