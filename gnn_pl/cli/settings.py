"""Turning a config into plain values and objects, with a short message for each mistake."""

import inspect
from collections.abc import Collection, Iterable, Iterator
from importlib import import_module
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import OmegaConf

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.runs.config import CONF


def plain(config: Any) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def build(group: str, settings: dict[str, Any] | None) -> Any:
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
        check_keys([key for key in settings if not key.startswith("_")], parameters, f"{group}.")
    try:
        return instantiate(settings, _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, InputError):
            raise InputError(f"{group}.{error.__cause__}") from error
        raise InputError(f"{group} cannot be built: {error.__cause__!r}") from error


def import_own(modules: Any) -> None:
    """Import what the user named in `imports`, so that their kinds are known."""
    for name in modules if isinstance(modules, list) else [modules]:
        try:
            import_module(str(name))
        except ModuleNotFoundError as error:
            raise InputError(
                f"imports={name} failed: there is no module {error.name}. Name a module without "
                ".py, and install it or put its folder in PYTHONPATH."
            ) from error


def check_keys(keys: Iterable[str], known: Collection[str], prefix: str = "") -> None:
    """Hydra accepts any key after a `+`, so a misspelt one would be ignored."""
    for key in keys:
        if key not in known:
            raise InputError(f"{prefix}{key} is not a setting. {suggestion(key, known)}")


def require_known_classes(stored: Any, remedy: str, asked: Any = None) -> None:
    """A run's folder must not choose what code runs.

    Its classes must be those of our own configs, or of the settings that the user has `asked` for.
    """
    ours = [OmegaConf.to_container(OmegaConf.load(path)) for path in CONF.glob("*/*.yaml")]
    known = list(_targets([ours, asked]))
    for target in _targets(stored):
        if target not in known:
            raise InputError(f"The run uses {target}, which gnn_pl will not import. {remedy}")


def _targets(settings: Any) -> Iterator[Any]:
    if isinstance(settings, dict) and "_target_" in settings:
        yield settings["_target_"]
    if isinstance(settings, dict | list):
        for inner in settings.values() if isinstance(settings, dict) else settings:
            yield from _targets(inner)
