"""The Trainers of a run: one that fits, on any number of processes, and one that scores."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError, require, require_count
from gnn_pl.kernels.simd import HAS_BFLOAT16
from gnn_pl.lightning.epochs import AtomicCheckpointIO, Epochs
from gnn_pl.lightning.local_strategy import LocalStrategy

# Settings that would leave a run without its model or its scores, and what to do instead.
_REFUSED = {
    "logger": "Use the run's own logger setting.",
    "callbacks": "Use the run's own callbacks setting.",
    "plugins": "A run sets its own plugins.",
    "barebones": "A run needs its checkpoints and its log.",
}
# Scoring ignores all other settings. limit_val_batches, for example, would leave out rows.
_FOR_SCORING = ("accelerator", "deterministic", "benchmark", "inference_mode", "default_root_dir")


@dataclass
class Trainers:
    """Builds Trainers from `settings`, which are any of Lightning's arguments."""

    settings: dict[str, Any]

    def __post_init__(self) -> None:
        self.settings = {"accelerator": "cpu", "devices": 1, "strategy": "auto"} | self.settings
        for name, advice in _REFUSED.items():
            if self.settings.pop(name, None):
                raise InputError(f"trainer.{name} cannot be set. {advice}")
        strategy, precision = self.settings["strategy"], self.settings.get("precision")
        rule = "auto or ddp, which starts its own processes"
        require(strategy in ("auto", "ddp"), "trainer.strategy", strategy, rule)
        rule = "another, such as 16-mixed, since AdamW divides by zero in float16"
        require(precision != "16-true", "trainer.precision", precision, rule)
        accelerator = self.settings["accelerator"]
        self.gpu = accelerator in ("gpu", "cuda", "auto") and torch.cuda.is_available()
        apple = accelerator == "gpu" and torch.backends.mps.is_available()
        if accelerator in ("gpu", "cuda") and not (self.gpu or apple):
            cause = "sees none" if torch.version.cuda else "was built without CUDA"
            raise InputError(
                f"The trainer needs a GPU, and torch {torch.__version__} {cause}. Use trainer=cpu, "
                "or check the driver and torch's build."
            )
        if precision == "auto":
            is_quicker = HAS_BFLOAT16 and not (self.gpu or apple)
            self.settings["precision"] = "bf16-mixed" if is_quicker else "32-true"
        devices = self.settings["devices"] = self._devices(self.settings["devices"])
        self.processes: int = len(devices) if isinstance(devices, list) else devices
        self.distributed = self.processes > 1 or (strategy == "ddp" and "RANK" in os.environ)
        if not self.distributed:
            act_as_rank_zero()

    def _devices(self, devices: Any) -> Any:
        """Convert any form of `devices` that Lightning accepts to a count or a list of indices."""
        if devices in ("auto", -1, "-1"):
            return torch.cuda.device_count() if self.gpu else 1
        if isinstance(devices, str) and devices.replace(",", "").isdecimal():
            return [int(n) for n in devices.split(",") if n] if "," in devices else int(devices)
        if not isinstance(devices, list):
            require_count("trainer.devices", devices)
        return devices

    def fitting(
        self, logger: Logger | None, epochs: Epochs, callbacks: Sequence[Callback]
    ) -> Trainer:
        """Build the Trainer that fits, on all the ranks of the process group if there is one."""
        require_count("trainer.max_epochs", self.settings["max_epochs"])
        parallel: dict[str, Any] = {"strategy": "auto"}
        if ranks.world_size() > 1:
            per_node = int(os.environ["LOCAL_WORLD_SIZE"])
            devices = self.settings["devices"] if self.processes == per_node else per_node
            is_local = ranks.world_size() == per_node and not self.gpu and os.name == "posix"
            strategy = LocalStrategy if is_local else DDPStrategy
            parallel = {
                "strategy": strategy(gradient_as_bucket_view=True),  # Saves a copy in each step.
                "devices": devices,
                "num_nodes": ranks.world_size() // per_node,
            }
        # Left to itself, Lightning would treat a Slurm job's tasks as ranks, and requeue the job.
        cluster = TorchElasticEnvironment() if ranks.world_size() > 1 else LightningEnvironment()
        # `epochs` is a checkpoint callback, so checkpointing must stay on.
        return _trainer(
            self.settings | parallel | {"enable_checkpointing": True},
            logger=logger or False,
            callbacks=[*callbacks, epochs],
            plugins=[AtomicCheckpointIO(), cluster],
        )

    def scoring(self, logger: Logger | None, callbacks: Sequence[Callback]) -> Trainer:
        """Build the Trainer that scores. Like `load_model`, it uses one process and float32."""
        devices = self.settings["devices"]
        settings = {name: self.settings[name] for name in _FOR_SCORING if name in self.settings}
        settings["devices"] = devices[:1] if isinstance(devices, list) else 1
        return _trainer(
            settings | {"enable_checkpointing": False},
            logger=logger or False,
            callbacks=[callback for callback in callbacks if not isinstance(callback, Checkpoint)],
            plugins=[LightningEnvironment()],
        )


def act_as_rank_zero() -> None:
    """Let this process log. Lightning would take a Slurm task's number for its rank."""
    rank_zero_only.rank = 0  # type: ignore[attr-defined]


def _trainer(settings: dict[str, Any], **parts: Any) -> Trainer:
    quiet: dict[str, Any] = {
        "num_sanity_val_steps": 0,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    try:
        return Trainer(**quiet | settings, **parts)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer's settings: {error}") from error
