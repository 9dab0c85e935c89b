"""A layer of bundles. Its activations are `(units, rows)`, with each bundle's neurons together."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_pl.core.indices import WithIndices
from gnn_pl.kernels.simd import HAS_BFLOAT16
from gnn_pl.methods.bundles import operators
from gnn_pl.methods.bundles.kernels import EPSILON
from gnn_pl.methods.bundles.structure import Bundles
from gnn_pl.nn.wired import kernels_fit

_FEWEST_ROWS = 8  # A smaller batch, such as an epoch's last, uses the running statistics.
# In a layer of many neurons with few sources each, the backward pass recomputes the weighted sums,
# because that is faster than reading them from memory.
_MANY_NEURONS, _FEW_SOURCES = 8192, 48


class BundleLayer(WithIndices):
    """A layer of bundles: groups of neurons that all read the same sources, called their field.

    Each neuron's weighted sum is batch-normalised and activated. Then each pool averages its
    member bundles, neuron by neuron.

    Args:
        wiring: The fields and the pools.
        activation: The name of a torch function.
        compiled: Use the kernels for ReLU in float32 on the CPU.
        smoothing: Unless it is `None`, the first training batch is used to whiten each field, and
            directions with less than this many times the inputs' variance are damped.
        damping: So many times the inputs' variance is added to each direction's before whitening.
    """

    fields: Tensor
    members: Tensor
    whitening: Tensor | None
    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        wiring: Bundles,
        activation: str,
        compiled: bool,
        smoothing: float | None = None,
        damping: float = 1.0,
    ) -> None:
        super().__init__()
        self.wiring, self.activation, self.compiled = wiring, activation, compiled
        self.smoothing, self.damping = smoothing, damping
        self.track_running_stats, self.momentum = True, 0.1  # EDPM sets both, as on BatchNorm.
        (bundles, sources), pools = wiring.fields.shape, wiring.pools
        members = np.arange(bundles)[:, None] if pools is None else pools
        for name, indices in (("fields", wiring.fields), ("members", members)):
            self.register_indices(name, torch.from_numpy(np.array(indices, np.int64, order="C")))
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
        """Draw new weights, and forget the running statistics and the whitening."""
        self.weight.normal_(std=(3 * self.weight.shape[2]) ** -0.5)
        self.bias.zero_()
        self.running_mean.zero_()
        self.running_var.fill_(1)
        self._untrained = True
        if self.whitening is not None:
            self.whitening.copy_(torch.eye(self.weight.shape[2]))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._untrained)

    def set_extra_state(self, state: Tensor) -> None:
        self._untrained = bool(state)

    def forward(self, x: Tensor) -> Tensor:
        """Map `(sources, rows)` to `(wiring.width, rows)`."""
        batch_statistics = self.training and x.shape[1] >= _FEWEST_ROWS
        if batch_statistics and self._untrained and self.whitening is not None:
            self._fit_whitening(x)
        weight, mean, var = self._effective_weight(), self.running_mean, self.running_var
        if self.compiled and self.activation == "relu" and kernels_fit(x, weight):
            statistics = (None, None) if batch_statistics else (mean, var)
            recompute = len(self.bias) > _MANY_NEURONS and weight.shape[2] < _FEW_SOURCES
            keep_sums = self.training and not recompute
            options = keep_sums, _autocasts_to_bfloat16()
            output, _, norm = operators.bundle_layer(
                x, weight, self.members, *options, self.fields, self.bias, *statistics
            )
            if batch_statistics:
                mean, var, _ = norm.flatten(0, 1).T
                self._track_statistics(mean, var * (x.shape[1] / (x.shape[1] - 1)))
            return output
        gathered = x.index_select(0, self.fields.flatten()).unflatten(0, self.fields.shape)
        sums, scale = (weight @ gathered).flatten(0, 1)[None], torch.ones_like(self.bias)
        mean, var = mean.clone(), var.clone()  # With a momentum of 1, these receive the batch's.
        sums = F.batch_norm(sums, mean, var, scale, self.bias, batch_statistics, 1, EPSILON)[0]
        if batch_statistics:
            self._track_statistics(mean, var)
        output = getattr(torch, self.activation)(sums)
        if self.wiring.pools is None:
            return output
        shares = output.new_zeros(len(self.members), len(self.fields))
        shares.scatter_(1, self.members, 1 / self.members.shape[1])
        means = shares @ output.unflatten(0, (len(self.fields), -1)).flatten(1)
        return means.view(self.wiring.width, x.shape[1])

    def folded(self) -> tuple[Tensor, Tensor]:
        """Return weights and `(bundles, neurons, 1)` biases with the batch norm folded in."""
        scale = (self.running_var + EPSILON).rsqrt()
        bias, shape = self.bias - self.running_mean * scale, (*self.weight.shape[:2], 1)
        return self._effective_weight() * scale.view(shape), bias.view(shape)

    def extra_repr(self) -> str:
        sizes = "bundles={}, neurons={}, sources={}".format(*self.weight.shape)
        return sizes if self.wiring.pools is None else f"{sizes}, pools={len(self.members)}"

    def _effective_weight(self) -> Tensor:
        if self.whitening is None:
            return self.weight
        with torch.autocast(self.weight.device.type, enabled=False):
            return self.weight @ self.whitening

    @torch.no_grad()
    def _fit_whitening(self, x: Tensor) -> None:
        """Decorrelate each field, so that what its inputs share does not hide how they differ."""
        assert self.whitening is not None
        x = x.cpu().double().nan_to_num(0, 0, 0)
        centred = (x - x.mean(1, keepdim=True))[self.fields.cpu()]
        values, vectors = torch.linalg.eigh(centred @ centred.mT)
        values = (values / values.mean().clamp(min=1e-30)).clamp(min=0)
        scales = (values + self.damping).rsqrt()
        if self.smoothing:  # A Wiener filter, for white noise of that variance.
            scales *= values / (values + self.smoothing)
        self.whitening.copy_(vectors * scales[:, None] @ vectors.mT)

    @torch.no_grad()
    def _track_statistics(self, mean: Tensor, var: Tensor) -> None:
        if self.track_running_stats:
            # The first batch replaces the initial values, which would linger in a short training.
            momentum = 1.0 if self._untrained else self.momentum
            self.running_mean.lerp_(mean, momentum)
            self.running_var.lerp_(var, momentum)
        self._untrained = False


def _autocasts_to_bfloat16() -> bool:
    """Tell whether autocast asks for bfloat16 products, and the CPU has instructions for them."""
    is_on = HAS_BFLOAT16 and torch.is_autocast_enabled("cpu")
    return is_on and torch.get_autocast_dtype("cpu") == torch.bfloat16


def transposed(x: Tensor, compiled: bool) -> Tensor:
    """Return `x.T`. If `compiled`, a kernel makes it contiguous, much faster than torch would."""
    return operators.transpose(x) if compiled and kernels_fit(x) else x.T
