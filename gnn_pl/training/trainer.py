"""The Trainer of a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from gnn_pl.errors import InputError, require_count
from gnn_pl.training.callbacks import Epochs, WholeCheckpoints, checkpoints


def build_trainer(
    folder: Path | str | None,
    logger: Logger | None,
    epochs: Epochs,
    callbacks: Sequence[Callback],
    settings: dict[str, Any],
) -> Trainer:
    """Without a `folder`, it writes no file."""
    require_count("trainer.max_epochs", settings["max_epochs"])
    ours: dict[str, Any] = {
        "accelerator": "cpu",
        "devices": 1,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": folder is not None,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    savers = checkpoints(Path(folder), epochs.monitor) if folder else []
    try:
        return Trainer(
            **ours | settings,
            logger=logger or False,
            callbacks=[*callbacks, epochs, *savers],
            plugins=[WholeCheckpoints()],
            default_root_dir=folder,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer's settings: {error}") from error
