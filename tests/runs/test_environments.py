"""Where users run it: forks, threads, odd machines, and the Trainer's settings."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

from gnn_pl import (
    BSNN,
    AdditiveNetwork,
    DenseSearch,
    GroupNetwork,
    InputError,
    Run,
    Structure,
    Toy,
    load_model,
)
from tests.helpers import FIXTURES, command, random_bundles, read_csv, run_process, table, write_csv

FORKED = f"""
import multiprocessing, numpy as np, torch
from concurrent.futures import ThreadPoolExecutor
from gnn_pl import load_model

torch.set_num_threads(2)
model, x = load_model({str(FIXTURES / "v1/gnn.ckpt")!r}), np.ones((70_000, 3))
def predict(_): return model.predict_proba(x)
expected = predict(0)
with ThreadPoolExecutor(4) as pool:
    found = list(pool.map(predict, range(4)))
with multiprocessing.get_context("fork").Pool(1) as pool:
    found += pool.map_async(predict, [0]).get(timeout=200)
np.testing.assert_allclose(found, [expected] * 5, atol=1e-6)
"""


@pytest.mark.parametrize("layer", ["omp", pytest.param("workqueue", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_threads_and_a_forked_child_predict_alike(layer):
    variables = {"NUMBA_THREADING_LAYER": layer, "OMP_NUM_THREADS": "2"}
    run_process([sys.executable, "-c", FORKED], env=os.environ | variables)


def test_kernels_load_with_no_place_for_their_cache():
    # A folder beneath a file cannot be made, even by root.
    variables = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "/dev/null/x",
    }
    code = "from gnn_pl.methods.bsnn.search.progressive import bernoulli\n"
    code += "assert bernoulli(0.25, 0) == 0.75"
    run_process([sys.executable, "-c", code], env=os.environ | variables)


def test_a_cache_that_cannot_be_made_stops_nothing(caplog):
    assert Run(data=Toy(), search=DenseSearch(neurons=2), cache_dir="/dev/null/x").find()
    assert "so nothing is cached" in caplog.text


@pytest.mark.parametrize("network", [GroupNetwork, pytest.param(BSNN, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "bf16-mixed", "gradient_clip_val": 1},
        {"precision": "64-true"},
        {"precision": "bf16-true"},
        {"devices": "auto", "accelerator": "auto"},
        {"devices": -1},
        {"callbacks": lambda: [ModelCheckpoint("mine"), EarlyStopping("val/loss")]},
        {"limit_val_batches": 0, "limit_test_batches": 0, "enable_checkpointing": False},
        {"accumulate_grad_batches": 2, "check_val_every_n_epoch": 2, "num_sanity_val_steps": 2},
        {"max_steps": 50, "val_check_interval": 0.5, "enable_progress_bar": True},
    ],
    ids=lambda settings: " ".join(settings),
)
def test_a_run_with_these_trainer_settings_is_scored_as_it_predicts(network, settings):
    settings = {k: v() if callable(v) else v for k, v in settings.items()}
    search = DenseSearch(neurons=4) if network is GroupNetwork else None
    run = Run(data=Toy(), search=search, folder="run")
    accuracy = run.train(network, lr=0.05, max_epochs=3, **settings)["test/accuracy"]
    hits = load_model("run").predict(run.data.test.x) == run.data.test.y.astype(str)
    assert 0.9 < accuracy == pytest.approx(hits.mean())


@pytest.mark.parametrize(
    "settings", [{"precision": "16-true"}, {"barebones": True}, {"plugins": [1]}, {"devices": 0}]
)
def test_what_cannot_work_is_refused_before_the_search(settings):
    with pytest.raises(InputError, match=f"trainer.{next(iter(settings))}"):
        Run(data=Toy(), folder="run").train(GroupNetwork, **settings)
    assert not Path("run/structure.npz").exists()


def test_ctrl_c_stays_a_keyboard_interrupt():
    class Press(Callback):
        def on_train_batch_end(self, *_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Run(data=Toy(), search=DenseSearch(neurons=2)).fit(GroupNetwork, callbacks=[Press()])


@pytest.mark.slow
def test_a_slurm_task_in_an_ascii_locale_logs_its_chinese_targets():
    x = np.random.default_rng(0).normal(size=(3, 60))
    write_csv("a.csv", table(x=x[0], 价格=x[1], 重量=x[2]))
    Path("conf/experiment").mkdir(parents=True)
    config = "# @package _global_\ndata: {target: [价格, 重量]}"
    Path("conf/experiment/mine.yaml").write_text(config, "utf-8")
    line = "-cd conf experiment=mine model=mlp data=table data.path=a.csv trainer.max_epochs=1"
    variables = {"SLURM_PROCID": "1", "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    run_process(command("train", *line.split(), "hydra.run.dir=run"), env=os.environ | variables)
    assert r"test/\u4ef7\u683c/r2" in read_csv("run/logs/metrics.csv")[0]


def test_an_experiment_takes_a_key_that_only_its_contenders_have(cli):
    line = "experiment=bsnn_tox21 data=toy seed=0 contender=bsnn,backbone_only model.head_width=3"
    cli(f"{line} trainer.max_epochs=1 hydra.sweep.dir=sweep")
    assert [load_model(f"sweep/{job}").network.head_width for job in (0, 1)] == [3, 3]


@pytest.mark.parametrize(
    "line", ["model=mlp model.hidden=[100000,100000]", "model=cnn model.channels=[9000,9000]"]
)
def test_a_network_past_the_limit_is_refused_before_it_is_built(cli, line):
    with pytest.raises(SystemExit, match="weights, and the limit is 500,000,000"):
        cli(line)


def test_networks_are_built_on_the_default_device_and_keep_their_indices():
    terms = Structure.load(FIXTURES / "v2/release/finished/additive/structure.npz")
    for kind, structure in ((AdditiveNetwork, terms), (GroupNetwork, random_bundles())):
        with torch.device("meta"):
            network = kind(structure)
        tensors = [
            v for m in network.modules() for v in vars(m).values() if isinstance(v, torch.Tensor)
        ]
        assert {t.device.type for t in (*tensors, *network.parameters(), *network.buffers())} == {
            "meta"
        }
        plain, x = kind(structure).eval(), torch.randn(3, len(structure.inputs))
        network.to_empty(device="cpu").eval().load_state_dict(plain.state_dict())
        torch.testing.assert_close(network(x), plain(x))
