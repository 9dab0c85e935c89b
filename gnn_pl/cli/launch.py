"""Starting a command under Hydra, and ending it with a short message if the input is bad."""

import os
import sys
from importlib import import_module
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import CompactHydraException, HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, OmegaConfBaseException

from gnn_pl.cli.settings import plain
from gnn_pl.errors import InputError, suggestion

_PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/ inside the package. A clone has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_CURABLE = InputError, CompactHydraException, OmegaConfBaseException, OSError


def launch(command: str) -> None:
    # Hydra would print a traceback for every error. This makes it raise them instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    sys.argv[1:] = map(_quoted, sys.argv[1:])
    try:
        hydra.main(str(CONF), command, version_base="1.3")(_job)()
    except _CURABLE as error:
        sys.exit(f"Error: {_explain(error)}")


def _job(config: DictConfig) -> float | None:
    try:
        return _dispatch(config)
    except _CURABLE as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            raise  # Hydra names the job, and goes on with the others.
        sys.exit(f"Error: {_explain(error)}")


def _dispatch(config: DictConfig) -> float | None:
    # These imports take seconds, which --help and typos should not wait for.
    command, settings = HydraConfig.get().job.config_name, plain(config)
    if command in ("train", "search"):
        return float(import_module("gnn_pl.cli.job").run_job(settings))
    getattr(import_module("gnn_pl.cli.use"), str(command))(settings)
    return None


def _quoted(argument: str) -> str:
    """Hydra wants quotes around accents and brackets, which names of files and columns have.

    >>> _quoted("data.target=Größe (cm)"), _quoted("data.ignore=[año,b]"), _quoted("seed=0,1")
    ("data.target='Größe (cm)'", "data.ignore=['año','b']", 'seed=0,1')
    """
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    try:
        OverridesParser.create().parse_override(argument)
    except HydraException:
        several = value.startswith("[") and value.endswith("]")
        names = [name.strip() for name in value[1:-1].split(",")] if several else [value]
        value = ",".join(QuotedString(name, Quote.single).with_quotes() for name in names)
        return f"{key}=[{value}]" if several else f"{key}={value}"
    return argument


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
