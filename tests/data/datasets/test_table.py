import logging

import numpy as np
import pytest
from scipy import sparse

from gnn_pl import InputError, TableData
from gnn_pl.data.io.cells import Cells
from gnn_pl.formats.rules import Rules
from tests.helpers import clinic, table, table_data, write_csv


def noise(rows):
    return np.random.default_rng(0).normal(size=rows)


def test_each_column_is_read_by_its_kind_and_logged(caplog):
    caplog.set_level(logging.INFO)
    data = table_data(clinic())
    assert data.train.inputs.names == (
        *("age", "dose", "dose is missing", "city=oslo", "city=são paulo", "city=zürich"),
        *("smoker", "visit"),
        *(f"{f} of visit in the {c}" for c in ("week", "year") for f in ("sine", "cosine")),
    )
    for line in ("numbers: age, dose.", "dates: visit.", "constant: site.", "): patient_id."):
        assert line in caplog.text
    np.testing.assert_allclose(data.train.x[:, [0, 1, 6, 7]].mean(0), 0, atol=1e-6)


def test_a_new_category_sets_no_input_and_a_new_gap_takes_the_mean():
    row = {"visit": None, "Age": "", "dose": 5, "city": "Atlantis", "smoker": True}
    x = table_data(clinic()).preprocessor.from_cells(Cells.of([row]))[0][0]
    assert x[[0, 3, 4, 5, 7]].tolist() == [0] * 5
    assert x[6] > 0


