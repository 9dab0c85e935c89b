"""Telling the settings that a user passed from those left at their defaults.

A recipe may change only the latter, even where the user passed the default value itself.
"""

from typing import Any, Self

from gnn_pl.core.serialization import defaults_of, settings_of


class TracksExplicitSettings:
    """Remembers which keywords its constructor was called with."""

    __slots__ = ("_keywords",)  # A slot keeps it out of `vars`, which holds only the settings.
    _keywords: tuple[str, ...]

    def __new__(cls, *_: Any, **settings: Any) -> Self:
        self = super().__new__(cls)
        self._keywords = tuple(settings)
        return self


def explicit_settings(part: Any) -> list[str]:
    """List the settings that were passed by keyword, or that differ from their defaults."""
    defaults, passed = defaults_of(type(part)), getattr(part, "_keywords", ())
    return [
        name
        for name, value in settings_of(part).items()
        if name in passed or name not in defaults or not _is_default(value, defaults[name])
    ]


def _is_default(value: Any, default: Any) -> bool:
    is_plain = isinstance(value, bool | int | float | str | list | tuple | dict)
    return value is default or (is_plain and repr(value) == repr(default))
