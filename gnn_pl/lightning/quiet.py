"""Limiting the process-wide side effects of the Trainers that gnn_pl creates."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOGGERS = ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric")
_IGNORED_WARNINGS = (
    r".*`LightningModule.configure_optimizers` returned `None`",
    r".*GPU available but not used",
    r".*Checkpoint directory .* exists and is not empty",
    r".*Experiment logs directory .* exists and is not empty",
    r".*The number of training batches .* is smaller than the logging interval",
    r".*`isinstance\(treespec, LeafSpec\)` is deprecated",
)


class _ProcessLock:
    """Seeds, warning filters and log levels are process-wide, so one thread fits at a time."""

    lock = threading.RLock()

    @classmethod
    def renew(cls) -> None:
        """Replace the lock in a forked child, where its holder may no longer exist."""
        cls.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ProcessLock.renew)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence Lightning's tips, default to float32, and let Ctrl-C raise `KeyboardInterrupt`."""
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    with _ProcessLock.lock, warnings.catch_warnings():
        levels, dtype = [logger.level for logger in loggers], torch.get_default_dtype()
        sigint_handler = signal.getsignal(signal.SIGINT)
        for message in _IGNORED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        except SystemExit as stop:
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            # Lightning turns Ctrl-C into SystemExit, and then ignores SIGINT. Undo both.
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, sigint_handler)
            raise KeyboardInterrupt from None
        finally:
            torch.set_default_dtype(dtype)
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
