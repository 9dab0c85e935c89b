"""Starting a command under Hydra, and ending it with a short message if the input is bad."""

import io
import logging
import os
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from gnn_pl.cli.arguments import as_typed, with_later_keys, with_overrides
from gnn_pl.cli.implied import implied
from gnn_pl.cli.imports import import_heavy
from gnn_pl.cli.messages import CURABLE, explain
from gnn_pl.cli.resume import with_resume
from gnn_pl.cli.settings import plain
from gnn_pl.cli.start import is_follower, start_job
from gnn_pl.cli.sweep_folder import LOCKS
from gnn_pl.core.alerts import DataWarning
from gnn_pl.runs.defaults import CONF

_JOBS = ("train", "search")
_WITHOUT_FILES = ("hydra.run.dir=.", "hydra/job_logging=disabled", "~hydra.job_logging.handlers")


def launch(command: str) -> None:
    # Hydra would print a traceback for every error. This makes it raise them instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    logging.raiseExceptions = False  # Or a full disk gives a traceback for each line of the log.
    for stream in (sys.stdout, sys.stderr):  # A terminal may lack the letters of a user's names.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    sys.argv[1:] = map(as_typed, sys.argv[1:])
    try:
        if command in _JOBS:
            sys.argv[1:] = with_resume(with_later_keys(sys.argv[1:]))
            if {"--cfg", "-c", "--help", "-h"} & set(sys.argv):  # No job starts, to add it.
                sys.argv[1:] = with_overrides(sys.argv[1:], implied(command, sys.argv[1:]))
            if is_follower():
                sys.argv[1:] = with_overrides(sys.argv[1:], _WITHOUT_FILES)
        with _text_as_help(), LOCKS:
            hydra.main(str(CONF), command, version_base="1.3")(_job)()
    except CURABLE as error:
        sys.exit(f"Error: {explain(error)}")


@contextmanager
def _text_as_help() -> Iterator[None]:
    """From Python 3.14, argparse refuses the object that Hydra gives as one flag's help."""
    add = ArgumentParser.add_argument

    def add_argument(parser: ArgumentParser, *names: str, **options: Any) -> Any:
        if not isinstance(options.get("help"), str | None):
            options["help"] = "Install or uninstall shell completion."
        return add(parser, *names, **options)

    with patch.object(ArgumentParser, "add_argument", add_argument):
        yield


def _job(config: DictConfig) -> float | None:
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The log has them.
            return _dispatch(config)
    except Exception as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            # Hydra goes on with the other jobs, and in the end raises only the first error.
            print(f"Job {HydraConfig.get().job.num} failed: {explain(error)}")
        elif isinstance(error, CURABLE):
            sys.exit(f"Error: {explain(error)}")
        raise


def _dispatch(config: DictConfig) -> float | None:
    command = HydraConfig.get().job.config_name
    if command in _JOBS:
        return start_job(config)
    # This import takes seconds, which --help and typos should not wait for.
    getattr(import_heavy("gnn_pl.cli.use"), str(command))(plain(config))
    return None
