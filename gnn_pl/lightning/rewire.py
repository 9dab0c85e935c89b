"""The callback that drops and grows connections during training."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from gnn_pl.core.errors import InputError, require_count, require_number
from gnn_pl.core.tasks.losses import full_precision
from gnn_pl.lightning.packages import DualPackageCallback
from gnn_pl.nn.layers import SparseLinear
from gnn_pl.nn.naming import find_layers, layer_names
from gnn_pl.wiring.copies import find_copies


class Rewire(DualPackageCallback):
    """Periodically drop the smallest weights, and grow the connections with the largest gradients.

    This is RigL (Evci et al. 2020). It starts from any wiring, such as `Wire`'s. A layer keeps its
    number of connections, and each output its largest weight. A new connection's weight and
    optimiser state start at 0.

    Args:
        layers: The names of `SparseLinear` layers. `*` matches any text, so the default is all.
        every: The number of optimiser steps between changes.
        fraction: The share of the connections that the first change may swap. It decays to 0 along
            a cosine.
        until: The share of the training after which the wiring is fixed.

    >>> from pytorch_lightning import Trainer
    >>> from torch.utils.data import DataLoader, TensorDataset
    >>> from gnn_pl import TrainingModule
    >>> layer = SparseLinear(torch.ones(2, 20).tril(8))
    >>> batches = DataLoader(TensorDataset(torch.randn(64, 20), torch.arange(64) % 2), 8)
    >>> Trainer(callbacks=[Rewire(every=2)], max_epochs=1, logger=False, enable_progress_bar=False,
    ...         enable_model_summary=False).fit(TrainingModule(layer), batches)
    >>> int(layer.mask.sum()), bool(layer.mask[:, 10:].any())
    (19, True)
    """

    def __init__(
        self,
        layers: Sequence[str] | str = "*",
        every: int = 100,
        fraction: float = 0.3,
        until: float = 0.75,
    ) -> None:
        require_count("every", every)
        require_number("fraction", fraction, most=1)
        require_number("until", until, most=1)
        self.layers, self.every = layer_names(layers), every
        self.fraction, self.until = fraction, until
        self._steps = 0
        self._probing: ExitStack | None = None

    @property
    def state_key(self) -> str:
        return type(self).__qualname__ + repr({"layers": self.layers})

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]

    def on_train_start(self, trainer: Any, module: Any) -> None:
        layers = find_layers(
            module, self.layers, lambda m: isinstance(m, SparseLinear), "SparseLinear"
        )
        self._copies: dict[Any, list[Any]] = defaultdict(list)
        for source, copy in find_copies(module, trainer.callbacks):
            for layer, copied_layer in zip(source.modules(), copy.modules(), strict=True):
                self._copies[layer].append(copied_layer)
        copied = {layer for copies in self._copies.values() for layer in copies}
        self._layers = {name: layer for name, layer in layers.items() if layer not in copied}
        for name, layer in self._layers.items():
            if not layer.stores_wiring:
                raise InputError(f'"{name}" is wired by a Structure, which Rewire cannot change.')
        self._last_step = self.until * trainer.estimated_stepping_batches
        if not 0 <= self._last_step < math.inf:
            raise InputError("Rewire must know how long training is. Give the Trainer max_steps.")
        self._steps = self._steps if trainer.global_step else 0

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._step_before_batch = trainer.global_step
        if self._is_due(self._steps + 1) and self._probing is None:
            self._probing = ExitStack()
            # Code that was compiled earlier would ignore the gradient probes.
            self._probing.enter_context(torch.compiler.set_stance("force_eager"))
            for layer in self._layers.values():
                shape, dtype = (layer.in_features, layer.out_features), full_precision(layer.weight)
                layer.gradient_probe = layer.weight.new_zeros(shape, dtype=dtype).requires_grad_()
                self._probing.callback(setattr, layer, "gradient_probe", None)

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.global_step == self._step_before_batch:  # The gradients are still accumulating.
            return
        self._steps += 1
        probes = [layer.gradient_probe for layer in self._layers.values()]
        self._stop_probing()
        if not self._is_due(self._steps):
            return
        share = self.fraction * (1 + math.cos(math.pi * self._steps / self._last_step)) / 2
        for layer, probe in zip(self._layers.values(), probes, strict=True):
            gradients = torch.zeros_like(probe) if probe.grad is None else probe.grad
            gradients = trainer.strategy.reduce(gradients, reduce_op="sum")
            # In float16 the gradients overflow now and then, and that step is skipped.
            if layer.weight.requires_grad and gradients.isfinite().all():
                layers = [layer, *self._copies[layer]]
                _swap(layers, gradients.abs_().flatten(), share, trainer.optimizers)

    def _stop_probing(self, *_: Any, **__: Any) -> None:
        if self._probing is not None:
            self._probing.close()
        self._probing = None

    on_train_end = on_exception = _stop_probing

    def _is_due(self, step: int) -> bool:
        return step % self.every == 0 and step < self._last_step


@torch.no_grad()
def _swap(
    layers: Sequence[SparseLinear], gradients: Tensor, share: float, optimizers: Sequence[Any]
) -> None:
    """Swap connections in the first layer, and make the same swap in the others, its copies."""
    layer = layers[0]
    places, magnitudes = layer.places.long(), layer.weight.abs().view(-1)
    units = places % layer.out_features
    largest = magnitudes.new_zeros(layer.out_features).scatter_reduce(0, units, magnitudes, "amax")
    droppable = magnitudes < largest[units]
    gradients[places] = 0
    count = min(int(share * len(places)), int(droppable.sum()), int(gradients.count_nonzero()))
    dropped = magnitudes.where(droppable, math.inf).topk(count, largest=False, sorted=False).indices
    places, order = places.index_put((dropped,), gradients.topk(count, sorted=False).indices).sort()
    for layer in layers:
        layer.connect(places)
        for values in _per_connection_tensors(layer, optimizers):
            values.copy_(values.to(order.device).index_fill(0, dropped, 0)[order])


def _per_connection_tensors(layer: SparseLinear, optimizers: Sequence[Any]) -> Iterator[Tensor]:
    """Yield the layer's weight, its gradient and its optimiser state."""
    # ZeroRedundancyOptimizer keeps this process's share of the state in an optimiser of its own.
    owners = [getattr(optimizer, "optim", optimizer) for optimizer in optimizers]
    states = [v for owner in owners for v in owner.state.get(layer.weight, {}).values()]
    for values in (layer.weight, layer.weight.grad, *states):
        if isinstance(values, Tensor) and values.shape == layer.weight.shape:
            yield values
