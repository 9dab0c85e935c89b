import pytest
from hydra import compose, initialize_config_dir

from gnn_pl.runs.config import CONF

PAIRS = {
    f"{first.stem}_{data.stem}": (f"{first.parent.name}={first.stem}", f"data={data.stem}")
    for first in (*CONF.glob("model/*.yaml"), *CONF.glob("search/*.yaml"))
    for data in CONF.glob("data/*.yaml")
}


def composed(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose("train", list(overrides))


@pytest.mark.parametrize("name", sorted(path.stem for path in CONF.glob("recipe/*.yaml")))
def test_each_recipe_applies_to_its_pair_and_adds_no_key(name):
    tuned, plain = composed(*PAIRS[name]), composed(PAIRS[name][0])
    groups = {"model", "search", "optimizer", "trainer"} & set(plain)
    assert any(tuned[group] != plain[group] for group in (*groups, "monitor"))
    assert all(set(tuned[group]) == set(plain[group]) for group in groups)


def test_the_command_line_beats_a_recipe():
    assert composed("data=mnist", "trainer.max_epochs=1").trainer.max_epochs == 1


def test_a_searchs_recipe_beats_its_models_and_keeps_the_rest():
    swarm, fields = composed("data=mnist"), composed("data=mnist", "search=fields")
    assert fields.optimizer.weight_decay < swarm.optimizer.weight_decay
    assert fields.trainer.max_epochs == swarm.trainer.max_epochs == 50
