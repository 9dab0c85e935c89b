"""A layer of bundles. Its activations are `(units, rows)`, with each bundle's neurons together."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from gnn_pl.core.indices import WithIndices
from gnn_pl.kernels.compiling import share_threads
from gnn_pl.kernels.simd import as_array
from gnn_pl.methods.bundles import kernels
from gnn_pl.methods.bundles.structure import Bundles
from gnn_pl.nn.wired import kernels_fit

_FEWEST_ROWS = 8  # A smaller batch, such as an epoch's last, is normalised as in prediction.
_DAMPING = 1.0  # As a share of the inputs' variance. Fuller whitening learns to trust noise.


class BundleLayer(WithIndices):
    """Each bundle's neurons read its field. They are batch-normalised, activated and pooled.

    Args:
        wiring: The fields and the pools.
        activation: The name of a torch function.
        compiled: Use the kernels for ReLU in float32 on the CPU.
        smoothing: Unless it is `None`, train `weight` on whitened fields, as the first training
            batch shows them, and mute their patterns that have less variance than this.
    """

    fields: Tensor
    members: Tensor
    whitening: Tensor | None
    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, wiring: Bundles, activation: str, compiled: bool, smoothing: float | None = None
    ) -> None:
        super().__init__()
        self.wiring, self.activation, self.compiled = wiring, activation, compiled
        self.smoothing = smoothing
        self.track_running_stats, self.momentum = True, 0.1  # Named as in torch, for EDPM.
        (bundles, sources), pools = wiring.fields.shape, wiring.pools
        self._fields = np.ascontiguousarray(wiring.fields, np.int64)
        self._members = np.array(np.arange(bundles)[:, None] if pools is None else pools, np.int64)
        order, count = np.argsort(self._members, None, "stable"), self._members.shape[1]
        starts = self._members.ravel()[order].searchsorted(np.arange(bundles + 1))
        self._pools = starts, order // count, 1 / count
        self.register_indices("fields", torch.from_numpy(self._fields))
        self.register_indices("members", torch.from_numpy(self._members))
        self.register_buffer("running_mean", torch.empty(bundles * wiring.neurons))
        self.register_buffer("running_var", torch.empty(bundles * wiring.neurons))
        self.register_buffer(
            "whitening", None if smoothing is None else torch.empty(bundles, sources, sources)
        )
        self.weight = nn.Parameter(torch.empty(bundles, wiring.neurons, sources))
        self.bias = nn.Parameter(torch.empty(bundles * wiring.neurons))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.normal_(std=(3 * self.weight.shape[2]) ** -0.5)
        self.bias.zero_()
        self.running_mean.zero_()
        self.running_var.fill_(1)
        self._fresh = True
        if self.whitening is not None:
            self.whitening.copy_(torch.eye(self.weight.shape[2]))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._fresh)

    def set_extra_state(self, state: Tensor) -> None:
        self._fresh = bool(state)

    def forward(self, x: Tensor) -> Tensor:
        """From `(sources, rows)` to `(wiring.width, rows)`."""
        measure = self.training and x.shape[1] >= _FEWEST_ROWS
        if measure and self._fresh and self.whitening is not None:
            self._whiten(x)
        weight = self._on_fields()
        if self.compiled and self.activation == "relu" and kernels_fit(x, weight):
            return _Fused.apply(x, weight, self.bias, self, measure)
        gathered = x.index_select(0, self.fields.flatten()).unflatten(0, self.fields.shape)
        sums, mean, var = (weight @ gathered).flatten(0, 1), *self._statistics()
        scale = torch.ones_like(self.bias)
        sums = F.batch_norm(sums[None], mean, var, scale, self.bias, measure, 1, kernels.EPSILON)[0]
        self._remember(measure, mean, var)
        output = getattr(torch, self.activation)(sums)
        if self.wiring.pools is None:
            return output
        shares = output.new_zeros(len(self.members), len(self.fields))
        shares.scatter_(1, self.members, 1 / self.members.shape[1])
        means = shares @ output.unflatten(0, (len(self.fields), -1)).flatten(1)
        return means.view(self.wiring.width, x.shape[1])

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weights and the `(bundles, neurons, 1)` biases that predict without the norm."""
        scale = (self.running_var + kernels.EPSILON).rsqrt()
        bias, shape = self.bias - self.running_mean * scale, (*self.weight.shape[:2], 1)
        return self._on_fields() * scale.view(shape), bias.view(shape)

    def extra_repr(self) -> str:
        sizes = "bundles={}, neurons={}, sources={}".format(*self.weight.shape)
        return sizes if self.wiring.pools is None else f"{sizes}, pools={len(self.members)}"

    def _on_fields(self) -> Tensor:
        if self.whitening is None:
            return self.weight
        with torch.autocast(self.weight.device.type, enabled=False):
            return self.weight @ self.whitening

    @torch.no_grad()
    def _whiten(self, x: Tensor) -> None:
        """Neighbours mostly agree. Without this, what they share drowns how they differ."""
        assert self.whitening is not None
        x = x.cpu().double().nan_to_num(0, 0, 0)
        centred = (x - x.mean(1, keepdim=True))[self._fields]
        values, vectors = torch.linalg.eigh(centred @ centred.mT)
        values = (values / values.mean().clamp(min=1e-30)).clamp(min=0)
        scales = (values + _DAMPING).rsqrt()
        if self.smoothing:  # A Wiener filter, for white noise of that variance.
            scales *= values / (values + self.smoothing)
        self.whitening.copy_(vectors * scales[:, None] @ vectors.mT)

    def _statistics(self) -> tuple[Tensor, Tensor]:
        """Copies, because another batch may come before this one's backward pass."""
        return self.running_mean.clone(), self.running_var.clone()

    @torch.no_grad()
    def _remember(self, measured: bool, mean: Tensor, var: Tensor) -> None:
        if measured and self.track_running_stats:
            # A short training would not outlast the made-up statistics that it starts from.
            share = 1.0 if self._fresh else self.momentum
            self.running_mean.lerp_(mean, share)
            self.running_var.lerp_(var, share)
        self._fresh &= not measured


