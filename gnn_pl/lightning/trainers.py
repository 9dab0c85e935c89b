"""The Trainers of a run: one that fits, on any number of processes, and one that scores."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError, require, require_count
from gnn_pl.lightning.epochs import Epochs, WholeCheckpoints


@dataclass
class Trainers:
    """Builds Trainers from `settings`, which are any of Lightning's arguments."""

    settings: dict[str, Any]

    def __post_init__(self) -> None:
        self.settings = {"accelerator": "cpu", "devices": 1, "strategy": "auto"} | self.settings
        strategy = self.settings["strategy"]
        devices: Any = self.settings["devices"]
        rule = "auto or ddp, which starts its own processes"
        require(strategy in ("auto", "ddp"), "trainer.strategy", strategy, rule)
        if not isinstance(devices, list):
            require_count("trainer.devices", devices)
        self.gpu = self.settings["accelerator"] in ("gpu", "cuda")
        self.processes: int = len(devices) if isinstance(devices, list) else devices
        self.distributed = self.processes > 1 or (strategy == "ddp" and "RANK" in os.environ)
        if self.gpu and not torch.cuda.is_available():
            cause = "sees none" if torch.version.cuda else "was built without CUDA"
            raise InputError(
                f"The trainer needs a GPU, and torch {torch.__version__} {cause}. Use trainer=cpu, "
                "or check the driver and torch's build."
            )

    def fitting(
        self, logger: Logger | None, epochs: Epochs, callbacks: Sequence[Callback]
    ) -> Trainer:
        require_count("trainer.max_epochs", self.settings["max_epochs"])
        spread: dict[str, Any] = {"strategy": "auto"}
        if ranks.count() > 1:
            here = int(os.environ["LOCAL_WORLD_SIZE"])
            devices = self.settings["devices"] if self.processes == here else here
            spread = {"strategy": "ddp", "devices": devices, "num_nodes": ranks.count() // here}
        # Named, or Lightning would take the tasks of a Slurm job for ranks, and requeue it itself.
        cluster = TorchElasticEnvironment() if ranks.count() > 1 else LightningEnvironment()
        return self._build(
            spread,
            logger=logger or False,
            callbacks=[*callbacks, epochs],
            plugins=[WholeCheckpoints(), cluster],
        )

    def scoring(self, logger: Logger | None, callbacks: Sequence[Callback]) -> Trainer:
        """One process in full precision, as `load_model` predicts. Each row then counts once."""
        devices = self.settings["devices"]
        alone = {"strategy": "auto", "num_nodes": 1, "enable_checkpointing": False}
        alone["devices"] = devices[:1] if isinstance(devices, list) else 1
        if str(self.settings.get("precision")).endswith("mixed"):
            alone["precision"] = "32-true"
        return self._build(
            alone, logger=logger or False, callbacks=[*callbacks], plugins=[LightningEnvironment()]
        )

    def _build(self, fixed: dict[str, Any], **parts: Any) -> Trainer:
        quiet: dict[str, Any] = {
            "num_sanity_val_steps": 0,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
        try:
            return Trainer(**quiet | self.settings | fixed, **parts)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"Lightning refuses the trainer's settings: {error}") from error
