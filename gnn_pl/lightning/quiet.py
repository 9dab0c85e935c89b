"""Limiting the process-wide side effects of the Trainers that gnn_pl creates."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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
# Seeds, warning filters and log levels are process-wide, so one thread fits at a time.
_lock = threading.RLock()


def _renew_lock() -> None:
    """Replace the lock in a forked child, where its holder may no longer exist."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence Lightning's tips, default to float32, and let Ctrl-C raise `KeyboardInterrupt`."""
    with _lock, warnings.catch_warnings(), ExitStack() as undo:
        for message in _IGNORED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        for logger in map(logging.getLogger, _LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        sigint_handler = signal.getsignal(signal.SIGINT)
        try:
            yield
        except SystemExit as stop:
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            # Lightning turns Ctrl-C into SystemExit, and then ignores SIGINT. Undo both.
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, sigint_handler)
            raise KeyboardInterrupt from None
