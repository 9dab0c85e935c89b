"""Each command imports only what it needs."""

import inspect
import json
import sys
from pathlib import Path

import pytest
from hydra.utils import get_object

from gnn_pl.cli.settings import check_run_keys
from gnn_pl.runs.config import options, read_file, top_level_defaults
from tests.helpers import FIXTURES, RELEASE, run_process

SCRIPT = """
import json, sys
from gnn_pl import cli

for command, *sys.argv[1:] in map(str.split, sys.argv[1:]):
    try:
        getattr(cli, command)()
    except SystemExit as stop:
        print(stop.code)
    print("imported", json.dumps(list(sys.modules)))
"""
# Arrow imports pandas whenever it is installed. Predicting must work without it.
HIDE_PANDAS = """
import sys

class Hidden:
    def find_spec(name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Hidden)
"""


def run_in_one_process(*lines, prelude=""):
    """Return each command's output, with the modules that were imported when it ended."""
    output, results = "", []
    for line in run_process([sys.executable, "-c", prelude + SCRIPT, *lines]).stdout.splitlines():
        if line.startswith("imported "):
            results.append((output, set(json.loads(line.removeprefix("imported ")))))
        output = "" if line.startswith("imported ") else f"{output}{line}\n"
    return results


def test_help_and_misspelt_settings_do_not_import_torch():
    answers = {
        "train --help": "search: bpso, bundles, dense, fields, gradient, interactions, msbpso",
        "train seeed=1": 'Did you mean "seed"',
        "train +seeed=1": 'Did you mean "seed"',
        "train model=mlp +model.hiden=3": 'Did you mean "hidden"',
        "search data=cifar10 search.conections=3": "search.conections is not a setting",
        "predict +inptu=a.csv": 'Did you mean "input"',
        "evaluate +data.seperator=tab": 'Did you mean "separator"',
    }
    for answer, (output, modules) in zip(
        answers.values(), run_in_one_process(*answers), strict=True
    ):
        assert answer in output
        assert "hydra" in modules
        assert not modules & {"torch", "pytorch_lightning", "numba", "scipy"}


@pytest.mark.parametrize("group", ["data", "search", "model", "rule"])
def test_the_early_check_accepts_every_real_setting(group):
    for option in options(group):
        config = read_file(f"{group}/{option}")
        given = {k: v for k, v in config.get(group, config).items() if k != "defaults"}
        if "_target_" in given:
            given |= dict.fromkeys(inspect.signature(get_object(given["_target_"])).parameters)
            check_run_keys(top_level_defaults() | {group: given}, [f"{group}.{k}" for k in given])


@pytest.mark.slow
def test_predicting_imports_nothing_that_only_training_needs():
    folder = FIXTURES / "v2" / "release"
    (table_output, after_table), (image_output, after_images) = run_in_one_process(
        f"predict run={folder}/finished/additive input={RELEASE}/clinic.csv output=a.csv",
        f"predict run={folder}/finished/bundles input={folder}/digits output=b.csv",
        prelude=HIDE_PANDAS,
    )
    assert "120 rows" in table_output and "24 rows" in image_output
    assert "numba" in after_images - after_table
    unused = {"pytorch_lightning", "torchmetrics", "matplotlib", "sklearn", "scipy.stats", "wandb"}
    assert not after_images & {*unused, "torch._dynamo"}


def test_a_file_that_a_users_module_leaves_open_is_written_at_exit():
    Path("extension.py").write_text(
        "import fractions\n"
        "notes = open('notes.txt', 'w')\n"
        "fractions.Fraction.note = lambda self: notes.write(str(self))\n"
        "fractions.Fraction(1, 3).note()\n"
    )
    script = "from gnn_pl.cli.imports import import_heavy; import_heavy('fractions'); "
    assert not run_process([sys.executable, "-c", script + "__import__('extension')"]).stderr
    assert Path("notes.txt").read_text() == "1/3"
