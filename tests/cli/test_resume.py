import json
import resource
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from gnn_pl import load_model
from tests.helpers import FIXTURES, assert_same_run, command, wait_for

QUICK = "data=toy search.generations=20 trainer.max_epochs=2"
LONG = "search.neurons=32 trainer.max_epochs=15 cache_dir=null"


@pytest.mark.parametrize(
    ("stop", "generations", "when", "status", "carries_on"),
    [
        (signal.SIGTERM, 10000, "Searching", 128 + signal.SIGTERM, "with the search from step"),
        (signal.SIGINT, 20, "last.ckpt", 128 + signal.SIGINT, "with training after epoch"),
        (signal.SIGKILL, 20, "last.ckpt", -signal.SIGKILL, "with training after epoch"),
    ],
)
@pytest.mark.slow
def test_resume_carries_on_after_a_kill(cli, capsys, stop, generations, when, status, carries_on):
    settings = f"{LONG} search.generations={generations}"
    cli(settings, folder="whole")
    line = command("train", *settings.split(), "report=false", "hydra.run.dir=run")
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with (
        Path("errors").open("w") as errors,
        subprocess.Popen(line, stderr=errors, preexec_fn=hear_ctrl_c) as process,
    ):
        wait_for(lambda: Path("run", when).exists() or when in Path("errors").read_text(), process)
        process.send_signal(stop)
    assert process.returncode == status
    assert not Path("run/metrics.json").exists()
    assert stop == signal.SIGKILL or "gnn-train resume=" in Path("errors").read_text()
    cli("resume=run")
    assert carries_on in capsys.readouterr().out
    assert_same_run("whole", "run")
    assert not Path("outputs").exists()


def unfinish(folder="run"):
    Path(folder, "metrics.json").unlink()
    return {path: path.read_bytes() for path in Path(folder).glob("*.*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("resume=nowhere", "nowhere is not a run's folder"),
        ("resume=run seed=1", "has seed=0, not 1"),
        ("resume=run model=mlp", "has model=gnn, not mlp"),
        ("resume=run trainer.max_epochs=3", "has trainer.max_epochs=2, not 3"),
        ("resume=run +trainer.gradient_clip_val=1", "gradient_clip_val=null, not 1"),
        ("resume=run -m seed=0,1", "hydra.sweep.dir=SWEEP resume=true"),
        (f"{QUICK} rule=bp resume=true", "has rule=edpm, not bp"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_lost(cli, line, message):
    cli(QUICK)
    before = unfinish()
    with pytest.raises(SystemExit, match=message):
        cli(line)
    assert all(p.read_bytes() == old for p, old in before.items() if p.suffix != ".log")
    assert not Path("nowhere").exists()


def test_a_run_resumes_from_anywhere_but_not_on_a_changed_file(cli, monkeypatch, tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 3))
    np.savez("rows.npz", x=x, y=x[:, 0] > 0)
    line = "data=array data.path=rows.npz model=mlp model.hidden=[4] trainer.max_epochs=1"
    whole = cli(line, folder="007")
    unfinish("007")
    assert cli(f"resume=007 {line} logger=csv", folder="007") == whole
    unfinish("007")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("resume=../007", folder="../007") == whole
    np.savez(tmp_path / "rows.npz", x=x + 1e-3, y=x[:, 0] > 0)
    with pytest.raises(SystemExit, match="read other data"):
        cli("resume=../007")


def test_a_sweep_resumes_only_its_unfinished_jobs(cli, capsys):
    line = f"-m {QUICK} seed=0,1 hydra.sweep.dir=sweep"
    cli(line)
    unfinish("sweep/1")
    with pytest.raises(SystemExit, match="holds a sweep"):
        cli("resume=sweep")
    cli(f"{line} resume=true")
    output = capsys.readouterr().out
    assert output.count("had already finished") == output.count("Carrying on") == 1


def test_a_job_that_slurm_has_requeued_carries_on(cli, capsys, monkeypatch):
    cli(QUICK)
    unfinish()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    cli(QUICK)
    assert "Carrying on" in capsys.readouterr().out


def test_a_folder_in_use_is_refused(cli, monkeypatch):
    monkeypatch.setattr("gnn_pl.runs.folder._PATIENCE", 0)
    cli(QUICK)
    with FileLock("run/.lock"), pytest.raises(SystemExit, match="Another process is running"):
        cli("resume=run")


def test_a_folder_cannot_choose_the_code_that_runs(cli):
    cli(QUICK)
    unfinish()
    record = json.loads(Path("run/run.json").read_text())
    record["settings"]["data"]["split_seed"] = {"_target_": "os.mkdir", "path": "made"}
    Path("run/run.json").write_text(json.dumps(record))
    for line, name in (("resume=run", "train"), ("run=run", "evaluate")):
        with pytest.raises(SystemExit, match=r"os.mkdir, which gnn_pl will not import"):
            cli(line, name)
    assert not Path("made").exists()


def test_a_failed_write_names_the_file_and_leaves_the_checkpoints_whole(cli):
    line = "model=mlp trainer.max_epochs=3 +callbacks.full._target_=tests.helpers.FillDisk"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(SystemExit, match=r"last.ckpt: File too large.*disk's space"):
            cli(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path("run").glob("*.partial"))
    assert load_model("run/last.ckpt").predict(np.zeros((1, 64))).shape == (1,)


def test_a_folder_of_format_1_resumes(cli, capsys):
    shutil.copytree(FIXTURES / "v1" / "run", "run")
    assert cli("resume=run cache_dir=null")["test/accuracy"] > 0.9
    assert "after epoch 2" in capsys.readouterr().out
