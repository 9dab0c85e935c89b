"""What a column or a target is taken for."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from gnn_pl import PSA, ArrayData, InputError, Run, Structure, TableData
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.times import read_times
from gnn_pl.data.preprocessing.count_matrix import count_words
from tests.helpers import clinic, table, table_data, write_csv

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=120).round(2)


def kind(values):
    notes = table_data(table(a=values, x=X, y=np.arange(120) % 2), "y").column_notes()
    return next(how for how, names in notes.items() if "a" in names)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (RANDOM.choice(["F", "N"], 120), "categories"),
        (RANDOM.choice(["T", "Y", "N"], 120), "categories"),
        (RANDOM.choice(["Y", "no", "YES"], 120), "yes or no"),
        ([f"{i % 24}:{i % 60:02}" for i in range(120)], "times of day"),
        ([f"{i % 24:02}.00.00" for i in range(120)], "times of day"),
        ([f"{i % 20 + 1}.03.24" for i in range(120)], "dates"),
        ([f"AB {i}7" if i % 4 == 0 else f"{9173 * i}" for i in range(120)], "identifiers"),
        (np.delete(np.arange(125), [3, 50, 51, 70, 99]), "identifiers"),
        (RANDOM.permutation(400)[:120], "identifiers"),
        (RANDOM.integers(10**6, size=120), "numbers"),
    ],
)
def test_a_columns_kind(values, expected):
    assert expected in kind(values)


def test_two_letters_that_are_no_pair_are_two_labels():
    rows = table(x=X, a=["F", "F", "N"] * 40, b=["n", "y"] * 60)
    assert table_data(rows, ["a", "b"]).train.task.answers == (("F", "N"), ("n", "y"))


def test_times_of_day():
    texts = [
        "0:30",
        "12:30 AM",
        "12:00 pm",
        "2:15 P.M.",
        "14h15",
        "14.15.00",
        "3 PM",
        "1:00:36",
        "",
    ]
    hours = read_times(Cells.of({"a": texts}), "a")
    np.testing.assert_allclose(hours, [0.5, 0.5, 12, 14.25, 14.25, 14.25, 15, 1.01, np.nan])
    with pytest.raises(InputError, match="'59:30' in row 1"):
        read_times(Cells.of({"a": ["59:30", "1:02:03"]}), "a")


@pytest.mark.parametrize("ordered", [True, False])
def test_many_whole_numbers_are_a_count_if_their_order_shows_in_the_inputs(ordered, caplog):
    caplog.set_level("INFO")
    random, y = np.random.default_rng(0), np.arange(600) % 30
    x = (np.arange(30) if ordered else random.permutation(30))[y] + random.normal(size=600)
    np.savez("rows.npz", x=x[:, None], y=y)
    for task in (
        table_data(table(x=x, y=y), "y").train.task,
        ArrayData(path="rows.npz").read()[0].task,
    ):
        assert task.kind == ("regression" if ordered else "classes")
    assert ordered or "classes, of which there are 30" in caplog.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("not a fire bill", {"not", "fire", "bill"}),
        ("बहुत अच्छा", {"बहुत", "अच्छा"}),
        ("مُحَمَّد جيد", {"مُحَمَّد", "جيد"}),
        ("Cafe\u0301 ＯＫ", {"café", "ok"}),  # noqa: RUF001
        ("iPhone很好", {"iphone", "很", "好", "很好"}),
        ("ดีมาก", {"ดี", "ม", "า", "ก", "ดีม", "มา", "าก"}),
        ("안 좋아 👍", {"안", "좋아", "👍"}),
    ],
)
def test_words_in_any_script(text, words):
    assert set(count_words([text]).names) == words


@pytest.mark.parametrize(
    ("value", "setting", "same"),
    [("9", None, True), ("9.5", None, False), ("9", False, False), ("9.5", True, True)],
)
def test_only_counts_get_tf_idf(value, setting, same):
    Path("a.svm").write_text("".join(f"{i % 2} {i % 8 + 1}:{value}\n" for i in range(40)))
    data = ArrayData(path="a.svm", counts=setting)
    data.setup()
    x = np.outer([1.0, 9], np.eye(8)[0])
    one, nine = data.preprocessor.from_array(sparse.csr_array(x)).to_dense()
    assert one.equal(nine) == same


def test_psa_searches_a_table_without_a_target_and_nothing_else_does(cli):
    write_csv("a.csv", [row[:-1] for row in clinic()])
    cli("model=bsnn data=table data.path=a.csv", "search")
    assert "age" in Structure.load("run/structure.npz").inputs
    for command, line in (("search", ""), ("train", "model=bsnn")):
        with pytest.raises(SystemExit, match=r"data\.target must be the column to predict"):
            cli(f"{line} data=table data.path=a.csv", command)
    assert Run(data=TableData(path="a.csv"), search=PSA()).find()["connections"] > 0


def test_a_model_of_a_table_without_a_header_reads_one_with_or_without_the_target(cli):
    rows = [[y, x, 1 - x] for y, x in zip(np.where(X > 0, "up", "down"), X, strict=True)]
    write_csv("a.data", rows)
    write_csv("new.data", [row[1:] for row in rows])
    write_csv("short.data", [row[2:] for row in rows])
    line = "data=table data.path=a.data data.header=false data.target=c1"
    cli(f"model=mlp {line} trainer.max_epochs=2")
    for name in ("a", "new"):
        cli(f"run=run input={name}.data output={name}.csv", "predict")
    assert Path("a.csv").read_text() == Path("new.csv").read_text()
    with pytest.raises(SystemExit, match="has 1 columns and no header, and the model takes 3 or 2"):
        cli("run=run input=short.data output=out.csv", "predict")


def test_sizes_past_the_limits_are_refused(monkeypatch):
    np.savez("rows.npz", x=np.ones((3003, 1)), y=np.arange(3003) % 1001)
    with pytest.raises(InputError, match="1,001 classes, and the limit is 1,000"):
        ArrayData(path="rows.npz").setup()
    with pytest.raises(InputError, match=r"too few rows.*at least 5"):
        table_data(table(x=[1.5, 2, 3], y=list("aab")), "y")
    monkeypatch.setattr("gnn_pl.data.io.read_request.MAX_CELLS", 500)
    with pytest.raises(InputError, match=r'over 500 values.*"a" alone has 15'):
        kind([f"level {chr(97 + i % 15)}" for i in range(120)])
