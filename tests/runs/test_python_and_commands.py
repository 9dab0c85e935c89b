"""A run from Python and the same run from a command."""

import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.utils import get_object

import gnn_pl
from gnn_pl import BP, CNN, EDPM, MLP, MSBPSO, PSA, FieldSearch, GroupNetwork, InputError, Run, Toy
from gnn_pl.core.serialization import defaults_of
from gnn_pl.runs import config
from gnn_pl.runs.spec import RunSpec, flat
from tests.helpers import RELEASE, assert_same_run, read_csv, write_mnist

QUICK = "data=toy search.generations=20 trainer.max_epochs=2"
VARIANTS = {"edpm_paper", "dbpedia", "sogou_news", "yahoo_answers", "yelp_review_full"}
OPTIONS = [(g, n) for g in ("data", "model", "rule", "search") for n in config.options(g)]


def quick(folder="run", resume=False, max_epochs=2, **settings):
    settings = {"data": Toy(), "search": MSBPSO(generations=20), "report": False} | settings
    return Run(folder=folder, resume=resume, **settings).train(GroupNetwork, max_epochs=max_epochs)


@pytest.mark.parametrize(("group", "name"), [o for o in OPTIONS if o[1] not in VARIANTS])
def test_a_config_repeats_its_classs_defaults(group, name):
    listed = config.defaults_without_recipes({group: name})[group]
    usual = defaults_of(get_object(listed.pop("_target_")))
    for key in listed.keys() - {"cache_dir", "max_inputs"}:
        ours, theirs = (flat({key: json.loads(json.dumps(s[key]))}) for s in (listed, usual))
        assert {k: v for k, v in ours.items() if v not in (None, [])} == {
            k: v for k, v in theirs.items() if v is not None
        }


def test_a_run_works_inside_a_hydra_app_of_the_users_and_leaves_it_alone(monkeypatch):
    monkeypatch.setattr(store := ConfigStore.instance(), "repo", dict(store.repo))
    store.store("train", {"theirs": 1})
    config._compose_built_in.cache_clear()
    Path("mine.yaml").write_text("size: 3\n")
    with initialize_config_dir(str(Path.cwd()), version_base="1.3"):
        assert quick(search=gnn_pl.RandomSearch(neurons=3))["connections"] > 0
        assert compose("mine") == {"size": 3}
    assert "theirs" not in RunSpec.load(Path("run")).settings


def test_python_objects_get_the_names_of_their_options():
    paper = EDPM(anchor=0.0, contrast=1.0, step=0.01, normalize=False, energy="squared")
    job = Run(data=gnn_pl.Mnist())._job(partial(GroupNetwork, triton=False), paper)
    assert (job.spec.choices["rule"], job.spec.choices["search"]) == ("edpm_paper", "bundles")


def test_a_command_finds_options_on_hydras_search_path_and_survives_a_deleted_key(cli):
    Path("mine/rule").mkdir(parents=True)
    Path("mine/rule/plain.yaml").write_text("_target_: gnn_pl.BP\n")
    line = f"hydra.searchpath=[file://{Path.cwd()}/mine] rule=plain ~monitor"
    assert cli(f"{line} model=mlp data=toy trainer.max_epochs=1")["test/accuracy"] > 0.9


@pytest.mark.parametrize(
    ("line", "search", "network", "rule"),
    [
        ("search=fields", FieldSearch(), GroupNetwork, None),
        ("model=mlp model.hidden=[8] rule=edpm", None, partial(MLP, hidden=[8]), EDPM()),
        ("model=bsnn search.top=4", PSA(top=4), gnn_pl.BSNN, None),
    ],
)
def test_both_give_the_same_weights_and_record_the_same_settings(cli, line, search, network, rule):
    write_mnist(Path("data/mnist"))
    cli(f"data=mnist {line} trainer.max_epochs=1 seed=3", folder="command")
    run = Run(data=gnn_pl.Mnist(), search=search, seed=3, folder="python", report=False)
    run.train(network, rule, max_epochs=1)
    assert_same_run("command", "python")
    assert RunSpec.load(Path("python")).values() == RunSpec.load(Path("command")).values()
    logs = [read_csv(f"{folder}/logs/metrics.csv")[:-1] for folder in ("python", "command")]
    assert logs[0] == logs[1]


