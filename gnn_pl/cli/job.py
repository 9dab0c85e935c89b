"""One job: turn its config into objects, and hand them to the pipeline."""

import inspect
import signal
import sys
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from hydra.types import RunMode
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning.utilities.exceptions import SIGTERMException

from gnn_pl.errors import InputError, require, require_flag, suggestion
from gnn_pl.pipeline import Run
from gnn_pl.quiet import quiet_lightning
from gnn_pl.report.table import print_results
from gnn_pl.report.tracking import tracked
from gnn_pl.training.tasks import SCORE_NAMES

_GROUPS = ("data", "search", "model", "rule", "logger", "callbacks", "trainer", "optimizer")
_PATHS = ("data_dir", "cache_dir", "structure")
_KEYS = (*_GROUPS, *_PATHS, "seed", "shuffle_structure", "monitor", "interpret")


def run_job(config: DictConfig) -> float:
    """Returns the validation score, or a search's objective, for Hydra's sweepers to maximise."""
    settings = cast(
        dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    )
    _check_keys(settings, _KEYS)
    for key in _PATHS:
        require(isinstance(settings[key], str | None), key, settings[key], "a path")
    hydra = HydraConfig.get()
    run = Run(
        data=_build("data", {"data_dir": settings["data_dir"]} | settings["data"]),
        folder=Path(hydra.runtime.output_dir),
        search=_build("search", settings.get("search")),
        structure=settings["structure"],
        shuffle_structure=settings["shuffle_structure"],
        seed=settings["seed"],
        cache_dir=settings["cache_dir"],
    )
    work = _training(run, settings) if hydra.job.config_name == "train" else run.find
    # Last, so that a refused setting leaves no empty run in W&B.
    if logger := settings.get("logger"):
        if logger.get("group", "") is None and hydra.mode == RunMode.MULTIRUN:
            logger["group"] = "-".join(Path(hydra.sweep.dir).parts[-2:])
        run.logger = _build("logger", logger)
    choices = {k: v for k, v in hydra.runtime.choices.items() if k in _GROUPS}
    with quiet_lightning(), tracked(run.logger, settings | {"choices": choices}):
        try:
            metrics = work()
        except SIGTERMException:  # Lightning would exit with 0, as if the run had finished.
            sys.exit(128 + signal.SIGTERM)
    print_results(metrics)
    print(f"\nThe run's files are in {run.folder}")
    score = f"val/{SCORE_NAMES[run.data.train.task.kind]}"
    return metrics.get(score, metrics.get("search/objective", float("nan")))


def _training(run: Run, settings: dict[str, Any]) -> Callable[[], dict[str, float]]:
    _check_keys(settings["optimizer"], ("lr", "weight_decay"), "optimizer.")
    interpret = settings["interpret"]
    _check_keys(interpret, ("score", "embeddings"), "interpret.")
    require_flag("interpret.score", interpret["score"])
    callbacks = settings.get("callbacks") or {}
    return partial(
        run.train,
        _build("model", settings["model"] | {"_partial_": True}),
        _build("rule", settings["rule"]),
        monitor=settings["monitor"],
        embeddings=str(interpret["embeddings"]) if interpret["score"] else None,
        callbacks=[_build(f"callbacks.{k}", v) for k, v in callbacks.items() if v is not None],
        **settings["optimizer"],
        **settings["trainer"],
    )


def _build(group: str, settings: dict[str, Any] | None) -> Any:
    if not settings:
        return None
    try:
        parameters = inspect.signature(get_object(settings["_target_"])).parameters
    except (ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{group}._target_ must name a class that Python can import.") from error
    if not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        _check_keys([key for key in settings if not key.startswith("_")], parameters, f"{group}.")
    try:
        return instantiate(settings, _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, InputError):
            raise InputError(f"{group}.{error.__cause__}") from error
        raise InputError(f"{group} cannot be built: {error.__cause__!r}") from error


def _check_keys(keys: Iterable[str], known: Collection[str], prefix: str = "") -> None:
    """Hydra accepts any key after a `+`, so a misspelt one would be ignored."""
    for key in keys:
        if key not in known:
            raise InputError(f"{prefix}{key} is not a setting. {suggestion(key, known)}")
