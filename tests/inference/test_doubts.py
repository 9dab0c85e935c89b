"""New rows that are unlike the training rows."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rdkit.Chem import Descriptors

from gnn_pl import MLP, ArrayData, DataWarning, Run, TableData, load_model, predict_file
from gnn_pl.data.preprocessing import descriptors as molecules
from gnn_pl.data.preprocessing.numeric_columns import Number
from tests.helpers import RELEASE


def houses(seed, rows=300):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "site": random.choice(["north", "south"], rows),
            "year": random.integers(1950, 2020, rows),
            "rate": [f"{rate}%" for rate in random.integers(5, 30, rows)],
            "garden": random.choice(["yes", "no"], rows),
            "area": np.where(
                random.random(rows) < 0.2, np.nan, random.normal(90, 25, rows).round()
            ),
            "sold": np.datetime64("2020-01-01") + random.integers(900, size=rows),
            "note": random.choice(["quiet street", "near school"], rows),
            "price": random.normal(size=rows),
        }
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    houses(0).to_csv(path := tmp_path_factory.mktemp("houses") / "a.csv", index=False)
    data = TableData(path=path, target="price", text="note")
    Run(data=data, folder=path.parent).fit(MLP, max_epochs=1)
    return load_model(path.parent)


def predicted(model, frame):
    frame.to_csv("new.csv", index=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        predict_file(model, "new.csv", "out.csv")
    messages = [str(w.message) for w in caught if w.category is DataWarning]
    return messages, pd.read_csv("out.csv").warning.fillna("")


def test_honest_rows_draw_no_word(model):
    for rows in (1, 5, 2000):
        messages, column = predicted(model, houses(rows, rows))
        assert (messages, set(column)) == ([], {""})


@pytest.mark.parametrize(
    ("name", "change", "what", "share"),
    [
        ("site", lambda v: v.str[0].str.upper(), "a level that training did not see, such as '", 1),
        (
            "year",
            lambda v: v.where(v.index != 3, -999),
            "far outside training's range, such as '-999'",
            0.01,
        ),
        ("rate", lambda v: v.str[:-1], "far outside", 1),
        ("garden", lambda v: 1 + (v == "no"), "neither yes nor no, such as '2'", 0.4),
        ("area", lambda v: v * np.nan, "only missing values", 1),
        ("area", lambda v: v + 90, "as in other units", 0.5),
        ("area", lambda v: v.where(v.index > 4, 300), "far outside", 0.05),
        ("year", lambda v: v * np.nan, "a missing value, where training had none", 1),
        ("sold", lambda v: v + pd.Timedelta(days=1500), "far outside", 1),
        ("note", lambda v: "rue calme", "no word that the model knows", 1),
    ],
)
def test_each_change_is_named_once_and_marks_its_rows(
    model, name, change, what, share, monkeypatch
):
    frame = houses(1, 100)
    frame[name] = change(frame[name])
    (message,), column = predicted(model, frame)
    assert f'of 100 rows of new.csv, "{name}" has' in message and what in message
    assert share <= column.str.startswith(name).mean() <= 1.5 * share
    monkeypatch.setattr("gnn_pl.data.io.read_request._BLOCK_ROWS", 7)
    assert predicted(model, frame)[1].equals(column)
    with pytest.warns(DataWarning, match=f'"{name}" has'):
        model.predict(frame)


def test_shares_for_percentages_are_named_in_a_column_that_starts_at_zero():
    seen = Number.fit("discount", np.arange(200.0) % 41)
    marked = {d.what: d.rows.mean() for d in seen.doubts(np.arange(41) / 100) if d.rows.any()}
    assert marked == {"far smaller values than training's": 1}


def test_one_row_is_enough(model):
    with pytest.warns(DataWarning, match="In 1 of 1 rows .* such as 'east'"):
        model.predict(houses(1, 1).assign(site="east"))


def test_an_array_is_checked_too():
    x = np.random.default_rng(0).normal(size=(100, 2))
    np.savez("rows.npz", x=x, y=x.sum(1))
    fitted = Run(data=ArrayData(path="rows.npz")).fit(MLP, max_epochs=1)
    with pytest.warns(DataWarning, match=r'"x1" has a value far outside.*-999'):
        fitted.predict([[0, -999]])


def test_a_model_of_a_run_that_failed_says_so():
    Path("run").mkdir()
    Path("run/model.ckpt").write_bytes((RELEASE / "finished/group/model.ckpt").read_bytes())
    Path("run/error.txt").write_text("The loss turned NaN.")
    with pytest.warns(DataWarning, match="a run that failed.*turned NaN"):
        load_model("run/model.ckpt")


def test_what_another_rdkit_changes_is_named(monkeypatch):
    data = TableData(
        path=RELEASE / "molecules.csv", target="oxygen", smiles="smiles", ignore="long"
    )
    fitted, row = Run(data=data).fit(MLP, max_epochs=1), {"smiles": ["CCO"]}
    monkeypatch.setattr(molecules, "VERSION", "2099.1")
    with warnings.catch_warnings(action="error", category=DataWarning):
        fitted.predict(row)
    changed = [values | {"TPSA": 1.0} for values in molecules._probed()]
    monkeypatch.setattr(molecules, "_probed", lambda: changed)
    monkeypatch.setattr(Descriptors, "descList", [d for d in Descriptors.descList if d[0] != "qed"])
    with pytest.warns(DataWarning, match=r"RDKit 2099.1 computes differently.*\(qed, TPSA\)"):
        fitted.predict(row)


def test_no_output_replaces_a_runs_own_file(cli):
    cli("model=mlp data=toy trainer.max_epochs=1")
    with pytest.raises(SystemExit, match="one of a run's own files"):
        cli("run=run output=run/metrics.json", "evaluate")
