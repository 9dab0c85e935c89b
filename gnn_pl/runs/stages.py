"""The order of a run's stages: read the data, search, train, calibrate, test, and report."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError
from gnn_pl.core.structure import Structure
from gnn_pl.formats.rules import Rules
from gnn_pl.inference.model import TrainedModel
from gnn_pl.lightning.quiet import quiet_lightning
from gnn_pl.lightning.trainers import Trainers, act_as_rank_zero
from gnn_pl.methods.catalog import needs_structure
from gnn_pl.runs import results, searching, training
from gnn_pl.runs.folder import STRUCTURE
from gnn_pl.runs.job import Job
from gnn_pl.runs.results import Metrics

log = logging.getLogger(__name__)


def search(job: Job) -> Metrics:
    """Find a structure and write it. Returns its size and the search's own figures."""
    act_as_rank_zero()
    with ExitStack() as lock:
        _claim_folder(job, lock)
        if metrics := finished_metrics(job):
            return metrics
        structure = _start(job)
        assert structure
        if job.folder:
            job.folder.make_room_for_results()
        return results.report_search(job, structure)


def fit(job: Job) -> TrainedModel:
    """Search, train and calibrate, without testing."""
    with _joined_ranks(job):
        fitted = _search_and_train(job)
        return training.finish(fitted, job.path if fitted.module.trainer.is_global_zero else None)


def train(job: Job) -> Metrics:
    """Run every stage. Returns the metrics on rank 0, and `{}` on the other ranks."""
    with _joined_ranks(job) as process_group:
        if metrics := ranks.run_on_rank_zero(lambda: finished_metrics(job)):
            return metrics if ranks.rank() == 0 else {}
        job.data.setup()
        embed = results.word_embeddings(job)  # Early, since loading them can fail.
        fitted = _search_and_train(job)
        process_group.close()
        if not fitted.module.trainer.is_global_zero:
            return {}
        model = training.finish(fitted, job.path)
        scores = training.test(job, fitted, model)
        if job.folder:
            job.folder.make_room_for_results()
        if fitted.structure and not _needs_structure(job):  # Pruning has produced a structure.
            searching.save(job, fitted.structure)
        return results.report_training(job, fitted, model, scores, embed)


def finished_metrics(job: Job) -> Metrics | None:
    """Return the metrics of the run that the job resumes, if that run has already finished.

    Raises:
        InputError: If the job's settings or data differ from that run's.
    """
    if not (job.earlier and job.folder):
        return None
    _read_data(job)
    if not job.earlier.settings:  # Release 0.1 did not record whether a `Run` searched or trained.
        return None
    metrics = None
    if job.earlier.command == job.spec.command:
        metrics = job.folder.metrics()
    elif job.spec.command == "search" and (saved := job.folder.existing(STRUCTURE)):
        # The stored training has finished its search. Its files stay as they are.
        metrics = results.search_metrics(Structure.load(saved))
    if metrics:
        log.info("This run had already finished.")
    return metrics


@contextmanager
def _joined_ranks(job: Job) -> Iterator[ExitStack]:
    """Join the process group, and lock the folder on rank 0. Close the stack to leave the group."""
    searching.check_network_and_search(job)
    trainers = Trainers(job.settings["trainer"])
    with quiet_lightning(), ExitStack() as lock, ExitStack() as process_group:
        if trainers.distributed:
            process_group.enter_context(ranks.process_group(trainers.gpu))
        job.data.follow_rules(ranks.run_on_rank_zero(lambda: _claim_folder(job, lock)))
        yield process_group


def _claim_folder(job: Job, lock: ExitStack) -> Rules:
    """Lock the folder until `lock` closes. Returns the rules by which the data must be read."""
    if job.folder:
        lock.enter_context(job.folder.claimed(job.spec, job.settings["resume"]))
    job.data.follow_rules(job.spec.rules, job.earlier.rows if job.earlier else None)
    return job.spec.rules


def _read_data(job: Job) -> None:
    """Set up the data, and refuse to resume a run that has other data or other settings."""
    data = job.data
    if job.spec.rows is None:
        data.follow_rules(job.spec.rules, job.earlier.rows if job.earlier else None)
        data.setup()
        searching.follow_rules_of_given_structure(job)
        job.spec = replace(job.spec, rows=data.fingerprint(), revision=data.rules.revision)
    if not (job.earlier and job.folder):
        return
    owner = f"The run in {job.path}"
    remedy = "To resume it, restore the original. To start another run, leave out resume."
    job.spec.require_same(job.earlier, owner, remedy)
    saved, seed = job.folder.existing(STRUCTURE), job.settings["seed"]
    # Release 0.1 recorded no settings for a `Run`, but the structure that it found has the seed.
    if saved and not job.earlier.settings and job.settings["structure"] is None:
        stored = Structure.load(saved).settings.get("seed", seed)
        if stored != seed:
            raise InputError(f"{owner} has seed={stored}, not {seed}. {remedy}")


def _search_and_train(job: Job) -> training.Fitted:
    _read_data(job)
    searching.require_targets(job.data)
    training.check(job)
    if Trainers(job.settings["trainer"]).distributed:
        for rank, spec in enumerate(ranks.all_gather(job.spec)):
            job.spec.require_same(
                spec, f"Rank {rank}", "Give all ranks the same settings and data."
            )
    structure, path = ranks.run_on_rank_zero(lambda: (_start(job), job.path))
    return training.fit(job, searching.data_for(job.data, structure), structure, path)


def _start(job: Job) -> Structure | None:
    """Record the run in its folder, and get the structure if the job needs one."""
    _read_data(job)
    # This comes first: if the structure is refused, an earlier run must stay in place.
    structure = searching.known_structure(job) if _needs_structure(job) else None
    if job.folder:
        job.folder.start(job.spec, job.earlier)
    if job.logs_settings and job.logger:
        job.logger.log_hyperparams(job.spec.settings | {"choices": job.spec.choices})
    if _needs_structure(job):
        searching.save(job, structure := structure or searching.find(job))
    return structure


def _needs_structure(job: Job) -> bool:
    return job.network is None or needs_structure(job.network)