def transposed(x: Tensor, compiled: bool) -> Tensor:
    """`x.T`, laid out row by row. torch's own copy of it would take a tenth of a training step."""
    return _Transposed.apply(x) if compiled and kernels_fit(x) else x.T


class _Transposed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        output = x.new_empty(x.shape[::-1])
        share_threads()
        kernels.transpose(as_array(x), output.numpy())
        return output

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> Tensor:
        return _Transposed.apply(errors)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: BundleLayer, measure: bool
    ) -> Tensor:
        x, rows, (mean, var) = x.contiguous(), x.shape[1], layer._statistics()
        sums, output = x.new_empty(len(bias), rows), x.new_empty(layer.wiring.width, rows)
        given = as_array(x), layer._fields, as_array(weight), as_array(bias)
        statistics = mean.numpy(), var.numpy()
        kernels.normed_sums(*given, statistics, measure, sums.numpy(), share_threads())
        bundles, pools = (t.unflatten(0, (-1, weight.shape[1])).flatten(1) for t in (sums, output))
        kernels.pool(bundles.numpy(), layer._members, pools.numpy())
        layer._remember(measure, mean, var * (rows / max(rows - 1, 1)))
        ctx.save_for_backward(x, weight, bias, var, sums)
        ctx.layer, ctx.measured = layer, measure
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias, var, sums), layer = map(as_array, ctx.saved_tensors), ctx.layer
        of_sums = errors.new_empty(sums.shape if ctx.needs_input_grad[0] else (0, 0)).numpy()
        of_x, of_weight, of_bias = None, errors.new_empty(weight.shape), errors.new_empty(len(bias))
        given = as_array(errors), layer._pools, x, layer._fields, bias, var, ctx.measured, sums
        kernels.gradients(*given, of_sums, of_weight.numpy(), of_bias.numpy(), share_threads())
        if ctx.needs_input_grad[0]:
            of_x = errors.new_empty(x.shape)
            kernels.send_back(of_sums, layer._fields, weight, of_x.numpy(), share_threads())
        return of_x, of_weight, of_bias, None, None
