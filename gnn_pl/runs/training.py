"""A run's second stage: training the network, from the start or from its last checkpoint."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, StochasticWeightAveraging, WeightAveraging
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError, require_choice, require_count
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.data.module import DataModule
from gnn_pl.inference.checkpoint import (
    CORRUPTION_ERRORS,
    model_description,
    write_finished,
)
from gnn_pl.inference.held_out_summary import PredictedRows
from gnn_pl.inference.model import TrainedModel, build_untrained_model
from gnn_pl.inference.run_folder import save_molecules
from gnn_pl.lightning.epochs import BEST, LAST, Epochs, FixedWeights, read_shared_checkpoint
from gnn_pl.lightning.trainers import Trainers
from gnn_pl.lightning.training_module import TrainingModule, check_optimizer
from gnn_pl.methods.base import method_of
from gnn_pl.methods.catalog import build_network, describe_network, split_factory
from gnn_pl.nn.ensemble import Ensemble
from gnn_pl.runs.calibration import calibrated_model
from gnn_pl.runs.folder import MEMBERS
from gnn_pl.runs.job import Job
from gnn_pl.runs.mending import fit_mender, require_mendable
from gnn_pl.runs.resolve import fill_nulls

# In the order of TrainingModule's arguments.
_OPTIMIZER_KEYS = "lr", "weight_decay", "name", "schedule", "label_smoothing"
log = logging.getLogger(__name__)


@dataclass
class Fitted:
    """The outcome of a training.

    Args:
        module: It holds the weights of the best epoch.
        data: The data set, with only the inputs that the network reads.
        members: For an ensemble, the outcome of each member's training.
        val: The validation rows with their predictions, once `finish` has run.
    """

    module: TrainingModule
    epochs: Epochs
    data: DataModule
    structure: Structure | None
    members: Sequence["Fitted"] = ()
    val: PredictedRows | None = None
    mender_seconds: float = 0


def check(job: Job) -> None:
    """Raise for any training setting that can be refused before the search takes its time."""
    settings, score = job.settings, job.data.train.task.score_name
    lr, decay, *others = (settings["optimizer"][key] for key in _OPTIMIZER_KEYS)
    check_optimizer(job.data.train.task, 1 if lr is None else lr, decay or 0, *others)
    _resolve_network_arguments(job, job.data)
    if settings["mend"]:
        require_mendable(job.data)
    require_choice("monitor", settings["monitor"], ("val/loss", "val/score", f"val/{score}"))
    if settings["patience"] is not None:
        require_count("patience", settings["patience"])
    epochs = settings["trainer"].get("max_epochs")
    trainers = Trainers(settings["trainer"] | {"max_epochs": 1 if epochs is None else epochs})
    trainers.fitting(None, _new_epochs(job, None), job.callbacks)


def fit(job: Job, data: DataModule, structure: Structure | None, folder: Path | None) -> Fitted:
    """Train the network or the ensemble, and fit any mender. Training rows are never mended.

    Args:
        data: The job's data, with only the inputs that the structure was found on.
        folder: Rank 0's folder, which receives the checkpoints.
    """
    if data.kept is not None:
        _resolve_network_arguments(job, data)
    data, asked_to_mend = copy.copy(data), job.settings["mend"]
    vars(data).update(job.data_recipe)
    job = copy.copy(job)
    job.data, network = data, _build(job, data, structure)
    job.settings = fill_nulls(job.settings, method_of(network), network, data)
    data.batch_size = job.settings["data"]["batch_size"]
    mender, seconds = fit_mender(data, bool(asked_to_mend)) if job.settings["mend"] else (None, 0)
    # A run that began as a single network goes on as one, even if the default has changed.
    began_alone = ranks.run_on_rank_zero(lambda: _existing(folder and folder / LAST))
    if job.settings["ensemble"] > 1 and not began_alone:
        fitted = _fit_ensemble(job, structure, folder)
    else:
        fitted = _fit_network(job, network, structure, folder)
    for part in (fitted, *fitted.members) if mender else ():
        part.data, part.mender_seconds = part.data.with_mender(mender), seconds
    return fitted


def finish(fitted: Fitted, folder: Path | None) -> TrainedModel:
    """Calibrate the trained network, and save the finished model if there is a `folder`."""
    members = [(member.module.network, member.data) for member in fitted.members]
    model, fitted.val = calibrated_model(fitted.module.network, fitted.data, members)
    fitted.module.task = model.task
    source = folder / MEMBERS / "0" if folder and members else folder
    if folder and source and (base := _existing(source / BEST) or _existing(source / LAST)):
        assert model.held_out
        save_molecules(folder, model.preprocessor)
        parts = fitted.module.state_dict(), model.task, model.preprocessor, model.held_out
        write_finished(folder / BEST, base, *parts, len(members))
    return model


def test(job: Job, fitted: Fitted, model: TrainedModel) -> dict[str, float]:
    """Score the saved model on the validation and test rows, clean and under each noise."""
    fixed, trainers = FixedWeights(fitted.module), Trainers(job.settings["trainer"])
    trainer = trainers.scoring(job.logger, [*job.callbacks, fixed])
    if fitted.members and (val := fitted.val):  # Each member has trained on the others' rows.
        scores = weighted_scores(model.task, val.outputs, val.y, val.weights)
        results: list[Any] = [{f"val/{name}": value for name, value in scores.items()}]
        for logger in trainer.loggers:
            logger.log_metrics(results[0])
    else:
        results = trainer.validate(fitted.module, fitted.data.evaluation("val"), verbose=False)
    results += trainer.test(fitted.module, fitted.data.evaluation("test"), verbose=False)
    if fitted.data.preprocessor.mender:
        unmended = fitted.data.with_mender(None).evaluation("test")
        for result in trainers.scoring(None, [fixed]).test(fitted.module, unmended, verbose=False):
            results.append({f"unmended/{name}": value for name, value in result.items()})
    fixed.restore(fitted.module)
    return {name: value for result in results for name, value in result.items()}


def _resolve_network_arguments(job: Job, data: DataModule) -> None:
    assert job.network
    kind, arguments = split_factory(job.network)
    resolved = method_of(kind).network_arguments(arguments, job.settings, data)
    job.network = partial(job.network, **resolved)


def _build(job: Job, data: DataModule, structure: Structure | None) -> nn.Module:
    assert job.network
    seed_everything(job.settings["seed"], verbose=False)
    return build_network(job.network, data.train.inputs, data.train.task, structure)


def _fit_ensemble(job: Job, structure: Structure | None, folder: Path | None) -> Fitted:
    """Train the members in turn, each with other validation rows. Only the first is logged."""
    members, unused_callbacks = [], _fresh_copies(job.callbacks)
    for number in range(job.settings["ensemble"]):
        member = copy.copy(job)
        member.settings = job.settings | {"seed": (job.settings["seed"] + 7919 * number) % 2**32}
        member.data = job.data.for_member(number)
        if number:
            member.logger, member.callbacks = None, _fresh_copies(unused_callbacks)
        network, own = _build(member, member.data, structure), folder and folder / MEMBERS
        members.append(_fit_network(member, network, structure, own and own / str(number)))
    first = members[0].module
    module = TrainingModule(Ensemble([m.module.network for m in members]), first.rule, first.task)
    module.trainer, whole = first.trainer, replace(members[0], module=module, members=members)
    whole.epochs.seconds = sum(member.epochs.seconds for member in members)
    return whole


def _fit_network(
    job: Job, network: nn.Module, structure: Structure | None, folder: Path | None
) -> Fitted:
    """Train one network, and then its second stage if its method has one."""
    data, later_callbacks = job.data.with_seed(job.settings["seed"]), _fresh_copies(job.callbacks)
    method_of(network).prepare(network, data)
    if last := ranks.run_on_rank_zero(lambda: _existing(folder and folder / LAST)):
        network = _network_of_checkpoint(network, last)
    epochs = _new_epochs(job, folder)
    module = _run_trainer(job, network, data, structure, epochs, job.callbacks, last)
    if (second := method_of(network).second_stage(network)) is not None:
        epochs = _new_epochs(job, folder, epochs.seconds)
        module = _run_trainer(job, second, data, structure, epochs, later_callbacks)
    return Fitted(module, epochs, data, getattr(module.network, "structure", structure))


def _run_trainer(
    job: Job,
    network: nn.Module,
    data: DataModule,
    structure: Structure | None,
    epochs: Epochs,
    callbacks: Sequence[Callback],
    last: Path | None = None,
) -> TrainingModule:
    assert job.network
    optimizer = (job.settings["optimizer"][key] for key in _OPTIMIZER_KEYS)
    module = TrainingModule(network, copy.deepcopy(job.rule), data.train.task, *optimizer)
    module.built_from = structure, split_factory(job.network)[1]
    try:
        trainer = Trainers(job.settings["trainer"]).fitting(job.logger, epochs, callbacks)
        trainer.fit(module, data, ckpt_path=last)
    except MisconfigurationException as error:
        raise InputError(f"Lightning refuses the trainer's settings: {error}") from error
    epochs.restore_best(module)
    return module.float()  # Whatever precision it trained in, it is scored as it will be loaded.


def _new_epochs(job: Job, folder: Path | None, seconds: float = 0) -> Epochs:
    monitor = job.settings["monitor"].replace("score", job.data.train.task.score_name)
    return Epochs(monitor, job.settings["seed"], folder, seconds, job.settings["patience"])


def _fresh_copies(callbacks: Sequence[Callback]) -> list[Callback]:
    """Copy the callbacks that must not carry their state into another fit."""
    stateful = (WeightAveraging, StochasticWeightAveraging, EarlyStopping)
    return [copy.deepcopy(each) if isinstance(each, stateful) else each for each in callbacks]


def _existing(path: Path | None) -> Path | None:
    return path if path and path.exists() else None


def _network_of_checkpoint(network: nn.Module, last: Path) -> nn.Module:
    """Give `network`, or the second stage's network if the checkpoint is from that stage."""
    try:
        checkpoint = read_shared_checkpoint(last)
        log.info("Carrying on with training after epoch %d.", checkpoint["epoch"] + 1)
        about = model_description(checkpoint)
        if about["network"]["name"] in (None, describe_network(network, {})["name"]):
            return network
        return build_untrained_model(about, None).network
    except InputError as error:
        raise InputError(f"{last} cannot be used. {error}") from error
    except CORRUPTION_ERRORS as error:
        raise InputError(
            f"{last} is damaged. Copy model.ckpt over it to resume from the best epoch, or delete "
            "it to train from the start."
        ) from error
