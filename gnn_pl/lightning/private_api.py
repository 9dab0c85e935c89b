"""Every use of Lightning's private names. `Wire` needs them to run a step before the fit begins.

tests/lightning/test_private_api.py lists the names, and fails if Lightning changes one.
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
        batches = _peek_batches(loop)
    yield from (batch for batch, *_ in batches)


def _peek_batches(loop: Any) -> Iterator[Any]:
    """Yield batches from a loader that may be readable only once, and queue them for training."""
    loop.setup_data()
    fetcher = loop._data_fetcher
    yield from list(getattr(fetcher, "batches", ()))
    rest, read = fetcher.iterator, list[Any]()
    fetcher.iterator = chain(read, _remaining(rest))
    for batch in _remaining(rest):
        read.append(batch)
        yield batch


def _remaining(iterator: Any) -> Iterator[Any]:
    """Continue a `CombinedLoader`, which `iter` would restart."""
    return iter(iterator.__next__, None)


def spawns_processes(strategy: Any) -> bool:
    """Check whether the strategy fits in child processes, as `ddp_spawn` and `ddp_fork` do."""
    return "MultiProcessing" in type(strategy.launcher).__name__  # _MultiProcessingLauncher


def rewrap_for_fabric(fabric: Any, wrapper: Any) -> None:
    """Wrap a module in DDP again, since the first wrapper knows its weights' old shapes."""
    if isinstance(wrapper._forward_module, DistributedDataParallel):
        wrapper._forward_module._remove_autograd_hooks()
        wrapper._forward_module = fabric.strategy.setup_module(wrapper.module)


class StepRunner:
    """Calls a module's `training_step` on a batch as its Trainer would, and returns the loss.

    Use it within `context`, and restore the module afterwards.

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
        takes_iterator = "dataloader_iter" in names
        arguments = [iter([(batch, 0, 0)])] if takes_iterator else [batch, 0][: len(names)]
        with trainer.precision_plugin.train_step_context():
            result = module.training_step(*arguments)
        if self._losses:
            return torch.stack([loss.sum() for loss in self._losses]).sum()
        return result.get("loss") if isinstance(result, dict) else result

    @contextmanager
    def context(self) -> Iterator[None]:
        """Silence the module's logging, and disable the steps of its optimisers and schedulers."""
        trainer, module, strategy = self.trainer, self.module, self.trainer.strategy
        with ExitStack() as undo, warnings.catch_warnings(action="ignore"):
            dummy = package_of(trainer).loggers.logger.DummyLogger
            folder = undo.enter_context(TemporaryDirectory())
            logger = type("Silent", (dummy,), {"save_dir": folder, "log_dir": folder})()
            for owner, name, value in (
                (trainer, "loggers", [logger] * bool(trainer.loggers)),
                (strategy, "optimizers", []),
                (strategy, "lr_scheduler_configs", []),
            ):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            vars(module).update(log=_ignore, log_dict=_ignore, manual_backward=self._record_loss)
            if self.with_hooks:
                strategy.setup_optimizers(trainer)
                for optimizer in strategy.optimizers:
                    optimizer.step = _call_closure_only
                for config in strategy.lr_scheduler_configs:
                    config.scheduler.step = _ignore
                module.on_fit_start()
                module.on_train_start()
                module.on_train_epoch_start()
            for value in vars(module).values():
                if isinstance(value, torch.optim.Optimizer):
                    vars(value)["step"] = _call_closure_only
            yield

    def _record_loss(self, loss: Tensor, *_: Any, **__: Any) -> None:
        self._losses.append(loss)


def _ignore(*_: Any, **__: Any) -> None:
    pass


def _call_closure_only(closure: Callable[[], Any] | None = None, **_: Any) -> Any:
    return closure and closure()
