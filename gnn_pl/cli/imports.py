"""Importing the modules that bring in torch, once a command is known to need them."""

import atexit
import gc
import sys
from functools import cache
from importlib import import_module
from types import ModuleType

_modules_at_exit: list[ModuleType] = []


@cache
def import_heavy(name: str) -> ModuleType:
    """Import a module, and hide its objects from the garbage collector, since they never die.

    Scanning them would take a second during the import, and two more as Python exits.
    """
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_prepare_exit)


def _prepare_exit() -> None:
    # As it exits, Python empties each module that something still refers to. That closes any file
    # which a user's module has left open, even if a hidden object refers to that module's code.
    _modules_at_exit.extend(sys.modules.values())
    version = getattr(sys.modules.get("triton"), "__version__", "0.0")
    if tuple(map(int, version.split(".")[:2])) >= (3, 9):  # It would report its objects as leaked.
        gc.unfreeze()
