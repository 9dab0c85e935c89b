"""Layers that adapt a network to a table: a curve for each number, and a link function."""

from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from gnn_pl.core.indices import WithIndices
from gnn_pl.core.privacy import rounded, rounded_knots
from gnn_pl.core.sparse_batch import as_matrix, is_sparse
from gnn_pl.core.tasks import Regression, Task
from gnn_pl.core.torch_private import HookedModule, State
from gnn_pl.nn.network import Network

SOFT_LIMIT = 3.0  # In standard deviations.
_MIN_SKEWNESS = 1.0


def soft_clip(x: Tensor) -> Tensor:
    """Squash values smoothly to within `SOFT_LIMIT`, so that an outlier cannot dominate a unit."""
    return x * (1 + (x / SOFT_LIMIT).square()).rsqrt()


class Curves(WithIndices):
    """Piecewise-linear functions of some inputs, between their quantiles (Gorishniy et al. 2022).

    Args:
        places: `(numbers,)`, the indices of the numeric inputs.
        middles, slopes: `(numbers, pieces, 1)`. A curve sums these ramps, each from -1 to 1.
        width: How many curves each input has.
    """

    places: Tensor
    middles: Tensor
    slopes: Tensor

    def __init__(self, places: Tensor, middles: Tensor, slopes: Tensor, width: int) -> None:
        super().__init__()
        self.register_indices("places", places.clone(), persistent=True)
        self.register_buffer("middles", middles.clone())
        self.register_buffer("slopes", slopes.clone())
        self.weight = nn.Parameter(middles.new_zeros(len(places), width, middles.shape[1]))

    @classmethod
    def fit(cls, x: Tensor, places: np.ndarray, width: int) -> Self:
        """Build curves with knots at the quantiles, for each non-binary input among `places`."""
        values = as_matrix(x)[:, places]
        values = values.toarray() if sparse.issparse(values) else values
        numbers = ((values > values.min(0)) & (values < values.max(0))).any(0)
        pieces = int(np.clip(len(values) ** 0.5 / 3, 4, 48))
        shares = np.linspace(0, 1, pieces + 1)
        knots = np.quantile(values[:, numbers], shares, axis=0, method="nearest").T
        knots = np.reshape([rounded_knots(own) for own in knots], (*knots.shape, 1))
        middles, halves = (knots[:, 1:] + knots[:, :-1]) / 2, np.diff(knots, axis=1) / 2
        slopes = 1 / np.where(halves > 1e-6, halves, np.inf)  # Tied knots give no ramp.
        ramps = torch.tensor(middles).float(), torch.tensor(slopes).float()
        return cls(torch.from_numpy(places[numbers]), *ramps, width)

    def forward(self, numbers: Tensor) -> Tensor:
        """Map `(numbers, rows)` to `(numbers, width, rows)`."""
        return self.weight @ self.ramps(numbers)

    def ramps(self, numbers: Tensor) -> Tensor:
        """Map `(numbers, rows)` to `(numbers, pieces, rows)`, each rising from -1 to 1."""
        return ((numbers[:, None] - self.middles) * self.slopes).clamp(-1, 1)


class Link(nn.Module):
    """A log link function: effects multiply, while the loss stays in the target's own units.

    Args:
        bends: `(outputs,)`, the target's coefficient of variation, at most 2, or 0 for no link.
        limits: `(outputs,)`, the sum that gives the largest target. Above it, the link is linear.
        floors: `(outputs,)`, the target's mean over its standard deviation. By default `1 / bends`.
    """

    bends: Tensor
    limits: Tensor
    floors: Tensor | None

    def __init__(self, bends: Tensor, limits: Tensor, floors: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("bends", bends.clone())
        self.register_buffer("limits", limits.clone())
        self.register_buffer("floors", None if floors is None else floors.clone())

    @classmethod
    def fit(cls, y: np.ndarray, task: Task) -> Self | None:
        """Fit a link for each target that is non-negative and skewed, or give `None` if none is."""
        from scipy import stats

        if type(task) is not Regression or not task.scale:
            return None
        bends, limits, floors = parts = np.zeros((3, y.shape[1]), np.float32)
        for i, known in enumerate(column[~np.isnan(column)] for column in y.T):
            if len(np.unique(known)) > 2 and known.min() >= 0 and stats.skew(known) > _MIN_SKEWNESS:
                bends[i] = min(task.scale[i] / task.center[i], 2)
                largest = (rounded(known.max(), 0, np.ceil) - task.center[i]) / task.scale[i]
                floors[i] = task.center[i] / task.scale[i]
                limits[i] = np.log1p(largest / floors[i]) / bends[i]
        return cls(*torch.from_numpy(parts)) if bends.any() else None

    @property
    def gains(self) -> Tensor:
        """`(outputs,)`, the link's slope at a sum of 0."""
        return torch.ones_like(self.bends) if self.floors is None else self.floors * self.bends

    def forward(self, sums: Tensor) -> Tensor:
        below = sums.minimum(self.limits)
        growth = (below * self.bends).exp()
        bent = (growth - 1) / self.bends.clamp(min=1e-12) + growth * (sums - below)
        return (bent * self.gains).where(self.bends > 0, sums)


class Adapted(Network, HookedModule):
    """A network that can have `curves` and a `link`. Loading a state dict creates them."""

    curves: Curves | None
    link: Link | None

    def __init__(self) -> None:
        super().__init__()
        self.register_module("curves", None)
        self.register_module("link", None)
        self.after_curves = nn.Identity()  # EDPM perturbs this layer's output.

    def adapt(self, x: Tensor, y: np.ndarray, task: Task) -> None:
        """Fit the network to a table, before training. A `Run` does so on your own data.

        Args:
            x: `(rows, inputs)`, a sample of the training rows as the network reads them.
            y: Their targets, in their own units.
            task: The data's fitted task.
        """
        self.link = Link.fit(y, task)
        if not is_sparse(x):
            self.curves = Curves.fit(x, np.arange(x.shape[1]), 1)

    def _encoded(self, x: Tensor) -> Tensor:
        if self.curves is None:
            return x
        x = x.to_dense()
        bent = self.curves(x.T[self.curves.places])[:, 0].T
        return self.after_curves(soft_clip(x).index_add(1, self.curves.places, bent.to(x.dtype)))

    def _linked(self, sums: Tensor) -> Tensor:
        return sums if self.link is None else self.link(sums)

    def _before_loading(self, state: State, prefix: str) -> State:
        like = next(self.parameters())
        if self.curves is None and (weight := state.get(f"{prefix}curves.weight")) is not None:
            names = "places", "middles", "slopes"
            parts = {name: state[f"{prefix}curves.{name}"] for name in names}
            self.curves = Curves(**parts, width=weight.shape[1]).to(like)
        if f"{prefix}link.bends" in state:
            stored = (state.get(f"{prefix}link.{name}") for name in ("limits", "floors"))
            self.link = Link(state[f"{prefix}link.bends"], *stored).to(like)  # type: ignore[arg-type]
        return super()._before_loading(state, prefix)