def test_what_a_program_gives_beats_the_recipe_even_at_its_default():
    given = FieldSearch(jitter=0.3)
    job = Run(data=gnn_pl.Cifar10(), search=given)._job(GroupNetwork, lr=None)
    assert (job.search.jitter, job.search.focus, given.focus) == (0.3, 0, 1)
    given = {"name": None, "lr": None, "weight_decay": 0.05}
    assert job.settings["optimizer"].items() >= given.items()
    assert job.settings["trainer"]["max_epochs"] == 90
    network = Run(data=gnn_pl.Cifar10())._job(partial(CNN, hidden=[5])).network
    assert network.keywords == {"channels": [64, 64], "hidden": [5]}


def test_each_resumes_and_scores_the_others_run(cli):
    cli(QUICK, folder="command")
    metrics = quick("python")
    cli("run=python output=scores.json", "evaluate")
    assert json.loads(Path("scores.json").read_text())["loss"] == pytest.approx(
        metrics["test/loss"]
    )
    for folder in ("command", "python"):
        Path(folder, "metrics.json").unlink()
    cli("resume=python")
    quick("command", resume=True)
    assert_same_run("command", "python")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "has seed=0, not 1"),
        ({"max_epochs": 3}, "has trainer.max_epochs=2, not 3"),
        ({"search": FieldSearch()}, "has search=msbpso, not fields"),
    ],
)
def test_python_refuses_to_resume_with_other_settings(change, message):
    metrics = quick()
    with pytest.raises(InputError, match=message):
        quick(resume=True, **change)
    assert quick(resume=True) == metrics


def test_another_seed_is_refused_for_a_run_that_recorded_no_settings():
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    data = gnn_pl.TableData(path="stays.csv", target="days")
    with pytest.raises(InputError, match="has seed=0, not 1"):
        Run(data=data, folder="finished/python", seed=1, resume=True).train(GroupNetwork)


def test_a_report_tells_the_seeds_of_python_runs_apart(cli):
    for seed in (0, 1):
        quick(f"runs/{seed}", seed=seed)
    cli("runs=runs", "report")
    assert [row["runs"] for row in read_csv("runs/summary.csv")] == ["2"]


def test_python_is_kept_out_of_a_folder_in_use(monkeypatch):
    monkeypatch.setattr("gnn_pl.runs.folder._PATIENCE", 0)
    quick()
    before = {path: path.read_bytes() for path in Path("run").rglob("[!.]*.*")}
    with FileLock("run/.lock"), pytest.raises(InputError, match="Another process is running"):
        quick(seed=1)
    assert {path: path.read_bytes() for path in Path("run").rglob("[!.]*.*")} == before


def test_a_training_carries_on_from_a_search_and_a_search_leaves_it_alone():
    run = Run(data=Toy(), search=MSBPSO(generations=20), folder="run", resume=True, report=False)
    found = run.find()
    metrics = run.train(GroupNetwork, BP(), max_epochs=1)
    assert metrics["search/seconds"] == found["search/seconds"]
    assert run.find() == found
    assert json.loads(Path("run/metrics.json").read_text()) == metrics


@pytest.mark.parametrize("line", ["resume=run", f"{QUICK} resume=true"])
def test_a_key_that_is_newer_than_the_run_does_not_stop_it(cli, line):
    whole = cli(QUICK)
    spec = json.loads(Path("run/run.json").read_text())
    for group, key in ((None, "monitor"), ("search", "stages"), ("data", "batch_size")):
        del spec["settings"].get(group, spec["settings"])[key]
    Path("run/run.json").write_text(json.dumps(spec))
    Path("run/metrics.json").unlink()
    with pytest.raises(SystemExit, match=r"search\.stages=5, not 2"):
        cli(f"{line} search.stages=2")
    assert cli(line) == whole


def test_a_users_own_class_may_gain_a_setting():
    def lab(**fields):
        return dataclass(kw_only=True, eq=False)(
            type("Lab", (Toy,), {"__annotations__": dict.fromkeys(fields, int)} | fields)
        )

    metrics = quick(data=lab()())
    assert quick(data=lab(wells=96)(), resume=True) == metrics
    with pytest.raises(InputError, match=r"data\.wells=null, not 384"):
        quick(data=lab(wells=96)(wells=384), resume=True)


def test_a_run_stopped_before_it_replaced_another_never_gives_the_others_results(cli, monkeypatch):
    def press_ctrl_c(_):
        raise KeyboardInterrupt

    old = cli(QUICK)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Toy, "read", press_ctrl_c)
        cli(f"{QUICK} seed=1")
    assert json.loads(Path("run/earlier_runs/1/metrics.json").read_text()) == old
    cli("resume=run")
    cli(f"{QUICK} seed=1", folder="whole")
    assert_same_run("run", "whole")
