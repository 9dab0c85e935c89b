"""Telling the settings that a user gave from those left at their defaults, for recipes."""

from typing import Any, Self

from gnn_pl.core.serialization import defaults_of, settings_of


class Given:
    """Remembers which keywords its constructor was called with."""

    __slots__ = ("_given",)  # Out of `vars`, which holds the settings alone.
    _given: tuple[str, ...]

    def __new__(cls, *_: Any, **settings: Any) -> Self:
        self = super().__new__(cls)
        self._given = tuple(settings)
        return self


def given_settings(part: Any) -> list[str]:
    """The names of those that were passed by keyword, or that differ from their defaults."""
    defaults, named = defaults_of(type(part)), getattr(part, "_given", ())
    return [
        name
        for name, value in settings_of(part).items()
        if name in named or name not in defaults or not _same(value, defaults[name])
    ]


def _same(value: Any, default: Any) -> bool:
    plain = isinstance(value, bool | int | float | str | list | tuple | dict)
    return value is default or (plain and repr(value) == repr(default))
