import json
from pathlib import Path

import numpy as np
import pytest
import torch

from gnn_pl import Structure, load_model
from tests.helpers import run_command, write_mnist, write_text

QUICK = "data=toy search.generations=20 trainer.max_epochs=2"


def test_the_default_command_learns_the_digits():
    output = run_command("train", "hydra.run.dir=run").stdout
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["test/accuracy"] > 0.96
    assert f"{metrics['test/accuracy']:.2%}" in output
    assert metrics["connections"] == Structure.load("run/structure.npz").connections
    assert {"test/bg_rand/accuracy", "search/objective", "train/seconds"} < metrics.keys()
    assert "train/sampled_energy" in Path("run/logs/metrics.csv").read_text()


def test_the_log_leaves_out_each_request_for_an_embedding_model(cli, server):
    client = pytest.importorskip("httpx2", reason="needs the embeddings extra")
    cli(QUICK, "search")
    assert client.get(server.url).is_success
    assert server.url not in Path("run/search.log").read_text()


def test_training_reuses_what_the_search_command_found(cli, capsys):
    found = cli(QUICK, "search", "found")
    assert not Path("found/model.ckpt").exists()
    trained = cli(QUICK)
    assert "Reusing the structure" in capsys.readouterr().out
    assert trained["search/seconds"] == found["search/seconds"]


def test_a_given_structure_is_used_and_can_be_shuffled(cli):
    cli("search=random search.neurons=9", "search", "found")
    line = "structure=found/structure.npz trainer.max_epochs=1"
    cli(line, folder="same")
    cli(f"{line} shuffle_structure=true", folder="shuffled")
    found, same, shuffled = (
        Structure.load(f"{folder}/structure.npz").mask for folder in ("found", "same", "shuffled")
    )
    assert (found != same).nnz == 0 < (found != shuffled).nnz
    assert (found.sum(1) == shuffled.sum(1)).all()


def test_a_job_in_a_sweep_equals_the_job_alone(cli):
    cli(f"{QUICK} seed=0 cache_dir=null")
    cli(f"-m {QUICK} seed=1,0 cache_dir=null hydra.sweep.dir=sweep")
    alone, other, swept = (
        load_model(f"{folder}/model.ckpt").network.dense_weight()
        for folder in ("run", "sweep/0", "sweep/1")
    )
    assert torch.equal(alone, swept)
    assert not torch.equal(alone, other)


@pytest.mark.parametrize(
    "line",
    [
        "data=mnist search=gradient search.generations=5",
        "data=mnist_bg_rand search=bpso search.generations=5",
        "data=mnist search=dense rule=edpm_paper",
        "data=mnist model=cnn rule=edpm",
        "data=mnist model=mlp",
        "data=mnist model=bsnn",
        "data=ag_news search.generations=5",
        "data=ag_news model=mlp",
        "data=ag_news model=bsnn model.skip_paths=false",
        "data=ag_news model=bsnn model.dense_backbone=true rule=bp",
    ],
)
def test_each_config_builds_and_trains(cli, line):
    write_mnist(Path("data/mnist"), train=200, test=100)
    write_text(Path("data/ag_news"))
    metrics = cli(f"{line} trainer.max_epochs=1")
    assert np.isfinite(metrics["test/loss"])
    weights = load_model("run/model.ckpt").network.named_parameters()
    assert metrics["connections"] == sum(w.numel() for name, w in weights if "weight" in name)


def test_a_bsnn_names_its_groups_and_units(cli):
    write_text(Path("data/ag_news"), rows=600)
    line = "model=bsnn model.head_width=100 data=ag_news trainer.max_epochs=10"
    assert cli(line)["test/accuracy"] == 1
    groups, units = (json.loads(Path(f"run/{n}.json").read_text()) for n in ("groups", "units"))
    words = Structure.load("run/structure.npz").inputs
    assert all(
        sorted(word for group in level for word in group) == sorted(words) for level in groups
    )
    assert len(units) == len(groups[-1])


@pytest.mark.slow
def test_regression_from_a_file(cli):
    x = np.random.default_rng(0).normal(size=(400, 5))
    np.savez("rows.npz", x=x, y=1000 + 50 * x[:, 0])
    assert cli("data=array data.path=rows.npz")["test/r2"] > 0.95
    np.testing.assert_allclose(
        load_model("run/model.ckpt").predict(np.zeros((1, 5))), 1000, atol=10
    )


def test_pruning_keeps_the_count_that_was_asked_for(cli):
    metrics = cli("model=pruned_mlp data=toy model.connections=5000 trainer.max_epochs=2")
    assert metrics["connections"] == Structure.load("run/structure.npz").connections == 5000
    assert metrics["test/accuracy"] > 0.9


@pytest.mark.slow
def test_the_mlp_grid_is_a_sweep(cli):
    cli("experiment=mlp_grid data=toy model.width=8 trainer.max_epochs=1 hydra.sweep.dir=sweep")
    shapes = {tuple(load_model(p).network.hidden) for p in Path("sweep").glob("*/model.ckpt")}
    assert shapes == {(8,) * depth for depth in (1, 2, 3, 4)} | {(8, 4), (8, 5, 3), (8, 6, 4, 3)}
