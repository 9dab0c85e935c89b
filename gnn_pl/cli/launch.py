"""Starting a command under Hydra, and ending it with a short message if the input is bad."""

import io
import logging
import os
import sys
import warnings

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from gnn_pl.cli.arguments import allow_job_keys, argument_parser, as_typed
from gnn_pl.cli.imports import import_heavy
from gnn_pl.cli.messages import USER_ERRORS, explain
from gnn_pl.cli.resume import with_resume
from gnn_pl.cli.settings import check_command_keys, plain
from gnn_pl.cli.start import start_job
from gnn_pl.cli.sweep_folder import LOCKS
from gnn_pl.cli.torchrun import is_follower
from gnn_pl.core.alerts import DataWarning
from gnn_pl.runs.config import CONF
from gnn_pl.runs.hydra_private import run_app
from gnn_pl.runs.resolve import default_search, parse_overrides

_RUN_COMMANDS = ("train", "search")
_NO_FILES = ("hydra.run.dir=.", "hydra/job_logging=disabled", "~hydra.job_logging.handlers")


def launch(command: str) -> None:
    """Run one of the commands, such as `train`, with the arguments in `sys.argv`."""
    # Hydra would print a traceback for every error. This makes it raise them instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    logging.raiseExceptions = False  # A full disk would give a traceback for each log line.
    for stream in (sys.stdout, sys.stderr):  # The terminal's encoding may lack some characters.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = argument_parser()
    arguments = parser.parse_intermixed_args()
    overrides = list(map(as_typed, arguments.overrides))
    try:
        if command in _RUN_COMMANDS:
            overrides = with_resume(allow_job_keys(overrides), arguments.multirun)
            if arguments.cfg or arguments.help:  # Only a job would add the default search.
                overrides += default_search(command, parse_overrides(overrides))
            overrides += _NO_FILES if is_follower() else ()
        arguments.overrides = overrides
        with LOCKS:
            run_app(_job, parser, arguments, CONF, command)
    except USER_ERRORS as error:
        sys.exit(f"Error: {explain(error)}")


def _job(config: DictConfig) -> float | None:
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # They are logged.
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
    if command in _RUN_COMMANDS:
        return start_job(config.resume)
    check_command_keys(str(command), settings := plain(config))
    getattr(import_heavy("gnn_pl.cli.model_commands"), str(command))(settings)
    return None
