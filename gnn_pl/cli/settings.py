"""Turning a config into plain values and objects, with a short message for each mistake."""

import inspect
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import OmegaConf

from gnn_pl.errors import InputError, suggestion

_PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/ inside the package. A clone has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("model", "data", "search", "rule", "trainer", "logger")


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


def parse(arguments: Sequence[str]) -> list[Override]:
    """The overrides among a command's arguments."""
    overrides = [a for a in arguments if "=" in a or a.startswith("~")]
    return OverridesParser.create().parse_overrides([a for a in overrides if a[0] != "-"])


def with_overrides(
    arguments: Sequence[str], last: Sequence[str], first: Sequence[str] = ()
) -> list[str]:
    """Hydra wants all overrides side by side, wherever its flags are."""
    overrides = [str(override.input_line) for override in parse(arguments)]
    return [*first, *overrides, *last, *(a for a in arguments if a not in overrides)]


def typed_keys(arguments: Sequence[str]) -> list[str]:
    keys = (override.key_or_group for override in parse(arguments))
    return [key for key in keys if not key.startswith(("hydra.", "hydra/"))]


def require_known_classes(stored: Any, cure: str, asked: Any = None) -> None:
    """A run's folder must not choose what code runs.

    Its classes must be those of our own configs, or of the settings that the user has `asked` for.
    """
    ours = [OmegaConf.to_container(OmegaConf.load(path)) for path in CONF.glob("*/*.yaml")]
    known = list(_targets([ours, asked]))
    for target in _targets(stored):
        if target not in known:
            raise InputError(f"The run uses {target}, which gnn_pl will not import. {cure}")


def _targets(settings: Any) -> Iterator[Any]:
    if isinstance(settings, dict) and "_target_" in settings:
        yield settings["_target_"]
    if isinstance(settings, dict | list):
        for inner in settings.values() if isinstance(settings, dict) else settings:
            yield from _targets(inner)
