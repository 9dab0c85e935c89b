"""Fitting a network's weights, from the start or from a run's last checkpoint."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytorch_lightning import Callback, seed_everything
from pytorch_lightning.loggers import Logger
from torch import nn

from gnn_pl.checkpoint import DAMAGE, KEY, read_checkpoint, stored_structure
from gnn_pl.data.module import DataModule
from gnn_pl.errors import InputError, require_choice
from gnn_pl.networks.pruned import PrunableMLP, SparseMLP
from gnn_pl.tasks import SCORE_NAMES
from gnn_pl.training.epochs import Epochs
from gnn_pl.training.module import TrainingModule, check_optimizer
from gnn_pl.training.rules import Rule
from gnn_pl.training.trainer import Trainers

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Training:
    """How to fit. `lr` and `weight_decay` follow from the data if they are `None`."""

    rule: Rule
    trainers: Trainers
    lr: float | None
    weight_decay: float | None
    monitor: str
    callbacks: Sequence[Callback]
    seed: int
    logger: Logger | None

    def check(self, data: DataModule) -> None:
        """Refuse what can be refused before a search takes its time."""
        check_optimizer(1 if self.lr is None else self.lr, self.weight_decay or 0)
        score = SCORE_NAMES[data.train.task.kind]
        require_choice("monitor", self.monitor, ("val/loss", f"val/{score}"))
        if self.trainers.settings.get("max_epochs") is None:
            self.trainers.settings["max_epochs"] = data.suited_epochs()
        self.trainers.fitting(None, Epochs(self.monitor, self.seed, None), self.callbacks)

    def fit(
        self,
        build: Callable[[], nn.Module],
        data: DataModule,
        folder: Path | None,
        last: Path | None,
    ) -> tuple[TrainingModule, Epochs]:
        """Returns the module with the best epoch's weights. A prunable network is fitted twice.

        Args:
            folder: Receives the checkpoints.
            last: A checkpoint to carry on from.
        """
        seed_everything(self.seed, verbose=False)
        network = build()
        if last:
            network = _as_saved(network, last)
        module, epochs = self._fit(network, data, Epochs(self.monitor, self.seed, folder), last)
        if isinstance(network, PrunableMLP):
            again = Epochs(self.monitor, self.seed, folder, epochs.seconds)
            return self._fit(network.pruned(), data, again, None)
        return module, epochs

    def _fit(
        self, network: nn.Module, data: DataModule, epochs: Epochs, last: Path | None
    ) -> tuple[TrainingModule, Epochs]:
        lr = data.suited_lr() if self.lr is None else self.lr
        decay = data.suited_weight_decay() if self.weight_decay is None else self.weight_decay
        module = TrainingModule(network, copy.deepcopy(self.rule), data.train.task, lr, decay)
        seed_everything(self.seed, verbose=False)  # The order of the batches follows from it.
        self.trainers.fitting(self.logger, epochs, self.callbacks).fit(module, data, ckpt_path=last)
        epochs.restore_best(module)
        return module, epochs


def _as_saved(network: nn.Module, last: Path) -> nn.Module:
    """The network that the checkpoint is of, which may have been pruned."""
    try:
        checkpoint = read_checkpoint(last)
        log.info("Carrying on with training after epoch %d.", checkpoint["epoch"] + 1)
        structure = stored_structure(checkpoint[KEY])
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
