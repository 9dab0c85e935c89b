"""Checkpoints in version 3, and a `SparseLinear`'s state with its wiring as a list and as bits."""

import shutil

import pandas as pd
import pytest
import torch
from torch import nn

from gnn_pl import accept_wiring
from tests.helpers import FIXTURES, RELEASE


@pytest.mark.parametrize(
    ("name", "asked"),
    [("mended", "input=digits"), ("monotone", "input=stays.csv interval=0.8 explain=1")],
)
def test_it_opens_and_predicts_as_it_did(cli, name, asked):
    shutil.copytree(FIXTURES / "v3", ".", dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "v2" / "release" / "digits", "digits")
    shutil.copy(RELEASE / "stays.csv", ".")
    cli(f"run=finished/{name} output=now.csv {asked}", "predict")
    then = pd.read_csv(f"predictions/{name}.csv")
    now = pd.read_csv("now.csv", nrows=len(then))[then.columns]
    pd.testing.assert_frame_equal(now, then, atol=1e-3)


def test_sparse_layers_compute_what_they_did():
    stored = torch.load(FIXTURES / "v3" / "sparse_linear.pt", weights_only=True)
    model = accept_wiring(nn.Sequential(nn.Linear(10, 12), nn.Linear(12, 3)))
    model.load_state_dict(stored["state"])
    torch.testing.assert_close(model(stored["x"]), stored["y"])
