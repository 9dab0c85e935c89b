"""Running one job of a command: build the objects that its config names, and run its stages."""

import logging
import os

import torch

from gnn_pl.cli.processes import run_processes
from gnn_pl.cli.settings import build, import_modules
from gnn_pl.cli.start import JobRequest
from gnn_pl.cli.torchrun import is_follower, under_torchrun
from gnn_pl.core.errors import InputError
from gnn_pl.lightning.quiet import quiet_lightning
from gnn_pl.lightning.tracking import tracked
from gnn_pl.lightning.trainers import Trainers
from gnn_pl.methods.catalog import needs_structure
from gnn_pl.report.score_tables import print_results
from gnn_pl.runs import stages
from gnn_pl.runs.job import Job
from gnn_pl.runs.spec import is_under

log = logging.getLogger(__name__)


def run_job(request: JobRequest) -> float:
    """Run the job. Returns the validation score or the search's objective, for Hydra's sweepers."""
    settings, trains = request.settings, request.spec.command == "train"
    import_modules(settings["imports"])
    trainers = Trainers(settings["trainer"] if trains else {})
    if trainers.processes > 1 and not under_torchrun():
        return run_processes(run_job, request, trainers.processes)
    if under_torchrun() and os.environ["WORLD_SIZE"] != "1" and not trainers.distributed:
        raise InputError("Under torchrun, use gnn-train with trainer=ddp.")
    job = _build_job(request, trains)
    # With several ranks, rank 0 must not leave here, or the others would wait for it for ever.
    if trainers.distributed or not (metrics := stages.finished_metrics(job)):
        log.info("Threads: %d.", torch.get_num_threads())
        # The logger is built last, so that a refused setting leaves no empty run in W&B.
        job.logger = None if is_follower() else build("logger", settings.get("logger"))
        with quiet_lightning(), tracked(job.logger, settings | {"choices": job.spec.choices}):
            metrics = stages.train(job) if trains else stages.search(job)
    assert metrics is not None
    if not is_follower():
        print_results(metrics)
        print(f"\nThe run's files are in {job.path}")
    score = f"val/{job.data.train.task.score_name}"
    return metrics.get(score, metrics.get("search/objective", float("nan")))


def _build_job(request: JobRequest, trains: bool) -> Job:
    settings = request.settings.copy()
    if is_follower():
        settings["resume"] = False
    search = dict(settings.get("search") or {})
    if search and "_target_" not in search:
        raise InputError(f"search.{next(iter(search))} is set, but this model has no search.")
    network = build("model", settings["model"] | {"_partial_": True}) if trains else None
    typed_search = any(is_under(key, ("search",)) for key in request.spec.typed)
    if network and not needs_structure(network) and not typed_search:
        search = {}  # The config of a user's own network need not turn off the default search.
    search.pop("max_inputs", None)  # The screen reads this setting, and not the search.
    callbacks = settings.get("callbacks") or {} if trains else {}
    return Job(
        spec=request.spec,
        settings=settings,
        data=build("data", {"data_dir": settings["data_dir"]} | settings["data"]),
        search=build("search", search),
        network=network,
        rule=build("rule", settings["rule"]) if trains else None,
        callbacks=[build(f"callbacks.{k}", v) for k, v in callbacks.items() if v is not None],
        folder=None if is_follower() else request.folder,
    )
