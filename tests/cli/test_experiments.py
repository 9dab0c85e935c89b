import json
from itertools import product
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_dir
from PIL import Image

from gnn_pl.cli.settings import CONF, build, plain


def composed(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose("train", list(overrides), return_hydra_config=True)


@pytest.mark.parametrize("name", sorted(path.stem for path in CONF.glob("experiment/*.yaml")))
def test_the_first_and_last_job_of_each_experiment_can_be_built(name):
    swept = composed(f"experiment={name}").hydra.sweeper.params or {}
    if name == "optuna":
        swept = {"optimizer.lr": 0.01}
    jobs = list(product(*([f"{k}={v}" for v in str(swept[k]).split(",")] for k in swept)))
    for job in {jobs[0], jobs[-1]}:
        config = composed(f"experiment={name}", *job)
        for group in {"data", "search", "rule"} & set(config):
            settings = plain(config[group])
            settings.pop("max_inputs", None)  # The screen's, and not the search's.
            assert build(group, settings)


@pytest.mark.parametrize(
    ("contender", "model", "search", "rule"),
    [
        ("swarm", "gnn", "msbpso", "edpm"),
        ("shuffled_fields", "gnn", "fields", "edpm"),
        ("backbone_only", "bsnn", "psa", "bp"),
        ("pruned_mlp", "pruned_mlp", None, "bp"),
    ],
)
def test_a_contender_brings_its_models_search_rule_and_recipe(contender, model, search, rule):
    choices = composed("experiment=bsnn_tox21", f"contender={contender}").hydra.runtime.choices
    found = [choices[group] for group in ("model", "search", "rule", "recipe")]
    assert found == [model, search, rule, f"{model}_tox21"]


def test_the_toy_experiment_draws_both_figures(cli):
    cli("experiment=gnn_toy rule=edpm trainer.max_epochs=2 search.generations=20 hydra.sweep.dir=s")
    assert all(Image.open(f"s/0/figure{number}.png").width > 500 for number in (6, 7))


def test_optuna_tunes_by_the_validation_score(cli):
    line = "experiment=optuna data=toy trainer.max_epochs=1 'search.neurons=range(2,9)' "
    line += "hydra.sweeper.storage=sqlite:///study.db hydra.sweeper.study_name=toy "
    cli(line + "search.generations=5 hydra.sweeper.n_trials=3 hydra.sweep.dir=s", folder=None)
    best = yaml.safe_load(Path("s/optimization_results.yaml").read_text())
    scores = [json.loads(p.read_text())["val/accuracy"] for p in Path("s").glob("*/metrics.json")]
    assert len(scores) == 3 and best["best_value"] == max(scores)
    assert set(best["best_params"]) == {
        "optimizer.lr",
        "optimizer.weight_decay",
        "++search.neurons",
    }


def test_a_sweeps_report_shows_the_rule_that_changed_with_the_model(cli):
    cli("-m data=toy trainer.max_epochs=1 model=gnn,mlp seed=0,1 hydra.sweep.dir=sweep")
    cli("runs=sweep", "report")
    page = Path("sweep/summary.md").read_text("utf-8")
    assert all(change in page for change in ("model: gnn → mlp", "rule: edpm → bp"))
