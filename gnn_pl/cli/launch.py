"""Starting a command under Hydra, and ending it with a short message if the input is bad."""

import io
import logging
import os
import sys
import warnings

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from gnn_pl.cli.arguments import argument_parser, as_typed, with_keys_of_jobs
from gnn_pl.cli.imports import import_heavy
from gnn_pl.cli.messages import USER_ERRORS, explain
from gnn_pl.cli.resume import with_resume
from gnn_pl.cli.settings import plain
from gnn_pl.cli.start import is_follower, start_job
from gnn_pl.cli.sweep_folder import LOCKS
from gnn_pl.core.alerts import DataWarning
from gnn_pl.runs.config import CONF
from gnn_pl.runs.hydra_private import run_app
from gnn_pl.runs.resolve import default_search, parse_overrides

_JOBS = ("train", "search")
_WITHOUT_FILES = ("hydra.run.dir=.", "hydra/job_logging=disabled", "~hydra.job_logging.handlers")


def launch(command: str) -> None:
    """Run one of the commands, such as `train`, with the arguments in `sys.argv`."""
    # Hydra would print a traceback for every error. This makes it raise them instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    logging.raiseExceptions = False  # Or a full disk gives a traceback for each line of the log.
    for stream in (sys.stdout, sys.stderr):  # A terminal may lack the letters of a user's names.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = argument_parser()
    arguments = parser.parse_intermixed_args()
    overrides = list(map(as_typed, arguments.overrides))
    try:
        if command in _JOBS:
            overrides = with_resume(with_keys_of_jobs(overrides), arguments.multirun)
            if arguments.cfg or arguments.help:  # No job starts that would add the default search.
                overrides += default_search(command, parse_overrides(overrides))
            overrides += _WITHOUT_FILES * is_follower()
        arguments.overrides = overrides
        with LOCKS:
            run_app(_job, parser, arguments, CONF, command)
    except USER_ERRORS as error:
        sys.exit(f"Error: {explain(error)}")


def _job(config: DictConfig) -> float | None:
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The log has them.
            return _dispatch(config)
    except Exception as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            # Hydra goes on with the other jobs, and in the end raises only the first error.
            print(f"Job {HydraConfig.get().job.num} failed: {explain(error)}")
        elif isinstance(error, USER_ERRORS):
            sys.exit(f"Error: {explain(error)}")
        raise


def _dispatch(config: DictConfig) -> float | None:
    command = HydraConfig.get().job.config_name
    if command in _JOBS:
        return start_job(config.resume)
    # This import takes seconds, which --help and typos should not wait for.
    getattr(import_heavy("gnn_pl.cli.model_commands"), str(command))(plain(config))
    return None
