"""Running a user's own training step on some batches, on a twin of their module.

A Trainer of its own does it, so that logging, manual optimisation, the hooks and the precision
work as they will in training. Whatever those change, they change in the twin.
"""

import copy
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import MethodType
from typing import Any

import torch
from torch import nn

from gnn_pl.core import ranks
from gnn_pl.lightning.either import EitherCallback, package_of
from gnn_pl.lightning.quiet import quiet_lightning
from gnn_pl.lightning.taps import Taps

_LEAST_BATCHES, _MOST_BATCHES = 8, 1000


def twin_of(module: Any) -> Any:
    """A copy that shares the data sets, files and the like which the module holds."""
    copied = nn.Module, nn.Parameter, dict, list, set, MethodType
    shared = {
        id(value): value
        for part in module.modules()
        for value in vars(part).values()
        if not isinstance(value, copied)
    }
    twin = copy.deepcopy(module, shared)
    for name in ("forward", "training_step"):  # torch.compile binds these to the original.
        if not isinstance(vars(twin).get(name), MethodType):
            vars(twin).pop(name, None)
    return _already_set_up(twin, "configure_callbacks")


def rehearse(trainer: Any, twin: Any, names: Sequence[str], rows: int) -> Taps:
    """Watch these layers for so many rows, or for an epoch. The twin's weights stay as they are."""
    lightning, device = package_of(trainer), trainer.strategy.root_device
    environments = import_module(f"{lightning.__name__}.plugins.environments")
    taps = Taps({name: twin.get_submodule(name) for name in names}, -(-rows // _LEAST_BATCHES))
    # Lightning has no public way to the loaders before it has begun to use them up.
    source = trainer.fit_loop._data_source.instance
    data: dict[str, Any] = {}
    if source is trainer.datamodule:
        data["datamodule"] = _already_set_up(copy.copy(source))
    elif source is not trainer.lightning_module:
        data["train_dataloaders"] = source
    with quiet_lightning(), warnings.catch_warnings(action="ignore"), suppress(_Enough):
        understudy = lightning.Trainer(
            accelerator=trainer.accelerator,
            devices=1 if device.index is None else [device.index],
            precision=trainer.precision,
            plugins=[environments.LightningEnvironment()],
            logger=lightning.loggers.logger.DummyLogger(),
            callbacks=[_Watch(taps, names, rows, twin)],
            max_epochs=trainer.max_epochs or 1,
            max_steps=trainer.max_steps or -1,
            limit_train_batches=trainer.limit_train_batches,
            accumulate_grad_batches=trainer.accumulate_grad_batches,
            limit_val_batches=0,
            default_root_dir=trainer.default_root_dir,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        with torch.compiler.set_stance("force_eager"):
            understudy.fit(twin, **data)
    taps.remove()
    return taps


def _already_set_up(part: Any, *others: str) -> Any:
    for hook in ("prepare_data", "setup", "teardown", "on_exception", *others):
        setattr(part, hook, lambda *_, **__: None)
    return part


class _Enough(Exception):
    """Ends a rehearsal before the hooks of an epoch's end, which may save or send things."""


class _Watch(EitherCallback):
    def __init__(self, taps: Taps, names: Sequence[str], rows: int, twin: nn.Module) -> None:
        self.taps, self.names, self.rows = taps, names, rows
        self.weights = [weight.detach().clone() for weight in twin.parameters()]

    def on_train_batch_end(self, trainer: Any, twin: Any, _: Any, batch: Any, index: int) -> None:
        for weight, before in zip(twin.parameters(), self.weights, strict=True):
            weight.detach().copy_(before)
        seen = [self.taps.rows(name) for name in self.names]
        # A layer that is seldom called gets a few times as long, and memory stays bounded.
        done = min(seen) >= self.rows or max(seen) >= 4 * self.rows or index + 1 >= _MOST_BATCHES
        last = trainer.is_last_batch or trainer.global_step >= trainer.max_steps > 0
        # A training step may wait for the other processes, so they all stop together.
        if any(ranks.from_each(done or last)):
            raise _Enough
