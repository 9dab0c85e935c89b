"""A file as people really save it gives the same inputs as the clean one, or a clear message."""

import csv
import gzip
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gnn_pl import InputError
from gnn_pl.data.io import read_request
from tests.helpers import clinic, table_data, write_csv

CLEAN = clinic()


def changed(column, change):
    place = CLEAN[0].index(column)
    body = [[*r[:place], change(r[place]) if r[place] else "", *r[place + 1 :]] for r in CLEAN[1:]]
    return [CLEAN[0], *body]


def dated(pattern):
    return changed("visit", lambda cell: date.fromisoformat(cell).strftime(pattern))


def german(cell):
    return f"{float(cell):,.2f}".translate(str.maketrans(",.", ".,"))


def assert_same(data):
    clean = table_data(write_csv("clean.csv", CLEAN))
    for split in ("train", "val", "test"):
        ours, theirs = getattr(data, split), getattr(clean, split)
        np.testing.assert_allclose(ours.x, theirs.x, atol=1e-6)
        np.testing.assert_array_equal(ours.y, theirs.y)


VARIANTS = {
    "tabs": (CLEAN, {"delimiter": "\t"}),
    "pipes": (CLEAN, {"delimiter": "|"}),
    "bom, all quoted": (CLEAN, {"encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL}),
    "old mac lines": (CLEAN, {"lineterminator": "\r"}),
    "decimal commas": (changed("dose", lambda c: c.replace(".", ",")), {"delimiter": ";"}),
    "german thousands": (changed("dose", lambda c: german(c) + " €"), {"delimiter": ";"}),
    "dollars": (changed("dose", lambda c: f"${float(c):,.2f}"), {}),
    "percent": (changed("age", lambda c: f"{c}00 %"), {}),
    "title": ([["Diagnosis"], ["Exported, by us", "today"], [], *CLEAN], {}),
    "padded title": ([["Study", *[""] * 7], [""] * 8, *CLEAN], {"delimiter": ";"}),
    "blank rows": ([*CLEAN[:9], [], [""] * 8, [" "], *CLEAN[9:], []], {}),
    "trailing separator": ([[*row, ""] for row in CLEAN], {}),
    "spaces": ([[f" {cell} " for cell in row] for row in CLEAN], {}),
    "upper case": ([[cell.upper() for cell in row] for row in CLEAN], {}),
    "mixed case": ([[c.title() if i % 3 == 1 else c for c in r] for i, r in enumerate(CLEAN)], {}),
    "NA": ([[cell or "NA" for cell in row] for row in CLEAN], {}),
    "dashes": ([[cell or "-" for cell in row] for row in CLEAN], {}),
    "true and false": (changed("smoker", lambda c: str(c == "yes").upper()), {}),
    "ones and zeros": (changed("smoker", lambda c: str(float(c == "yes"))), {}),
    "row numbers": ([["", *CLEAN[0]], *([i, *row] for i, row in enumerate(CLEAN[1:]))], {}),
    "flags with decimals": (changed("smoker", lambda c: f"{c == 'yes':.4f}"), {}),
    "one padded number": (changed("age", lambda c: "0" * (c == CLEAN[1][1]) + c), {}),
    "total with a count": ([*CLEAN, ["", "TOTAL (n=120)", "9", "", "", "", "", "120"]], {}),
    "total": ([*CLEAN, ["Total", "9999", "9999", "", "", "", "", "120"]], {}),
    **{
        pattern: (dated(pattern), {})
        for pattern in ("%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y")
    },
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(name):
    rows, dialect = VARIANTS[name]
    assert_same(table_data(write_csv("variant.csv", rows, **dialect)))


def test_blocks_join_up(monkeypatch):
    monkeypatch.setattr(read_request, "_BLOCK_ROWS", 7)
    data = table_data(write_csv("variant.csv", dated("%m/%d/%Y")))
    monkeypatch.setattr(read_request, "_BLOCK_ROWS", 1000)
    assert_same(data)


def test_other_formats():
    frame = pd.read_csv(write_csv("table.csv", CLEAN), parse_dates=["visit"])
    frame.assign(smoker=frame.smoker == "yes", city=frame.city.astype("category")).to_parquet(
        "a.pq"
    )
    frame.to_excel("a.xlsx", index=False, startrow=2, startcol=1)
    Path("a.csv.gz").write_bytes(gzip.compress(Path("table.csv").read_bytes()))
    for name in ("a.pq", "a.xlsx", "a.csv.gz"):
        assert_same(table_data(Path(name)))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(encoding):
    path = write_csv("other.csv", CLEAN, encoding)
    with pytest.raises(InputError, match=r"not utf-8 text.*data\.encoding"):
        table_data(path)
    assert_same(table_data(path, encoding=encoding))


def test_a_sheet_must_be_named_only_if_several_have_the_target():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Rows")
    for row in CLEAN:
        sheet.append(row)
    for row in (["Column", "Meaning"], ["diagnosis", "What the doctor found"], ["age", "In years"]):
        book.active.append(row)
    book.save("a.xlsx")
    assert_same(table_data(Path("a.xlsx")))
    book.copy_worksheet(sheet)
    book.save("a.xlsx")
    with pytest.raises(InputError, match=r"data\.sheet"):
        table_data(Path("a.xlsx"))
    assert_same(table_data(Path("a.xlsx"), sheet="Rows"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("P999,50,1.5", "Row 122 of table.csv has 3 cells, and the header has 8"),
        ("P999,50,1,5,Oslo,no,2023-01-01,A,ill", "Row 122 of table.csv has 9 cells"),
        ('P999,50,1.5,Oslo,no,2023-01-01,A,"ill\nP1000,5', "Row 122 .* stray quotation mark"),
        ("P999,fifty,1.5,Oslo,no,2023-01-01,A,ill", "\"age\".*'fifty' in row 122.*data.missing"),
        ("P999,50,1.5,Oslo,no,2023-02-30,A,ill", "\"visit\".*'2023-02-30' in row 122"),
    ],
)
def test_a_bad_row_is_named(line, message):
    path = write_csv("table.csv", CLEAN)
    path.write_bytes(path.read_bytes() + line.encode())
    with pytest.raises(InputError, match=message):
        table_data(path)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx", "a.csv.gz"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\xff\xfe", b"diagnosis,age\n"])
def test_a_file_without_a_table_is_refused_by_name(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        table_data(Path(name))


def test_names():
    with pytest.raises(InputError, match=r'data\.target="diagnsis" is not .* mean "diagnosis"'):
        table_data(write_csv("a.csv", CLEAN, delimiter=";"), "diagnsis")
    with pytest.raises(InputError, match='2 columns named "age"'):
        table_data([[*row, row[1]] for row in CLEAN])


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(read_request, "MAX_CELLS", 500)
    with pytest.raises(InputError, match="over 500 cells"):
        table_data(CLEAN)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_pandas_index_is_no_input(name):
    frame = pd.read_csv(write_csv("table.csv", CLEAN)).set_axis(np.arange(120) ** 2)
    getattr(frame, f"to_{name[2:]}")(name)
    assert_same(table_data(Path(name)))


def test_a_workbooks_times_and_durations():
    times = pd.Series(pd.date_range("2024-01-01", periods=40, freq="6h"))
    frame = pd.DataFrame({"time": times, "wait": times - times[0], "y": np.arange(40) / 7})
    frame.to_excel("a.xlsx", index=False)
    frame.to_parquet("a.parquet")
    for name in ("a.xlsx", "a.parquet"):
        rows = table_data(Path(name), "y", numeric="wait").train
        np.testing.assert_allclose(
            rows.x[:, [0, -1]], rows.task.encode(rows.y).repeat(2, 1), atol=1e-5
        )
