"""Launchers and ranks, as real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from gnn_pl.cli.launch import _job
from tests.helpers import ROOT, run_command, stored_weights

QUICK = "data=toy search.generations=20 trainer.max_epochs=2"
SWEEP = *QUICK.split(), "-m", "report=false", "hydra.sweep.dir=sweep"


def logs():
    return [path.read_text() for path in sorted(Path("sweep").glob("*/train.log"))]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
@pytest.mark.slow
def test_parallel_jobs_search_once_and_share_the_cores(launcher, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    run_command("train", f"hydra/launcher={launcher}", "rule=bp,edpm", *sorted(SWEEP, reverse=True))
    assert sorted("Reusing the structure" in log for log in logs()) == [False, True]
    assert all("Threads: 1." in log for log in logs())
    assert len(list(Path("sweep").glob("*/metrics.json"))) == 2


def test_the_slurm_config_composes():
    line = "hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher"
    assert {"SlurmLauncher", "cpus_per_task:"} < {
        word.rpartition(".")[2] for word in run_command("train", *line).stdout.split()
    }


def test_a_job_returns_its_validation_score_and_a_failed_one_stops_no_other(cli, monkeypatch):
    returned = []
    module = sys.modules[_job.__module__]
    monkeypatch.setattr(module, "_job", lambda config: returned.append(_job(config)))
    with pytest.raises(SystemExit, match="turned NaN"):
        cli(f"-m {QUICK} optimizer.lr=1e30,0.01 hydra.sweep.dir=sweep")
    assert returned == [json.loads(Path("sweep/1/metrics.json").read_text())["val/accuracy"]]
    assert "turned NaN" in Path("sweep/0/error.txt").read_text()


@pytest.mark.slow
def test_ddp_in_a_sweep_has_one_folder_and_one_search_for_each_job(cli):
    alone = cli(f"{QUICK} cache_dir=null")
    cli(f"-m {QUICK} trainer=ddp cache_dir=null hydra.sweep.dir=sweep")
    assert {path.name for path in Path().iterdir()} == {"run", "sweep"}
    assert [log.count("training,") for log in logs()] == [1]
    torch.testing.assert_close(
        stored_weights("sweep/0/model.ckpt"), stored_weights("run/model.ckpt"), atol=1e-4, rtol=0
    )
    shared = json.loads(Path("sweep/0/metrics.json").read_text())
    assert shared["test/loss"] == pytest.approx(alone["test/loss"], abs=1e-4)


@pytest.mark.slow
def test_two_nodes_under_torchrun_share_no_folder(cli):
    alone, port, nodes = cli(QUICK), find_free_network_port(), []
    for node in (0, 1):
        (home := Path(f"node{node}")).mkdir()
        line = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
        line += ["--master-addr=127.0.0.1", f"--master-port={port}", ROOT / "train.py"]
        line += [*QUICK.split(), "trainer=ddp", "report=false", "cache_dir=cache"]
        nodes.append(subprocess.Popen(line, cwd=home, env=os.environ | {"OMP_NUM_THREADS": "1"}))
    try:
        assert [node.wait(240) for node in reversed(nodes)] == [0, 0]
    finally:  # One would wait half an hour for the other.
        for node in nodes:
            node.terminate()
    assert not list(Path("node1").iterdir())
    (path,) = Path("node0").glob("outputs/*/*/metrics.json")
    assert json.loads(path.read_text())["test/loss"] == pytest.approx(alone["test/loss"], abs=1e-4)
