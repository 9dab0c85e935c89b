"""Weights, splits by time, rows without targets, and tables that are too long to hold."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback

from gnn_pl import MLP, AdditiveClassifier, AdditiveRegressor, InputError, Run, TableData
from tests.helpers import stored_weights, table, table_data


class Interrupt(Callback):
    epochs = 0

    def on_train_epoch_start(self, trainer, module):
        self.epochs += 1
        if self.epochs == 17:  # In the second member.
            raise KeyboardInterrupt


def frame(rows=3000):
    random = np.random.default_rng(0)
    day = np.datetime64("2022-01-01") + random.integers(1000, size=rows)
    shop = [f"shop {chr(97 + i)}" for i in random.integers(20, size=rows)]
    found = pd.DataFrame({"x": np.arange(rows) + 0.5, "day": day, "shop": shop})
    return found.assign(y=np.where(found.x < rows / 2, "low", "high"))


def written(found, name="long.csv", **settings):
    found.to_parquet(name) if name.endswith("parquet") else found.to_csv(name, index=False)
    return table_data(Path(name), "y", **settings)


def trained_on(data):
    """The numbers of the rows in an epoch."""
    number = data.preprocessor.columns[0]
    x = torch.cat([x[:, 0] for x, _ in data.train_dataloader()]).double().numpy()
    return (x * number.scale + number.mean).astype(int)


def test_a_weight_counts_as_so_many_copies():
    found = frame(400).assign(w=lambda f: np.where(f.x < 40, 0, np.where(f.x < 200, 1, 3)))
    data = written(found, weight="W")
    seen = trained_on(data)
    assert "w" not in data.preprocessor.needed and seen.min() >= 40
    assert (seen >= 200).mean() == pytest.approx(600 / 760, abs=0.04)
    with pytest.raises(InputError, match="'-1' in row 2, and a weight"):
        written(found.assign(w=-1), weight="w")


def test_an_estimator_follows_its_weights_and_names_what_matters():
    x = np.random.default_rng(0).normal(size=(400, 3))
    honest = np.arange(400) % 2 == 0
    model = AdditiveClassifier(max_epochs=10, fields=2, ensemble=1)
    model.fit(x, (x[:, 1] > 0) == honest, sample_weight=np.where(honest, 1, 0.02))
    assert model.score(x, x[:, 1] > 0) > 0.9 and model.feature_importances_[1] > 0.9


def test_copies_from_whole_weights_do_not_flatter_the_intervals():
    x, y = np.split(np.random.default_rng(0).normal(size=(1200, 9)), [8], axis=1)
    x, y = pd.DataFrame(x).add_prefix("c"), x[:, 0] + y[:, 0]
    model = AdditiveRegressor(max_epochs=40, fields=2, ensemble=1, validation_fraction=0.25)
    low, high = model.fit(x[:200], y[:200], np.full(200, 3)).model_.interval(x[200:], 0.9).T
    assert ((low < y[200:]) & (y[200:] < high)).mean() > 0.75


def test_class_weights_even_out_what_row_weights_leave():
    found = frame(1000).assign(w=lambda f: np.where(f.y == "high", 9, 1))
    high, low = written(found, weight="w", class_weights=True).train.task.weights
    assert low / high == pytest.approx(9, rel=0.02)


def test_a_long_tables_sample_is_not_tilted_to_rare_numbers():
    found = frame().assign(y=np.exp(3 + np.random.default_rng(0).normal(size=3000)).round())
    data = written(found, max_rows=300)
    held = np.concatenate([part.y for part in (data.train, data.val, data.test)])
    assert len(held) == 300 and held.mean() == pytest.approx(found.y.mean(), rel=0.25)


def test_a_target_without_any_value_is_named():
    with pytest.raises(InputError, match="no row with a target"):
        written(frame(50).assign(y=None))


def test_a_split_by_time_keeps_the_order():
    found = frame(500)
    data = written(found, split="time")
    train, val, test = (found.day[p.lines - 2] for p in (data.train, data.val, data.test))
    assert train.max() < val.min() <= val.max() < test.min() and abs(len(test) - 100) < 4
    assert np.array_equal(data.for_member(2).val.lines, data.val.lines)
    for settings, message in (({"time": "shop"}, "holds categories"), ({"group": "shop"}, "null")):
        with pytest.raises(InputError, match=message):
            written(found, split="time", **settings)
    with pytest.raises(InputError, match=r"there are none\. Set data\.time"):
        written(found.drop(columns="day"), split="time")
    assert np.array_equal(written(found, split="time", ignore="day").test.lines, data.test.lines)
    with pytest.raises(InputError, match="several: "):
        written(found.assign(born=found.day[::-1].to_numpy()), split="time", ignore="day")
    with pytest.raises(InputError, match=r"month\.year"):
        written(found.assign(day=found.day.dt.strftime("%m.%Y")), split="time", time="day")


def test_dates_have_the_cycles_that_they_span():
    names = written(frame(200)).train.inputs.names
    assert [n for n in names if "sine of" in n and n[0] == "s"] == [
        "sine of day in the week",
        "sine of day in the year",
    ]
    mondays = frame(60).assign(day=np.datetime64("2024-01-01") + 7 * (np.arange(60) % 20))
    assert not any("sine" in name for name in written(mondays).train.inputs.names)


@pytest.mark.parametrize("name", ["long.csv", "long.parquet"])
def test_a_long_table_trains_on_all_rows_that_are_not_held_out(name, monkeypatch):
    monkeypatch.setattr("gnn_pl.data.io.read_request._BLOCK_ROWS", 170)
    found = frame()
    found.loc[2900, "y"] = "rare"
    data = written(found, name, max_rows=400, batch_size=8)
    held_out = np.r_[data.val.lines, data.test.lines] - 1 - name.endswith("csv")
    seen = trained_on(data)
    # The sample, and the first row of "low". The first rows of the other labels were drawn.
    assert len(data.train) + len(held_out) == 401 and len(data.train.task.outputs) == 3
    assert len(seen) == (3000 - len(held_out)) // 8 * 8 and not np.isin(seen, held_out).any()
    assert len(set(seen)) > 0.98 * len(seen) and 0.4 < (seen[:300] < 1500).mean() < 0.6


def test_a_long_table_keeps_held_out_groups_and_times_apart():
    found = frame()
    data = written(found, max_rows=400, group="shop")
    assert not {*found.shop[trained_on(data)]} & {
        *found.shop[np.r_[data.val.lines, data.test.lines] - 2]
    }
    data = written(found, max_rows=400, split="time")
    assert found.day[trained_on(data)].max() < found.day[data.val.lines - 2].min()
    assert data.training_rows > 2000


@pytest.mark.slow
def test_a_long_table_under_ddp(cli):
    frame().to_csv("long.csv", index=False)
    line = "model=additive data=table data.path=long.csv data.target=y data.max_rows=500 "
    assert cli(line + "trainer=ddp trainer.devices=2 trainer.max_epochs=3")["test/accuracy"] > 0.95


def test_an_ensemble_resumes_and_is_validated_on_rows_that_each_member_did_not_see():
    random = np.random.default_rng(0)
    noise = table(
        **{f"x{i}": random.normal(size=300) for i in range(20)}, y=random.integers(2, size=300)
    )

    def train(folder, **settings):
        run = Run(data=table_data(noise, "y"), ensemble=3, folder=folder, resume=True, report=False)
        return run.train(MLP, max_epochs=12, monitor="val/score", **{"callbacks": []} | settings)

    assert train("whole")["val/accuracy"] < 0.7
    with pytest.raises(KeyboardInterrupt):
        train("broken", callbacks=[Interrupt()])
    train("broken")
    weights = (stored_weights(f"{folder}/model.ckpt") for folder in ("whole", "broken"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_rows_without_a_target_reach_the_columns_and_psa(cli):
    words = ["sun rain wind", "goal match team"]
    pd.DataFrame({"text": ["sun", "goal"] * 20, "y": ["a", "b"] * 20}).to_csv(
        "few.csv", index=False
    )
    pd.DataFrame({"Text": words * 100}).to_parquet("many.parquet")
    line = "model=bsnn data=table data.path=few.csv data.unlabelled_path=many.parquet "
    cli(line + "data.text=text data.target=y trainer.max_epochs=1 search.max_island=5")
    groups = json.loads(Path("run/groups.json").read_text())[0]
    assert any(
        {"rain", "wind", "rain wind"} <= set(group) and "team" not in group for group in groups
    )
    data = TableData(path="few.csv", unlabelled_path="many.parquet", text="text", target="y")
    data.setup()
    assert (len(data.unlabelled), len(data.train) + len(data.val) + len(data.test)) == (200, 40)
