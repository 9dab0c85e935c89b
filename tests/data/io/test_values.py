"""Numbers and dates, from their cells."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from gnn_pl import InputError
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.dates import read_dates
from gnn_pl.data.io.numbers import read_numbers
from gnn_pl.data.io.options import ReadOptions


def cells(*texts, other=None, **options):
    table = {"a": texts} | ({"b": [other] * len(texts)} if other else {})
    return replace(Cells.of(table), options=ReadOptions(**options))


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (cells("(3.5)", "\N{MINUS SIGN}2", "4-", "+1e3", ".5"), [-3.5, -2, -4, 1000, 0.5]),
        (cells("1 234,5", "-€3"), [1234.5, -3]),
        (cells("0,5", "12 %"), [0.5, 0.12]),
        (cells("1,234", "1,234,567"), [1234, 1234567]),
        (cells("1,234", "0,5"), [1.234, 0.5]),
        (cells("1.234", "5"), [1.234, 5]),
        (cells("1.234", "5", other="0,5"), [1234, 5]),
        (cells("1,234", "5", other="0.5"), [1234, 5]),
        (cells("1.234", "5", decimal="comma"), [1234, 5]),
        (replace(cells("1.234", separator="semicolon"), training_formats={"a": "comma"}), [1234]),
        (cells("inf", "-999.0", "None", "?", "1", missing=[-999]), [np.nan] * 4 + [1]),
    ],
)
def test_numbers(table, expected):
    np.testing.assert_array_equal(read_numbers(table, "a"), expected)


@pytest.mark.parametrize(
    "table",
    [
        cells("1,234", "5"),
        cells("1.234", separator="semicolon"),
        cells("1.234", other="1,2", separator="comma"),
        replace(cells("1.234"), training_formats={"a": "comma"}),
    ],
)
def test_an_ambiguous_mark_is_refused(table):
    with pytest.raises(InputError, match=r"in row 1, .*data\.decimal"):
        read_numbers(table, "a")


def test_both_marks_in_one_column_are_refused():
    with pytest.raises(InputError, match="'2,5' in row 3"):
        read_numbers(cells("1.5", "0.5", "2,5"), "a")


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'."])
def test_any_number_survives_being_written(marks):
    random = np.random.default_rng(0)
    values = (random.normal(size=300) * 10.0 ** random.integers(9, size=300)).round(2)
    texts = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    np.testing.assert_array_equal(read_numbers(cells(*texts), "a"), values)


@pytest.mark.parametrize(
    "pattern", ["%F", "%FT00:00:00Z", "%d.%m.%Y", "%m/%d/%Y 0:00", "%d-%b-%Y", "%a, %d %B %Y"]
)
def test_any_date_survives_being_written(pattern):
    days = np.random.default_rng(0).integers(-20_000, 30_000, 100)
    texts = [(date(1970, 1, 1) + timedelta(int(day))).strftime(pattern) for day in days]
    np.testing.assert_array_equal(read_dates(cells(*texts, ""), "a"), [*days, np.nan])


def test_the_order_of_day_and_month_is_never_guessed():
    with pytest.raises(InputError, match=r"data\.day_first"):
        read_dates(cells("01/02/1970"), "a")
    assert read_dates(cells("01/02/1970", day_first=True), "a") == 31
    assert read_dates(cells("01/02/1970", day_first=False), "a") == 1
    with pytest.raises(InputError, match="'01/13/1970' in row 2"):
        read_dates(cells("13/01/1970", "01/13/1970"), "a")


def test_two_digit_years():
    full = read_dates(cells("1955-03-25", "2024-03-25"), "a")
    assert (read_dates(cells("3/25/55", "3/25/24"), "a") == full).all()
    for text, cause in (("3/25/41", "its century"), ("24-03-01", "start with the year")):
        with pytest.raises(InputError, match=cause):
            read_dates(cells(text), "a")
