"""Each recipe's settings and a short training of each method, pinned so that a refactor can prove
that it changed nothing.

After a deliberate change, write the file again: `python -m tests.methods.test_fingerprints`.
"""

import contextlib
import io
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import yaml

from gnn_pl.cli.launch import launch
from tests.helpers import FIXTURES, RELEASE, ROOT, write_cifar, write_mnist, write_text

PINNED = FIXTURES / "fingerprints.json"
CLINIC = "data=table data.path=clinic.csv data.target=diagnosis data.ignore=note"
STAYS = "data=table data.path=stays.csv data.target=days"
# Shuffled wiring depends only on sizes and the seed, so no CPU's rounding can change it.
SHUFFLED = "shuffle_structure=true"
TRAININGS = {
    "group": "data=toy search=random search.neurons=8 trainer.max_epochs=2",
    "group on a table": f"{STAYS} search=random search.neurons=8 rule=bp",
    "bundles": f"data=mnist search.connections=3000 search.field_size=9 {SHUFFLED} "
    "trainer.max_epochs=2",
    "bundles on a table": f"{CLINIC} search=bundles search.connections=500 {SHUFFLED} rule=bp",
    "bsnn on text": f"model=bsnn data=ag_news {SHUFFLED}",
    "additive": f"model=additive {STAYS} search.trees=2 {SHUFFLED} trainer.max_epochs=2",
    "mlp": f"model=mlp model.hidden=[8] {CLINIC}",
    "pruned mlp": "model=pruned_mlp model.hidden=[8] data=toy trainer.max_epochs=2",
    "cnn": "model=cnn data=cifar10 model.channels=[4,4] trainer.max_epochs=1",
}


def names(group):
    return sorted(path.stem for path in (ROOT / "conf" / group).glob("*.yaml"))


RECIPES = [
    f"{group}={name} data={data}"
    for group in ("model", "search")
    for name in names(group)
    for data in names("data")
    if f"{name}_{data}" in names("recipe")
] + ["data=mnist search=msbpso", "data=cifar10 search=msbpso", "experiment=cifar10_quick"]


def command(line):
    before, sys.argv = sys.argv, ["train", *line.split()]
    try:
        with contextlib.redirect_stdout(printed := io.StringIO()):
            launch("train")
    finally:
        sys.argv = before
    return printed.getvalue()


def settings_of(line):
    """The settings that bear on the result, as the command prints them."""
    config = yaml.safe_load(command(f"{line} --cfg job"))
    return {key: value for key, value in config.items() if key not in ("callbacks", "logger")}


def fingerprint_of(line):
    """What the run made of its null settings, and the loss that it reached."""
    write_mnist(Path("data/mnist"))
    write_cifar(Path("data/cifar10"))
    write_text(Path("data/ag_news"))
    for name in ("clinic.csv", "stays.csv"):
        shutil.copy(RELEASE / name, ".")
    command(f"{line} report=false hydra.run.dir=run")
    metrics = json.loads(Path("run/metrics.json").read_text())
    last = torch.load(min(Path("run").rglob("last.ckpt")), weights_only=True)
    return {
        "lr": last["gnn_pl"]["training"]["lr"],
        "weight_decay": last["gnn_pl"]["training"]["weight_decay"],
        "is_muon": "matrices" in last["optimizer_states"][0]["param_groups"][0],
        "epochs": last["epoch"] + 1,
        "steps": last["global_step"],
        "members": len(list(Path("run").rglob("last.ckpt"))),
        "has_mender": "mender/size" in metrics,
        "connections": metrics["connections"],
        "loss": metrics["test/loss"],
    }


@pytest.mark.slow
@pytest.mark.parametrize("line", RECIPES)
def test_a_recipe_has_its_pinned_settings(line):
    assert settings_of(line) == json.loads(PINNED.read_text())["settings"][line]


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAININGS)
def test_a_short_training_has_its_pinned_fingerprint(name):
    found, pinned = fingerprint_of(TRAININGS[name]), json.loads(PINNED.read_text())["trainings"]
    # Another CPU rounds differently, and a long training magnifies that.
    tolerance = 1e-2 if found["steps"] < 100 else 0.5
    assert found.pop("loss") == pytest.approx(pinned[name].pop("loss"), rel=tolerance)
    assert found == pytest.approx(pinned[name], rel=1e-9)


if __name__ == "__main__":
    os.environ["GNN_PL_DATA"], trainings = "data", {}
    for name, line in TRAININGS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            trainings[name] = fingerprint_of(line)
    lines = {
        "settings": {line: settings_of(line) for line in RECIPES},
        "trainings": trainings,
    }
    parts = (
        f'"{part}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in own.items())
        + "\n}"
        for part, own in lines.items()
    )
    PINNED.write_text("{" + ",\n".join(parts) + "}\n")
