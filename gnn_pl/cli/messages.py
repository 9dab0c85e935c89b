"""Describing an error in one or two lines, which are shown in place of a traceback."""

from hydra.errors import CompactHydraException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, OmegaConfBaseException

from gnn_pl.core.errors import InputError, in_short, missing_extra, suggestion

USER_ERRORS = InputError, CompactHydraException, OmegaConfBaseException, OSError
_LAUNCHERS = ("joblib", "submitit_local", "submitit_slurm", "slurm")


def explain(error: BaseException) -> str:
    """Describe an error, and suggest the nearest name if a setting or option is misspelt."""
    cause = error.__cause__
    if isinstance(cause, ConfigAttributeError) and isinstance(cause.parent_node, DictConfig):
        keys = [str(key) for key in cause.parent_node if not str(key).startswith("_")]
        return f"{cause.full_key} is not a setting. {suggestion(str(cause.key), keys)}"
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/launcher" and name in _LAUNCHERS:
            return missing_extra("sweep", "Hydra's launcher plugins")
        if group == "hydra/launcher" and name in ("ray", "ray_cluster"):
            return "This needs Ray. Run: pip install ray; pip install --no-deps hydra-ray-launcher"
        if error.options:
            return f"{group}={name} does not exist. {suggestion(name, error.options)}"
    if isinstance(error, CompactHydraException | OmegaConfBaseException):
        return " ".join(str(error).splitlines()[:2])
    return in_short(error)
