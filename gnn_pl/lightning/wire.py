"""The callback that wires a user's own module before it trains, under a Trainer or Fabric."""

import gc
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import tee
from typing import Any

from pytorch_lightning.utilities.seed import isolate_rng
from torch import nn

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError
from gnn_pl.lightning import private_api
from gnn_pl.lightning.packages import DualPackageCallback, is_trainer, package_of
from gnn_pl.wiring.copies import find_averages
from gnn_pl.wiring.forms import accept_wiring, is_wired
from gnn_pl.wiring.summary import WiringSummary
from gnn_pl.wiring.wire import WireSettings

log = logging.getLogger(__name__)


class Wire(DualPackageCallback):
    """Call `wire` on your module before it trains, with your own `training_step` and batches.

    Layers that are sparse or narrow enough already, as after resuming, stay as they are.

    Args:
        layers, density, search, rows, evenly: As for `wire`.
        batches, step: As for `wire`. They are used only under Fabric, which gives callbacks no
            data. Without them, the module is wired from the first batch that it is called with.

    Attributes:
        summary: What the last fit's wiring did, or `None`.

    >>> import torch
    >>> from pytorch_lightning import Trainer
    >>> from torch.utils.data import DataLoader, TensorDataset
    >>> from gnn_pl import TrainingModule
    >>> module = TrainingModule(nn.Sequential(nn.Linear(20, 10), nn.ReLU(), nn.Linear(10, 2)))
    >>> batches = DataLoader(TensorDataset(torch.randn(64, 20), torch.arange(64) % 2), 32)
    >>> Trainer(callbacks=[Wire(["network.0"], density=0.2)], max_epochs=1, logger=False,
    ...         enable_progress_bar=False, enable_model_summary=False).fit(module, batches)
    >>> module.network[0]
    SparseLinear(in_features=20, out_features=10, connections=40)
    """

    def __init__(
        self,
        layers: Sequence[str] | str | None = None,
        density: float = 0.05,
        search: Any = None,
        rows: int | None = None,
        evenly: bool = False,
        batches: Any = None,
        step: Any = None,
    ) -> None:
        self._settings = WireSettings(layers, density, search, rows, evenly, progress=True)
        self.layers, self.density, self.search = self._settings.layers, density, search
        self.rows, self.evenly, self.batches, self.step = rows, evenly, batches, step
        self.summary: WiringSummary | None = None

    @property
    def state_key(self) -> str:
        return type(self).__qualname__ + repr({"layers": self.layers})

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        strategy = trainer.strategy
        for each in (module, *find_averages(module, trainer.callbacks)):
            accept_wiring(each)
        if private_api.spawns_processes(strategy):
            trainer.state.wiring_notice = _ParentProcessHook()
        if stage != "fit":
            return
        if strategy.restore_checkpoint_after_setup:
            raise InputError(f"Wire cannot work with {type(strategy).__name__}. Use DDP.")
        pruning = package_of(trainer).callbacks.ModelPruning
        if any(isinstance(callback, pruning) for callback in trainer.callbacks):
            raise InputError("Wire and ModelPruning would both replace the weights. Use only one.")
        # Wiring must follow the module's setup and any checkpoint's loading, and precede DDP's
        # wrapper and the optimisers. Lightning has no hook there, so wrap the strategy's setup.
        original_setup = strategy.setup

        def wire_first(trainer: Any) -> None:
            vars(strategy).pop("setup", None)
            with isolate_rng():
                self._wire_for_trainer(trainer, module)
            original_setup(trainer)

        strategy.setup = wire_first

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        vars(trainer.strategy).pop("setup", None)

    def on_after_setup(self, fabric: Any, module: Any) -> None:
        """Wire the module that Fabric has set up, if it has the named layers.

        Args:
            fabric: The `Fabric`.
            module: Its wrapper around your module.
        """
        model = module.module
        try:
            layers = self._settings.select_layers(model)
        except InputError:
            if self.summary is None:
                raise
            return  # Another of the program's models has the layers.
        hooks = ExitStack()

        def wire_now(batches: Iterable[Any], step: Callable[[Any], Any] | None) -> None:
            hooks.close()
            with fabric.autocast():
                self._report(self._settings.apply(model, map(fabric.to_device, batches), step))
            private_api.rewrap_for_fabric(fabric, module)

        def from_first_call(_: nn.Module, args: Any, kwargs: Any) -> None:
            log.warning("Wire has only this one batch to learn from. Give it batches= for more.")
            wire_now([(args, kwargs)], lambda call: model(*call[0], **call[1]))

        def refuse(*_: Any) -> None:
            raise InputError("The module ran before Wire had seen any data. Give Wire batches=.")

        if layers and self.batches is not None:
            wire_now(self.batches, self.step)
        elif layers:
            hooks.enter_context(module.register_forward_pre_hook(from_first_call, with_kwargs=True))
            for layer in layers.values():
                hooks.enter_context(layer.register_forward_pre_hook(refuse))

    def _wire_for_trainer(self, trainer: Any, module: nn.Module) -> None:
        layers = self._settings.select_layers(module)
        if trainer.ckpt_path:
            dense = [name for name, layer in layers.items() if not is_wired(layer)]
            if dense and (self._settings.search != "units" or len(dense) == len(layers)):
                raise InputError(
                    f'"{min(dense)}" is dense in {trainer.ckpt_path}, so that fit cannot be '
                    "resumed. To wire a trained module, use load_from_checkpoint, and fit without "
                    "ckpt_path."
                )
        if trainer.ckpt_path or not layers:
            return
        trainer.precision_plugin.convert_module(module)
        trainer.strategy.model_to_device()
        self._settings.progress = trainer.progress_bar_callback is not None

        def attempt(batches: Iterable[Any], with_hooks: bool) -> WiringSummary:
            step = private_api.StepRunner(trainer, module, with_hooks)
            return self._settings.apply(
                module, batches, step, holders=trainer.callbacks, context=step.context
            )

        batches, retry_batches = tee(private_api.training_batches(trainer))
        try:
            summary = attempt(batches, with_hooks=False)
        except InputError:
            raise
        except Exception:
            # The step may need its optimisers, or something that a hook sets up. Hooks can write
            # files, so they are run an extra time only for such a step.
            summary = None
        self._report(summary or attempt(retry_batches, with_hooks=True))

    def _report(self, summary: WiringSummary) -> None:
        self.summary = summary
        if not ranks.rank():
            log.info("%s", summary)


class _ParentProcessHook:
    """When it is unpickled, prepares the process that spawned a fit to load a wired state.

    Lightning calls no callback in that process, but unpickles the Trainer's state there first.
    """

    def __deepcopy__(self, memo: Any) -> "_ParentProcessHook":
        return self

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return _accept_wiring_in_fitted_modules, ()


def _accept_wiring_in_fitted_modules() -> None:
    for trainer in filter(is_trainer, gc.get_objects()):
        has_wire = any(isinstance(callback, Wire) for callback in trainer.callbacks)
        if has_wire and trainer.lightning_module is not None:
            accept_wiring(trainer.lightning_module)
