"""Units, subtotals, preambles and parts: each reads as the clean table, or names its cause."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from gnn_pl import MLP, AdditiveRegressor, InputError, Run, predict_file
from gnn_pl.data.io import delimited, read_request
from tests.helpers import table, table_data

RANDOM = np.random.default_rng(0)
MASS, SALES = RANDOM.uniform(50, 120, 120).round(1), RANDOM.integers(10, 900, 120)
REGION = np.repeat(["North", "South", "East", "West", "Hills", "Coast"], 20)
CLEAN = table(region=REGION, mass=MASS, y=SALES)


def assert_as_clean(rows, clean=CLEAN, **settings):
    found, expected = table_data(rows, "y", **settings), table_data(clean, "y")
    assert found.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize("way", ["{} kg", "{}kg", "{} KG", "{} °C", "{} km/h", "{} m2", "EUR {}"])
def test_one_unit_is_a_number(way):
    assert_as_clean(table(region=REGION, mass=list(map(way.format, MASS)), y=SALES))
    assert_as_clean(table(region=REGION, mass=MASS, y=list(map(way.format, SALES))))


@pytest.mark.parametrize(
    ("usual", "odd"), [(" kg", " g"), (" kg", " lbs"), ("k", ""), (" mW", " MW")]
)
def test_mixed_units_are_refused_by_name(usual, odd):
    cells = [f"{mass}{usual if i % 9 else odd}" for i, mass in enumerate(MASS)]
    with pytest.raises(InputError, match=f'"mass".*other rows are in "{usual.strip()}"'):
        table_data(table(mass=cells, y=SALES), "y")


@pytest.mark.parametrize(
    "labels",
    [
        ["1st", "2nd", "3rd"],
        ["10 mg", "20 mg", "placebo"],
        [f"{i}{c}" for i in range(9) for c in "ABC"],
    ],
)
def test_labels_with_digits_stay_labels(labels):
    data = table_data(table(kind=np.resize(labels, 120), mass=MASS, y=SALES), "y")
    assert data.column_notes()["Read as categories"] == ["kind"]


@pytest.mark.parametrize(("trained", "other"), [("{} kg", "{} lb"), ("${}", "€{}")])
def test_a_model_remembers_its_units(trained, other):
    data = table_data(table(mass=list(map(trained.format, MASS)), y=SALES), "y")
    model = Run(data=data).fit(MLP, max_epochs=1)
    assert model.predict({"mass": [trained.format(70)]}) == model.predict({"mass": [70]})
    with pytest.raises(InputError, match="the training rows were in"):
        model.predict({"mass": [other.format(70)]})


@pytest.mark.parametrize("block", [7, 1000])
@pytest.mark.parametrize("closing", [False, True])
@pytest.mark.parametrize(
    ("label", "statistic", "above"),
    [
        ("Subtotal", np.sum, False),
        ("{} Total", np.sum, False),
        ("Total {}", np.sum, True),
        ("Average", np.mean, False),
    ],
)
def test_subtotals_are_left_out_and_counted(
    monkeypatch, caplog, block, closing, label, statistic, above
):
    monkeypatch.setattr(read_request, "_BLOCK_ROWS", block)
    rows = [CLEAN[0]]
    for top in range(0, 120, 20):
        own = [round(statistic(values[top : top + 20]), 2) for values in (MASS, SALES)]
        parts = CLEAN[1 + top : 21 + top], [[label.format(REGION[top]), *own]]
        rows += parts[above] + parts[not above]
    assert_as_clean(rows + [["Total", MASS.sum().round(1), SALES.sum()]] * closing)
    assert f"{6 + closing} rows of table.csv are subtotals" in caplog.text


def test_a_level_called_subtotal_stays():
    kinds = RANDOM.choice(["Total", "Subtotal", "Partial", "Average"], 120)
    data = table_data(table(operation=kinds, mass=MASS, y=SALES), "y")
    assert len(data.train) + len(data.val) + len(data.test) == 120


@pytest.mark.parametrize("lines", [3, 60, 400])
@pytest.mark.parametrize(("separator", "mark"), [(" ", "# "), (",", "# "), (",", ""), ("\t", "% ")])
def test_a_long_preamble_is_skipped(lines, separator, mark):
    notes = [f"{mark}Remark {i} on how y came about" for i in range(lines)]
    rows = [separator.join(map(str, row)) for row in CLEAN]
    Path("a.txt").write_text("\n".join([*notes, "# " * (separator == " ") + rows[0], *rows[1:]]))
    assert_as_clean(Path("a.txt"))
    assert_as_clean(Path("a.txt"), header=lines + 1)


@pytest.mark.parametrize("units", [["", "kg", ""], ["-", "(kg)", "-"], ["", "kg"], ["", "", "EUR"]])
def test_a_row_of_units_may_fill_one_column(units):
    assert_as_clean([CLEAN[0], units, *CLEAN[1:]])


@pytest.mark.parametrize("zero", [0xFF10, 0x660])
def test_digits_of_other_scripts_are_numbers(zero):
    signs = {ord("0") + i: zero + i for i in range(10)} | {ord("."): 0xFF0E}
    assert_as_clean([[str(cell).translate(signs) for cell in row] for row in CLEAN])


@pytest.mark.parametrize("way", ["%Y, %B", "%Y %b", "%Y-%b-%d", "%B, %Y"])
def test_months_may_have_the_year_first(way):
    months = pd.date_range("1939-05-01", periods=120, freq="MS")
    clean = table(began=months.strftime("%Y-%m-%d"), y=SALES)
    assert_as_clean(table(began=months.strftime(way), y=SALES), clean)


def test_an_overlong_line_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE_LENGTH", 10_000)
    Path("a.csv.gz").write_bytes(gzip.compress(b"x,y\n1,2\n" + b"1," * 10_000))
    with pytest.raises(InputError, match="a line of over 10,000 characters"):
        table_data(Path("a.csv.gz"), "y")


def test_the_parts_of_a_parquet_folder_are_merged():
    frame = pd.DataFrame(CLEAN[1:], columns=CLEAN[0])
    Path("parts").mkdir()
    frame[:40].drop(columns="mass").to_parquet("parts/0.parquet", index=False)
    frame[40:80].astype({"y": float}).to_parquet("parts/1.parquet", index=False)
    frame[80:].astype({"mass": str}).to_parquet("parts/2.parquet", index=False)
    mass = np.where(np.arange(120) < 40, "", MASS.astype(str))
    assert_as_clean(Path("parts"), table(region=REGION, mass=mass, y=SALES))
    Path("parts/_delta_log").mkdir()
    with pytest.raises(InputError, match="is a Delta table"):
        table_data(Path("parts"), "y")


def test_string_views_are_text():
    columns = {"region": pa.array(REGION, pa.string_view()), "mass": MASS, "y": SALES}
    parquet.write_table(pa.table(columns), "a.parquet")
    assert_as_clean(Path("a.parquet"))


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: pd.cut(x, [0, 70, 90, 200]),
        lambda x: pd.cut(x, [-np.inf, 70.5, np.inf], right=False),
        lambda x: pd.qcut(x, 4),
        lambda x: pd.cut(x, [60, 80, 110]),
    ],
)
def test_intervals_mean_the_same_in_a_frame_and_in_its_file(cut):
    frame = pd.DataFrame({"band": cut(MASS), "other": SALES})
    model = AdditiveRegressor(max_epochs=5, ensemble=1).fit(frame, MASS)
    frame.to_csv("a.csv", index=False)
    predict_file(model, "a.csv", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, model.predict(frame), atol=1e-3)


def test_two_columns_of_one_name_are_refused_in_memory():
    frame = pd.DataFrame({"a": MASS, "b": SALES})
    model, twice = (
        AdditiveRegressor(max_epochs=1, ensemble=1).fit(frame, MASS),
        frame[["a", "b", "a"]],
    )
    for call in (model.model_.predict, lambda x: AdditiveRegressor().fit(x, MASS)):
        with pytest.raises(InputError, match='2 columns named "a"'):
            call(twice)
