"""The configs in `conf/`: their options, and composing them with Hydra."""

import copy
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.types import RunMode
from omegaconf import OmegaConf

from gnn_pl.runs.hydra_private import config_loader

Settings = dict[str, Any]
Choices = dict[str, str | None]

_PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/ inside the package. A clone has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("model", "data", "search", "rule", "trainer", "logger")
NO_MODEL_RECIPE, NO_SEARCH_RECIPE = "recipe=none", "recipe@_global_=none"
_NOT_SETTINGS = ("defaults", "hydra")


@cache
def options(group: str) -> tuple[str, ...]:
    """List the built-in options of a config group."""
    return tuple(sorted(path.stem for path in CONF.glob(f"{group}/*.yaml")))


@cache
def read_file(name: str) -> Any:
    """Read one file of `conf/` as it is written, without composing it. Do not change the result."""
    return yaml.safe_load((CONF / f"{name}.yaml").read_bytes())


def top_level_defaults() -> Settings:
    """Give the settings that belong to no config group, such as `seed` and `optimizer`."""
    return {k: copy.deepcopy(v) for k, v in read_file("run").items() if k not in _NOT_SETTINGS}


def compose(
    command: str, overrides: Sequence[str], loader: ConfigLoader | None = None
) -> tuple[Settings, Choices]:
    """Have Hydra compose a config. Returns its settings, and the option chosen in each group.

    Args:
        command: `train` or `search`.
        overrides: As on the command line.
        loader: A running command's loader, which also knows the user's `--config-dir`.
    """
    if loader is None:
        return copy.deepcopy(_compose_built_in(command, tuple(overrides)))
    config = loader.load_configuration(command, list(overrides), RunMode.RUN, from_shell=False)
    settings = cast(Settings, OmegaConf.to_container(config))  # Interpolations stay as written.
    chosen = settings.pop("hydra")["runtime"]["choices"]
    return settings, {group: chosen[group] for group in (*GROUPS, "contender") if group in chosen}


def defaults_without_recipes(choices: Mapping[str, str | None]) -> Settings:
    """Give the settings that these choices bring, before any recipe changes them."""
    built_in = [group for group in GROUPS if choices.get(group) in options(group)]
    overrides = [f"{group}={choices[group]}" for group in built_in]
    settings = compose("train", [*overrides, NO_MODEL_RECIPE, NO_SEARCH_RECIPE])[0]
    return top_level_defaults() | {group: settings[group] for group in built_in}


def merged(first: Settings, second: Settings) -> Settings:
    """Merge two nested dictionaries. Where both have a value, the second's counts.

    >>> merged({"a": {"b": 1, "c": 2}}, {"a": {"c": 3}})
    {'a': {'b': 1, 'c': 3}}
    """
    both = [key for key in second if all(isinstance(s.get(key), dict) for s in (first, second))]
    return first | second | {key: merged(first[key], second[key]) for key in both}


@cache
def _compose_built_in(command: str, overrides: tuple[str, ...]) -> tuple[Settings, Choices]:
    return compose(command, overrides, config_loader(CONF))
