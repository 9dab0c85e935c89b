"""Showing the progress of training."""

from typing import Any

from pytorch_lightning import Callback

from gnn_pl.progress import progress_bar


class TrainingProgress(Callback):
    """One bar for the whole fit. Lightning's own costs a tenth of a small step."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        steps = trainer.estimated_stepping_batches
        self.bar = progress_bar("Training", steps, trainer.global_step, trainer.is_global_zero)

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
