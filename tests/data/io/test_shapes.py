"""Where the header is, which way the table lies, and where its rows end."""

import csv
import io
import logging
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gnn_pl import InputError
from gnn_pl.data.io import delimited, read_request
from gnn_pl.data.io.dates import read_dates
from gnn_pl.data.io.files import read_blocks, read_table
from gnn_pl.data.io.numbers import read_numbers
from gnn_pl.data.io.options import ReadOptions
from gnn_pl.data.io.read_request import ReadRequest
from tests.helpers import table_data, write_csv

RANDOM = np.random.default_rng(0)
TREES = pd.DataFrame(
    {
        "width": RANDOM.normal(size=40).round(3),
        "depth": RANDOM.normal(size=40).round(3),
        "kind": RANDOM.choice(["oak", "ash"], 40),
    }
)
ROWS = [list(TREES), *TREES.astype(str).to_numpy().tolist()]


def read(path, names=("kind",), **options):
    cells = read_table(ReadRequest(Path(path), names, ReadOptions(**options)))
    return [list(cells.columns), *map(list, zip(*map(cells.strings, cells.columns), strict=True))]


def streamed(path, name, reader, **usual):
    blocks = list(read_blocks(ReadRequest(Path(path), [name])))
    for block in blocks:
        block.training_formats = usual
    return np.concatenate([reader(block, name) for block in blocks])


@pytest.fixture(params=[3, 7, 1000])
def any_block(request, monkeypatch):
    monkeypatch.setattr("gnn_pl.data.io.read_request._BLOCK_ROWS", request.param)


@pytest.mark.parametrize(
    "above",
    [
        [["kind"]],
        [["Trees", "", ""], ["Measured by", "kind", ""]],
        [["# made in 2024"], ["# by us, for you"]],
        [["size", "size", "label"]],
    ],
)
def test_what_is_above_the_header_is_skipped_and_counted(above, caplog):
    caplog.set_level(logging.INFO)
    assert read(write_csv("a.csv", [*above, *ROWS])) == ROWS
    assert f"{len(above)} rows above the table in a.csv are skipped" in caplog.text


@pytest.mark.parametrize("value", ["oak", ROWS[9][0]])
def test_a_value_never_makes_its_row_the_header(value):
    with pytest.raises(InputError, match=r"is not a column of table\.csv, but a (value of|row)"):
        table_data(ROWS, value)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS[1:],
        RANDOM.integers(1, 4, (60, 5)).tolist(),
        RANDOM.choice(list("xyz?"), (60, 5)).tolist(),
    ],
)
def test_a_table_without_a_header_is_never_given_one(rows):
    path = write_csv("a.data", rows)
    with pytest.raises(InputError, match=r"seems to have no header.*data\.header=false"):
        read(path, [str(rows[0][-1])])
    found = read(path, header=False)
    assert (found[0][:2], len(found) - 1) == (["c1", "c2"], len(rows))


@pytest.mark.parametrize(
    "names", [["2019", "2020", "kind"], ["0", "1", "2"], ["a", "b", "oak tree"]]
)
def test_a_header_may_have_numbers(names):
    assert read(write_csv("a.csv", [names, *ROWS[1:]]), names[2:]) == [names, *ROWS[1:]]


def test_a_header_that_looks_like_data_can_be_named():
    path = write_csv("a.csv", [["1", "5", "oak"], *ROWS[1:]])
    assert read(path, header=True)[0] == ["1", "5", "oak"]
    assert read(write_csv("a.csv", [ROWS[5], *ROWS]), header=2) == ROWS


def test_spaces_r_spark_arff_and_hidden_sheets():
    Path("aligned.txt").write_text(TREES.to_string(index=False, formatters=[str] * 3))
    Path("numpy.txt").write_text("# " + "\n".join(" ".join(row) for row in ROWS))
    header = (
        "@relation t\n@attribute width real\n@attribute depth real\n@attribute kind {oak,ash}\n"
    )
    Path("a.arff").write_text(f"{header}@data\n{TREES.to_csv(index=False, header=False)}")
    Path("parts.parquet").mkdir()
    Path("parts.parquet/_SUCCESS").touch()
    for part in (0, 1):
        TREES[20 * part :][:20].to_parquet(f"parts.parquet/part-{part}.parquet", index=False)
    book = openpyxl.Workbook()
    book.active.append(["lookup"])
    book.active.sheet_state, sheet = "hidden", book.create_sheet("Rows")
    for row in ROWS:
        sheet.append(row)
    book.active = 1
    book.save("a.xlsx")
    for name in ("aligned.txt", "numpy.txt", "a.arff", "parts.parquet", "a.xlsx"):
        assert read(name) == ROWS, name
    for separator in " \t,":
        TREES.to_csv("r.txt", sep=separator, index_label=False, quoting=csv.QUOTE_NONNUMERIC)
        assert [row[1:] for row in read("r.txt")] == ROWS


