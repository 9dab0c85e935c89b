"""Remembering the best epoch, and writing the checkpoints from which training resumes."""

import copy
import io
import math
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning.callbacks import Callback, Checkpoint, StochasticWeightAveraging
from pytorch_lightning.plugins.io import TorchCheckpointIO

from gnn_pl.core import ranks
from gnn_pl.core.files import atomic_copy
from gnn_pl.inference.checkpoint import read_checkpoint, write_checkpoint

BEST, LAST = "model.ckpt", "last.ckpt"


class Epochs(Checkpoint):
    """Keeps each epoch's logged values, and the weights of the best by `monitor`.

    It keeps the weights that were validated, which are the averaged ones under weight averaging.
    If a callback replaces the weights as training ends, as SWA does, those are kept instead.

    `last.ckpt` holds all of that, so it alone is enough to resume, in any folder. Lightning's
    `ModelCheckpoint` forgets the best score when the folder has moved.

    Attributes:
        seconds: The training time, not counting any epoch that was interrupted.
        patience: If given, training stops after this many epochs that bring no better score.
    """

    def __init__(
        self,
        monitor: str,
        seed: int,
        folder: Path | None,
        seconds: float = 0,
        patience: int | None = None,
    ) -> None:
        self.monitor, self.seed, self.folder, self.seconds = monitor, seed, folder, seconds
        self.patience = patience
        self.history: list[dict[str, float]] = []
        self._steps: list[int] = []
        self._best: dict[str, Any] | None = None
        self._best_is_last = True  # Whether the module's own weights are the best.
        self._validated: dict[str, Any] | None = None
        self._checksums: list[float] = []

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        self._checksums = _checksums(module.state_dict())
        if not self.history:
            return
        # A logger starts empty, so a resumed run gives it the earlier epochs again.
        for logger in trainer.loggers:
            for epoch, (step, values) in enumerate(zip(self._steps, self.history, strict=True)):
                logger.log_metrics(values | {"epoch": epoch}, step)
        if self._best_is_last:
            self._best = _copy_state(module)
            self._copy_as_best(trainer)
        self._stop_if_stalled(trainer)

    def on_validation_batch_end(
        self, trainer: Any, module: Any, outputs: Any, _: Any, index: int, dataloader_idx: int = 0
    ) -> None:
        if index == dataloader_idx == 0 and not trainer.sanity_checking:
            self._validated = _copy_state(module)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._epoch_start = time.perf_counter()
        # With a seed for each epoch and rank, no random state needs saving, and dropout differs.
        entropy = [self.seed, trainer.current_epoch, trainer.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        # Without a GPU, `torch.manual_seed` spends a millisecond on noting its caller for later.
        generator = torch.default_generator if module.device.type == "cpu" else torch
        for set_seed in (generator.manual_seed, np.random.seed, random.seed):
            set_seed(seed)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self.seconds += time.perf_counter() - self._epoch_start
        self.history.append({name: float(v) for name, v in trainer.callback_metrics.items()})
        self._steps.append(trainer.global_step - 1)
        *earlier, now = self._signed_scores()
        # On few rows a score often ties, and then the longer training is the safer choice.
        is_best = not any(s > now or (s == now and self.monitor.endswith("loss")) for s in earlier)
        self._checksums = _checksums(module.state_dict())
        if is_best:
            self._best = self._validated or _copy_state(module)
        self._best_is_last = is_best and _checksums(self._best or {}) == self._checksums
        if self.folder:
            trainer.save_checkpoint(self.folder / LAST, weights_only=False)
        if is_best:
            self._copy_as_best(trainer)
        self._stop_if_stalled(trainer)

    def _signed_scores(self) -> list[float]:
        """Give each epoch's monitored score, with the sign that makes higher better."""
        sign = -1 if self.monitor.endswith("loss") else 1
        return [sign * epoch.get(self.monitor, math.nan) for epoch in self.history]

    def _stop_if_stalled(self, trainer: Any) -> None:
        # SWA begins late, and needs the last epochs whatever their scores are.
        if self.patience and len(self.history) > self.patience and not _averages_late(trainer):
            scores = self._signed_scores()
            earlier, recent = scores[: -self.patience], scores[-self.patience :]
            trainer.should_stop |= any(all(score > now for now in recent) for score in earlier)

    def _copy_as_best(self, trainer: Any) -> None:
        if self.folder and trainer.is_global_zero:
            atomic_copy(self.folder / LAST, self.folder / BEST)

    def restore_best(self, module: Any) -> None:
        """Give the module the weights that the run ends with."""
        known = self._checksums, _checksums(self._validated or {})
        replaced = self._validated is not None and _checksums(module.state_dict()) not in known
        if self._best and not (_averages_late(module.trainer) or replaced):
            module.load_state_dict(self._best)

    def state_dict(self) -> dict[str, Any]:
        state = {"history": self.history, "steps": self._steps, "seconds": self.seconds}
        return state | {"best": None if self._best_is_last else self._best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self._steps, self.seconds = state["history"], state["steps"], state["seconds"]
        self._best, self._best_is_last = state["best"], state["best"] is None


def _averages_late(trainer: Any) -> bool:
    return any(isinstance(each, StochasticWeightAveraging) for each in trainer.callbacks)


def _copy_state(module: Any) -> dict[str, Any]:
    state: dict[str, Any] = module.state_dict()
    for name, value in state.items():  # Cloning a tensor is far quicker than a deep copy of it.
        state[name] = value.clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)
    return state


def _checksums(state: dict[str, Any]) -> list[float]:
    """Sum each tensor of a module's state, to see whether its weights have changed."""
    tensors = (value for value in state.values() if isinstance(value, torch.Tensor))
    return [float(value.cpu().sum(dtype=torch.float64)) for value in tensors]


class FixedWeights(Callback):
    """Scores a module with the weights that it has now, whatever other callbacks swap in."""

    def __init__(self, module: Any) -> None:
        self._weights = _copy_state(module)

    def restore(self, module: Any) -> None:
        """Give the module those weights again."""
        module.load_state_dict(self._weights)

    def on_validation_batch_start(
        self, trainer: Any, module: Any, batch: Any, index: int, dataloader_idx: int = 0
    ) -> None:
        if index == 0:
            self.restore(module)

    def on_test_batch_start(self, *arguments: Any, **named: Any) -> None:
        self.on_validation_batch_start(*arguments, **named)


def read_shared_checkpoint(path: Path) -> dict[str, Any]:
    """Read rank 0's checkpoint on every rank. Other nodes need not have the file."""
    return read_checkpoint(io.BytesIO(ranks.run_on_rank_zero(path.read_bytes)))


class AtomicCheckpointIO(TorchCheckpointIO):
    """Saves atomically. Lightning may copy from another disk, so a kill can leave half a file."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> Any:
        return read_shared_checkpoint(Path(path))
