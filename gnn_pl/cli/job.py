"""One job: turn its config into objects, and hand them to the pipeline."""

import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from pytorch_lightning.utilities.exceptions import SIGTERMException

from gnn_pl.cli.settings import build, check_keys
from gnn_pl.errors import require, require_flag
from gnn_pl.pipeline import Run
from gnn_pl.quiet import quiet_lightning
from gnn_pl.report.table import print_results
from gnn_pl.report.tracking import tracked
from gnn_pl.tasks import SCORE_NAMES

_GROUPS = ("data", "search", "model", "rule", "logger", "callbacks", "trainer", "optimizer")
_PATHS = ("data_dir", "cache_dir", "structure")
_KEYS = (*_GROUPS, *_PATHS, "seed", "shuffle_structure", "monitor", "interpret", "report")


def run_job(settings: dict[str, Any]) -> float:
    """Returns the validation score, or a search's objective, for Hydra's sweepers to maximise."""
    check_keys(settings, _KEYS)
    for key in _PATHS:
        require(isinstance(settings[key], str | None), key, settings[key], "a path")
    hydra = HydraConfig.get()
    search = dict(settings.get("search") or {})
    run = Run(
        data=build("data", {"data_dir": settings["data_dir"]} | settings["data"]),
        folder=Path(hydra.runtime.output_dir),
        max_inputs=search.pop("max_inputs", None),
        search=build("search", search),
        structure=settings["structure"],
        shuffle_structure=settings["shuffle_structure"],
        seed=settings["seed"],
        cache_dir=settings["cache_dir"],
        report=settings["report"],
    )
    work = _training(run, settings) if hydra.job.config_name == "train" else run.find
    # Last, so that a refused setting leaves no empty run in W&B.
    if logger := settings.get("logger"):
        if logger.get("group", "") is None and hydra.mode == RunMode.MULTIRUN:
            logger["group"] = "-".join(Path(hydra.sweep.dir).parts[-2:])
        run.logger = build("logger", logger)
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
    check_keys(settings["optimizer"], ("lr", "weight_decay"), "optimizer.")
    interpret = settings["interpret"]
    check_keys(interpret, ("score", "embeddings"), "interpret.")
    require_flag("interpret.score", interpret["score"])
    callbacks = settings.get("callbacks") or {}
    return partial(
        run.train,
        build("model", settings["model"] | {"_partial_": True}),
        build("rule", settings["rule"]),
        monitor=settings["monitor"],
        embeddings=str(interpret["embeddings"]) if interpret["score"] else None,
        callbacks=[build(f"callbacks.{k}", v) for k, v in callbacks.items() if v is not None],
        **settings["optimizer"],
        **settings["trainer"],
    )
