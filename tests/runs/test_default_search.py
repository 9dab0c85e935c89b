"""Bundles are the default on images, and whatever asks for the swarm still gets it."""

import json
from pathlib import Path

import numpy as np
import pytest

from gnn_pl import GroupNetwork, Mnist, Run, Structure
from gnn_pl.runs.resolve import default_search, parse_overrides
from gnn_pl.runs.spec import RunSpec
from tests.helpers import assert_same_run, read_csv, write_cifar, write_mnist

SHORT = "data=mnist trainer.max_epochs=1"


def kind(folder="run"):
    return Structure.load(f"{folder}/structure.npz").kind


@pytest.fixture(autouse=True)
def mnist():
    write_mnist(Path("data/mnist"))


@pytest.mark.parametrize(
    ("line", "bundles"),
    [
        ("data=cifar10", True),
        ("model=gnn data=mnist rule=bp search.connections=9", True),
        ("data=array data.path=images.npz", True),
        ("data=array data.path=columns.npz", False),
        ("data=array data.path=absent.npz", False),
        ("data=digits", False),
        ("data=cifar10 model=mlp", False),
        ("data=cifar10 search=msbpso", False),
        ("data=cifar10 search.neurons=64", False),
        ("data=cifar10 ++search.generations=9", False),
        ("data=cifar10 model.triton=true", False),
        ("data=cifar10 experiment=gnn_table2", False),
    ],
)
def test_which_commands_get_bundles(line, bundles):
    np.savez_compressed("images.npz", X=np.zeros((9, 4, 4)), y=np.zeros(9))
    np.savez("columns.npz", x=np.zeros((9, 16, 1)), y=np.zeros(9))
    assert default_search("train", parse_overrides(line.split())) == ["search=bundles"] * bundles


def test_a_command_and_python_train_the_same_bundles(cli):
    cli(SHORT)
    Run(data=Mnist(), folder="python", report=False).train(GroupNetwork, max_epochs=1)
    assert kind() == "bundles"
    assert_same_run("run", "python")
    assert RunSpec.load(Path("python")).values() == RunSpec.load(Path("run")).values()


def test_each_job_of_a_sweep_chooses_for_itself(cli):
    cli(f"-m {SHORT} model=gnn,mlp hydra.sweep.dir=models")
    cli(f"-m {SHORT} search.connections=900,2000 hydra.sweep.dir=sizes")
    assert [kind(folder) for folder in ("models/0", "sizes/0")] == ["bundles"] * 2
    assert not Path("models/1/structure.npz").exists()
    assert 900 < Structure.load("sizes/1/structure.npz").connections <= 2000


def test_the_printed_config_is_the_one_that_would_run(cli, capsys):
    cli("data=cifar10 --cfg job", folder=None)
    assert "BundleSearch" in capsys.readouterr().out


@pytest.mark.parametrize("keys", ["", "search.generations=5"])
def test_a_given_structure_and_a_resumed_run_keep_their_kind(cli, keys):
    whole = cli(f"{SHORT} {keys}")
    cli(f"{SHORT} structure=run/structure.npz", folder="again")
    assert kind() == kind("again") == ("group" if keys else "bundles")
    assert json.loads(Path("again/metrics.json").read_text())["test/loss"] == whole["test/loss"]
    for line in ("resume=run", f"{SHORT} {keys} resume=true"):
        Path("run/metrics.json").unlink()
        assert cli(line) | {"mender/seconds": 0} == whole | {"mender/seconds": 0}


def test_noise_in_training_is_stated_wherever_scores_are(cli, capsys):
    write_cifar(Path("data/cifar10"), 20)
    line = "data=cifar10 trainer.max_epochs=1 search.connections=9000"
    noisy = f"{line} data.train_noise=0.16"
    assert cli(noisy, folder="runs/noisy", report=True)["train/gaussian_noise"] == 0.16
    assert "gaussian_noise" in capsys.readouterr().out
    assert "training images had Gaussian noise" in Path("runs/noisy/report.html").read_text()
    assert "train/gaussian_noise" not in cli(line, folder="runs/clean")
    cli("runs=runs", "report")
    assert any("gaussian_noise" in name for name in read_csv("runs/summary.csv")[0])
