"""Turning a config into plain values and objects, with a short message for each mistake."""

import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import OmegaConf

from gnn_pl.core.errors import InputError, require, require_flag, suggestion
from gnn_pl.runs.config import CONF, GROUPS, read_file, top_level_defaults


def plain(config: Any) -> dict[str, Any]:
    """Convert a config to a dictionary, with its interpolations resolved."""
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def build(group: str, settings: dict[str, Any] | None) -> Any:
    """Build the object that a config group's settings describe, or return `None` if it is empty."""
    if not settings:
        return None
    try:
        parameters = inspect.signature(get_object(settings["_target_"])).parameters
    except (ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{group} names {settings.get('_target_')} as its class, which Python cannot import. "
            "Check the name, and install its package or put its folder in PYTHONPATH."
        ) from error
    if not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        _check_keys([key for key in settings if not key.startswith("_")], parameters, f"{group}.")
    try:
        return instantiate(settings, _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, InputError):
            raise InputError(f"{group}.{error.__cause__}") from error
        raise InputError(f"{group} cannot be built: {error.__cause__!r}") from error


def import_modules(modules: Any) -> None:
    """Import the modules in the `imports` setting, which register the user's own classes."""
    for name in modules if isinstance(modules, list) else [modules]:
        try:
            import_module(str(name))
        except ModuleNotFoundError as error:
            raise InputError(
                f"imports={name} failed: there is no module {error.name}. Name a module without "
                ".py, and install it or put its folder in PYTHONPATH."
            ) from error


def check_run_keys(settings: dict[str, Any], typed: Sequence[str]) -> None:
    """Raise for the unknown keys of a training or search that can be found without torch."""
    defaults = top_level_defaults()
    _check_keys(settings, (*GROUPS, "callbacks", *defaults))
    for key in ("data_dir", "cache_dir", "structure"):
        require(isinstance(settings[key], str | None), key, settings[key], "a path")
    for group in ("optimizer", "interpret"):
        _check_keys(settings[group], defaults[group], f"{group}.")
    require_flag("interpret.score", settings["interpret"]["score"])
    for group in ("data", "search", "model", "rule"):
        given = settings.get(group) or {}
        added = [key for key in given if f"{group}.{key}" in typed and not key.startswith("_")]
        if added and str(given.get("_target_")).startswith("gnn_pl."):
            known = [key for key in given if key in _argument_names() and not key.startswith("_")]
            _check_keys(added, known, f"{group}.")


def check_command_keys(command: str, settings: dict[str, Any]) -> None:
    """Raise for an unknown key of a command that uses a finished run."""
    config = read_file(command)
    known = config.keys() - {"defaults", "hydra"}
    if "spelling@data" in config["defaults"]:
        known.add("data")
        _check_keys(settings["data"], read_file("spelling"), "data.")
    _check_keys(settings, known)


@cache
def _argument_names() -> set[str]:
    """Find every annotated name in our source. `build` later checks a class's exact arguments."""
    sources = (path.read_text("utf-8") for path in Path(__file__).parents[1].rglob("*.py"))
    return {name for source in sources for name in re.findall(r"[ (](\w++): ", source)}


def _check_keys(keys: Iterable[str], known: Collection[str], prefix: str = "") -> None:
    """Raise for an unknown key. Hydra accepts any key after a `+`, even a misspelt one."""
    for key in keys:
        if key not in known:
            raise InputError(f"{prefix}{key} is not a setting. {suggestion(key, known)}")


def require_known_classes(stored: Any, remedy: str, asked: Any = None) -> None:
    """Raise if stored settings name an unknown class, since a run's folder must not run code.

    A class is known if one of our configs names it, or the settings that the user has `asked` for.
    """
    built_in = [OmegaConf.to_container(OmegaConf.load(path)) for path in CONF.glob("*/*.yaml")]
    known = list(_targets([built_in, asked]))
    for target in _targets(stored):
        if target not in known:
            raise InputError(f"The run uses {target}, which gnn_pl will not import. {remedy}")


def _targets(settings: Any) -> Iterator[Any]:
    if isinstance(settings, dict) and "_target_" in settings:
        yield settings["_target_"]
    if isinstance(settings, dict | list):
        for inner in settings.values() if isinstance(settings, dict) else settings:
            yield from _targets(inner)
