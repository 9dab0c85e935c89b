"""Intervals hold across the range, and scores, leads and importances have honest error bars."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from gnn_pl import MLP, evaluate_file, load_model, predict_file
from gnn_pl.core.tasks.bootstrap import bootstrap
from gnn_pl.core.tasks.ranking import ranking_scores
from tests.loans import loans, trained

pytestmark = pytest.mark.filterwarnings("ignore::gnn_pl.DataWarning")
LINE = "model=additive data=table data.path=loans.csv data.target=status data.ignore=price"
LINE += " trainer.max_epochs=4"


def test_intervals_hold_in_every_fifth_and_stay_possible():
    model, rows = trained("price", network=MLP, rows=8000), loans(8000, seed=1)
    (lower, upper), predicted = model.interval(rows)[:, 0].T, model.predict(rows)[:, 0]
    coverage = ((lower <= rows.price) & (rows.price <= upper)).groupby(pd.qcut(predicted, 5)).mean()
    assert coverage.between(0.85, 0.95).all(), coverage
    assert np.mean(upper - predicted) > 1.1 * np.mean(predicted - lower)
    assert model.interval(rows.assign(debt=-0.9), 0.995).min() >= 0


def test_ranking_scores_are_scikit_learns():
    for seed in range(10):
        random = np.random.default_rng(seed)
        truth, scores = random.random(50) < 0.4, random.integers(12, size=50).astype(float)
        weights = random.random(50) if seed % 2 else None
        expected = [
            f(truth, scores, sample_weight=weights)
            for f in (roc_auc_score, average_precision_score)
        ]
        assert [*ranking_scores(truth, scores, weights).values()] == pytest.approx(expected)


def share_held(draw, score, truth, runs, groups=None):
    held = []
    for seed in range(runs):
        sample = draw(np.random.default_rng(seed))
        found = bootstrap(
            lambda rows, sample=sample: score(*(part[rows] for part in sample)),
            len(sample[0]),
            1,
            groups,
        )
        held.append(
            [
                found[f"bootstrap/{k}/low"] <= v <= found[f"bootstrap/{k}/high"]
                for k, v in truth.items()
            ]
        )
    return np.mean(held, 0)


@pytest.mark.slow
def test_bootstrap_intervals_hold_the_true_score_95_times_in_100():
    def draw(random, rows=400):
        logits = random.normal(-1, 1.5, rows)
        return logits, random.logistic(size=rows) < logits

    def score(logits, y):
        margins, negatives = np.where(y, logits, -logits), np.sort(logits[~y])
        return {
            "accuracy": (margins > 0).mean(),
            "auc": negatives.searchsorted(logits[y]).mean() / len(negatives),
            "loss": np.logaddexp(0, -margins).mean(),
        }

    shares = share_held(draw, score, score(*draw(np.random.default_rng(10**6), 10**6)), 200)
    print("Shares held:", shares)
    assert (shares >= 0.91).all() and (shares <= 0.985).all()


@pytest.mark.parametrize(("groups", "each"), [(100, 8), (30_000, 1)])
def test_rows_of_a_group_are_drawn_together_and_many_rows_are_scaled(groups, each):
    values = np.random.default_rng(0).normal(size=groups).repeat(each)
    found = bootstrap(
        lambda rows: {"m": values[rows].mean()}, len(values), 1, np.arange(groups).repeat(each)
    )
    width = found["bootstrap/m/high"] - found["bootstrap/m/low"]
    assert width == pytest.approx(3.92 * values.std() / groups**0.5, rel=0.12)


@pytest.mark.slow
def test_a_run_has_error_bars_twins_identifiers_and_a_record(cli):
    frame = loans().assign(income_cents=lambda rows: 100 * rows.income + 1)
    frame.to_csv("loans.csv", index=False)
    metrics = cli(f"{LINE} ensemble=2", report=True)
    assert (
        metrics["bootstrap/test/auc/low"] < metrics["test/auc"] < metrics["bootstrap/test/auc/high"]
    )
    assert metrics["bootstrap/majority/difference/auc/low"] > 0.1
    inputs = pd.read_csv("run/inputs.csv", index_col="input")
    assert inputs.shuffled_with["income"] == "income_cents" and inputs.low["income"] > 0
    assert inputs.low["luck"] < 0 < inputs.low["home"]
    tested = pd.read_csv("run/test_predictions.csv")
    assert (
        frame.set_index("loan_id").status[tested.loan_id].to_numpy() == tested.true_status
    ).all()
    page = Path("run/report.html").read_text()
    for words in (
        "Within noise: ",
        "data.target=status",
        json.loads(Path("run/run.json").read_text())["rows"],
        "Python 3.",
    ):
        assert words in page

    cli("run=run by=price output=groups.json", "evaluate")
    groups = json.loads(Path("groups.json").read_text())
    assert [v for k, v in groups.items() if k.startswith("by/") and k.endswith("/rows")] == [80] * 5


def test_each_group_is_scored_as_its_rows_alone_would_be():
    model, rows = (
        trained("status"),
        loans(600, seed=1).assign(branch=["Oslo", "oslo ", "", "Bergen"] * 150),
    )
    rows.to_csv("all.csv", index=False)
    rows[rows.branch == "Bergen"].to_csv("part.csv", index=False)
    found = evaluate_file(model, "all.csv", threshold=0.3, by="Branch")
    alone = evaluate_file(model, "part.csv", threshold=0.3, interval=0.9)
    for name in ("rows", "auc", "calibration_error", "coverage", "recall"):
        assert found[f"by/bergen/{name}"] == pytest.approx(alone[name], abs=1e-6)
    declined = model.predict(rows[rows.branch == "Bergen"], 0.3) == "default"
    assert found["by/bergen/decision_rate"] == pytest.approx(declined.mean())
    assert (found["by/oslo/rows"], found["by/(missing)/rows"]) == (300, 150)


def test_only_columns_that_have_drifted_are_named(caplog):
    model, rows = trained("status"), loans(1000, seed=1)
    rows.to_csv("same.csv", index=False)
    rows.assign(income=1.3 * rows.income, home=rows.home.replace("own", "rent")).to_csv(
        "later.csv", index=False
    )
    for name, drifted in (("same.csv", set()), ("later.csv", {"drift/income", "drift/home"})):
        assert {key for key in evaluate_file(model, name) if key.startswith("drift/")} == drifted
    caplog.clear()
    predict_file(model, "later.csv", "out.csv")
    assert "drifted from training" in caplog.text and "income (2" in caplog.text


@pytest.mark.slow
def test_a_backtest_never_trains_on_the_future_and_is_pooled(cli, capsys):
    (frame := loans(900)).to_csv("loans.csv", index=False)
    for fold in range(2):
        cli(
            f"{LINE} ensemble=1 data.split=time data.folds=2 data.fold={fold}",
            folder=f"sweep/{fold}",
            report=True,
        )
    assert 'By "applied": training 2022-01-0' in Path("sweep/0/train.log").read_text()
    capsys.readouterr()
    cli("runs=sweep", "report")
    pooled = pd.read_csv("sweep/out_of_fold_1.csv").merge(frame, on="loan_id")
    earlier = frame[~frame.loan_id.isin(pooled.loan_id)]
    spans = pooled.groupby("fold").applied.agg(["min", "max"])
    assert earlier.applied.max() < spans["min"][0] and spans["max"][0] < spans["min"][1]
    assert len(pooled) == pytest.approx(600, abs=5) and pooled.loan_id.is_unique
    summary = Path("sweep/summary.md").read_text()
    assert (
        f"| auc | {roc_auc_score(pooled.status == 'default', pooled.probability_default):.4f} |"
        in summary
    )
    assert all(title in summary for title in ("## Baselines", "## Stability", "test/auc"))


@pytest.mark.parametrize("column", ["applied", "stamp"])
def test_many_days_or_long_numbers_are_cut_into_fifths_that_lose_no_row(column):
    loans(500, seed=1).assign(stamp=np.arange(500) + 20240301).to_csv("new.csv", index=False)
    found = evaluate_file(trained("status"), "new.csv", by=column, positive="repaid")
    sizes = [v for k, v in found.items() if k.startswith("by/") and k.endswith("/rows")]
    assert len(sizes) == 5 and sum(sizes) == 500


@pytest.mark.slow
def test_pooled_scores_follow_the_predictions_and_error_bars_the_groups(cli):
    frame = loans(100).merge(pd.DataFrame({"visit": range(6)}), "cross").drop(columns="price")
    frame.assign(weight=1 + 9 * (frame.luck > 0)).to_csv("loans.csv", index=False)
    line = "model=mlp data=table data.path=loans.csv data.target=status data.class_weights=true"
    line += " data.group=loan_id data.weight=weight data.folds=2 trainer.max_epochs=2"
    for fold in range(2):
        cli(f"{line} data.fold={fold}", folder=f"sweep/{fold}", report=True)
    cli("runs=sweep", "report")
    pooled = pd.read_csv("sweep/out_of_fold_1.csv")
    right = np.average(pooled.prediction == pooled.true_status, weights=pooled.weight)
    assert f"| accuracy | {right:.2%} |" in Path("sweep/summary.md").read_text()

    frame.drop(columns="loan_id").to_csv("single.csv", index=False)
    frame.to_csv("grouped.csv", index=False)
    found = [evaluate_file(load_model("sweep/0"), name) for name in ("grouped.csv", "single.csv")]
    grouped, single = (s["bootstrap/loss/high"] - s["bootstrap/loss/low"] for s in found)
    assert grouped > 1.8 * single and "drift/luck" not in found[0]
