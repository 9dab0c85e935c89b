"""Running a user's `training_step` before their fit has begun, with no effect on that fit.

All that the plugin uses of Lightning's private names is in this file.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning_fabric.utilities.data import sized_len
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gnn_pl.lightning.packages import package_of


def training_batches(trainer: Any) -> Iterator[Any]:
    """Yield the first training batches. Training will still get every one of them."""
    limit, loop = trainer.limit_train_batches, trainer.fit_loop
    if limit == 0:
        return
    combined = package_of(trainer).utilities.CombinedLoader
    loader = loop._data_source.dataloader()
    loader = loader if isinstance(loader, combined) else combined(loader, "max_size_cycle")
    if all(sized_len(each) is not None for each in loader.flattened):
        batches: Iterator[Any] = islice(loader, limit if type(limit) is int else None)
    else:
        batches = _borrowed(loop)
    yield from (batch for batch, *_ in batches)


def _borrowed(loop: Any) -> Iterator[Any]:
    """Read ahead in a loader of unknown length, which may not be able to start again."""
    loop.setup_data()
    fetcher = loop._data_fetcher
    yield from list(getattr(fetcher, "batches", ()))
    rest, read = fetcher.iterator, list[Any]()
    fetcher.iterator = chain(read, _remaining(rest))
    for batch in _remaining(rest):
        read.append(batch)
        yield batch


def _remaining(iterator: Any) -> Iterator[Any]:
    """Go on with a `CombinedLoader`, which `iter` would start again."""
    return iter(iterator.__next__, None)


def rewrap_for_fabric(fabric: Any, wrapper: Any) -> None:
    """Wrap a module in DDP again, since the first wrapper knows its weights' old shapes."""
    if isinstance(wrapper._forward_module, DistributedDataParallel):
        wrapper._forward_module._remove_autograd_hooks()
        wrapper._forward_module = fabric.strategy.setup_module(wrapper.module)


class TrainingStep:
    """Calls a module's `training_step` on a batch as its Trainer would, and returns the loss.

    Use it within `setting`, and restore the module afterwards.

    Args:
        with_hooks: Also make the optimisers, and call the module's hooks that precede a batch.
    """

    def __init__(self, trainer: Any, module: Any, with_hooks: bool) -> None:
        self.trainer, self.module, self.with_hooks = trainer, module, with_hooks
        self._losses: list[Tensor] = []

    def __call__(self, batch: Any) -> Tensor | None:
        trainer, module = self.trainer, self.module
        self._losses.clear()
        batch = module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
        batch = trainer.strategy.batch_to_device(batch)
        if self.with_hooks:
            module.on_train_batch_start(batch, 0)
        names = list(inspect.signature(module.training_step).parameters)
        arguments = (
            [iter([(batch, 0, 0)])] if "dataloader_iter" in names else [batch, 0][: len(names)]
        )
        with trainer.precision_plugin.train_step_context():
            result = module.training_step(*arguments)
        if self._losses:
            return torch.stack([loss.sum() for loss in self._losses]).sum()
        return result.get("loss") if isinstance(result, dict) else result

    @contextmanager
    def setting(self) -> Iterator[None]:
        """Silence the module's logging, and turn its optimisers' steps into nothing."""
        trainer, module, strategy = self.trainer, self.module, self.trainer.strategy
        with ExitStack() as undo, warnings.catch_warnings(action="ignore"):
            dummy = package_of(trainer).loggers.logger.DummyLogger
            folder = undo.enter_context(TemporaryDirectory())
            silent = type("Silent", (dummy,), {"save_dir": folder, "log_dir": folder})()
            for owner, name, value in (
                (trainer, "loggers", [silent] * bool(trainer.loggers)),
                (strategy, "optimizers", []),
                (strategy, "lr_scheduler_configs", []),
            ):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            vars(module).update(log=_nothing, log_dict=_nothing, manual_backward=self._note_loss)
            if self.with_hooks:
                strategy.setup_optimizers(trainer)
                for optimizer in strategy.optimizers:
                    optimizer.step = _only_the_closure
                for config in strategy.lr_scheduler_configs:
                    config.scheduler.step = _nothing
                for hook in (
                    module.on_fit_start,
                    module.on_train_start,
                    module.on_train_epoch_start,
                ):
                    hook()
            for held in vars(module).values():
                if isinstance(held, torch.optim.Optimizer):
                    vars(held)["step"] = _only_the_closure
            yield

    def _note_loss(self, loss: Tensor, *_: Any, **__: Any) -> None:
        self._losses.append(loss)


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _only_the_closure(closure: Callable[[], Any] | None = None, **_: Any) -> Any:
    return closure and closure()
