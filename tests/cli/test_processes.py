"""Launchers and ranks, as real processes."""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from gnn_pl.cli.launch import _job
from tests.helpers import (
    ROOT,
    assert_same_run,
    command,
    run_command,
    run_process,
    stored_weights,
    wait_for,
)

QUICK = "data=toy search.generations=20 trainer.max_epochs=2"
SWEEP = *QUICK.split(), "-m", "report=false", "hydra.sweep.dir=sweep"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}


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


@pytest.fixture
def unbroken(cli):
    """Run two processes inside a sweep. The job has one folder, and matches a single process."""
    alone = cli(f"{QUICK} cache_dir=null")
    cli(f"-m {QUICK} trainer=ddp cache_dir=null hydra.sweep.dir=sweep")
    assert {path.name for path in Path().iterdir()} == {"run", "sweep"}
    assert [log.count("training,") for log in logs()] == [1]
    torch.testing.assert_close(
        stored_weights("sweep/0/model.ckpt"), stored_weights("run/model.ckpt"), atol=1e-4, rtol=0
    )
    shared = json.loads(Path("sweep/0/metrics.json").read_text())
    assert shared["test/loss"] == pytest.approx(alone["test/loss"], abs=1e-4)
    return "sweep/0"


@contextmanager
def two_nodes(*arguments):
    """Start torchrun in `node0` and `node1`. Each has its own data and cache folders."""
    port, nodes = find_free_network_port(), []
    for node in (0, 1):
        (home := Path(f"node{node}").absolute()).mkdir(exist_ok=True)
        line = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
        line += ["--master-addr=127.0.0.1", f"--master-port={port}", ROOT / "train.py", *arguments]
        variables = os.environ | {"OMP_NUM_THREADS": "1", "GNN_PL_DATA": str(home / "data")}
        nodes.append(subprocess.Popen(line, cwd=home, env=variables | LOOPBACK))
    try:
        yield nodes
    finally:  # One would wait half an hour for the other.
        for node in nodes:
            kill(node)


def kill(node):
    with suppress(psutil.NoSuchProcess):
        for worker in psutil.Process(node.pid).children() if node.poll() is None else ():
            worker.kill()
    node.kill()
    node.wait()


NODE = """
import os, pathlib, sys, time
from pytorch_lightning import Callback

def hide_node_0(event, arguments):
    if event == "open" and f"{os.sep}node0{os.sep}" in str(arguments[0]):
        raise FileNotFoundError(arguments[0])

if os.environ.get("RANK") == "1":
    sys.addaudithook(hide_node_0)

class Stall(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if os.environ.get("STALL") and (trainer.global_rank, trainer.current_epoch) == (1, 1):
            pathlib.Path("../stalled").touch()
            time.sleep(600)
"""


@pytest.mark.slow
def test_two_nodes_that_share_no_folder_resume_after_one_is_killed(unbroken, monkeypatch):
    Path("node.py").write_text(NODE)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    line = f"{QUICK} trainer=ddp +callbacks.stall._target_=node.Stall"
    arguments = *line.split(), "report=false", "hydra.run.dir=run", "resume=true"
    with monkeypatch.context() as patch:
        patch.setenv("STALL", "1")
        with two_nodes(*arguments) as (first, second):
            wait_for(Path("stalled").exists, second)
            kill(second)
            assert first.wait(240) != 0
    assert not Path("node0/run/metrics.json").exists()
    with two_nodes(*arguments) as nodes:
        assert [node.wait(240) for node in reversed(nodes)] == [0, 0]
    assert "training after epoch 1" in Path("node0/run/train.log").read_text()
    assert not list(Path("node1").iterdir())
    assert_same_run(unbroken, "node0/run")


@pytest.mark.slow
def test_a_sweep_on_a_ray_cluster_searches_each_structure_once(monkeypatch):
    """Ray asks cloud metadata services where it is, even with its usage statistics off.

    So it gets a network with only loopback. Its processes end with their process namespace.
    """
    if not (find_spec("ray") and find_spec("hydra_plugins.hydra_ray_launcher")):
        pytest.skip("needs ray and hydra-ray-launcher")
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    isolated += ["--mount-proc", "sh", "-ec"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "ip link set lo up"]).returncode:
        pytest.skip("needs unshare, ip, and the right to make a network namespace")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # The node's address is 127.0.0.1.
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--num-cpus=2"]
    start += ["--include-dashboard=false", "--disable-usage-stats", "--num-gpus=0"]
    start += ["--node-ip-address=127.0.0.1", "--object-store-memory=80000000"]
    launcher = "hydra/launcher=ray_cluster", "hydra.launcher.ray.remote.num_cpus=1"
    sweep = command("train", *SWEEP, *launcher, "seed=0,1", "rule=bp,edpm")
    with TemporaryDirectory() as short:  # A socket's path must be short.
        monkeypatch.setenv("RAY_TMPDIR", short)
        run_process([*isolated, f"ip link set lo up; {shlex.join(start)}; {shlex.join(sweep)}"])
    reused = ["Reusing the structure" in log for log in logs()]
    assert sorted(reused[:2]) == sorted(reused[2:]) == [False, True]
    assert all("Threads: 1." in log for log in logs())
    assert len(list(Path("sweep").glob("*/metrics.json"))) == 4
    assert len(list(Path("data/cache/structures").glob("*.npz"))) == 2
