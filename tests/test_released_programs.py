"""The programs, commands, names and keys in the docs of release 0.1, as they were written then."""

import inspect
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_dir
from hydra.utils import get_object
from omegaconf import OmegaConf

from gnn_pl import Structure
from tests.helpers import (
    RELEASE,
    ROOT,
    run_process,
    write_cifar,
    write_mnist,
    write_text,
)

SIGNATURES, KEYS = (json.loads((RELEASE / f"{n}.json").read_text()) for n in ("signatures", "keys"))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(RELEASE.glob("programs/*")), ids=lambda path: path.stem)
def test_a_program_runs(path):
    """Each checks its own result, but for the one with a Trainer."""
    exec(path.read_text(), names := {})
    if "trainer" in names:
        assert names["trainer"].callback_metrics["test/accuracy"] > 0.9


@pytest.mark.slow
def test_a_search_and_a_rule_from_another_package_run(monkeypatch):
    shutil.copytree(RELEASE / "extension", ".", dirs_exist_ok=True)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    run_process(["sh", "run.sh"])
    blocks = Structure.load("my_run/structure.npz").blocks
    assert np.diff(blocks["inputs_to_neurons"].indptr).tolist() == [20] * 50


def write_the_files_that_the_docs_name():
    write_mnist(Path("data/mnist"), train=200, test=100)
    write_cifar(Path("data/cifar10"))
    write_text(Path("data/ag_news"))
    for name in ("samples.csv", "new.csv", "labelled.csv"):
        shutil.copy(RELEASE / "clinic.csv", name)
    for name in ("train.svm", "test.svm"):
        shutil.copy(RELEASE / "measured.svm", name)
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.savez("rows.npz", x=x, y=x[:, 0] > 0)
    assays = pd.read_csv(RELEASE / "molecules.csv").set_axis(["smiles", "AhR", "p53"], axis=1)
    assays.to_excel("assays.xlsx", index=False)
    reviews = {"review": [f"{word} film {i}" for i in range(30) for word in ("good", "dull")]}
    pd.DataFrame(reviews | {"stars": [5, 1] * 30}).to_parquet("reviews.parquet")


@pytest.mark.slow
@pytest.mark.parametrize("line", (RELEASE / "commands.txt").read_text().splitlines())
def test_a_command_runs(cli, line):
    write_the_files_that_the_docs_name()
    for command in line.split(" && "):
        name, _, rest = command.removeprefix("gnn-").partition(" ")
        cli(rest + " trainer.max_epochs=1" * (name == "train"), name, folder=None)
    results = [json.loads(path.read_text()) for path in Path().rglob("metrics.json")]
    assert results and all(result["connections"] > 0 for result in results)


@pytest.mark.parametrize("path", SIGNATURES)
def test_a_name_takes_its_arguments_in_their_order(path):
    found = get_object(path)
    for method, then in SIGNATURES[path].items():
        now = inspect.signature(getattr(found, method) if method else found).parameters
        assert set(then) <= set(now), method
        placed = [n for n, p in now.items() if p.kind == p.POSITIONAL_OR_KEYWORD and n != "self"]
        assert placed[: len(then)] == then[: len(placed)], method


@pytest.mark.slow
def test_every_option_has_its_keys():
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        for line, keys in KEYS.items():
            name, *options = line.split()
            config = OmegaConf.to_container(compose(name, options))
            for key in keys:
                *parents, last = key.split(".")
                group = config
                for parent in parents:
                    group = group[parent]
                assert last in group, (line, key)
