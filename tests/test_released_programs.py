"""The programs, commands, signatures and config keys in the guides of release 0.2, as written then.

A program is skipped for as long as today's docs have the same text, since test_docs.py runs that.
"""

import inspect
import json
import re
import shutil
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import gnn_pl
from tests.examples import PAGES, ask_the_server, files, programs, run_program, write_files
from tests.helpers import (
    FIXTURES,
    RELEASE,
    ROOT,
    run_process,
    write_cifar,
    write_mnist,
    write_text,
)

GUIDES = FIXTURES / "v2" / "guides"
TUTORIAL, EXTENDING = (GUIDES / "programs" / f"{name}.txt" for name in ("tutorial", "extending"))
CURRENT_PROGRAMS = {code for page in PAGES for code in programs(page)}
PROGRAMS = {
    f"{page.stem}-{number}": code
    for page in sorted(GUIDES.glob("programs/*"))
    for number, code in enumerate(programs(page))
    if code not in CURRENT_PROGRAMS
}
SIGNATURES = dict(re.findall(r"(.*?)\((.*)\)", (GUIDES / "signatures.txt").read_text()))
# Each line has the number of runs that it makes, and then its commands.
COMMANDS = [line.split(" ", 1) for line in (GUIDES / "commands.txt").read_text().splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name):
    run_program(PROGRAMS[name])


