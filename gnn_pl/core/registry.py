"""Registries of the classes that a file may name, and finding the built-in methods."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Generic, TypeVar

from gnn_pl.core.errors import InputError, suggestion

Part = TypeVar("Part")
_METHODS = "gnn_pl.methods"


class Registry(dict[str, type[Part]], Generic[Part]):
    """Classes by name. A subclass is registered when it is defined, so loading imports no code.

    `noun` is the word for such a class in messages, such as `task`.
    """

    def __init__(self, noun: str) -> None:
        super().__init__()
        self.noun = noun

    @staticmethod
    def name_of(kind: type) -> str:
        """Return the class's own `kind`, or else its name. An inherited `kind` is the parent's."""
        return str(vars(kind).get("kind", kind.__name__))

    def add(self, kind: type[Part]) -> None:
        """Register a class under its name."""
        name = self.name_of(kind)
        # A notebook may define its own class again, but must not replace a built-in one.
        if name in self and self[name].__module__.startswith("gnn_pl."):
            raise InputError(f'gnn_pl has a {self.noun} named "{name}". Give yours another name.')
        self[name] = kind

    def require(self, name: object) -> None:
        """Raise an `InputError` unless a class is registered under `name`."""
        self[str(name)]

    def __missing__(self, name: str) -> type[Part]:
        raise InputError(
            f'{self.noun} "{name}" is unknown. {suggestion(str(name), self)} If it is your own, '
            "import its module first, or give a command imports=MODULE."
        )


def import_from_each_method(module: str) -> Iterator[ModuleType]:
    """Import and yield the module of this name from each method's folder that has one."""
    for folder in pkgutil.iter_modules(import_module(_METHODS).__path__):
        if folder.ispkg and find_spec(name := f"{_METHODS}.{folder.name}.{module}"):
            yield import_module(name)
