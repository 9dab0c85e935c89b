"""`conf/` as a table of defaults and recipes, which Python reads as the commands do.

Hydra composes the same files for a command. A test holds the two to the same result.
"""

import copy
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

Settings = dict[str, Any]
Choices = Mapping[str, str | None]

_PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/ inside the package. A clone has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("model", "data", "search", "rule", "trainer", "logger")


@cache
def options(group: str) -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in CONF.glob(f"{group}/*.yaml")))


def option(group: str, name: str | None) -> Settings:
    """The settings of one of our options, or none for any other name."""
    return copy.deepcopy(_read(group, name)[0][group]) if name in options(group) else {}


def usual_choices(model: str | None) -> dict[str, str | None]:
    """Each group's option when only the model is chosen."""
    listed = (entry for entry in _parsed("train")["defaults"] if isinstance(entry, dict))
    choices = {group: name for entry in listed for group, name in entry.items() if group in GROUPS}
    changed = _read("model", model)[1] if model in options("model") else {}
    return choices | changed | {"model": model}


def defaults(choices: Choices) -> Settings:
    """Every setting of a run with these choices, before any recipe."""
    shared = {k: v for k, v in _parsed("run").items() if k not in ("defaults", "hydra")}
    chosen = {group: option(group, name) for group, name in choices.items() if group in GROUPS}
    return copy.deepcopy(shared) | {group: found for group, found in chosen.items() if found}


def recipe(choices: Choices) -> Settings:
    """What was tuned for this data with this model, and then with this search."""
    settings: Settings = {}
    for group in ("model", "search"):
        if (name := f"{choices.get(group)}_{choices.get('data')}") in options("recipe"):
            settings = merged(settings, _read("recipe", name)[0])
    return settings


def merged(first: Settings, second: Settings) -> Settings:
    """
    >>> merged({"a": {"b": 1, "c": 2}}, {"a": {"c": 3}})
    {'a': {'b': 1, 'c': 3}}
    """
    both = [key for key in second if all(isinstance(s.get(key), dict) for s in (first, second))]
    return copy.deepcopy(first | second) | {key: merged(first[key], second[key]) for key in both}


@cache
def _parsed(name: str) -> Settings:
    return dict(yaml.safe_load((CONF / f"{name}.yaml").read_bytes()))


@cache
def _read(group: str, name: str) -> tuple[Settings, dict[str, str | None]]:
    """A file's settings from the top level down, and the choices that it makes for other groups."""
    own, settings, choices = dict(_parsed(f"{group}/{name}")), Settings(), Settings()
    for entry in own.pop("defaults", ()):
        if isinstance(entry, dict):
            choices |= {key.removeprefix("override /"): value for key, value in entry.items()}
        elif entry.startswith("/"):
            settings = merged(settings, {group: _parsed(entry[1:].removesuffix("@_here_"))})
        elif entry != "_self_":
            included, chosen = _read(group, entry)
            settings, choices = merged(settings, included), choices | chosen
    is_global = (CONF / group / f"{name}.yaml").read_bytes().startswith(b"# @package _global_")
    return merged(settings, own if is_global else {group: own}), choices
