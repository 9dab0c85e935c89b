import json
import shutil
from pathlib import Path

import pytest

from tests.helpers import clinic, read_csv, write_csv

TRAIN = (
    "model=bsnn data=table data.path=données.csv 'data.target=état (final)' trainer.max_epochs=3"
)


@pytest.fixture
def metrics(cli):
    header, *rows = clinic()
    write_csv("données.csv", [[*header[:-1], "État (final)"], *rows])
    return cli(f"{TRAIN} search.max_inputs=3", report=True)


def test_from_a_file_to_a_model_in_use(cli, metrics):
    assert read_csv("run/inputs.csv")[0]["input"] == "age"
    assert metrics["linear/test/accuracy"] > metrics["majority/test/accuracy"]
    cli("run=run output=scores.json", "evaluate")
    assert json.loads(Path("scores.json").read_text())["loss"] == pytest.approx(
        metrics["test/loss"]
    )
    shutil.move("run/model.ckpt", "alone.ckpt")
    shutil.rmtree("run")
    cli("run=alone.ckpt input=données.csv output=out.csv keep=[site]", "predict")
    assert list(read_csv("out.csv")[0])[:3] == ["patient_id", "site", "prediction"]
    cli("run=alone.ckpt output=model.onnx", "export")
    made = {path.name for path in Path().iterdir()} - {"data"}
    assert made == {"données.csv", "alone.ckpt", "scores.json", "out.csv", "model.onnx", ".gnn_pl"}


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        ("predict", "input=a.csv output=b.csv", "run must be given"),
        ("predict", "run=a inpt=a.csv", 'Did you mean "input"'),
        ("evaluate", "run=nowhere", "nowhere does not exist"),
        ("export", "run=nowhere", "output must be given"),
    ],
)
def test_mistakes(cli, command, line, message):
    with pytest.raises(SystemExit, match=message):
        cli(line, command)
