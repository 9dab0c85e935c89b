"""The progress bars of a search and of a training."""

from typing import Any

import numpy as np
from pytorch_lightning import Callback

from gnn_pl.core.progress import progress_bar


class _Progress(Callback):
    """A bar that starts after the first batch, whose compile time would distort its estimate."""

    bar: Any = None

    def advance(self, name: str, total: int, done: int, shown: bool = True) -> None:
        """Open the bar if necessary, and move it to `done`."""
        if self.bar is None:
            self.bar = progress_bar(name, total, done, shown)
        self.bar.update(done - self.bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


class SearchProgress(_Progress):
    """Shows a search's steps and its latest objective."""

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self.advance("Searching", module.search.steps, module.done)
        if np.isfinite(objective := module.history[module.done - 1]):
            self.bar.set_postfix(objective=f"{objective:.4f}", refresh=False)


class TrainingProgress(_Progress):
    """Shows one bar for the whole fit. Lightning's own bar costs a tenth of a small step."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self.steps = trainer.estimated_stepping_batches

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self.advance("Training", self.steps, trainer.global_step, trainer.is_global_zero)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        scores = {
            name: f"{float(value):.4f}"
            for name, value in trainer.callback_metrics.items()
            if name.startswith("val/") and name.count("/") == 1
        }
        epoch = f"{trainer.current_epoch + 1}/{trainer.max_epochs}"
        if self.bar is not None:
            self.bar.set_postfix({"epoch": epoch} | scores, refresh=False)
