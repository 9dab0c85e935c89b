"""We replace only what we wrote. An earlier run is moved aside, and any other file is refused."""

import json
import random
import shutil
import stat
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from gnn_pl import MLP, InputError, Run, Toy, export_onnx, load_model, predict_file
from tests.helpers import FIXTURES, clinic, command, read_csv, write_csv

QUICK = "model=mlp model.hidden=[4] trainer.max_epochs=1"
TABLE = f"{QUICK} data=table data.target=diagnosis"


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if ".gnn_pl" not in path.parts}


@pytest.mark.parametrize(
    "name",
    [
        *("inputs.csv", "model.ckpt", "report.html", "metrics.json", "run.json", "error.txt"),
        *("train.log", "logs/metrics.csv", ".hydra/config.yaml", "members/notes.txt", ".lock"),
    ],
)
def test_a_run_refuses_a_users_file_under_one_of_its_names(cli, name):
    (path := Path("project", name)).parent.mkdir(parents=True)
    write_csv(path, clinic())
    before = contents()
    with pytest.raises(SystemExit, match="no run wrote"):
        cli(f"{TABLE} data.path={path}", folder="project")
    assert {path: content for path, content in contents().items() if content} == before


def test_a_users_file_beside_a_run_is_not_taken_for_the_runs(cli):
    cli(f"{QUICK} data=toy")
    Path("run/report.html").write_text("Mine.")
    with pytest.raises(InputError, match=r"report\.html, which no run wrote"):
        Run(data=Toy(), folder="run").fit(MLP)
    assert Path("run/report.html").read_text() == "Mine." and Path("run/metrics.json").exists()


def test_an_earlier_run_is_moved_aside_whole_and_a_refused_one_moves_nothing(cli, capsys):
    cli(f"{QUICK} data=toy", report=True)
    first = contents("run")
    with pytest.raises(SystemExit, match="is not a file"):
        cli(f"{TABLE} data.path=typo.csv")
    assert contents("run") == first
    with pytest.raises(SystemExit, match="NaN"):
        cli(f"{QUICK} data=toy optimizer.lr=1e30")
    assert str(Path("run/earlier_runs/1").absolute()) in capsys.readouterr().out
    moved = {Path("run", *p.parts[3:]): v for p, v in contents("run/earlier_runs/1").items()}
    assert moved == {path: content for path, content in first.items() if path.name != ".lock"}
    cli("run=run/earlier_runs/1", "evaluate")


def test_a_run_without_a_receipt_is_moved_aside_too(cli):
    shutil.copytree(FIXTURES / "v2/release/finished/additive", "run")
    before = Counter(contents("run").values())
    cli(f"{QUICK} data=toy")
    assert Counter(contents("run/earlier_runs/1").values()) == before


def test_a_shorter_sweep_is_not_mixed_with_the_earlier_one(cli):
    cli(f"-m {QUICK} data=toy seed=0,1,2 hydra.sweep.dir=sweep")
    before = Counter(filter(None, contents("sweep").values()))
    cli(f"-m {QUICK} data=toy seed=7,8 hydra.sweep.dir=sweep")
    assert Counter(filter(None, contents("sweep/earlier_runs/1").values())) == before
    cli("runs=sweep", "report")
    assert read_csv("sweep/summary.csv")[0]["runs"] == "2"
    Path("sweep/summary.md").write_text("My own summary.")
    with pytest.raises(SystemExit, match=r"summary\.md exists"):
        cli("runs=sweep", "report")


@pytest.mark.slow
def test_runs_that_begin_together_lose_nothing():
    lines = [
        command("train", *QUICK.split(), f"seed={seed}", "hydra.run.dir=run") for seed in (1, 2)
    ]
    finished = [process.wait() == 0 for process in list(map(subprocess.Popen, lines))]
    folders = [path.parent for path in Path("run").rglob("metrics.json")]
    seeds = {
        json.loads((folder / "run.json").read_text())["settings"]["seed"] for folder in folders
    }
    assert seeds == {seed for seed, ok in zip((1, 2), finished, strict=True) if ok} != set()


def test_only_an_unchanged_output_of_the_same_command_is_replaced():
    model = Run(data=Toy(), progress=False).fit(MLP, max_epochs=1)
    new, mine = write_csv("new.csv", [["x0", "x1", "x2"], [1, 2, 3]]), write_csv("mine.csv", [[1]])
    Path("link.csv").symlink_to(mine)
    for output in (mine, "link.csv", new):
        with pytest.raises(InputError, match="another name"):
            predict_file(model, new, output)
    (out := Path("out.csv")).touch(0o600)
    assert predict_file(model, new, out) == predict_file(model, new, out) == 1
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    out.chmod(0o400)
    with pytest.raises(InputError, match="read-only"):
        predict_file(model, new, out)
    out.chmod(0o600)
    out.write_text(out.read_text() + "checked by hand\n")
    with pytest.raises(InputError, match="not an unchanged output of gnn-predict"):
        predict_file(model, new, out)
    export_onnx(model, "ours.onnx")
    export_onnx(model, "ours.onnx", raw=True)
    with pytest.raises(InputError, match="gnn-export"):
        export_onnx(model, shutil.copy(mine, "mine.onnx"))


def test_an_unfinished_run_is_refused_unless_its_checkpoint_is_named(cli):
    cli(f"{QUICK} data=toy")
    Path("run/metrics.json").unlink()
    assert load_model("run").held_out  # Its training had ended.
    shutil.copy("run/last.ckpt", "run/model.ckpt")  # As a kill after an epoch leaves it.
    for name, line in {"evaluate": "", "export": "output=m.onnx"}.items():
        with pytest.raises(SystemExit, match=r"not finished.*gnn-train resume=run"):
            cli(f"run=run {line}", name)
    with pytest.warns(UserWarning, match="half trained"):
        assert load_model("run/model.ckpt").predict([[2, 2, 0]]).shape == (1,)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_no_sequence_of_commands_loses_a_byte(cli, seed):
    choose = random.Random(seed).choice
    Path("project/logs").mkdir(parents=True)
    table = write_csv("project/clinic.csv", clinic())
    for name in ("scores.json", "net.onnx", "summary.md", "logs/mine.txt", ".draft.partial"):
        Path("project", name).write_text(f"The user's {name}.")
    theirs = contents("project")
    cli(train := f"{TABLE} data.path={table}", folder="project", report=True)
    kept = contents("project")

    def output(suffix):
        return choose([str(path) for path in kept if path.suffix == suffix] + [f"new{suffix}"])

    for _ in range(10):
        name, line, folder = choose(
            [
                ("train", f"{train} seed={choose([1, 2])}", "project"),
                ("train", f"{train} resume=true", "project"),
                ("train", f"{train} optimizer.lr=1e30", "project"),
                ("train", f"{TABLE} data.path=project/test_predictions.csv", "project"),
                ("train", f"-m {train} seed=0,1 report=false hydra.sweep.dir=project", None),
                ("train", "resume=project", None),
                ("search", f"data=toy search=dense resume={choose(['true', 'false'])}", "project"),
                ("predict", f"run=project input={table} output={output('.csv')}", None),
                ("evaluate", f"run=project output={output('.json')}", None),
                ("export", f"run=project output={output('.onnx')}", None),
                ("report", "runs=project", None),
            ]
        )
        with suppress(SystemExit):
            cli(line, name, folder)
        now = contents("project")
        assert {path: now.get(path) for path in theirs} == theirs, line
        for path, content in kept.items():  # A resumed run adds to its log.
            assert any(p.name == path.name and v.startswith(content) for p, v in now.items()), line
