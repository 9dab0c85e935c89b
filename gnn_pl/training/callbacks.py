"""What happens around training: progress, the best epoch, and checkpoints."""

import copy
import math
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from gnn_pl.files import write_whole
from gnn_pl.progress import progress_bar


class TrainingProgress(Callback):
    """One bar for the whole fit. Lightning's own costs a tenth of a small step."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self.bar = progress_bar("Training", trainer.estimated_stepping_batches, trainer.global_step)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        scores = {
            name: f"{float(value):.4f}"
            for name, value in trainer.callback_metrics.items()
            if name.startswith("val/") and name.count("/") == 1
        }
        epoch = f"{trainer.current_epoch + 1}/{trainer.max_epochs}"
        self.bar.set_postfix({"epoch": epoch} | scores, refresh=False)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()


class Epochs(Callback):
    """Remembers each epoch's logged values, and the weights of the best by `monitor`."""

    def __init__(self, monitor: str) -> None:
        self.monitor, self.history = monitor, list[dict[str, float]]()
        self._best: dict[str, Any] | None = None

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if trainer.current_epoch:
            self.on_train_end(trainer, module)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        # Callbacks end an epoch before the module has logged it, so this waits for the next hook.
        self.history.append({name: float(v) for name, v in trainer.callback_metrics.items()})
        sign = -1 if _mode(self.monitor) == "min" else 1
        *earlier, now = (sign * epoch.get(self.monitor, math.nan) for epoch in self.history)
        if not any(score >= now for score in earlier):
            self._best = copy.deepcopy(module.state_dict())

    def restore_best(self, module: Any) -> None:
        if self._best:
            module.load_state_dict(self._best)


def _mode(monitor: str) -> str:
    return "min" if monitor.endswith("loss") else "max"


def checkpoints(run_dir: Path, monitor: str) -> list[ModelCheckpoint]:
    """`model.ckpt`, the best on validation, and `last.ckpt`.

    One callback with `save_last` would stop updating `last.ckpt` at the best epoch.
    """
    shared: dict[str, Any] = {
        "dirpath": run_dir,
        "enable_version_counter": False,
        "save_on_train_epoch_end": True,
    }
    return [
        ModelCheckpoint(filename="model", monitor=monitor, mode=_mode(monitor), **shared),
        ModelCheckpoint(filename="last", **shared),
    ]


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own save may copy from another disk, and a kill then leaves half a file."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with write_whole(path) as file:
            torch.save(checkpoint, file)
