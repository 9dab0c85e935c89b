"""Turning a config into plain values and objects, with a short message for each mistake."""

import inspect
from collections.abc import Collection, Iterable
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import OmegaConf

from gnn_pl.errors import InputError, suggestion


def plain(config: Any) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def build(group: str, settings: dict[str, Any] | None) -> Any:
    if not settings:
        return None
    try:
        parameters = inspect.signature(get_object(settings["_target_"])).parameters
    except (ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{group}._target_ must name a class that Python can import.") from error
    if not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        check_keys([key for key in settings if not key.startswith("_")], parameters, f"{group}.")
    try:
        return instantiate(settings, _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, InputError):
            raise InputError(f"{group}.{error.__cause__}") from error
        raise InputError(f"{group} cannot be built: {error.__cause__!r}") from error


def check_keys(keys: Iterable[str], known: Collection[str], prefix: str = "") -> None:
    """Hydra accepts any key after a `+`, so a misspelt one would be ignored."""
    for key in keys:
        if key not in known:
            raise InputError(f"{prefix}{key} is not a setting. {suggestion(key, known)}")
