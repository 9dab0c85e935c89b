"""The only file that uses Hydra's private names."""

import copy
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import _run_hydra, create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.version import setbase

_HYDRAS_OWN = ("hydra", "_dummy_empty_config_")


def config_loader(folder: Path) -> ConfigLoader:
    """Make a loader of our own. `hydra.compose` would clash with a caller's own Hydra app."""
    loader = ConfigLoaderImpl(create_config_search_path(str(folder)))
    # The caller's app may have stored configs with the names of ours. Keep only Hydra's own.
    schemas: Any = loader.get_sources()[-1]
    schemas.store = store = copy.copy(schemas.store)
    store.repo = {name: node for name, node in store.repo.items() if name.startswith(_HYDRAS_OWN)}
    return loader


def run_app(
    task: Callable[[Any], Any], parser: ArgumentParser, arguments: Namespace, conf: Path, name: str
) -> None:
    """Do what `hydra.main` does, with arguments that we have parsed.

    Hydra's own parser cannot be built on Python 3.14, and refuses flags between the overrides.
    """
    setbase("1.3")
    _run_hydra(arguments, parser, task, str(conf), name)
