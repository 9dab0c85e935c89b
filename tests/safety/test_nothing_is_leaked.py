"""A shared model holds nothing that only one row holds, and nothing from test rows."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx import numpy_helper

from gnn_pl import MLP, AdditiveRegressor, ArrayData, Run, TableData, export_onnx, load_model
from gnn_pl.core.privacy import pooling_edges, rounded_knots
from tests.helpers import read_csv

ROWS = 300
NAMES = [f"quix{a}{b}otic" for a in "abcdefghijklmnopqrst" for b in "abcdefghijklmno"]


def planted():
    """Each of `NAMES` is in one row, as is every number. The first rows come three times."""
    random = np.random.default_rng(0)
    income = random.lognormal(10, 0.6, ROWS).round(2)
    towns = np.where(np.arange(ROWS) % 5, random.choice(["Oslo", "Bern"], ROWS), NAMES)
    frame = pd.DataFrame(
        {
            "town": towns,
            "note": [
                f"seen by {name} on {['monday', 'friday'][i % 2]}" for i, name in enumerate(NAMES)
            ],
            "income": income,
            "bonus": np.where(np.arange(ROWS) == 7, 77_123.45, np.nan),
            "debt": np.where(np.arange(ROWS) == 8, 55_987.65, 0),
            "price": (income * random.lognormal(2, 0.3, ROWS)).round(2),
            "status": np.where(
                np.arange(ROWS) == 9, NAMES[9], np.where(income > 22_000, "hi", "lo")
            ),
        }
    )
    return pd.concat([frame, frame[:12], frame[:12]])


def stored_bytes(path):
    """Also what is inside it, if it is an archive, or holds one as a tensor."""
    content = Path(path).read_bytes()
    if not zipfile.is_zipfile(path):
        return content
    with zipfile.ZipFile(path) as archive:
        return content + b"".join(map(archive.read, archive.namelist()))


def numbers_in(value):
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return np.concatenate([np.zeros(0), *map(numbers_in, parts)])
    is_number = isinstance(value, float | torch.Tensor)
    return np.asarray(value, float).ravel() if is_number else np.zeros(0)


def constants_of(path):
    tensors = (
        a.t for node in onnx.load(path).graph.node for a in node.attribute if a.name == "value"
    )
    arrays = (numpy_helper.to_array(tensor) for tensor in tensors)
    return np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"])


def assert_holds_none(stored, secrets):
    """To seven digits, as float32 would. A few thousand large numbers could meet one by chance."""
    near = np.isclose(np.asarray(secrets, float)[:, None], stored[np.abs(stored) > 100], rtol=2e-7)
    assert not near.any(), np.asarray(secrets)[near.any(1)]


@pytest.mark.parametrize(
    ("line", "raw"),
    [
        ("model=additive data.target=price data.ignore=[note,status]", True),
        ("model=bsnn data.target=status data.text=note", False),
    ],
)
def test_what_single_rows_hold_is_in_no_shared_file(cli, line, raw):
    (frame := planted()).to_csv("a.csv", index=False)
    cli(f"{line} data=table data.path=a.csv trainer.max_epochs=2 logger=wandb", report=True)
    graphs = ["plain.onnx", "raw.onnx"][: 1 + raw]
    for graph in graphs:
        export_onnx(load_model("run"), graph, raw=graph == "raw.onnx")
    uploads = [p for p in Path("run/wandb").rglob("*") if p.is_file() and "logs" not in p.parts]
    assert any(path.suffix == ".wandb" for path in uploads)
    assert not any("Predictions" in path.name for path in uploads)
    for path in ("run/model.ckpt", "run/structure.npz", *graphs, *uploads):
        assert b"quix" not in stored_bytes(path).lower(), path
    secrets = [*frame.income, *frame.price, 77_123.45, 55_987.65]
    checkpoint = torch.load("run/model.ckpt", weights_only=True)
    for stored in (numbers_in(checkpoint), *map(constants_of, graphs)):
        assert_holds_none(stored, secrets)


def test_no_value_can_be_worked_out_from_the_standardised_ones():
    frame = planted()[["income", "debt", "price"]]
    model = AdditiveRegressor(max_epochs=1, ensemble=1).fit(frame[["income", "debt"]], frame.price)
    model, curves = model.model_, model.model_.network.curves
    income, debt = model.preprocessor.columns
    halves = 1 / curves.slopes[0].numpy()
    knots = np.r_[curves.middles[0].numpy() - halves, curves.middles[0].numpy() + halves].ravel()
    assert_holds_none(knots * income.scale + income.mean, frame.income)
    kept = numbers_in(model.held_out.describe())
    assert_holds_none(model.task.decode(kept[:, None]).ravel(), frame.price)
    # One value among zeros is the deviation squared over the mean, plus the mean.
    assert not debt.mean or abs(debt.scale**2 / debt.mean + debt.mean - 55_987.65) > 100


def test_an_arrays_extremes_are_not_stored():
    x = np.random.default_rng(0).lognormal(10, 1, (100, 3))
    np.savez("rows.npz", x=x, y=x[:, 0] > 22_000)
    Run(data=ArrayData(path="rows.npz"), folder="run").fit(MLP, max_epochs=1)
    assert_holds_none(numbers_in(torch.load("run/model.ckpt", weights_only=True)), x.ravel())


@pytest.mark.parametrize("seed", range(20))
def test_every_bin_has_several_rows_and_rounded_knots_keep_their_order(seed):
    random = np.random.default_rng(seed)
    p = random.beta(0.3, 0.5, random.integers(5, 400)).round(random.integers(1, 9))
    edges = pooling_edges(p)
    assert np.bincount(edges.searchsorted(p, "right") - 1, minlength=len(edges)).min() >= 5
    knots = np.sort(np.tan(3 * p - 1.5))
    assert (np.sign(np.diff(rounded_knots(knots))) == np.sign(np.diff(knots))).all()


def test_the_training_molecules_stay_in_the_runs_folder(cli):
    smiles = ["C" * n + end for n in range(1, 9) for end in ("O", "N", "Cl", "S")]
    pd.DataFrame({"smiles": smiles, "y": ["O" in s for s in smiles]}).to_csv("a.csv", index=False)
    data = TableData(path="a.csv", target="y", smiles="smiles")
    known = Run(data=data, folder="run").fit(MLP, max_epochs=1).preprocessor.columns[0].known
    assert not any(row.numpy().tobytes() in stored_bytes("run/model.ckpt") for row in known)
    cli("run=run input=a.csv output=here.csv", "predict")
    cli(
        f"run={shutil.copy('run/model.ckpt', 'shared.ckpt')} input=a.csv output=there.csv",
        "predict",
    )
    here, there = read_csv("here.csv"), read_csv("there.csv")
    assert sum(row.pop("nearest_similarity") == "1" for row in here) >= len(data.train)
    assert [row["prediction"] for row in here] == [row["prediction"] for row in there]
    assert "nearest_similarity" not in there[0]
