"""Fitting a network's weights, from the start or from a run's last checkpoint."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, StochasticWeightAveraging, WeightAveraging
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError, require_choice
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.data.module import DataModule
from gnn_pl.inference.checkpoint import (
    CORRUPTION_ERRORS,
    model_description,
    read_checkpoint,
    stored_structure,
    write_finished,
)
from gnn_pl.inference.held_out_summary import PredictedRows
from gnn_pl.inference.model import TrainedModel
from gnn_pl.inference.run_folder import save_molecules
from gnn_pl.lightning.epochs import BEST, LAST, Epochs, FixedWeights
from gnn_pl.lightning.trainers import Trainers
from gnn_pl.lightning.training_module import TrainingModule, check_optimizer, usual_optimizer
from gnn_pl.methods.additive.constraints import (
    require_constraints_can_hold,
    with_constraints_settled,
)
from gnn_pl.methods.baselines.pruned import PrunableMLP, SparseMLP
from gnn_pl.methods.catalog import NetworkFactory, build_network, class_attribute
from gnn_pl.nn.ensemble import Ensemble
from gnn_pl.nn.rules import Rule
from gnn_pl.runs.calibration import calibrated_model
from gnn_pl.runs.folder import MEMBERS
from gnn_pl.runs.mending import fit_mender, require_mendable
from gnn_pl.runs.suited import prepare, suited, suited_ensemble

log = logging.getLogger(__name__)


@dataclass
class Fitted:
    """The module with the best epoch's weights, and the data with just the inputs that it reads."""

    module: TrainingModule
    epochs: Epochs
    data: DataModule
    structure: Structure | None
    members: Sequence["Fitted"] = ()  # Of an ensemble.
    val: PredictedRows | None = (
        None  # Once it is finished. The model keeps only a summary of these.
    )
    mender_seconds: float = 0


