"""Fitting a network's weights, from the start or from a run's last checkpoint."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, seed_everything
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from gnn_pl.core.errors import InputError, require_choice
from gnn_pl.core.structure import Structure
from gnn_pl.data.module import DataModule
from gnn_pl.inference.checkpoint import DAMAGE, description, read_checkpoint, stored_structure
from gnn_pl.inference.model import TrainedModel
from gnn_pl.lightning.epochs import BEST, Epochs
from gnn_pl.lightning.trainers import Trainers
from gnn_pl.lightning.training_module import TrainingModule, check_optimizer, usual_optimizer
from gnn_pl.nn.catalog import NetworkFactory, build_network
from gnn_pl.nn.pruned import PrunableMLP, SparseMLP
from gnn_pl.nn.rules import Rule
from gnn_pl.runs.calibration import calibrated_model
from gnn_pl.runs.suited import suited

log = logging.getLogger(__name__)


@dataclass
class Fitted:
    """The module with the best epoch's weights, and the data with just the inputs that it reads."""

    module: TrainingModule
    epochs: Epochs
    data: DataModule
    structure: Structure | None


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

    def check(self, data: DataModule) -> None:
        """Refuse what can be refused before a search takes its time."""
        check_optimizer(1 if self.lr is None else self.lr, self.weight_decay or 0, self.optimizer)
        score = data.train.task.score_name
        require_choice("monitor", self.monitor, ("val/loss", "val/score", f"val/{score}"))
        self._trainers(1).fitting(None, self._epochs(data, None), self.callbacks)

    def fit(
        self, data: DataModule, structure: Structure | None, folder: Path | None, last: Path | None
    ) -> Fitted:
        """A prunable network is fitted twice.

        Args:
            folder: Receives the checkpoints.
            last: A checkpoint to carry on from.
        """
        seed_everything(self.seed, verbose=False)
        data = data.seeded(self.seed)
        vars(data).update(self.batching)
        network = build_network(self.network, data.train.inputs, data.train.task, structure)
        if last:
            network = _as_saved(network, last)
        module, epochs = self._fit(network, data, structure, self._epochs(data, folder), last)
        if isinstance(network, PrunableMLP):
            again = self._epochs(data, folder, epochs.seconds)
            module, epochs = self._fit(network.pruned(), data, structure, again, None)
        return Fitted(module, epochs, data, getattr(module.network, "structure", structure))

    def finish(self, fitted: Fitted, folder: Path | None) -> TrainedModel:
        """Calibrate. Of several processes, only the first has a `folder`."""
        model = calibrated_model(fitted.module.network, fitted.data, folder and folder / BEST)
        fitted.module.task = model.task
        return model

    def test(self, fitted: Fitted) -> dict[str, float]:
        """The scores on validation and test rows, and on their variants."""
        trainer = self.trainers.scoring(self.logger, self.callbacks)
        results = trainer.validate(fitted.module, fitted.data.evaluation("val"), verbose=False)
        results += trainer.test(fitted.module, fitted.data.evaluation("test"), verbose=False)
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


def _as_saved(network: nn.Module, last: Path) -> nn.Module:
    """The network that the checkpoint is of, which may have been pruned."""
    try:
        checkpoint = read_checkpoint(last)
        log.info("Carrying on with training after epoch %d.", checkpoint["epoch"] + 1)
        structure = stored_structure(description(checkpoint))
    except InputError as error:
        raise InputError(f"{last} cannot be used. {error}") from error
    except DAMAGE as error:
        raise InputError(
            f"{last} is damaged. Copy model.ckpt over it to resume from the best epoch, or delete "
            "it to train from the start."
        ) from error
    if isinstance(network, PrunableMLP) and structure:
        return SparseMLP(structure, network.dropout)
    return network
