"""Describing a program's objects as choices and settings, so that Hydra can compose its run."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import joblib
import numpy as np
from hydra.utils import get_class
from torch import Tensor

import gnn_pl
from gnn_pl.core.explicit_settings import explicit_settings
from gnn_pl.core.serialization import defaults_of, settings_of
from gnn_pl.methods.catalog import GIVEN_BY_RUN, needs_structure, split_factory
from gnn_pl.runs import config
from gnn_pl.runs.config import Settings
from gnn_pl.runs.folder import RunFolder
from gnn_pl.runs.resolve import resolve_config
from gnn_pl.runs.spec import RunSpec


def spec_of_objects(
    parts: Mapping[str, Any], values: Mapping[str, Any], resumed: RunFolder | None
) -> RunSpec:
    """Resolve the config that a command would have for the same run.

    Args:
        parts: The `data`, `search`, `model` and `rule` that were given. The model is a factory.
            Without a model, the run is a search.
        values: Other settings, under keys such as `seed` or `optimizer.lr`.
        resumed: The run's folder, if the run there is to be resumed.
    """
    described = {group: _Part.of(group, part) for group, part in parts.items()}
    own = [group for group, part in described.items() if not part.option]
    overrides = [f"{group}={part.option}" for group, part in described.items() if part.option]
    if "model" not in parts and "search" in parts:
        overrides += _model_for(described["search"].option)
    earlier = resumed.started() if resumed else None
    if "data" in own or (earlier and not earlier.settings):  # Release 0.1's `Run` had no recipes.
        overrides += [config.NO_MODEL_RECIPE, config.NO_SEARCH_RECIPE]
    else:
        overrides += [config.NO_MODEL_RECIPE] * ("model" in own)
        overrides += [config.NO_SEARCH_RECIPE] * ("search" in own)
    given = {f"{g}.{k}": v for g, part in described.items() for k, v in part.explicit.items()}
    given |= {f"{group}._target_": described[group].target for group in own}
    command = "train" if "model" in parts else "search"
    spec = resolve_config(command, overrides, given | _as_json(values), resumed)
    for group in own:
        spec.settings[group] = {"_target_": described[group].target} | described[group].settings
        spec.choices[group] = None
    for group, listed in config.defaults_without_recipes(spec.choices).items():
        # A command would not record a default that its config does not list.
        for name in set(described[group].at_default) - set(listed) if group in described else ():
            del spec.settings[group][name]
    if "search" not in parts and "model" in parts and not needs_structure(parts["model"]):
        spec.settings.pop("search", None)
        spec.choices["search"] = None
    elif "search" in spec.settings:
        spec.settings["search"]["max_inputs"] = values.get("search.max_inputs")
    return replace(spec, typed=[*own, *(k for k in spec.typed if not k.endswith("._target_"))])


def recipe_changes(spec: RunSpec, group: str) -> Settings:
    """Give the settings of a group that a recipe has changed, and that the user did not set."""
    before = config.defaults_without_recipes(spec.choices).get(group, {})
    changed = (key for key, value in before.items() if spec.settings[group][key] != value)
    return {key: spec.settings[group][key] for key in changed if f"{group}.{key}" not in spec.typed}


def with_recipe(spec: RunSpec, group: str, part: Any) -> Any:
    """Give a copy of the `search`, `rule` or `model` that has its recipe's settings.

    Where `part` is `None`, build the group's default option.
    """
    if spec.choices[group] is None:  # The part is the user's own, or the run has none.
        return part
    changes = recipe_changes(spec, group)
    if group == "model":
        return partial(part, **changes) if changes else part
    part = copy.copy(part) if part is not None else get_class(spec.settings[group]["_target_"])()
    vars(part).update(changes)
    return part


@dataclass
class _Part:
    """A data set, search, rule or network, as a config would describe it.

    Args:
        target: The import path of its class.
        option: The built-in option with that class, or `None` for a user's own class.
        settings: All of its settings.
        explicit: The settings that the user passed.
        at_default: The names of those among them that have their default value.
    """

    target: str
    option: str | None
    settings: Settings
    explicit: Settings
    at_default: list[str]

    @classmethod
    def of(cls, group: str, part: Any) -> "_Part":
        kind, explicit = split_factory(part) if group == "model" else (type(part), {})
        defaults = {k: v for k, v in defaults_of(kind).items() if k not in GIVEN_BY_RUN}
        settings = defaults | explicit if group == "model" else settings_of(part)
        names = list(explicit) if group == "model" else explicit_settings(part)
        settings = _as_json({name: v for name, v in settings.items() if name != "data_dir"})
        target, defaults = _import_path(kind), _as_json(defaults)
        option = _nearest_option(group, target, settings)
        explicit = {name: value for name, value in settings.items() if name in names}
        at_default = [name for name, value in explicit.items() if value == defaults.get(name)]
        return cls(target, option, settings, explicit, at_default)


def _nearest_option(group: str, target: str, settings: Settings) -> str | None:
    """Find the built-in option with this class, or of several, the one with the same settings."""
    files = {name: config.read_file(f"{group}/{name}") for name in config.options(group)}
    listed = {name: file.get(group, file) for name, file in files.items()}
    for name, own in listed.items():
        if "_target_" not in own:  # It is a variant, and takes its class from another option.
            listed[name] = listed[files[name]["defaults"][0]] | own
    return min(
        (name for name in listed if listed[name].get("_target_") == target),
        key=lambda name: sum(settings.get(key) != value for key, value in listed[name].items()),
        default=None,
    )


def _model_for(search: str | None) -> list[str]:
    """Choose the model that goes with a search, so that a later training can carry on from it."""
    files = {name: config.read_file(f"model/{name}") for name in config.options("model")}
    found = (n for n in files if {"override /search": search} in files[n].get("defaults", ()))
    return [f"model={name}" for name in found][:1] if search else []


def _import_path(kind: Any) -> str:
    kind = kind if hasattr(kind, "__qualname__") else type(kind)
    is_public = kind.__module__.startswith("gnn_pl.") and kind.__qualname__ in dir(gnn_pl)
    return f"{'gnn_pl' if is_public else kind.__module__}.{kind.__qualname__}"


def _as_json(value: Any) -> Any:
    """Give a value as JSON can hold it. Any other object becomes a text that shows a change."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _as_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(inner) for inner in value]
    if isinstance(value, np.ndarray | Tensor):
        array = value.numpy(force=True) if isinstance(value, Tensor) else value
        return f"<array {joblib.hash(array)}>"
    return f"<{_import_path(value)}>"
