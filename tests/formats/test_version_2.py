"""Run folders in version 2 of all three formats."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from gnn_pl import Structure, load_model, predict_file
from tests.helpers import FIXTURES, RELEASE, run_process


@pytest.mark.parametrize(
    ("name", "table", "asked"),
    [
        ("table", "clinic", "threshold=f1"),
        ("quirks", "stays", ""),
        ("additive", "clinic", ""),
        ("topics", "clinic", ""),
    ],
)
def test_it_opens_and_decides_as_it_did(cli, name, table, asked):
    shutil.copytree(FIXTURES / "v2" / "release", ".", dirs_exist_ok=True)
    shutil.copy(RELEASE / f"{table}.csv", ".")
    run = Path("finished", name)
    cli(f"run={run} input={table}.csv output=now.csv interval=0.8 {asked}", "predict")
    # With a threshold, the reasons are now those for the decision, so they are asked for apart.
    cli(f"run={run} input={table}.csv output=why.csv explain=1", "predict")
    then = pd.read_csv(f"predictions/{name}.csv")
    now, why = (pd.read_csv(file, nrows=len(then)) for file in ("now.csv", "why.csv"))
    now = now.combine_first(why)[then.columns]
    pd.testing.assert_frame_equal(now, then, atol=1e-3)
    cli(f"run={run} output=now.json", "evaluate")
    loss = json.loads((run / "metrics.json").read_text())["test/loss"]
    assert json.loads(Path("now.json").read_text())["loss"] == pytest.approx(loss, rel=1e-4)
    assert Structure.load(run / "structure.npz").inputs == load_model(run).preprocessor.inputs.names


def test_bundles_predict_from_images_as_they_did(cli):
    """The images are from scikit-learn's digits."""
    shutil.copytree(FIXTURES / "v2" / "release", ".", dirs_exist_ok=True)
    cli("run=finished/bundles input=digits output=now.csv", "predict")
    then = pd.read_csv("predictions/bundles.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[then.columns], then, atol=1e-5)
    cli("run=finished/bundles output=now.json", "evaluate")
    loss = json.loads(Path("finished/bundles/metrics.json").read_text())["test/loss"]
    assert json.loads(Path("now.json").read_text())["loss"] == pytest.approx(loss, rel=1e-4)
    assert len(Structure.load("finished/bundles/structure.npz").layers()) == 2


@pytest.mark.parametrize("name", ["copies", "molecules"])
@pytest.mark.slow
def test_it_resumes_under_its_own_rules_and_then_holds_no_rows(cli, monkeypatch, name):
    """One table has copies, subtotals, units and lone words. The other has salts and isomers."""
    shutil.copytree(FIXTURES / "v2" / "release", ".", dirs_exist_ok=True)
    monkeypatch.setenv("MKL_CBWR", "COMPATIBLE")  # Intel's tanh then rounds as AMD's does.
    run_process([Path(sys.executable).with_name("gnn-train"), f"resume=interrupted/{name}"])
    then = pd.read_csv(f"predictions/{name}.csv")
    for state in ("finished", "interrupted"):
        predict_file(load_model(f"{state}/{name}"), f"{name}.csv", f"{state}.csv")
        now = pd.read_csv(f"{state}.csv").drop(columns="warning")
        pd.testing.assert_frame_equal(now, then.drop(columns="warning"), atol=1e-3)
    about = torch.load(f"interrupted/{name}/model.ckpt", weights_only=True)["gnn_pl"]
    assert about["format_version"] == 3 and "y" not in about["held_out"]