@pytest.mark.parametrize(
    ("values", "kind", "outputs"),
    [
        (["007", "010", "08"], "classes", ("007", "08", "010")),
        (["1", "2.0", "2", "2", "10"], "classes", ("1", "2", "10")),
        (["None", "Mild", "mild. ", "Mild"], "classes", ("Mild", "None")),
        (["0.5", "1.25", "7"], "regression", ("y",)),
    ],
)
def test_the_task_follows_from_the_target(values, kind, outputs):
    task = table_data(table(x=noise(60), y=values * (60 // len(values))), "y").train.task
    assert (task.kind, task.outputs) == (kind, outputs)


def test_several_targets():
    rows = table(x=noise(60), a=["yes", "no", ""] * 20, b=["safe", "safe", "toxic"] * 20)
    data = table_data(rows, ["a", "b"])
    assert data.train.task.answers == (("no", "yes"), ("safe", "toxic"))
    assert set(map(tuple, np.nan_to_num(data.train.y, nan=9))) == {(1, 0), (0, 0), (9, 1)}


def test_a_stray_word_in_a_numeric_target_is_refused():
    rows = table(x=noise(60), y=[*noise(59), "pending"])
    with pytest.raises(InputError, match="'pending' in row 61"):
        table_data(rows, "y")
    assert table_data(rows, "y", missing="pending").train.task.kind == "regression"


def test_rows_without_a_target_are_counted_and_a_lone_row_trains(caplog):
    for seed in range(5):
        rows = table(x=noise(24), y=["a"] * 20 + ["", "NA", "", "rare"])
        data = table_data(rows, "y", split_seed=seed)
        assert (len(data.train) + len(data.val) + len(data.test), data.train.y.sum()) == (21, 1)
    assert "3 rows of table.csv have no target" in caplog.text
    assert "may be misspelt: rare." in caplog.text


@pytest.mark.parametrize("place", [1, 40])
@pytest.mark.parametrize("cells", [["", "-", "-", *[""] * 5], ["NA"] * 8, ["?", *["--"] * 6, ""]])
def test_a_row_without_any_value_changes_nothing(cells, place):
    rows = clinic()
    clean, data = table_data(rows), table_data([*rows[:place], cells, *rows[place:]])
    assert data.unlabelled is None
    assert data.train.inputs.names == clean.train.inputs.names
    assert np.array_equal(data.train.x, clean.train.x)


def clinic_with_unlabelled_rows():
    """Their gap, level, outlier and second site are in no labelled row."""
    more = [[f"U{i}", "", "1e9", "Atlantis", "", f"199{i}-05-17", "B", ""] for i in range(3)]
    return [*clinic(), *more]


def test_unlabelled_rows_add_no_input_that_training_never_sets():
    clean, data = table_data(clinic()), table_data(clinic_with_unlabelled_rows())
    assert len(data.unlabelled) == 3
    assert data.train.inputs.names == clean.train.inputs.names
    assert np.array_equal(data.train.x, clean.train.x)


def test_a_run_of_release_0_2_resumes_with_the_inputs_of_its_unlabelled_rows():
    data = TableData(path=write_csv("table.csv", clinic_with_unlabelled_rows()), target="diagnosis")
    data.rules = Rules.of_revision(3)
    data.setup()
    assert {"age is missing", "city=atlantis", "site=b"} <= set(data.train.inputs.names)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_row_with_only_a_text_is_kept_as_unlabelled(on_disk):
    notes = [*["good film", "dull film"] * 20, "good film", "-"]
    rows = table(x=[*noise(40), "-", "-"], note=notes, y=[*"ab" * 20, "", ""])
    assert len(table_data(rows, "y", text="note", on_disk=on_disk).unlabelled) == 1


def patients():
    who = np.arange(300) // 10
    return table(donor=[f"D{i}" for i in who], x=who, y=who % 2)


def test_a_group_stays_on_one_side_and_folds_test_each_once(caplog):
    tested = []
    for fold in range(3):
        data = table_data(patients(), "y", group="donor", folds=3, fold=fold)
        column = data.preprocessor.columns[0]
        train, val, test = (
            set((rows.x[:, 0] * column.scale + column.mean).round())
            for rows in (data.train, data.val, data.test)
        )
        assert not (train & val or train & test or val & test)
        assert data.test.y.mean() == 0.5
        tested += test
    assert sorted(tested) == list(range(30))
    assert "data.group" not in caplog.text


def test_a_repeated_identifier_groups_its_rows():
    data = table_data(rows := [["donor", "x", "y"], *patients()[1:]], "y")
    donors = [{rows[line - 1][0] for line in part.lines} for part in (data.train, data.test)]
    assert not donors[0] & donors[1] and not data.warnings


def test_codes_that_may_be_groups_draw_a_warning(caplog):
    table_data([["code", "x", "y"], *patients()[1:]], "y")
    assert '"code" looks like an identifier, and repeats' in caplog.text


def test_a_test_file_is_matched_by_name_and_may_not_share_rows_or_groups():
    test = write_csv("test.csv", [row[::-1] for row in clinic()[:31]], delimiter=";")
    data = table_data(clinic(), test_path=test)
    assert len(data.test) == 30 and sorted([*data.train.lines, *data.val.lines]) == [
        *range(32, 122)
    ]
    with pytest.raises(InputError, match=r"has rows in both data\.path and data\.test_path"):
        table_data(clinic(), test_path=test, group="patient_id")


def test_class_weights_even_out_the_classes():
    data = table_data(table(x=noise(100), y=["a"] * 90 + ["b"] * 10), "y", class_weights=True)
    totals = np.bincount(data.train.y) * data.train.task.weights
    assert totals.tolist() == pytest.approx([len(data.train) / 2] * 2)


def test_text_beside_numbers_stays_sparse():
    rows = table(note=["The cat sat", "a dog", ""] * 20, x=noise(60), y=[0, 1, 1] * 20)
    data = table_data(rows, "y", text="note")
    assert sparse.issparse(data.train.x)
    assert set(data.train.inputs.names) == {
        "x",
        *(f"note: {w}" for w in ("cat", "sat", "dog", "the", "the cat", "cat sat")),
    }
    assert set(np.linalg.norm(data.train.x[:, :6].toarray(), axis=1).round(5)) == {0, 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ignore": "diagnosis"}, "in both data.target and data.ignore"),
        ({"text": "site"}, "vocabulary is empty"),
        ({"smiles": "city"}, "RDKit reads none of it"),
        ({"target": "site"}, "single class"),
        ({"target": ["age", "city"]}, '"city" is not a number'),
        ({"folds": 5}, "fold must be from 0"),
        ({"group": "site"}, "too few groups"),
        ({"ignore": ["age", "dose", "city", "smoker", "visit"]}, "No column is left"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        table_data(clinic(), **settings)


def test_a_verbatim_column_keeps_its_case_and_its_na(caplog):
    rows = table(gene=["AA", "Aa", "aa"] * 20, x=noise(60), y=["EU", "NA", "APAC"] * 20)
    table_data(rows, "y")
    assert "They have NA. If that is a label, set data.verbatim." in caplog.text
    data = table_data(rows, "y", verbatim=["gene", "y"])
    assert data.train.task.outputs == ("APAC", "EU", "NA")
    x = data.preprocessor.from_cells(Cells.of({"gene": ["aa", "Aa"], "x": [0, 0]}))[0]
    assert x[:, :3].tolist() == [[0, 0, 1], [0, 1, 0]]


def test_new_rows_are_read_as_the_training_rows_were():
    days = [f"3/{day}/2024" for day in range(1, 31)]
    rows = table(day=days, code=["007", "120"] * 15, falls=[0, 1, 1] * 10, y=noise(30))
    read = table_data(rows, "y").preprocessor.from_cells
    as_typed = read(Cells.of({"day": ["3/4/2024"], "code": [7], "falls": ["2"]}))[0]
    as_meant = read(Cells.of({"day": ["2024-03-04"], "code": ["007"], "falls": [2]}))[0]
    np.testing.assert_array_equal(as_typed, as_meant)


def test_yes_stays_yes_with_decimals():
    rows = table(x=noise(40), a=["1.0000"] * 30 + ["0.0000"] * 10, b=[0, 1] * 20)
    assert table_data(rows, ["a", "b"]).train.task.answers[0] == ("0.0000", "1.0000")
