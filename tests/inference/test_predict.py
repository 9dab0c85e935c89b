from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gnn_pl import BP, BSNN, PSA, InputError, Run, evaluate_file, load_model, predict_file
from gnn_pl.data.io import read_request as request
from tests.helpers import FIXTURES, clinic, read_csv, table_data, write_csv


def train(rows, target="diagnosis", test=None, **settings):
    """Returns the stored model, and its test scores. `table.csv` holds `test`, or else `rows`."""
    write_csv("table.csv", test or rows)
    data = table_data(
        write_csv("train.csv", rows), target, test_path=test and "table.csv", **settings
    )
    metrics = Run(data=data, search=PSA(), folder="run", report=False).train(
        BSNN, BP(), max_epochs=8
    )
    return load_model("run"), {k[5:]: v for k, v in metrics.items() if k.startswith("test/")}


def plain_scores(model):
    """Without the error bars and the drift."""
    return {
        name: v
        for name, v in evaluate_file(model, "table.csv").items()
        if not name.startswith(("bootstrap/", "drift/"))
    }


def test_predictions_equal_the_runs_test_in_any_order_of_columns_and_size_of_block(monkeypatch):
    model, scores = train(clinic(seed=1), test=(rows := clinic()))
    monkeypatch.setattr(request, "_BLOCK_ROWS", 7)
    assert plain_scores(model) == pytest.approx(scores | {"rows": 120}, abs=1e-6)
    needed = [[row[5], row[0], *row[1:5], "extra"] for row in rows]
    write_csv(
        "new.csv", [["New patients"], [n.upper() for n in needed[0]], *needed[1:]], delimiter="\t"
    )
    assert predict_file(model, "new.csv", "out.csv") == 120
    found = read_csv("out.csv")
    assert list(found[0]) == [
        "PATIENT_ID",
        "prediction",
        "probability_ill",
        "probability_well",
        "warning",
    ]
    assert [row["PATIENT_ID"] for row in found] == [row[0] for row in rows[1:]]
    hits = [ours["prediction"] == theirs[-1] for ours, theirs in zip(found, rows[1:], strict=True)]
    assert np.mean(hits) == pytest.approx(scores["accuracy"])
    chances = model.predict_proba(pd.read_csv("table.csv"))[:, 0]
    np.testing.assert_allclose([float(row["probability_ill"]) for row in found], chances, atol=1e-6)


def test_a_failure_leaves_no_output_and_the_input_whole(monkeypatch):
    model, _ = train(rows := clinic())
    monkeypatch.setattr(request, "_BLOCK_ROWS", 7)
    write_csv("absent.csv", [row[:1] + row[2:] for row in rows])
    write_csv("stray.csv", [*rows, ["P", "old", *rows[1][2:]]])
    for name, message in (
        ("absent", '"age", which the model needs'),
        ("stray", "'old' in row 122"),
    ):
        with pytest.raises(InputError, match=message):
            predict_file(model, f"{name}.csv", "out.csv")
    assert not list(Path().glob("*out.csv*"))
    with pytest.raises(InputError, match="would overwrite"):
        predict_file(model, "table.csv", "./table.csv")


def test_formulas_are_escaped_in_csv_and_verbatim_in_parquet():
    labels, ids = ["007", "-1", "=cmd()"], ["@a", "-2.5", "+1+1", "=b", "NA"]
    rows = [["=id", "x", "y"], *([ids[i % 5], 10 * (i % 3), labels[i % 3]] for i in range(600))]
    model, _ = train(rows, "y", task="classes", ignore="=id")
    for name in ("out.csv", "out.parquet"):
        predict_file(model, "table.csv", name, keep=["=id"])
    found, verbatim = read_csv("out.csv"), pd.read_parquet("out.parquet")
    assert [row["prediction"] for row in found[:3]] == ["007", "-1", "'=cmd()"]
    assert [row["'=id"] for row in found[:5]] == ["'@a", "-2.5", "'+1+1", "'=b", "NA"]
    assert (list(verbatim["prediction"][:3]), list(verbatim["=id"][:5])) == (labels, ids)


def test_regression_comes_back_in_the_targets_units():
    x = np.random.default_rng(0).normal(size=600)
    model, _ = train([["x", "a", "b"], *zip(x, 1e6 + 100 * x, -x, strict=True)], ["a", "b"])
    predict_file(model, "table.csv", "out.csv")
    found = pd.read_csv("out.csv")
    assert np.abs(found.a_prediction - 1e6 - 100 * x).mean() < 20
    assert np.abs(found.b_prediction + x).mean() < 0.2


def test_rejected_molecules_keep_their_rows_and_are_marked():
    def chains(start):
        smiles = [start + "C" * n + end for n in range(1, 9) for end in ("O", "N", "Cl")]
        cells = ([s, "yes" if "O" in s else "no", int("N" in s)] for s in [*smiles, "not one", ""])
        return [["smiles", "O", "N"], *cells]

    model, scores = train(chains("F"), ["O", "N"], chains(""), smiles="smiles")
    assert plain_scores(model) == pytest.approx(scores | {"rows": 24}, abs=1e-6)
    new = {"smiles": ["not a molecule", "CCO"]}
    for answers in (model.predict(new), model.predict_proba(new), model.explain(new, "O").values):
        assert np.isnan(answers[0]).all() and np.isfinite(answers[1]).all()
    predict_file(model, "table.csv", "out.csv")
    found = read_csv("out.csv")
    assert [row["molecule_rejected"] for row in found] == ["false"] * 24 + ["true"] * 2
    assert {row["O_prediction"] for row in found[:24]} == {"yes", "no"}
    assert {row["O_prediction"] + row["O_probability"] for row in found[24:]} == {""}


def test_a_model_of_a_text_set_reads_a_column_of_text():
    model = load_model(FIXTURES / "v1" / "bsnn.ckpt")
    counts = [[2 * (word == "goal") + (word == "bank") for word in model.preprocessor.inputs.names]]
    texts = ["Goal! The GOAL, a bank and a zebra", "the"] * 300
    np.testing.assert_allclose(
        model.predict_proba({"text": texts})[-2:],
        model.predict_proba([*counts, [0] * len(counts[0])]),
        atol=1e-6,
    )
