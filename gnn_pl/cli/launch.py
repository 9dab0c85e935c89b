"""Starting a command under Hydra, and ending it with a short message if the input is bad."""

import os
import sys
from pathlib import Path

import hydra
from hydra.errors import CompactHydraException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, OmegaConfBaseException

from gnn_pl.errors import InputError, suggestion

_PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/ inside the package. A clone has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def launch(command: str) -> None:
    # Hydra would print a traceback for every error. This makes it raise them instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(str(CONF), command, version_base="1.3")(_job)()
    except (InputError, CompactHydraException, OmegaConfBaseException, OSError) as error:
        sys.exit(f"Error: {_explain(error)}")


def _job(config: DictConfig) -> float:
    from gnn_pl.cli.job import run_job  # Takes seconds, which --help and typos should not wait for.

    return run_job(config)


def _explain(error: Exception) -> str:
    cause = error.__cause__
    if isinstance(cause, ConfigAttributeError) and isinstance(cause.parent_node, DictConfig):
        keys = [str(key) for key in cause.parent_node if not str(key).startswith("_")]
        return f"{cause.full_key} is not a setting. {suggestion(str(cause.key), keys)}"
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"{group}={name} does not exist. {suggestion(name, error.options)}"
    if isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror}. Check the path, its permissions and the disk's space."
    return (
        str(error).strip()
        if isinstance(error, InputError)
        else " ".join(str(error).splitlines()[:2])
    )
