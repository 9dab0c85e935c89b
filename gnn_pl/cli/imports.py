"""Importing the modules that bring in torch, once a command is known to need them."""

import atexit
import gc
from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def import_heavy(name: str) -> ModuleType:
    """Import a module with the garbage collector off, which would scan objects that never die."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Otherwise Triton reports its objects as leaked.
