"""A score comes from the saved model, with the user's weights, on rows that training never saw."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytorch_lightning.callbacks import EMAWeightAveraging, StochasticWeightAveraging
from sklearn import metrics
from sklearn.datasets import load_breast_cancer, load_wine
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from gnn_pl import (
    BSNN,
    MLP,
    AdditiveNetwork,
    ArrayData,
    BundleNetwork,
    GroupNetwork,
    ImageFolder,
    InputError,
    Run,
    Structure,
    TableData,
    Task,
    evaluate_file,
    load_model,
    predict_file,
)
from gnn_pl.core.tasks import Regression
from gnn_pl.core.tasks.scoring import weighted_scores
from tests.helpers import random_bundles, random_mask

SMALL = partial(MLP, hidden=[32])
WORDS = [a + b + c for a in "bdfgk" for b in "aeiou" for c in "lmnprst"]


def data_of(frame, name="a.csv", **settings):
    frame.to_csv(name, index=False)
    (data := TableData(path=name, target="y", **settings)).setup()
    return data


def line(rows, seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, 3)).round(4)
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=x[:, 0] * 2 + np.abs(x[:, 1]))


def sides(data, keys):
    return [set(np.asarray(keys)[part.lines - 2]) for part in (data.train, data.val, data.test)]


def assert_apart(train, val, test):
    assert train and val and test and not (train & val or train & test or val & test)


class WatchedSWA(StochasticWeightAveraging):
    def on_train_end(self, trainer, module):
        super().on_train_end(trainer, module)
        self.encoding = module.network.encoding.detach().clone()


@pytest.mark.parametrize("decay", [0.999, 0.5, None])
@pytest.mark.parametrize("ensemble", [1, 2])
def test_the_averaged_model_that_is_scored_is_the_one_that_is_saved(decay, ensemble):
    line(100, 1).to_csv("test.csv", index=False)
    run = Run(data=data_of(line(400), test_path="test.csv"), folder="run", ensemble=ensemble)
    run.report, callback = False, EMAWeightAveraging(decay=decay) if decay else WatchedSWA(0.01, 2)
    scores, model = (
        run.train(AdditiveNetwork, callbacks=[callback], max_epochs=12),
        load_model("run"),
    )
    assert evaluate_file(model, "test.csv")["r2"] == pytest.approx(scores["test/r2"], abs=1e-5)
    first = model.network.networks[0] if ensemble > 1 else model.network
    assert first.curves.places.tolist() == [0, 1, 2]
    if decay is None:
        torch.testing.assert_close(first.encoding, callback.encoding)
    # A slow average has hardly left the first weights. A quick one has, in every member.
    assert scores["val/r2"] < 0.5 if decay == 0.999 else scores["val/r2"] > 0.8


def test_no_network_lets_an_average_blend_its_indices():
    group = Structure.from_mask(random_mask(11, 6, 3), 11)
    for network in (BundleNetwork(random_bundles()), GroupNetwork(group, compiled=False)):
        average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
        for _ in range(5):
            average.update_parameters(network)
        torch.testing.assert_close(average.eval()(x := torch.randn(4, 11)), network.eval()(x))


@pytest.mark.parametrize("settings", [{}, {"folds": 3, "fold": 1}, {"max_rows": 300}])
def test_copies_of_a_row_stay_on_one_side(settings):
    frame = pd.concat([line(300)] * 3).sample(frac=1, random_state=0)
    data = data_of(frame, **settings)
    trained = {row.numpy().tobytes() for x, _ in data.train_dataloader() for row in x}
    val, test = ({row.tobytes() for row in part.x} for part in (data.val, data.test))
    assert_apart(trained, val, test)
    member = data.for_member(1)
    assert_apart(*sides(member, frame.a))


@pytest.mark.parametrize("kind", ["text", "smiles", "one number", "levels"])
def test_equal_texts_and_molecules_stay_together_whatever_else_differs(kind):
    random, number = np.random.default_rng(0), np.tile(np.arange(60), 3)
    frame = pd.DataFrame({"dose": random.random(180), "y": random.random(180)})
    if kind == "text":
        texts = [" ".join(random.choice(WORDS, 8)) for _ in range(60)]
        frame["text"] = texts + [text.upper() for text in texts] + [f"{text}!" for text in texts]
    elif kind == "smiles":
        chains = [("C" * (1 + i // 4), ["O", "N", "S", "F"][i % 4]) for i in range(60)]
        frame["smiles"] = [
            f for way in ("{0}{1}", "{1}{0}", "{0}{1}.Cl") for f in (way.format(*c) for c in chains)
        ]
    elif kind == "one number":
        frame = pd.DataFrame({"x": random.random(60)[number], "y": (number % 2).astype(bool)})
    else:
        frame = pd.DataFrame({"x": np.array([*"abc"])[number % 3], "y": random.random(60)[number]})
    assert_apart(*sides(data_of(frame, **{kind: kind} if kind in frame else {}), number))


def test_rows_that_are_equal_by_chance_are_split_like_any_others():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(2, size=(600, 5)), columns=[*"abcde"])
    assert data_of(frame.assign(y=frame.a ^ frame.b)).train.copies is None
    shops = pd.get_dummies(random.integers(40, size=2000), prefix="shop").astype(int)
    assert data_of(shops.assign(y=random.integers(2, size=2000))).train.copies is None


def test_copies_in_arrays_and_images_stay_on_one_side():
    images = np.random.default_rng(0).integers(256, size=(40, 6, 6), dtype=np.uint8)
    for number in range(120):
        Path("photos", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[number % 40]).save(f"photos/{'ab'[number % 2]}/{number}.png")
    np.savez("rows.npz", x=np.tile(images, (3, 1, 1)), y=np.arange(120) % 2)
    with pytest.warns(UserWarning, match=r"80 images repeat another, such as .*\.png = .*\.png"):
        (photos := ImageFolder(path="photos")).setup()
    (arrays := ArrayData(path="rows.npz")).setup()
    for data in (photos, arrays):
        assert_apart(*({row.tobytes() for row in p.x} for p in (data.train, data.val, data.test)))


def test_the_training_file_cannot_be_its_own_test_file():
    data = data_of(frame := line(200), test_path="a.csv")
    assert_apart(*sides(data, frame.index))


@pytest.mark.parametrize("kind", ["classes", "labels", "regression"])
def test_whole_weights_score_as_repeated_rows_do(kind):
    random, outputs = np.random.default_rng(0), torch.randn(200, 3)
    y = {"classes": outputs.argmax(1).roll(1), "labels": (outputs.roll(1) > 0).float()}.get(kind)
    y = outputs + torch.randn(200, 3) if y is None else y
    if y.ndim > 1:
        y[::7, 1] = torch.nan
    weights, task = random.integers(1, 6, 200), Task(kind, ("a", "b", "c"))
    rows = np.repeat(np.arange(200), weights)
    expected = task.score(outputs[rows], y[rows])
    assert weighted_scores(task, outputs, y, weights / 3) == pytest.approx(expected, rel=1e-5)


def test_a_task_of_ones_own_is_weighted_too():
    class Worst(Regression):
        def target_scores(self, truth, predicted):
            return {"r2": float(np.mean(truth - predicted))}

    outputs, y = torch.zeros(2, 1), torch.tensor([[0.0], [4]])
    assert weighted_scores(Task("Worst", ("y",)), outputs, y, np.array([3, 1]))["r2"] == 1


def test_every_score_interval_and_baseline_is_weighted():
    frame = line(3000)
    heavy = np.arange(3000) % 4 == 0
    frame = frame.assign(w=np.where(heavy, 30, 0.1), y=np.where(heavy, frame.y, 9 - frame.y))
    frame[2000:].to_csv("test.csv", index=False)
    run = Run(data=data_of(frame[:2000], weight="w", test_path="test.csv"), folder="run")
    scores, test, model = run.train(SMALL, max_epochs=10), frame[2000:], load_model("run")
    r2 = metrics.r2_score(test.y, model.predict(test), sample_weight=test.w)
    assert 0.6 < r2 == pytest.approx(scores["test/r2"], abs=1e-4)
    assert min(scores[key] for key in ("val/r2", "linear/test/r2", "boosting/test/r2")) > 0.5
    assert scores["majority/test/r2"] == pytest.approx(0, abs=0.03)
    found = evaluate_file(model, "test.csv", interval=0.9)
    assert (found["r2"], found["coverage"]) == pytest.approx(
        (r2, scores["interval/test/coverage"]), abs=1e-4
    )
    assert found["coverage"] == pytest.approx(0.9, abs=0.08) and found["width"] < 2


def test_a_threshold_meets_its_goal_by_weight():
    frame = line(4000)
    frame = frame.assign(y=frame.a + frame.b > 1, w=np.where(frame.b > 0.8, 20, 1)).drop(
        columns="b"
    )
    model = Run(data=data_of(frame, weight="w", val_fraction=0.5)).fit(SMALL, max_epochs=5)
    said = model.predict(frame, "recall:0.8") == "True"
    recall = metrics.recall_score(frame.y, said, sample_weight=frame.w)
    assert recall == pytest.approx(0.8, abs=0.05)
    assert evaluate_file(model, "a.csv", threshold="recall:0.8")["recall"] == pytest.approx(recall)


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_calibration_does_no_harm_and_a_set_holds_the_predicted_class(load):
    frame = load(as_frame=True).frame.rename(columns={"target": "y"})
    for seed in range(3):
        model = Run(data=(data := data_of(frame, split_seed=seed))).fit(SMALL, max_epochs=20)
        outputs = model.apply(data.preprocessor.scaling(data.test.x))
        before, after = (
            metrics.log_loss(data.test.y, task.probabilities(outputs))
            for task in (data.train.task, model.task)
        )
        assert after <= before + 1e-6
        places = model.predict(frame).astype(int)
        assert model.interval(frame, 0.8)[np.arange(len(frame)), places].all()


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        (AdditiveNetwork, {}),
        (AdditiveNetwork, {"max_rows": 4000}),
        pytest.param(GroupNetwork, {}, marks=pytest.mark.slow),
        (BSNN, {}),
    ],
)
@pytest.mark.slow
def test_every_level_of_a_large_category_counts(network, settings):
    random, level = np.random.default_rng(0), np.tile(np.arange(400), 20)
    frame = pd.DataFrame({"product": [f"p {WORDS[i % 100]} {WORDS[i // 100]}" for i in level]})
    frame = frame.assign(x=random.normal(size=8000), y=random.normal(size=400)[level])
    run = Run(data=(data := data_of(frame, **settings)), folder="run", ensemble=1)
    scores = run.train(network, max_epochs=10)
    assert scores["test/r2"] > 0.9 and scores["boosting/test/r2"] > 0.9
    assert data.train.x.nnz <= 2 * len(data.train)
    assert predict_file(load_model("run"), "a.csv", "out.csv", explain=1) == 8000


def test_a_code_for_a_gap_is_refused_in_a_file_to_score():
    model = Run(data=data_of(frame := line(200))).fit(SMALL, max_epochs=1)
    frame.assign(y=np.where(frame.index < 6, -999, frame.y)).to_csv("new.csv", index=False)
    with pytest.raises(InputError, match="is -999 in 6 rows"):
        evaluate_file(model, "new.csv")
    assert evaluate_file(model, "new.csv", missing=[-999])["rows"] == 194
