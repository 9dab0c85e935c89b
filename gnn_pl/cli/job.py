"""One job: turn its config into objects, and hand them to a `Run`."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from gnn_pl.cli.processes import run_processes
from gnn_pl.cli.settings import build, check_keys, import_own
from gnn_pl.cli.start import Job, is_follower
from gnn_pl.core.errors import InputError, require, require_flag
from gnn_pl.lightning.quiet import quiet_lightning
from gnn_pl.lightning.tracking import tracked
from gnn_pl.lightning.trainers import Trainers
from gnn_pl.methods.catalog import NetworkFactory, needs_structure
from gnn_pl.report.table import print_results
from gnn_pl.runs.defaults import GROUPS, defaults
from gnn_pl.runs.run import Run
from gnn_pl.runs.spec import under

log = logging.getLogger(__name__)
_PATHS = ("data_dir", "cache_dir", "structure")
_DEFAULTS = defaults({})


def run_job(job: Job) -> float:
    """Returns the validation score, or a search's objective, for Hydra's sweepers to maximise."""
    settings, training = job.settings, job.spec.command == "train"
    check_keys(settings, (*GROUPS, "callbacks", *_DEFAULTS))
    import_own(settings["imports"])
    for key in _PATHS:
        require(isinstance(settings[key], str | None), key, settings[key], "a path")
    trainers = Trainers(settings["trainer"] if training else {})
    launched = "TORCHELASTIC_RUN_ID" in os.environ
    if trainers.processes > 1 and not launched:
        return run_processes(run_job, job, trainers.processes)
    if launched and os.environ["WORLD_SIZE"] != "1" and not trainers.distributed:
        raise InputError("Under torchrun, use gnn-train with trainer=ddp.")
    search = dict(settings.get("search") or {})
    if search and "_target_" not in search:
        raise InputError(f"search.{next(iter(search))} is set, but this model has no search.")
    network = build("model", settings["model"] | {"_partial_": True}) if training else None
    if (
        network
        and not needs_structure(network)
        and not any(under(k, ("search",)) for k in job.spec.typed)
    ):
        search = {}  # The config of a user's own network need not turn off the default.
    run = Run(
        data=build("data", {"data_dir": settings["data_dir"]} | settings["data"]),
        folder=None if is_follower() else job.folder,
        max_inputs=search.pop("max_inputs", None),
        search=build("search", search),
        structure=settings["structure"],
        shuffle_structure=settings["shuffle_structure"],
        ensemble=settings.get("ensemble"),
        mend=settings.get("mend"),
        seed=settings["seed"],
        cache_dir=settings["cache_dir"],
        report=settings["report"],
        resume=False if is_follower() else settings["resume"],
        record=job.spec,
    )
    work = _training(run, network, settings) if network else run.find
    # Of several processes, a first that left now would leave the others waiting.
    metrics = None if trainers.distributed else run.earlier_results()
    if metrics:
        log.info("This run had already finished.")
    else:
        log.info("Threads: %d.", torch.get_num_threads())
        # Last, so that a refused setting leaves no empty run in W&B.
        logger = None if is_follower() else build("logger", settings.get("logger"))
        run.logger = logger or False
        with quiet_lightning(), tracked(logger, settings | {"choices": job.spec.choices}):
            metrics = work()
    if not is_follower():
        print_results(metrics)
        print(f"\nThe run's files are in {job.folder.path}")
    score = f"val/{run.data.train.task.score_name}"
    return metrics.get(score, metrics.get("search/objective", float("nan")))


def _training(
    run: Run, network: NetworkFactory, settings: dict[str, Any]
) -> Callable[[], dict[str, float]]:
    check_keys(settings["optimizer"], _DEFAULTS["optimizer"], "optimizer.")
    interpret = settings["interpret"]
    check_keys(interpret, _DEFAULTS["interpret"], "interpret.")
    require_flag("interpret.score", interpret["score"])
    callbacks = settings.get("callbacks") or {}
    return partial(
        run.train,
        network,
        build("rule", settings["rule"]),
        monitor=settings["monitor"],
        embeddings=str(interpret["embeddings"]) if interpret["score"] else None,
        callbacks=[build(f"callbacks.{k}", v) for k, v in callbacks.items() if v is not None],
        **{"optimizer" if key == "name" else key: v for key, v in settings["optimizer"].items()},
        **settings["trainer"],
    )
