"""Finding the built-in methods, so that no file has to list them."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

_PACKAGE = "gnn_pl.methods"


def import_from_each_method(module: str) -> Iterator[ModuleType]:
    """Import and yield the module of this name from each method's folder that has one."""
    for folder in pkgutil.iter_modules(import_module(_PACKAGE).__path__):
        if folder.ispkg and find_spec(name := f"{_PACKAGE}.{folder.name}.{module}"):
            yield import_module(name)