@pytest.mark.slow
@pytest.mark.skipif(
    files(EXTENDING).items() <= files(*PAGES).items(), reason="test_docs.py runs the same files"
)
def test_the_extensions(monkeypatch):
    write_files([EXTENDING], monkeypatch)
    run_process(["sh", "-e", "run.sh"])
    blocks = gnn_pl.Structure.load("my_run/structure.npz").blocks
    assert np.diff(blocks["inputs_to_neurons"].indptr).tolist() == [20] * 50
    pd.DataFrame({"bearing": np.arange(360), "rentals": np.arange(360) // 90}).to_csv(
        "bikes.csv", index=False
    )
    run_process(["sh", "-e", "kinds.sh"])
    assert (pd.read_csv("predictions.csv").prediction > 0).sum() == 360


@pytest.mark.slow
def test_the_tutorial(cli, monkeypatch):
    write_files([TUTORIAL], monkeypatch)
    exec(Path("make_loans.py").read_text(), {})
    for command in Path("train.sh").read_text().splitlines()[1:]:
        run_command(cli, command)
    assert json.loads(Path("scores.json").read_text())["recall"] == pytest.approx(0.8, abs=0.1)
    assert run_process([sys.executable, "decide.py"]).stdout == "default\n"
    applicant = {"income": 24000, "debt_ratio": 0.6, "home": "Rent", "applied": "2024-05-17"}
    (answer,) = ask_the_server(json.dumps(applicant))
    assert (answer["decision"], next(iter(answer["reasons"]))) == ("default", "debt_ratio")


def run_command(cli, command):
    """Run a command, and check the file that it names as its output."""
    name, _, arguments = command.removeprefix("gnn-").partition(" ")
    cli(arguments, name, folder=None)
    keys = dict(re.findall(r"(\S+?)=(\S+)", arguments))
    if name == "predict":
        source, table = Path(keys["input"]), pd.read_csv(keys["output"])
        rows = len(list(source.rglob("*.png")) if source.is_dir() else pd.read_csv(source))
        assert table.prediction.notna().tolist() == [True] * rows
        assert ("classes" in table, "reason_1" in table) == ("interval" in keys, "explain" in keys)
    elif name == "evaluate" and "output" in keys:
        assert 0 < json.loads(Path(keys["output"]).read_text())["accuracy"] <= 1
    elif name == "export":
        inputs = [node.name for node in onnxruntime.InferenceSession(keys["output"]).get_inputs()]
        assert (inputs != ["x"]) == ("raw" in keys)
    elif name == "report":
        assert set(pd.read_csv(Path(keys["runs"], "summary.csv"))["search.neurons"]) == {64, 128}


def write_the_files_that_the_guides_name(line):
    write_mnist(Path("data/mnist"), train=200, test=100)
    write_cifar(Path("data/cifar10"))
    write_text(Path("data/ag_news"))
    for name in ("samples.csv", "new.csv", "labelled.csv"):
        shutil.copy(RELEASE / "clinic.csv", name)
    for name in ("train.svm", "test.svm"):
        shutil.copy(RELEASE / "measured.svm", name)
    for name in ("photos", "new_photos"):
        shutil.copytree(FIXTURES / "v2" / "release" / "digits", name)
    x = np.random.default_rng(0).normal(size=(60, 16))
    np.savez("rows.npz", x=x, y=x[:, 0] > 0)
    assays = pd.read_csv(RELEASE / "molecules.csv").set_axis(["smiles", "AhR", "p53"], axis=1)
    assays.to_excel("assays.xlsx", index=False)
    reviews = pd.DataFrame(
        {"review": [f"{word} film {i}" for i in range(30) for word in ("good", "dull")]}
    )
    reviews.assign(stars=[5, 1] * 30).to_parquet("reviews.parquet")
    if "unlabelled" in line:  # Two guides have a labelled.csv, with different columns.
        reviews.assign(topic=["praise", "blame"] * 30).to_csv("labelled.csv", index=False)
        (reviews + " again").to_csv("more.csv", index=False)


@pytest.mark.slow
@pytest.mark.parametrize(("runs", "line"), COMMANDS, ids=[line[:80] for _, line in COMMANDS])
def test_a_command(cli, runs, line):
    write_the_files_that_the_guides_name(line)
    trains = line.startswith("gnn-train")
    for command in line.split(" && "):
        run_command(cli, command + " trainer.max_epochs=1" * command.startswith("gnn-train"))
    folders = [path.parent for path in Path().rglob("metrics.json")]
    assert len(folders) == int(runs)
    for folder in folders:
        metrics = json.loads((folder / "metrics.json").read_text())
        assert metrics["connections"] > 0
        if trains:
            assert np.isfinite(metrics["test/loss"])
            assert gnn_pl.load_model(folder).task.outputs
        else:
            assert (
                gnn_pl.Structure.load(folder / "structure.npz").connections
                == metrics["connections"]
            )


def check_accepts(function, parameters):
    """Raise unless `function` accepts each call that the old `parameters` did, in the same way."""
    then = inspect.signature(eval(f"lambda {parameters}: None")).parameters.values()
    now = inspect.signature(function)
    now = now.replace(parameters=[p for p in now.parameters.values() if p.name != "self"])
    for given in (then, [p for p in then if p.default is p.empty]):
        for by_position in ("POSITIONAL_ONLY", "POSITIONAL"):
            placed = [p.name for p in given if p.kind.name.startswith(by_position)]
            named = {p.name: p.name for p in given if p.name not in placed}
            bound = now.bind(*placed, **named).arguments
            if any(bound.get(p.name) != p.name for p in given if p.kind == p.POSITIONAL_OR_KEYWORD):
                raise TypeError(f"({parameters}) is now {now}")


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_name_accepts_its_old_arguments(name):
    check_accepts(attrgetter(name)(gnn_pl), SIGNATURES[name])


@pytest.mark.parametrize(
    "changed",
    [
        pytest.param(lambda a, *, b=0, c=0: None, id="keyword-only"),
        pytest.param(lambda a, /, b=0, *, c=0: None, id="positional-only"),
        pytest.param(lambda b, a=0, *, c=0: None, id="reordered"),
        pytest.param(lambda a, new=0, b=0, *, c=0: None, id="inserted"),
        pytest.param(lambda a, b=0, *, d=0: None, id="renamed"),
        pytest.param(lambda a, b, *, c=0: None, id="required"),
    ],
)
def test_a_changed_signature_is_noticed(changed):
    check_accepts(lambda a, b=0, c=0, new=0: None, "a, b=..., *, c=...")
    with pytest.raises(TypeError):
        check_accepts(changed, "a, b=..., *, c=...")


@pytest.mark.slow
def test_every_option_has_its_keys():
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        for line, keys in json.loads((GUIDES / "keys.json").read_text()).items():
            name, *options = line.split()
            config = OmegaConf.to_container(compose(name, options))
            for key in keys:
                *parents, last = key.split(".")
                group = config
                for parent in parents:
                    group = group[parent]
                assert last in group, (line, key)
