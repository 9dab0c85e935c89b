"""Keeping what the Trainers that we set up do to the whole process within bounds."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOGGERS = ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric")
_NOT_FOR_USERS = (
    r".*`LightningModule.configure_optimizers` returned `None`",
    r".*GPU available but not used",
    r".*Checkpoint directory .* exists and is not empty",
    r".*Experiment logs directory .* exists and is not empty",
    r".*The number of training batches .* is smaller than the logging interval",
    r".*`isinstance\(treespec, LeafSpec\)` is deprecated",
)


class _Turn:
    """Seeds, warning filters and log levels belong to the process, so its threads take turns."""

    lock = threading.RLock()

    @classmethod
    def renew(cls) -> None:
        cls.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Turn.renew)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Without Lightning's advice, in float32, and with Ctrl-C left a `KeyboardInterrupt`."""
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    with _Turn.lock, warnings.catch_warnings():
        levels, dtype = [logger.level for logger in loggers], torch.get_default_dtype()
        on_ctrl_c = signal.getsignal(signal.SIGINT)
        for message in _NOT_FOR_USERS:
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        except SystemExit as stop:
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            # Lightning turns it into an exit, and makes the process deaf to the next one.
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, on_ctrl_c)
            raise KeyboardInterrupt from None
        finally:
            torch.set_default_dtype(dtype)
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
