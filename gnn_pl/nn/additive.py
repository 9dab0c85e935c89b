"""A sum of small terms, each of which reads a few of a table's columns."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require_count
from gnn_pl.core.indices import WithIndices
from gnn_pl.core.sparse_batch import is_sparse
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks import Task
from gnn_pl.nn.adapted import Adapted, Curves, Link, soft_clip
from gnn_pl.nn.layers import DenseLinear, require_room
from gnn_pl.nn.wired import WiredModule

_WIDE = 200  # A column with more inputs is a text, a molecule or a large category.


class AdditiveNetwork(WiredModule, Adapted, WithIndices):
    """Each field of columns feeds a small bundle, and the output is the sum of these terms.

    Every column also has a term of its own. The network is the mean of several members, each of
    which has its own fields, its own encoding of the columns and, in training, its own loss.

    Args:
        structure: The wiring, of kind `terms`.
        width: The neurons in each of a bundle's two layers.
        values: How many numbers each column becomes.

    Shape:
        `(rows, in_features)`, dense or torch sparse, to `(rows, out_features)`.

    >>> from gnn_pl import InteractionSearch, Toy, find_structure
    >>> structure = find_structure(InteractionSearch(), Toy().read()[0], progress=False)
    >>> AdditiveNetwork(structure)(torch.ones(5, 3)).shape
    torch.Size([5, 2])
    """

    structure_kind = "terms"
    owners: Tensor
    reads: Tensor

    def __init__(
        self,
        structure: Structure,
        width: int = 24,
        values: int = 4,
    ) -> None:
        structure.require_kind("terms", "An additive network", "search=interactions")
        super().__init__(structure.blocks["fields"])
        require_count("width", width)
        require_count("values", values)
        self.structure, self.width, self.values = structure, width, values
        owners, fields = structure.terms()
        (self.members, each, size), self.columns = fields.shape, int(owners.max()) + 1
        self.in_features, self.out_features = len(owners), len(structure.outputs)
        reads = fields * self.members + np.arange(self.members)[:, None, None]
        self.register_indices("owners", torch.from_numpy(owners))
        self.register_indices("reads", torch.from_numpy(reads.ravel()))

        terms, outputs = self.members * each, self.out_features
        each_term = width * (size * values + width + outputs)
        require_room(terms * each_term + len(owners) * self.members * values, "width or values")
        sizes = np.bincount(owners)[owners]
        self._narrow, scales = sizes <= _WIDE, np.where(sizes > _WIDE, sizes**-0.5, 0.5)
        self.encoding = nn.Parameter(torch.randn(len(owners), self.members * values, 1))
        self.encoding.data *= torch.from_numpy(scales).to(self.encoding.device)[:, None, None]
        self.first = _Products(terms, size * values, width)
        self.second = _Products(terms, width, width)
        self.output = _Products(self.members, each * width, outputs, gain=0.3)
        self.own = _Products(self.members, self.columns * values, outputs, gain=0)
        # A few values cannot hold all that a text says, so inputs then reach the outputs directly.
        self.direct = None if self._narrow.all() else DenseLinear(len(owners), outputs)

    def adapt(self, x: Tensor, y: np.ndarray, task: Task) -> None:
        self.curves = Curves.fit(x, np.flatnonzero(self._narrow), self.members * self.values)
        self.link = Link.fit(y, task)

    def forward(self, x: Tensor) -> Tensor:
        return self.each_member(x).mean(0)

    def each_member(self, x: Tensor) -> Tensor:
        """`(members, rows, out_features)`, of which `forward` gives the mean.

        Args:
            x: `(rows, in_features)`, dense or torch sparse.
        """
        if x.ndim < 2 or x.shape[1:].numel() != self.in_features:
            raise InputError(f"x must be (rows, {self.in_features}), but is {tuple(x.shape)}.")
        x = x.flatten(1)
        # Rows come last throughout, so that a field gathers whole stretches of memory.
        rows, values = len(x), self.after_curves(self._column_values(x).permute(2, 0, 1))
        values = values.permute(1, 2, 0).unflatten(1, (self.members, self.values))
        fields = values.flatten(0, 1).contiguous().index_select(0, self.reads)
        hidden = F.silu(self.first(fields.view(*self.first.weight.shape[::2], rows)))
        hidden = F.silu(self.second(hidden))
        sums = self.output(hidden.view(*self.output.weight.shape[::2], rows))
        sums = (sums + self.own(values.transpose(0, 1).flatten(1, 2))).transpose(1, 2)
        return self._linked(sums if self.direct is None else sums + self.direct(x))

    def _column_values(self, x: Tensor) -> Tensor:
        """`(columns, members * values, rows)`."""
        rows, count = len(x), self.encoding.shape[1]
        if is_sparse(x):
            x = x.to_sparse_coo().coalesce()
            (row, source), entries = x.indices(), soft_clip(x.values())[:, None]
            values = entries.new_zeros(self.columns * rows, count).index_add(
                0, self.owners[source] * rows + row, entries * self.encoding[source, :, 0]
            )
            values = values.view(self.columns, rows, count).transpose(1, 2)
        else:
            parts = self.encoding * soft_clip(x.T.contiguous())[:, None]
            values = parts.new_zeros(self.columns, count, rows).index_add(0, self.owners, parts)
        if self.curves is None:
            return values
        bent = self.curves(_picked(x, self.curves.places))
        return values.index_add(0, self.owners[self.curves.places], bent.to(values.dtype))


def _picked(x: Tensor, places: Tensor) -> Tensor:
    """`(places, rows)`, dense."""
    if not x.is_sparse:
        return x.index_select(1, places).T.contiguous()
    # torch has no gradient for selecting from a sparse tensor. All other entries go to a spare row.
    slots = places.new_full(x.shape[1:], len(places))
    slots[places], (row, source) = torch.arange(len(places)).to(places), x.indices()
    picked = x.values().new_zeros(len(places) + 1, len(x))
    return picked.index_put((slots[source], row), x.values())[:-1]


class _Products(nn.Module):
    """Linear layers side by side, from `(layers, sources, rows)` to `(layers, units, rows)`."""

    def __init__(self, layers: int, sources: int, units: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(layers, units, sources) * gain / sources**0.5)
        self.bias = nn.Parameter(torch.zeros(layers, units, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight, x)