def test_one_column_of_sentences_is_not_cut_at_its_spaces():
    rows = [["review"], *([f"my review {i}"] for i in range(30))]
    assert read(write_csv("a.csv", rows), ["review"]) == rows


@pytest.mark.parametrize("order", [[2, 0, 1], [0, 1, 2]])
@pytest.mark.parametrize("corner", [[], [""], ["gene"], None])
def test_samples_in_columns(order, corner):
    samples = [] if corner is None else [[*corner, *(f"S{i}" for i in range(40))]]
    path = write_csv("a.csv", [*samples, *([row[i] for row in ROWS] for i in order)])
    with pytest.raises(InputError, match=r"data\.transpose=true"):
        table_data(path, "kind")
    turned, clean = table_data(path, "kind", transpose=True), table_data(ROWS, "kind")
    assert turned.fingerprint() == clean.fingerprint()


def closing(label, statistic, kind=""):
    return [label, f"{statistic(TREES.depth):.2f}", kind]


@pytest.mark.parametrize(
    ("first", "end", "kept"),
    [
        ("width", [closing("Mean", np.mean), closing("SD", np.std)], 0),
        ("name", [closing("Median", np.median, "oak"), closing("Total:", np.sum, "oak")], 0),
        ("width", [[f"{TREES.width.sum():.2f}", f"{TREES.depth.sum():.2f}", "Total"]], 0),
        ("width", [["0.5", "0.25", "total"]], 1),
        ("name", [["Max", "0.25", "oak"]], 1),
        ("name", [["total", "0.25", "oak"]], 1),
        ("name", [["total", "0.25", "oak"], closing("Average", np.mean)], 1),
    ],
)
def test_summaries_go_and_real_rows_stay(any_block, first, end, kept):
    rows = [[f"tree {i}" if first == "name" and i else r[0], *r[1:]] for i, r in enumerate(ROWS)]
    path = write_csv("a.csv", rows + end)
    assert read(path) == rows + end[:kept]
    assert len(streamed(path, "depth", read_numbers)) == 40 + kept


def test_no_block_has_an_order_of_dates_or_a_decimal_mark_of_its_own(any_block):
    rows = [["day", "x"], *[["01/12/1970", "1.234"]] * 20, ["01/13/1970", "0,5"]]
    path = write_csv("a.csv", rows, delimiter="\t")
    for usual in ({}, {"day": True, "x": "point"}):
        assert streamed(path, "day", read_dates, **usual).tolist() == [11] * 20 + [12]
        assert streamed(path, "x", read_numbers, **usual).tolist() == [1234] * 20 + [0.5]
    write_csv(path, [*rows[:-1], ["", "0.5"], *rows[1:], *[["", "0.5"]] * 20], delimiter="\t")
    with pytest.raises(InputError, match="not a number with a decimal"):
        streamed(path, "x", read_numbers)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Tokyo"])
def test_no_time_depends_on_the_machines_zone(zone, monkeypatch):
    ends = [
        "GMT+0900",
        "GMT+0900 (Japan Standard Time)",
        "UTC+09:00",
        "+0900",
        "JST",
        "EST",
        "Z",
        "",
    ]
    path = write_csv("a.csv", [["t", "x"], *([f"1970-01-01 14:00:00 {end}", 1] for end in ends)])
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            assert (24 * streamed(path, "t", read_dates)).round(6).tolist() == [5] * 5 + [
                19,
                14,
                14,
            ]
            with pytest.raises(InputError, match="its zone's offset"):
                streamed(write_csv(path, [["t"], ["1970-01-01 14:00 CST"]]), "t", read_dates)
    finally:
        time.tzset()


LAST_LINES = [  # Each with the rows that it adds, or the error that it causes.
    ("", []),
    ("\r\n", []),
    (" ,", []),
    ('a"b,c', [['a"b', "c"]]),
    ('"a"b,c', "stray quotation mark"),
    ("a,b,", [["a", "b"]]),
    ("a", "has 1 cells, and the header has 2"),
    ('"a,b', "stray quotation mark"),
]


