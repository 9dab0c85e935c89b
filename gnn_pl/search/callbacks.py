"""What happens around a search's steps: progress, logging, checkpoints and the result's file."""

import logging
import pickle
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from gnn_pl.files import write_whole
from gnn_pl.progress import progress_bar

log = logging.getLogger(__name__)
_CURVE_POINTS = 200


class SearchProgress(Callback):
    def on_train_start(self, trainer: Any, module: Any) -> None:
        self.bar = progress_bar("Searching", module.search.steps, module.done)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if np.isfinite(objective := module.history[module.done - 1]):
            self.bar.set_postfix(objective=f"{objective:.4f}", refresh=False)
        self.bar.update(module.done - self.bar.n)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()


class LogObjective(Callback):
    """Sends the objective's curve to the Trainer's loggers as it grows."""

    logged = 0

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        log_history(trainer.loggers, module.history, self.logged, module.done)
        self.logged = module.done


def log_history(loggers: Iterable[Logger], history: np.ndarray, start: int, stop: int) -> None:
    """Log the points of the curve that fall among steps `start` to `stop`."""
    points = np.unique(np.linspace(0, len(history) - 1, _CURVE_POINTS).astype(int))
    for logger in loggers:
        for step in points[
            (start <= points) & (points < stop) & np.isfinite(history[points])
        ].tolist():
            logger.log_metrics({"search/objective": float(history[step])}, step)


class SearchCheckpoint(Callback):
    """Saves the search every few `seconds`, and carries on from that file if it is there.

    Lightning's own checkpoints follow optimiser steps, and a search takes none.
    """

    def __init__(self, path: Path | str, seconds: float = 20) -> None:
        self.path, self.seconds = Path(path), seconds

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        self.saved = time.monotonic()
        if not self.path.exists():
            return
        try:
            state = torch.load(self.path, weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            log.warning("The search's checkpoint is damaged, so the search starts again.")
            return
        module.set_extra_state(state)
        log.info("Carrying on with the search from step %d.", module.done)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if module.finished or time.monotonic() - self.saved < self.seconds:
            return
        if (state := module.get_extra_state())["search"]:
            with write_whole(self.path) as file:
                torch.save(state, file)
        self.saved = time.monotonic()


class WriteStructure(Callback):
    """Writes the structure once the search has finished."""

    def __init__(self, path: Path | str) -> None:
        self.path = path

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        if module.finished:
            module.structure().save(self.path)
