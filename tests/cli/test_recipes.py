import pytest
from hydra import compose, initialize_config_dir

from gnn_pl.cli.launch import CONF

MODELS = [path.stem for path in CONF.glob("model/*.yaml")]
PAIRS = {f"{m}_{d.stem}": (m, d.stem) for m in MODELS for d in CONF.glob("data/*.yaml")}


def composed(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose("train", list(overrides))


@pytest.mark.parametrize("name", sorted(path.stem for path in CONF.glob("recipe/*.yaml")))
def test_each_recipe_applies_to_its_pair_and_adds_no_key(name):
    model, data = PAIRS[name]
    tuned, plain = composed(f"model={model}", f"data={data}"), composed(f"model={model}")
    groups = ("model", "optimizer", "trainer")
    assert any(tuned[group] != plain[group] for group in groups)
    assert all(set(tuned[group]) == set(plain[group]) for group in groups)


def test_the_command_line_beats_a_recipe():
    assert composed("data=mnist", "trainer.max_epochs=1").trainer.max_epochs == 1
