"""Running a user's own training step on some batches, on a twin of their module.

A Trainer of its own does it, so that logging, manual optimisation, the hooks and the precision
work as they will in training. Whatever those change, they change in the twin.
"""

import copy
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from tempfile import TemporaryDirectory
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from gnn_pl.core import ranks
from gnn_pl.lightning.either import EitherCallback, package_of
from gnn_pl.lightning.quiet import quiet_lightning
from gnn_pl.lightning.taps import Taps

_LEAST_BATCHES, _MOST_BATCHES = 8, 1000
_COPIED = nn.Module, dict, list, set, deque, partial, FunctionType, MethodType
_MOST_COPIED = 10_000_000  # A plain tensor with more values is data, and not a running count.


def twin_of(module: Any) -> Any:
    """A copy that shares the data sets, files and the like which the module holds."""
    held = [value for part in module.modules() for value in vars(part).values()]
    copies = {id(value): value for value in held if _is_shared(value)}
    cells: dict[int, tuple[CellType, CellType]] = {}
    for leaf in tree_leaves([value for value in held if not _is_shared(value)]):
        if isinstance(leaf, Tensor) and leaf.grad_fn:  # Such as a kept loss. deepcopy refuses it.
            copies[id(leaf)] = leaf.detach().clone()
        elif isinstance(leaf, FunctionType) and leaf.__closure__:
            copies[id(leaf)] = _with_own_cells(leaf, cells)
    twin = copy.deepcopy(module, copies)
    # A lambda or a hook that names `self` must now mean the twin.
    for old, new in cells.values():
        with suppress(ValueError):  # A cell may be empty.
            new.cell_contents = copies.get(id(old.cell_contents), old.cell_contents)
    for name in ("forward", "training_step"):  # torch.compile binds these to the original.
        if not isinstance(vars(twin).get(name), MethodType):
            vars(twin).pop(name, None)
    return _already_set_up(twin, "configure_callbacks")


def _is_shared(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() > _MOST_COPIED and not isinstance(value, nn.Parameter)
    return not isinstance(value, _COPIED)


def _with_own_cells(function: FunctionType, cells: dict[int, Any]) -> FunctionType:
    own = tuple(cells.setdefault(id(c), (c, CellType()))[1] for c in function.__closure__ or ())
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, own)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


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
    with _backstage() as folder:
        dummy = lightning.loggers.logger.DummyLogger
        understudy = lightning.Trainer(
            accelerator=trainer.accelerator,
            devices=1 if device.index is None else [device.index],
            precision=trainer.precision,
            plugins=[environments.LightningEnvironment()],
            logger=type("Mute", (dummy,), {"save_dir": folder, "log_dir": folder})(),
            callbacks=[_Watch(taps, names, rows, twin)],
            max_epochs=trainer.max_epochs or 1,
            max_steps=trainer.max_steps or -1,
            limit_train_batches=trainer.limit_train_batches,
            accumulate_grad_batches=trainer.accumulate_grad_batches,
            limit_val_batches=0,
            default_root_dir=folder,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        with torch.compiler.set_stance("force_eager"):
            understudy.fit(twin, **data)
    taps.remove()
    return taps


@contextmanager
def _backstage() -> Iterator[str]:
    """Gives a folder for whatever the twin writes."""
    try:
        with (
            quiet_lightning(),
            warnings.catch_warnings(action="ignore"),
            TemporaryDirectory() as folder,
        ):
            yield folder
    except _Enough:
        pass
    except Exception as error:
        error.add_note(
            "Wire was running a copy of the module, to watch its layers. That copy has no other "
            "callback, no checkpoints and no validation: let the module do without them."
        )
        raise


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
        self.taps.batches += 1
        seen = [self.taps.rows(name) for name in self.names]
        # A layer that is seldom called gets a few times as long, and memory stays bounded.
        done = min(seen) >= self.rows or max(seen) >= 4 * self.rows or index + 1 >= _MOST_BATCHES
        last = trainer.is_last_batch or trainer.global_step >= trainer.max_steps > 0
        # A training step may wait for the other processes, so they all stop together.
        if any(ranks.from_each(done or last)):
            raise _Enough
