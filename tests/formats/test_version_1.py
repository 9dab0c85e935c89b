"""Run folders that release 0.1 made. They open, predict and resume as they did then."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from gnn_pl import EDPM, GroupNetwork, RandomSearch, Run, TableData, load_model, predict_file
from tests.helpers import RELEASE, run_process, stored_weights

INPUTS = {
    "group": "points.csv",
    "table": "clinic.csv",
    "quirks": "stays.csv",
    "molecules": "molecules.csv",
    "pruned": "points.csv",
    "screened": "wide.csv",
    "svmlight": "measured.csv",
    "python": "stays.csv",
}
COMMANDS = [name for name in INPUTS if name != "python"]


@pytest.fixture(autouse=True)
def copied():
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)


@pytest.fixture
def printed(cli, capsys, monkeypatch, name):
    """Runs a command, and returns what it printed."""

    def run(line, command="train"):
        if name != "molecules":
            cli(line, command)
            return capsys.readouterr().out
        # This run's rows have tanh as MKL rounds it on AMD. On Intel, only a new process can.
        monkeypatch.setenv("MKL_CBWR", "COMPATIBLE")
        return run_process([Path(sys.executable).with_name(f"gnn-{command}"), *line.split()]).stdout

    return run


def scores(folder):
    found = json.loads(Path(folder, "metrics.json").read_text())
    return {key: value for key, value in found.items() if not key.endswith("seconds")}


def assert_ends_as_the_unbroken_run(name):
    ours, theirs = (f"{state}/{name}" for state in ("interrupted", "finished"))
    weights = (stored_weights(f"{folder}/model.ckpt") for folder in (ours, theirs))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)
    expected = {key: value for key, value in scores(theirs).items() if key.endswith("test/loss")}
    assert {key: scores(ours)[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    table = pd.read_csv(INPUTS[name])
    torch.testing.assert_close(
        load_model(ours).outputs(table), load_model(theirs).outputs(table), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("name", INPUTS)
def test_it_predicts_as_it_did(cli, name):
    cli(f"run=finished/{name} input={INPUTS[name]} output=now.csv", "predict")
    then = pd.read_csv(f"predictions/{name}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[then.columns], then, atol=1e-5)


@pytest.mark.parametrize("name", COMMANDS)
def test_it_is_scored_on_its_own_test_rows(printed, name):
    printed(f"run=finished/{name} output=now.json", "evaluate")
    loss = json.loads(Path("now.json").read_text())["loss"]
    assert loss == pytest.approx(scores(f"finished/{name}")["test/loss"], rel=1e-4)


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_it_resumes(printed, name):
    assert "after epoch 2" in printed(f"resume=interrupted/{name}")
    assert_ends_as_the_unbroken_run(name)


def test_a_run_from_python_resumes():
    data, search = TableData(path="stays.csv", target="days"), RandomSearch(neurons=4)
    data.setup()
    run = Run(data=data, search=search, folder="interrupted/python", resume=True)
    run.train(GroupNetwork, EDPM(), max_epochs=4)
    assert_ends_as_the_unbroken_run("python")


@pytest.mark.slow
def test_a_sweep_is_summarised_as_it_was_and_resumes(cli, capsys):
    cli("runs=sweep output=before", "report")
    pd.testing.assert_frame_equal(
        pd.read_csv("before/summary.csv"), pd.read_csv("sweep_summary.csv"), check_like=True
    )
    line = "cache_dir=null trainer.max_epochs=4 data=toy search.generations=10 search.neurons=4"
    cli(f"-m {line} seed=0,1 rule=bp,edpm hydra.sweep.dir=sweep resume=true", report=True)
    output = capsys.readouterr().out
    assert (output.count("had already finished"), output.count("after epoch 2")) == (2, 1)
    # Old jobs and new ones count as repeats of one experiment.
    cli("runs=sweep output=after", "report")
    assert pd.read_csv("after/summary.csv")["runs"].tolist() == [2, 2]


def test_a_structure_fits_the_table_that_it_was_found_on(cli):
    """Its inputs are the words that release 0.1 kept."""
    frame = pd.read_csv("clinic.csv", dtype=str)
    frame.assign(note=frame.note + " of the").to_csv("clinic.csv", index=False)
    table = "data=table data.path=clinic.csv data.target=diagnosis data.text=note"
    line = f"model=bsnn {table} data.group=patient_id trainer.max_epochs=1"
    assert "test/accuracy" in cli(f"{line} structure=finished/table/structure.npz")
    assert json.loads(Path("run/run.json").read_text())["revision"] == 1


def test_it_reads_the_last_rows_as_it_did(cli):
    Path("new.csv").write_text("name,x0,x1,x2\nAnn,1,2,3\nBob,1,1,1\nMean,1,1.5,2\n")
    assert predict_file(load_model("finished/group"), "new.csv", "now.csv") == 3
