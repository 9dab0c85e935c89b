"""What would make a score false is named, and honest tables draw no word."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gnn_pl import MLP, DataWarning, InputError, Rows, Run, TableData
from gnn_pl.data.io.files import read_table
from gnn_pl.data.io.read_request import ReadRequest
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.data.splits import fold_mask, held_out_mask
from gnn_pl.formats.rules import Rules
from tests.helpers import table, table_data, write_csv

RANDOM = np.random.default_rng(0)
A, B, C = RANDOM.normal(size=(3, 300)).round(3)
Y = RANDOM.choice(["yes", "no"], 300)


def said(**columns):
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = table_data(table(**columns), "y")
    assert [str(w.message) for w in caught if w.category is DataWarning] == data.warnings
    return " ".join(data.warnings)


@pytest.mark.parametrize(
    ("leak", "y"),
    [
        (np.where(Y == "yes", "paid", "open"), Y),
        (np.where(Y == "yes", B.astype(str), ""), Y),
        (np.cumsum(RANDOM.random(300)), np.sort(Y)),
        (np.exp(B), B),
    ],
)
def test_a_column_that_gives_the_target_away_is_named(leak, y):
    assert said(a=A, leak=leak, y=y).startswith('"leak" alone predicts "y" almost perfectly')


def test_a_strong_input_and_chance_repeats_are_no_fault():
    assert said(a=A, b=B, y=A + 0.2 * C) == ""
    assert said(a=A > 0, b=B.round(), y=Y) == ""


def test_repeats_that_may_be_common_cases_are_given_as_a_share():
    columns = {"a": A, "b": B, "c": C, "y": Y}
    columns = {name: np.tile(values[:12], 25) for name, values in columns.items()}
    assert "% of the held-out rows repeat a training row" in said(**columns)


@pytest.mark.parametrize(("gap", "share"), [(-999, 0.2), (9999, 0.01), (-1, 0.1), (99, 0.05)])
def test_a_stand_in_for_a_gap_is_named_with_its_cure(gap, share):
    a = np.where(np.arange(300) < 300 * share, gap, 20 + 4 * A)
    assert f"data.missing=[{gap}]" in said(a=a, b=B, y=C)
    with pytest.raises(InputError, match=rf'"y" is {gap} in.*data.missing.*data.not_missing'):
        said(b=B, y=a)
    assert table_data(table(b=B, y=a), "y", missing=[gap]).train.y.min() > 0
    assert not table_data(table(b=B, y=a), "y", not_missing=[gap]).warnings


@pytest.mark.parametrize(
    ("usual", "codes"),
    [([1, 2, 3, 4, 5], [998, 999]), ([0, 1], [999]), ([1, 2, 3], [9]), (50 + 4 * A, [-200])],
)
def test_codes_of_surveys_are_named(usual, codes):
    a = np.where(np.arange(300) < 30, np.resize(codes, 300), np.resize(usual, 300))
    assert f"data.missing={codes}".replace(" ", "") in said(a=a, b=B, y=C)


def test_a_stand_in_among_dates_is_named_as_a_date():
    days = np.where(np.arange(300) < 30, -25_567, 19_000 + 100 * A).astype(int).astype("M8[D]")
    assert "data.missing=[1900-01-01]" in said(a=days, b=B, y=C)


def test_a_flag_that_gives_a_rare_target_away_is_named():
    assert '"flag" alone' in said(a=A, flag=np.arange(300) < 14, y=np.arange(300) < 14)


def test_replicates_and_subjects_are_named():
    a, b, y, animal = (np.tile(values[:75], 4) for values in (A, B, Y, np.arange(300)))
    assert 'repeat another except for "run"' in said(a=a, b=b, run=np.arange(300) // 75, y=y)
    assert 'same "animal" have the same "y"' in said(a=A, b=B, animal=animal, y=y)


@pytest.mark.slow
def test_a_few_far_values_are_named_and_flatten_nothing():
    a = np.where(np.arange(300) % 75 == 7, 123_456, A)
    assert "far values, such as 123456" in said(a=a, b=B, y=A + 0.2 * C)
    run = Run(data=TableData(path="table.csv", target="y"), folder="run")
    with pytest.warns(DataWarning):
        assert run.train(MLP)["test/r2"] > 0.85
    assert "such as 123456" in Path("run/report.html").read_text()


def test_a_class_that_only_the_test_file_has_is_named():
    write_csv("test.csv", table(a=A[:20], y=["maybe"] * 4 + ["yes"] * 16))
    with pytest.warns(DataWarning, match="No training row has the classes maybe, so the 4 test"):
        table_data(table(a=B, y=Y), "y", test_path="test.csv")


@pytest.mark.parametrize("seed", range(10))
def test_groups_of_any_size_are_split_by_their_rows(seed):
    sizes = np.random.default_rng(seed).lognormal(2, 1, 40).astype(int) + 1
    groups = np.repeat(np.arange(40), sizes)
    rows = Rows.from_arrays(np.ones((len(groups), 1)), groups % 2)
    rows = Rows(rows.x, rows.y, rows.inputs, rows.task, groups)
    aside = held_out_mask(rows, 0.2, seed, "test_fraction", Rules())
    assert aside.mean() == pytest.approx(0.2, abs=0.02)
    assert not set(groups[aside]) & set(groups[~aside])
    folds = np.array([fold_mask(rows, 4, fold, seed, Rules()) for fold in range(4)])
    assert (folds.sum(0) == 1).all()
    assert folds.mean(1).max() <= max(0.25, sizes.max() / len(groups)) + 0.05


def test_scoring_a_run_whose_file_was_sorted_is_refused(cli):
    write_csv("a.csv", table(a=A, y=Y))
    cli("model=mlp data=table data.path=a.csv data.target=y trainer.max_epochs=1")
    pd.read_csv("a.csv").sort_values("a").to_csv("a.csv", index=False)
    with pytest.raises(SystemExit, match="data has changed since"):
        cli("run=run", "evaluate")


@pytest.mark.slow
def test_real_tables_draw_few_warnings(real_data):
    found, marked = [], []
    for path in sorted(Path(real_data("tables"), "tables").glob("*_train.csv")):
        (data := TableData(path=path, target="target")).setup()
        assert not any("identifiers" in how for how in data.column_notes())
        new, tally = (
            read_table(ReadRequest(Path(str(path).replace("_train.", "_test.")))),
            DoubtCounter(),
        )
        marked += list(data.preprocessor.from_cells(new, tally)[1]["warning"] != "")
        found += data.warnings + tally.messages(path.name)
    assert len(found) <= 1, found
    assert np.mean(marked) < 0.003
