"""The only file that uses Hydra's private names."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import _run_hydra, create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.version import setbase


def config_loader(folder: Path) -> ConfigLoader:
    """Make a loader of our own. `hydra.compose` would clash with a caller's own Hydra app."""
    return ConfigLoaderImpl(create_config_search_path(str(folder)))


def run_app(
    task: Callable[[Any], Any], parser: ArgumentParser, arguments: Namespace, conf: Path, name: str
) -> None:
    """Do what `hydra.main` does, with arguments that we have parsed.

    Hydra's own parser cannot be built on Python 3.14, and refuses flags between the overrides.
    """
    setbase("1.3")
    _run_hydra(arguments, parser, task, str(conf), name)
