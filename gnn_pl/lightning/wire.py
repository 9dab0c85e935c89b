"""The callback that wires the linear layers of a user's own module."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor, nn

from gnn_pl.core import ranks
from gnn_pl.core.errors import InputError, require, require_count, require_number
from gnn_pl.lightning.averages import averages, followers
from gnn_pl.lightning.either import EitherCallback
from gnn_pl.lightning.rehearsal import rehearse, twin_of
from gnn_pl.lightning.taps import Taps
from gnn_pl.nn.layers import SparseLinear, weight_of
from gnn_pl.nn.swapping import (
    LINEAR,
    accept_wiring,
    accepts_wiring,
    named,
    put_in_place,
    require_plain,
    sparsify,
)
from gnn_pl.search.layers.choice import next_masks, scorer_for
from gnn_pl.search.layers.watched import WatchedLayer

log = logging.getLogger(__name__)


class Wire(EitherCallback):
    """Before training, put a `SparseLinear` that is wired from your data in place of each layer.

    It runs your `training_step` on a copy of the module, and watches the layers. Each unit keeps
    its bias and some of its weights, which are scaled up to the length that all of them had.
    Layers that are sparse already, as after resuming, stay as they are.

    Args:
        layers: The names of `nn.Linear` layers, as in `named_modules()`. `*` stands for any text.
        density: The share of each layer's connections that it keeps.
        search: Ours are `fields`, `bundles` and `psa`, and the rivals `snip`, `synflow`,
            `magnitude` and `random`. Or a `FieldSearch`, `BundleSearch` or `PSA` with settings of
            your choice, or a callable as `WatchedLayer` describes.
        rows: How many rows each layer is watched for, if an epoch has as many.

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
        layers: Sequence[str] | str,
        density: float = 0.05,
        search: Any = "fields",
        rows: int = 8192,
    ) -> None:
        self.layers = layer_names(layers)
        require_number("density", density, most=1)
        require(density > 0, "density", density, "above 0")
        require_count("rows", rows, least=2)
        scorer_for(search)
        self.density, self.search, self.rows = density, search, rows

    @property
    def state_key(self) -> str:
        return self._generate_state_key(layers=self.layers)

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        strategy = trainer.strategy
        spawned = "MultiProcessing" in type(strategy.launcher).__name__
        self._hands_back_dense = spawned and not accepts_wiring(module)
        for each in (module, *averages(trainer, module)):
            accept_wiring(each)
        if stage != "fit":
            return
        if strategy.restore_checkpoint_after_setup:
            raise InputError(f"Wire cannot work with {type(strategy).__name__}. Use DDP.")
        # No hook comes after the module's own setup and the loading of a checkpoint, and yet
        # before DDP wraps the module and the optimisers are made.
        then = strategy.setup

        def wire_first(trainer: Any) -> None:
            vars(strategy).pop("setup", None)
            with isolate_rng():
                self._wire(trainer, module)
            then(trainer)

        strategy.setup = wire_first

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        # The process that spawned this one loads its state, into a module that we never saw.
        if self._hands_back_dense:
            log.warning(
                "Your module gets dense layers with zeros. For sparse ones, see accept_wiring."
            )
            for layer in named(module, self.layers, (SparseLinear, *LINEAR)).values():
                if isinstance(layer, SparseLinear):
                    put_in_place(module, layer, layer.to_linear())

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        vars(trainer.strategy).pop("setup", None)

    def _wire(self, trainer: Any, module: nn.Module) -> None:
        chosen = named(module, self.layers, (*LINEAR, SparseLinear))
        dense = {name: layer for name, layer in chosen.items() if isinstance(layer, LINEAR)}
        for name, layer in dense.items():
            require_plain(module, name, layer)
            self._connections(name, layer)
        if not dense:
            return
        if trainer.ckpt_path:
            raise InputError(
                f'"{min(dense)}" is dense in {trainer.ckpt_path}, so that fit cannot be resumed. '
                "To wire a trained module, use load_from_checkpoint, and fit without ckpt_path."
            )
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        twin, masks = twin_of(module), dict[str, np.ndarray]()
        while left := [name for name in dense if name not in masks]:
            taps = rehearse(trainer, twin, left, self.rows)
            masks |= ranks.from_first(partial(self._search, twin, left, taps, random))
            for name in masks.keys() & left:
                _thin(twin.get_submodule(name), masks[name])
        for name, layer in dense.items():
            for owner, each in ((module, layer), *followers(trainer, module, layer)):
                _thin(each, masks[name])
                sparsify(owner, each, masks[name])
            log.info("%s keeps %d of %d connections.", name, masks[name].sum(), masks[name].size)

    def _connections(self, name: str, layer: Any) -> int:
        connections = round(self.density * layer.weight.numel())
        if connections < layer.out_features:
            raise InputError(
                f'density={self.density} leaves a unit of "{name}" with no source. It has '
                f"{layer.in_features} inputs, so raise density to 1/{layer.in_features} or more."
            )
        return int(connections)

    def _search(
        self, twin: nn.Module, names: list[str], taps: Taps, random: np.random.Generator
    ) -> dict[str, np.ndarray]:
        if not taps.batches:
            raise InputError(
                "Wire has no batch to watch. Check the loader and limit_train_batches."
            )
        if unseen := [name for name in names if not taps.rows(name)]:
            raise InputError(
                f'"{unseen[0]}" was never called in training_step, so it cannot be wired. Its '
                "weight may be read directly, as attention does with out_proj. Leave it out."
            )
        watched = []
        for name in list(taps.calls):
            layer: Any = twin.get_submodule(name)
            calls = taps.calls.pop(name)
            inputs = _array(torch.cat([call.inputs for call in calls]))
            errors = _array(torch.cat([call.errors for call in calls]))
            if not np.isfinite(inputs).all():
                raise InputError(f'"{name}" is fed NaN or infinity. Check the training data.')
            budget, weight = self._connections(name, layer), _array(weight_of(layer)).copy()
            watched.append(WatchedLayer(name, weight, inputs, errors, budget, random))
        return next_masks(scorer_for(self.search), watched)


def layer_names(layers: Any) -> list[str]:
    """Of one name, or of any sequence of them, such as a config's."""
    names = (
        list(layers) if isinstance(layers, Sequence) and not isinstance(layers, str) else [layers]
    )
    plain = all(isinstance(name, str) for name in names)
    require(bool(names) and plain, "layers", layers, 'a list of names, such as ["body.0"]')
    return names


def _array(values: Tensor) -> np.ndarray:
    return values.float().numpy(force=True)


@torch.no_grad()
def _thin(linear: Any, mask: np.ndarray) -> None:
    """Without the scaling, each layer at 3% would shrink its signal sixfold."""
    weight = weight_of(linear)
    kept = weight * torch.as_tensor(mask, device=weight.device)
    gain = weight.norm(dim=1, keepdim=True) / kept.norm(dim=1, keepdim=True)
    weight.copy_(kept * gain.nan_to_num(1, 1))
