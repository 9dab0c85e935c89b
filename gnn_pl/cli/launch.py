"""Starting a command under Hydra, and ending it with a short message if the input is bad."""

import logging
import os
import sys

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from gnn_pl.cli.arguments import as_typed, with_overrides
from gnn_pl.cli.imports import import_heavy
from gnn_pl.cli.messages import CURABLE, explain
from gnn_pl.cli.resume import with_resume
from gnn_pl.cli.settings import plain
from gnn_pl.cli.start import is_follower, start_job
from gnn_pl.runs.defaults import CONF

log = logging.getLogger(__name__)
_JOBS = ("train", "search")
_WITHOUT_FILES = ("hydra.run.dir=.", "hydra.output_subdir=null", "hydra/job_logging=disabled")


def launch(command: str) -> None:
    # Hydra would print a traceback for every error. This makes it raise them instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    logging.raiseExceptions = False  # Or a full disk gives a traceback for each line of the log.
    sys.argv[1:] = map(as_typed, sys.argv[1:])
    try:
        if command in _JOBS:
            sys.argv[1:] = with_resume(sys.argv[1:])
            if is_follower():
                sys.argv[1:] = with_overrides(sys.argv[1:], _WITHOUT_FILES)
        hydra.main(str(CONF), command, version_base="1.3")(_job)()
    except CURABLE as error:
        sys.exit(f"Error: {explain(error)}")


def _job(config: DictConfig) -> float | None:
    try:
        return _dispatch(config)
    except Exception as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            # Hydra goes on with the other jobs, and in the end raises only the first error.
            log.error("Job %s failed: %s", HydraConfig.get().job.num, explain(error))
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
