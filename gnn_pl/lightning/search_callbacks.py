"""Callbacks that log a search and checkpoint it."""

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from gnn_pl.inference.checkpoint import CORRUPTION_ERRORS, read_checkpoint, write_checkpoint

log = logging.getLogger(__name__)
_CURVE_POINTS = 200


class LogObjective(Callback):
    """Sends the objective's curve to the Trainer's loggers as it grows."""

    logged = 0

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        log_history(trainer.loggers, module.history, self.logged, module.done)
        self.logged = module.done


def log_history(loggers: Iterable[Logger], history: np.ndarray, start: int, stop: int) -> None:
    """Log the points of the curve that fall among steps `start` to `stop`."""
    points = np.unique(np.linspace(0, len(history) - 1, _CURVE_POINTS).astype(int))
    points = points[np.isfinite(history[points])]
    for logger in loggers:
        for step in points[(start <= points) & (points < stop)].tolist():
            logger.log_metrics({"search/objective": float(history[step])}, step)


class SearchCheckpoint(Callback):
    """Saves the search every few `seconds`, and resumes from that file if it exists.

    Lightning's own checkpoints follow optimiser steps, and a search takes none.
    """

    def __init__(self, path: Path | str, seconds: float = 10) -> None:
        self.path, self.seconds = Path(path), seconds

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        self.saved = time.monotonic()
        if not self.path.exists():
            return
        try:
            state = read_checkpoint(self.path)
        except CORRUPTION_ERRORS:
            log.warning("The search's checkpoint is damaged, so the search starts again.")
            return
        module.set_extra_state(state)
        log.info("Carrying on with the search from step %d.", module.done)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        due = time.monotonic() - self.saved >= self.seconds or trainer.received_sigterm
        if module.finished or not due:
            return
        if (state := module.get_extra_state())["search"]:
            write_checkpoint(self.path, state)
        self.saved = time.monotonic()
