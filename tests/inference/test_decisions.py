"""Calibration, thresholds, intervals and reasons, against exact answers where there are any."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.calibration import calibration_curve
from sklearn.metrics import f1_score, precision_score, recall_score

from gnn_pl import (
    BSNN,
    MLP,
    InputError,
    Inputs,
    Preprocessor,
    Run,
    TableData,
    Task,
    TrainedModel,
    evaluate_file,
    load_model,
    predict_file,
)
from gnn_pl.core.tasks.probabilities import reliability_curve
from gnn_pl.inference.held_out_summary import HeldOutSummary
from tests.helpers import RELEASE

SMALL = partial(MLP, hidden=[32])


def loans(seed, rows):
    random = np.random.default_rng(seed)
    debt, noise = random.normal(size=(2, rows)).round(3)
    home = random.choice(["Own", "Rent"], rows)
    chance = 1 / (1 + np.exp(2.5 - debt - (home == "Rent")))
    return pd.DataFrame(
        {
            "Debt": debt,
            "home": home,
            "noise": np.where(random.random(rows) < 0.1, np.nan, noise),
            "status": np.where(random.random(rows) < chance, "bad", "good"),
            "late": (random.random(rows) < chance).astype(int),
            "price": 1e9 + 100 * debt + np.where(home == "Rent", 40, 5) * random.normal(size=rows),
        }
    )


NEW = loans(1, 4000)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    home, models = tmp_path_factory.mktemp("loans"), {}
    loans(0, 6000).to_csv(home / "a.csv", index=False)

    def fit(*target, **settings):
        if (key := "".join([*target, *settings])) not in models:
            ignore = sorted({"status", "late", "price"} - set(target))
            settings |= {"val_fraction": 0.4, "test_fraction": 0.05}
            data = TableData(path=home / "a.csv", target=target, ignore=ignore, **settings)
            Run(data=data, folder=home / key, progress=False).fit(SMALL, max_epochs=8)
            models[key] = load_model(home / key)
        return models[key]

    return fit


def written(model, frame=NEW, **asked):
    frame.to_csv("new.csv", index=False)
    predict_file(model, "new.csv", "out.csv", **asked)
    return pd.read_csv("out.csv")


@pytest.mark.parametrize("kind", ["classes", "labels"])
def test_the_temperature_is_found_and_an_honest_model_is_left_alone(kind):
    torch.manual_seed(0)
    logits = 2 * torch.randn(20_000, 3)
    y = torch.multinomial(logits.softmax(1), 1)[:, 0]
    y = y if kind == "classes" else logits.sigmoid().bernoulli()
    task = Task(kind, ("a", "b", "c"))
    parts = zip(logits.split(1000), y.split(1000), strict=True)
    assert np.mean([np.equal(task.calibrated(*part).temperature, 1) for part in parts]) >= 0.8
    mended = task.calibrated(3 * logits, y)
    assert mended.temperature == pytest.approx((3, 3, 3), rel=0.05)
    errors = [t.score(3 * logits, y)["calibration_error"] for t in (mended, task)]
    assert errors[0] < 0.015 < 0.1 < errors[1]
    assert (mended.predict(logits) == task.predict(logits)).all()


def test_reliability_is_scikit_learns_curve():
    p = np.random.default_rng(0).random(500)
    truth = (np.random.default_rng(1).random(500) < p**2).astype(int)
    claimed, true, _ = reliability_curve(np.c_[1 - p, p], truth)
    np.testing.assert_allclose([true, claimed], calibration_curve(truth, p, n_bins=10))


def test_class_weights_move_the_predictions_and_not_the_probabilities(fitted):
    model = fitted("status", class_weights=True)
    assert model.predict_proba(NEW)[:, 0].mean() == pytest.approx(
        (NEW.status == "bad").mean(), abs=0.02
    )
    assert recall_score(NEW.status, model.predict(NEW), pos_label="bad") > 0.55


def known(p, truth):
    """A model of two classes whose validation rows have these probabilities of `bad`."""
    outputs = torch.tensor(np.c_[np.log(p), np.log1p(-np.array(p))]).float()
    task = Task("classes", ("bad", "good"))
    stored = {"outputs": outputs, "y": 1 - torch.tensor(truth)}  # As format 2 has them.
    held_out = HeldOutSummary.from_description(
        stored | dict.fromkeys(("average", "spread", "misses")), task
    )
    return TrainedModel(None, task, Preprocessor(), held_out)


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        (0.2, 0.2),
        ("recall:0.75", 0.55),
        ("Recall=1", 0.25),
        ("precision:1", 0.75),
        ("precision:0.7", 0.55),
        ("f1", 0.55),
        ("costs:10:1", 0.25),
        ("costs:1:10", 0.75),
    ],
)
def test_a_goal_is_met_exactly(goal, expected):
    model = known([0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1], [1, 1, 0, 1, 0, 0, 1, 0, 0])
    assert model.thresholds(goal) == {"bad": pytest.approx(expected)}


def test_a_threshold_holds_on_new_rows_in_every_way_of_asking(fitted):
    model = fitted("status")
    found = written(model, threshold="recall:0.8").prediction
    assert (found == model.predict(NEW, "recall:0.8")).all()
    scores = evaluate_file(model, "new.csv", threshold="recall:0.8")
    assert scores["recall"] == pytest.approx(0.8, abs=0.06)
    for name, score in {
        "recall": recall_score,
        "precision": precision_score,
        "f1": f1_score,
    }.items():
        assert scores[name] == pytest.approx(score(NEW.status, found, pos_label="bad"))
    assert scores["accuracy"] == (found == NEW.status).mean()
    chances = model.predict_proba(NEW)
    assert ((model.predict(NEW, 0.9, positive="GOOD") == "good") == (chances[:, 1] >= 0.9)).all()


def test_each_label_has_its_own_threshold_set_and_reasons(fitted):
    model = fitted("status", "late")
    out = written(model, threshold="f1", interval=0.9, explain=1)
    for name, value in model.thresholds("f1").items():
        yes = out[f"{name}_prediction"].isin(["bad", 1])
        assert (yes == (out[f"{name}_probability"] >= value)).all()
        parts = out[[f"{name}_{part}" for part in ("baseline", "effect_1", "other_effects")]]
        np.testing.assert_allclose(parts.sum(axis=1), out[f"{name}_probability"], atol=1e-5)
    held = [truth in str(said) for truth, said in zip(NEW.status, out.status_classes, strict=True)]
    assert 0.88 < np.mean(held) < 0.94  # The class that the threshold picks is in the set too.
    assert all(a in b for a, b in zip(out.status_prediction, out.status_classes, strict=True))


@pytest.mark.parametrize(
    ("target", "asked", "cause"),
    [
        ("status", {"threshold": 1.5}, "from 0 to 1"),
        ("status", {"threshold": "best"}, "a number, f1, recall"),
        ("status", {"threshold": "recall:80"}, "at most 1"),
        ("status", {"threshold": 0.2, "positive": "bda"}, 'Did you mean "bad"'),
        ("status", {"interval": 90}, "below 1"),
        ("status", {"interval": 0.9999}, "needs 9,999 validation rows, and the model has 2,280"),
        ("status", {"explain": "all"}, "whole number"),
        ("price", {"threshold": 0.5}, "takes no threshold"),
    ],
)
def test_what_cannot_be_had_is_refused(fitted, target, asked, cause):
    with pytest.raises(InputError, match=cause):
        written(fitted(target), NEW[:5], **asked)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_and_are_wider_where_the_noise_is(fitted, level):
    out = written(model := fitted("price"), interval=level)
    inside = NEW.price.between(out.lower, out.upper)
    assert inside.mean() == pytest.approx(level, abs=0.03)
    widths = (out.upper - out.lower).groupby(NEW.home).mean()
    assert widths["Rent"] > 2.5 * widths["Own"]
    np.testing.assert_allclose(
        model.interval(NEW, level)[:, 0] - 1e9, out[["lower", "upper"]] - 1e9, atol=0.01
    )
    assert evaluate_file(model, "new.csv", interval=level)["coverage"] == pytest.approx(
        inside.mean(), abs=1e-3
    )


def test_sets_of_classes_cover(fitted):
    sets = fitted("status").interval(NEW, 0.95)
    assert sets[np.arange(len(NEW)), (NEW.status == "good").astype(int)].mean() == pytest.approx(
        0.95, abs=0.02
    )
    assert 1 < sets.sum(1).mean() < 1.6


def test_a_linear_models_effects_are_its_terms():
    network, task = torch.nn.Linear(3, 1), Task("regression", ("y",), (100.0,), (10.0,))
    model = TrainedModel(network, task, Preprocessor(Inputs(("a", "b", "c"))))
    model = replace(model, held_out=HeldOutSummary(torch.ones(3)))
    with torch.inference_mode():
        why = model.explain(x := np.random.default_rng(0).normal(size=(600, 3)))
    np.testing.assert_allclose(
        why.values, 10 * (x - 1) * network.weight.detach().numpy(), atol=1e-4
    )
    np.testing.assert_allclose(why.base_values, model.predict([[1, 1, 1]])[0, 0], atol=1e-4)


def test_reasons_are_in_the_users_words_and_add_up(fitted):
    out = written(model := fitted("price"), explain=5)
    first = NEW.Debt.abs() > 0.5
    assert (out.reason_1[first] == "Debt = " + NEW.Debt[first].astype(str)).all()
    assert np.abs(out.effect_1 - 100 * NEW.Debt)[first].mean() < 12
    assert {"home = Rent", "noise is missing"} <= set(out.reason_2) | set(out.reason_3)
    total = out.baseline + out.effect_1 + out.effect_2 + out.effect_3
    np.testing.assert_allclose(total - 1e9, out.prediction - 1e9, atol=0.01)
    assert model.explain(NEW[:3]).feature_names == ["Debt", "home", "noise"]


def test_a_word_is_a_reason_of_its_own():
    reviews = [f"a {word} film w{i % 9}" for i in range(100) for word in ("dull", "fine", "great")]
    frame = pd.DataFrame({"review": reviews, "stars": ["low", "mid", "high"] * 100})
    frame.to_csv("a.csv", index=False)
    data = TableData(path="a.csv", target="stars", text="review")
    out = written(Run(data=data, progress=False).fit(BSNN), frame, explain=1)
    assert (out.reason_1 == ["review: dull", "review: fine", "review: great"] * 100).all()
    assert (out.explained == frame.stars).all()
    total = (out.baseline + out.effect_1 + out.other_effects)[::3]
    np.testing.assert_allclose(total, out.probability_low[::3], atol=1e-5)


@pytest.mark.slow
def test_shap_plots_them(fitted):
    import matplotlib.pyplot as plt
    import shap

    explanation = fitted("status").explain(NEW[:200]).to_shap()
    shap.plots.beeswarm(explanation, show=False)
    assert plt.gca().get_yticklabels()[-1].get_text() == "Debt"
    plt.close("all")
    shap.plots.waterfall(explanation[0], show=False)
    assert any("home" in label.get_text() for label in plt.gcf().axes[0].get_yticklabels())
    plt.close("all")


def test_a_run_names_a_threshold_for_a_class_that_it_misses(cli, capsys):
    loans(0, 3000).drop(columns=["late", "price"]).to_csv("a.csv", index=False)
    line = "model=mlp model.hidden=[8] data=table data.path=a.csv data.target=status"
    metrics = cli(f"{line} trainer.max_epochs=5", report=True)
    said = capsys.readouterr().out
    assert '"bad" is rare, and the model finds' in said
    assert "With threshold=0." in Path("run/report.html").read_text()
    assert metrics["interval/test/coverage"] == pytest.approx(0.9, abs=0.06)
    cli(f"run=run threshold={said.split('threshold=')[1].split()[0]} output=s.json", "evaluate")
    scores = json.loads(Path("s.json").read_text())
    assert scores["recall"] > 0.35
    assert scores["calibration_error"] == pytest.approx(metrics["test/calibration_error"], abs=1e-5)


def test_an_old_model_says_what_it_lacks_and_the_cure_changes_no_prediction(cli):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    line = "run=finished/table input=clinic.csv output=now.csv"
    cli(f"{line} threshold=0.3 positive=ill explain=2", "predict")
    with pytest.raises(
        SystemExit, match=r"remove its run's metrics\.json and run gnn-train resume"
    ):
        cli(f"{line} interval=0.5", "predict")
    Path("finished/table/metrics.json").unlink()
    cli("resume=finished/table")
    cli(f"{line} interval=0.5", "predict")
    then = pd.read_csv("predictions/table.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[then.columns], then, atol=1e-5)