@pytest.mark.parametrize("seed", range(30))
def test_the_arrow_reader_and_the_strict_one_agree(seed, monkeypatch):
    random, text = np.random.default_rng(seed), io.StringIO()
    ending = ["\n", "\r\n", "\r"][seed % 3]
    cells = ["a", "1.5", "é", "", 'say "hi"', "x,y"] * 8 + [" b", f"c{ending}d", "\xa0", "\ufeff"]
    writer = csv.writer(text, lineterminator=ending, quoting=seed % 2)
    rows = [*[["a", "1.5"]] * 20, *random.choice(cells, (60, 2)).tolist()]  # Arrow takes the top.
    writer.writerows([["p", "q"], *rows])
    last_line, meaning = LAST_LINES[seed % 8]
    Path("a.csv").write_bytes((text.getvalue() + last_line + ending * (seed % 5 > 0)).encode())

    def outcome():
        try:
            found = read_table(
                ReadRequest(Path("a.csv"), [], ReadOptions(separator="comma", header=1))
            )
            columns = (found[name].to_pylist() for name in "pq")
            return found.lines.tolist(), list(map(list, zip(*columns, strict=True)))
        except InputError as error:
            return str(error)

    blocks, read_with_arrow = [], delimited._read_with_arrow

    def recorded(*arguments):
        blocks.append(read_with_arrow(*arguments))
        return blocks[-1]

    monkeypatch.setattr(delimited, "_read_with_arrow", recorded)
    monkeypatch.setattr(read_request, "_BLOCK_ROWS", 4)
    quick = outcome()
    assert any(blocks), "Arrow read no block, so only the strict reader was tested."
    monkeypatch.setattr(read_request, "_BLOCK_ROWS", 1000)
    monkeypatch.setattr(delimited, "_read_with_arrow", lambda *_: None)
    assert quick == outcome()
    if isinstance(meaning, str):
        assert meaning in quick
    else:  # Blank rows are skipped, and so is the space before a cell without quotes.
        kept = [row for row in rows if any(map(str.strip, row))]
        kept = kept if seed % 2 else [[cell.lstrip(" ") for cell in row] for row in kept]
        assert quick[1] == kept + meaning


SIZES = np.random.default_rng(0).normal(50, 10, (3, 60)).round(1)
BODY = [[f"site {i % 3}", *SIZES[:, i]] for i in range(60)]
HEAD = ["site", "a", "b", "y"]


def rows_read(rows, target="y", **settings):
    data = table_data(rows, target, **settings)
    return len(data.train) + len(data.val) + len(data.test)


@pytest.mark.parametrize(
    "rows",
    [
        [HEAD, ["", "kg", "mg/L", ""], *BODY],
        [HEAD, ["----"] * 4, *BODY, ["(60 rows affected)"]],
        [HEAD, *BODY[:30], HEAD, *BODY[30:]],
        [*([f"# key {i}: value"] for i in range(80)), HEAD, *BODY],
        [HEAD, *BODY, ["All", *SIZES.mean(1).round(2)], ["Source: the registry", "", "", ""]],
        [HEAD, *BODY, ["Gesamtergebnis", *SIZES.sum(1)]],
        [HEAD, *BODY[:-1], ["Max", 3, "", 4]],
        [HEAD, *BODY[:-1], ["Total recall", 3, 4, 5]],
    ],
)
def test_rows_that_are_no_samples_are_skipped_and_real_ones_stay(rows):
    assert rows_read(rows) == 60


@pytest.mark.parametrize("header", [["country", 2019, 2020, 2021], ["", 0, 1, 2]])
def test_a_header_of_rising_numbers_is_one(header):
    assert rows_read([header, *BODY], str(header[-1])) == 60


def test_first_rows_whose_labels_always_go_together_are_kept():
    rows = [["colour", "kind"], *[["red", "oak"], ["blue", "ash"]] * 20]
    assert read(write_csv("table.csv", rows)) == rows


def test_a_target_may_be_named_like_one_of_its_labels():
    mails = [[f"a note about w{i}", ["spam", "ham"][i % 2]] for i in range(40)]
    assert rows_read([["text", "spam"], *mails], "spam", text="text") == 40


def test_cells_that_are_merged_down_a_column_fill_it():
    frame = pd.DataFrame(BODY, columns=HEAD).sort_values("site").set_index(["site", "a"])
    frame.to_excel("merged.xlsx")
    names = table_data(Path("merged.xlsx"), "y").train.inputs.names
    assert names == ("site=site 0", "site=site 1", "site=site 2", "a", "b")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"21/0{1 + i % 5}/{1 + i % 30:02}" for i in range(60)], "could start with the year"),
        (["1", "1,2", "2,3"] * 20, "If it is a list"),
        ([f"{20 + i}:10" for i in range(30)] + [f"1:{i:02}:10" for i in range(30)], "not a time"),
        (["12", "15%"] * 30, "other rows have a %"),
        (["$12", "€15"] * 30, "one currency"),
    ],
)
def test_a_column_that_could_be_read_in_two_ways_is_refused(cells, cause):
    with pytest.raises(InputError, match=cause):
        rows_read([[*HEAD, "v"], *([*row, cell] for row, cell in zip(BODY, cells, strict=True))])


def test_a_missing_value_in_a_single_column_is_a_row():
    pd.DataFrame({"a": [1, None, 2]}).to_csv("one.csv", index=False)
    assert len(read_table(ReadRequest(Path("one.csv"), ["a"]))) == 3
