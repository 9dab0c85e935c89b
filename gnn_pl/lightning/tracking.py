"""Logging a run to Weights & Biases, or to any other Lightning logger."""

import io
import locale
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image
from pytorch_lightning.loggers import CSVLogger, Logger, WandbLogger

from gnn_pl.core.errors import require_choice

log = logging.getLogger(__name__)


class CSVLog(CSVLogger):
    """A `CSVLogger` that escapes metric names which the locale's encoding cannot write."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        encoding = locale.getpreferredencoding(False)
        names = (name.encode(encoding, "backslashreplace").decode(encoding) for name in metrics)
        super().log_metrics(dict(zip(names, metrics.values(), strict=True)), step)


def wandb_logger(save_dir: str, mode: str | None = None, **settings: Any) -> WandbLogger:
    """Create a W&B logger that never waits at a login prompt: without a key, it logs offline."""
    import wandb  # Takes a second, and most runs do not need it.

    mode = mode or wandb.setup().settings.mode
    require_choice("mode", mode, ("online", "offline", "disabled", "shared", "dryrun", "run"))
    if mode == "online" and not wandb.login(prompt=False, verify=False):
        mode = "offline"
        log.warning(
            "No W&B key was found, so this run logs offline. To upload it: wandb login && "
            "wandb sync %s",
            Path(save_dir, "wandb", "offline-run-*"),
        )
    # W&B would upload all that is printed, and the log's warnings quote the user's rows.
    settings.setdefault("settings", wandb.Settings(console="off"))
    return WandbLogger(save_dir=save_dir, mode=mode, resume=None, **settings)


@contextmanager
def tracked(logger: Logger | None, config: Mapping[str, Any]) -> Iterator[None]:
    """Log the config, and close the run afterwards, so that a sweep's next job gets its own."""
    if logger is None:
        yield
        return
    logger.log_hyperparams(dict(config))
    failed = True
    try:
        yield
        failed = False
    finally:
        logger.finalize("failed" if failed else "success")
        if isinstance(logger, WandbLogger):
            logger.experiment.finish(exit_code=int(failed))


def log_structure(logger: Logger | None, path: Path) -> None:
    """Upload a structure file as an artifact, if the logger is W&B's."""
    if isinstance(logger, WandbLogger):
        logger.experiment.log_artifact(path, name="structure", type="structure")


def log_pictures(logger: Logger | None, pictures: Mapping[str, bytes]) -> None:
    """Upload PNG images by title, if the logger is W&B's."""
    if isinstance(logger, WandbLogger):
        for title, png in pictures.items():
            logger.log_image(f"report/{title}", [Image.open(io.BytesIO(png))])
