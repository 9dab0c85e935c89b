"""The search that a command implies. Hydra's defaults cannot depend on which keys were typed."""

from collections.abc import Sequence
from pathlib import Path

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from gnn_pl.cli.arguments import key_of, overrides, unquoted
from gnn_pl.runs.defaults import option
from gnn_pl.runs.folder import RunFolder


def implied(command: str, arguments: Sequence[str], resumed: RunFolder | None = None) -> list[str]:
    """`search=bundles` where they are usual and nothing asks for the swarm, or else nothing."""
    typed = {key_of(o): _value_of(o) for o in overrides(arguments)}
    for_swarm = {f"search.{key}" for key in option("search", "msbpso")}
    for_swarm -= {"search.max_inputs", "search.connections"}
    asks = {"search", "experiment", "contender", "model.triton", "model._target_", *for_swarm}
    if command != "train" or asks & typed.keys() or "data" not in typed:
        return []
    from gnn_pl.runs.usual import bundles_are_usual  # SciPy would slow down --help.

    path, structure = typed.get("data.path"), typed.get("structure")
    usual = bundles_are_usual(typed.get("model", "gnn"), typed["data"], path, structure, resumed)
    return ["search=bundles"] * usual


def with_implied(config: DictConfig) -> tuple[DictConfig, dict[str, str]]:
    """A job's config, composed again if need be, and the choices that were added."""
    hydra = HydraConfig.get()
    command, typed = str(hydra.job.config_name), list(hydra.overrides.task)
    resumed = None if config.resume is False else RunFolder(Path(hydra.runtime.output_dir))
    if not (added := implied(command, typed, resumed)):
        return config, {}
    return compose(command, [*added, *typed]), {"search": "bundles"}


def _value_of(override: str) -> str:
    value = override.partition("=")[2]
    return unquoted(value) or value