@dataclass(kw_only=True)
class Training:
    """A run's second stage. Settings left at `None` follow from the data and the structure.

    Args:
        batching: Settings of the data that apply to this training's copy of it.
    """

    network: NetworkFactory
    rule: Rule
    trainers: Trainers
    optimizer: str | None = None
    lr: float | None = None
    weight_decay: float | None = None
    batching: dict[str, Any] = field(default_factory=dict)
    monitor: str
    callbacks: Sequence[Callback]
    seed: int
    logger: Logger | None
    ensemble: int | None = None
    mend: bool | None = None

    def check(self, data: DataModule) -> None:
        """Refuse what can be refused before a search takes its time."""
        check_optimizer(1 if self.lr is None else self.lr, self.weight_decay or 0, self.optimizer)
        if (self.ensemble or 1) > 1 and class_attribute(self.network, "pruned"):
            raise InputError("An ensemble shares one structure, so it cannot be of pruned MLPs.")
        self.network = with_constraints_settled(self.network, data)
        if self.mend:
            require_mendable(data)
        score = data.train.task.score_name
        require_choice("monitor", self.monitor, ("val/loss", "val/score", f"val/{score}"))
        self._trainers(1).fitting(None, self._epochs(data, None), self.callbacks)

    def fit(
        self, data: DataModule, structure: Structure | None, folder: Path | None, last: Path | None
    ) -> Fitted:
        """Fit the network, and any mender. The network trains on rows that are not mended.

        Args:
            folder: Receives the checkpoints.
            last: A checkpoint to carry on from.
        """
        require_constraints_can_hold(self.network, data, bool(self.mend))
        mender, seconds = fit_mender(data, structure, self.mend)
        fitted = self._fit_network(data, structure, folder, last)
        for part in (fitted, *fitted.members) if mender else ():
            part.data, part.mender_seconds = part.data.with_mender(mender), seconds
        return fitted

    def _fit_network(
        self, data: DataModule, structure: Structure | None, folder: Path | None, last: Path | None
    ) -> Fitted:
        """A prunable network is fitted twice."""
        if (count := self.ensemble or suited_ensemble(self.network, data)) > 1:
            return self._fit_members(count, data, structure, folder)
        seed_everything(self.seed, verbose=False)
        data = data.with_seed(self.seed)
        vars(data).update(self.batching)
        network = build_network(self.network, data.train.inputs, data.train.task, structure)
        prepare(network, data)
        if last:
            network = _as_saved(network, last)
        second = replace(self, callbacks=_afresh(self.callbacks))
        module, epochs = self._fit(network, data, structure, self._epochs(data, folder), last)
        if isinstance(network, PrunableMLP):
            again = self._epochs(data, folder, epochs.seconds)
            module, epochs = second._fit(network.pruned(), data, structure, again, None)
        return Fitted(module, epochs, data, getattr(module.network, "structure", structure))

    def _fit_members(
        self, count: int, data: DataModule, structure: Structure | None, folder: Path | None
    ) -> Fitted:
        """One after another, each with other validation rows. The first one's epochs are logged."""
        members, unused = [], _afresh(self.callbacks)
        for number in range(count):
            own = folder and folder / MEMBERS / str(number)
            last = ranks.run_on_rank_zero(partial(_existing, own and own / LAST))
            seed, logger = (self.seed + 7919 * number) % 2**32, None if number else self.logger
            single = replace(self, ensemble=1, seed=seed, logger=logger)
            single.callbacks = _afresh(unused) if number else self.callbacks
            members.append(single._fit_network(data.for_member(number), structure, own, last))
        first, network = members[0].module, Ensemble([m.module.network for m in members])
        module = TrainingModule(network, first.rule, first.task)
        module.trainer, whole = first.trainer, replace(members[0], module=module, members=members)
        whole.epochs.seconds = sum(member.epochs.seconds for member in members)
        return whole

    def finish(self, fitted: Fitted, folder: Path | None) -> TrainedModel:
        """Calibrate, and save the model. Of several processes, only the first has a `folder`."""
        parts = [(member.module.network, member.data) for member in fitted.members]
        model, fitted.val = calibrated_model(fitted.module.network, fitted.data, parts)
        fitted.module.task = model.task
        own = folder / MEMBERS / "0" if folder and parts else folder
        if folder and own and (base := _existing(own / BEST) or _existing(own / LAST)):
            assert model.held_out
            save_molecules(folder, model.preprocessor)
            described = model.task, model.preprocessor, model.held_out
            write_finished(folder / BEST, base, fitted.module.state_dict(), *described, len(parts))
        return model

    def test(self, fitted: Fitted, model: TrainedModel) -> dict[str, float]:
        """The saved model's scores on validation and test rows, and on their variants."""
        fixed = FixedWeights(fitted.module)
        trainer = self.trainers.scoring(self.logger, [*self.callbacks, fixed])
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
            silent = self.trainers.scoring(None, [fixed])
            for result in silent.test(fitted.module, unmended, verbose=False):
                results.append({f"unmended/{name}": value for name, value in result.items()})
        fixed.restore(fitted.module)
        return {name: value for result in results for name, value in result.items()}

    def _epochs(self, data: DataModule, folder: Path | None, seconds: float = 0) -> Epochs:
        monitor = self.monitor.replace("score", data.train.task.score_name)
        return Epochs(monitor, self.seed, folder, seconds)

    def _trainers(self, usual_epochs: int) -> Trainers:
        trainers = copy.copy(self.trainers)
        if trainers.settings.get("max_epochs") is None:
            trainers.settings = trainers.settings | {"max_epochs": usual_epochs}
        return trainers

    def _fit(
        self,
        network: nn.Module,
        data: DataModule,
        structure: Structure | None,
        epochs: Epochs,
        last: Path | None,
    ) -> tuple[TrainingModule, Epochs]:
        optimizer = self.optimizer or usual_optimizer(network)
        usual = suited(data, network, optimizer)
        lr = usual.lr if self.lr is None else self.lr
        decay = usual.weight_decay if self.weight_decay is None else self.weight_decay
        rule = copy.deepcopy(self.rule)
        module = TrainingModule(network, rule, data.train.task, lr, decay, optimizer)
        module.built_from = structure, getattr(self.network, "keywords", {})
        try:
            self._trainers(usual.epochs).fitting(self.logger, epochs, self.callbacks).fit(
                module, data, ckpt_path=last
            )
        except MisconfigurationException as error:
            raise InputError(f"Lightning refuses the trainer's settings: {error}") from error
        epochs.restore_best(module)
        module.float()  # Whatever it was trained in, it is scored as it will be loaded.
        return module, epochs


def _afresh(callbacks: Sequence[Callback]) -> list[Callback]:
    """For another fit. A running average or an early stop must not carry its state into that."""
    stateful = (WeightAveraging, StochasticWeightAveraging, EarlyStopping)
    return [copy.deepcopy(each) if isinstance(each, stateful) else each for each in callbacks]


def _existing(path: Path | None) -> Path | None:
    return path if path and path.exists() else None


def _as_saved(network: nn.Module, last: Path) -> nn.Module:
    """The network that the checkpoint is of, which may have been pruned."""
    try:
        checkpoint = read_checkpoint(last)
        log.info("Carrying on with training after epoch %d.", checkpoint["epoch"] + 1)
        structure = stored_structure(model_description(checkpoint))
    except InputError as error:
        raise InputError(f"{last} cannot be used. {error}") from error
    except CORRUPTION_ERRORS as error:
        raise InputError(
            f"{last} is damaged. Copy model.ckpt over it to resume from the best epoch, or delete "
            "it to train from the start."
        ) from error
    if isinstance(network, PrunableMLP) and structure:
        pruned = SparseMLP(structure, network.dropout)
        pruned.curves, pruned.link = network.curves, network.link
        return pruned
    return network
