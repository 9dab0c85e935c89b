"""A sum of small terms, each of which reads a few of a table's columns."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, require, require_choice, require_count
from gnn_pl.core.indices import WithIndices
from gnn_pl.core.sparse_batch import is_sparse
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks import Task
from gnn_pl.methods.additive.monotone import Constraints, rising_activation, validate_signs
from gnn_pl.methods.additive.structure import TermStructure
from gnn_pl.nn.adapted import Adapted, Curves, Link, soft_clip
from gnn_pl.nn.layers import DenseLinear, check_weight_count, dense_product
from gnn_pl.nn.network import RateFactors, as_rows
from gnn_pl.nn.wired import WiredModule, kernels_fit

_WIDE = 200  # A column with more inputs is a text, a molecule or a large category.
_MANY_ROWS = 256


class AdditiveNetwork(WiredModule, Adapted, WithIndices):
    """A network for tables, whose output is a sum of terms that each read a few columns.

    Each field (a set of columns) feeds a bundle (a small MLP), and each column also has a term of
    its own. The output is the mean of members, each with its own fields, embeddings and loss.

    Args:
        structure: The wiring, of kind `terms`.
        width: The neurons in each of a bundle's two layers.
        values: The size of each column's embedding.
        monotone: Columns with a sign each. As a column of sign 1 grows, the prediction can only
            rise, whatever the other columns are. With -1 it can only fall.
        positive: For two classes, the one whose probability is constrained. By default the second,
            but a `Run` takes the class that means yes, or else the rarer one.
        task: Describes the outputs. Only `monotone` needs it, and a `Run` supplies it.

    Shape:
        `(rows, in_features)`, dense or torch sparse, to `(rows, out_features)`.

    >>> from gnn_pl import InteractionSearch, Toy, find_structure
    >>> structure = find_structure(InteractionSearch(), Toy().read()[0], progress=False)
    >>> AdditiveNetwork(structure)(torch.ones(5, 3)).shape
    torch.Size([5, 2])
    """

    has_members = True
    owners: Tensor
    reads: Tensor
    sources: Tensor
    owned: Tensor

    def __init__(
        self,
        structure: Structure,
        width: int = 24,
        values: int = 4,
        monotone: Mapping[str, int] | None = None,
        positive: str | None = None,
        task: Task | None = None,
    ) -> None:
        structure.require_kind("terms", "An additive network", "search=interactions")
        assert isinstance(structure, TermStructure)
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
        # The kernels number every value of every embedding.
        numbers = np.arange(self.columns * self.members * values).reshape(-1, self.members, values)
        sources = numbers.reshape(-1, values)[reads].reshape(self.members, each, -1)
        self.register_indices("sources", torch.from_numpy(sources))
        self.register_indices("owned", torch.from_numpy(np.hstack(list(numbers))))

        terms, outputs = self.members * each, self.out_features
        each_term = width * (size * values + width + outputs)
        check_weight_count(
            terms * each_term + len(owners) * self.members * values, "width or values"
        )
        sizes = np.bincount(owners)[owners]
        self._narrow, scales = sizes <= _WIDE, np.where(sizes > _WIDE, sizes**-0.5, 0.5)
        self.encoding = nn.Parameter(torch.randn(len(owners), self.members * values, 1))
        self.encoding.data *= torch.from_numpy(scales).to(self.encoding.device)[:, None, None]
        self.first = _BatchedLinear(terms, size * values, width)
        self.second = _BatchedLinear(terms, width, width)
        self.output = _BatchedLinear(self.members, each * width, outputs, gain=0.3)
        self.own = _BatchedLinear(self.members, self.columns * values, outputs, gain=0)
        # A small embedding cannot represent a text, so the inputs also feed the outputs directly.
        self.direct = None if self._narrow.all() else DenseLinear(len(owners), outputs)

        self.monotone, self.positive = validate_signs(monotone or {}) or None, positive
        self.constraints = None
        if self.monotone:
            directions = _directions(task, positive, outputs)
            self.constraints = Constraints(
                self.monotone, structure.inputs, owners, fields, directions
            )

    def adapt(self, x: Tensor, y: np.ndarray, task: Task) -> None:
        self.curves = Curves.fit(x, np.flatnonzero(self._narrow), self.members * self.values)
        self.link = Link.fit(y, task)

    def rate_factors(self) -> dict[nn.Module, RateFactors]:
        if self.curves is None or self.curves.weight.shape[1] == 1:
            return {}
        # With many curves for one input, the few rows on each piece are easily overfitted.
        return {self.curves: RateFactors(lr=1 / 3, weight_decay=10)}

    def hidden_matrices(self) -> list[Tensor]:
        return [self.first.weight, self.second.weight]

    def forward(self, x: Tensor) -> Tensor:
        return self.each_member(x).mean(0)

    def each_member(self, x: Tensor) -> Tensor:
        x = as_rows(x, self.in_features)
        sums = self._compiled_sums(x) if self._suits_kernels(x) else self._plain_sums(x)
        if self.direct is not None:
            sums = sums + dense_product(x, self.direct_weight(), self.direct.bias)
        return self._linked(sums)

    def _suits_kernels(self, x: Tensor) -> bool:
        if self.constraints or is_sparse(x) or x.requires_grad:
            return False
        # A server that predicts a few rows at a time should not have to compile anything.
        is_worthwhile = not torch.compiler.is_compiling() and (
            self.training or len(x) >= _MANY_ROWS
        )
        return is_worthwhile and kernels_fit(x, self.encoding)

    def _compiled_sums(self, x: Tensor) -> Tensor:
        from gnn_pl.kernels.products import padded
        from gnn_pl.methods.additive.operators import embed_features, sum_terms

        inputs, rows = padded(x.T.contiguous()), len(x)
        values = embed_features(
            soft_clip(inputs)[:, None], self.owners, self.encoding, self.columns
        )
        if curves := self.curves:
            ramps, owners = curves.ramps(inputs[curves.places]), self.owners[curves.places]
            values = values + embed_features(ramps, owners, curves.weight, self.columns)
        values = self.after_curves(values[..., :rows].permute(2, 0, 1)).permute(1, 2, 0)
        hidden = self.first.weight, self.first.bias, self.second.weight, self.second.bias
        layers = *hidden, self.output.weight, self.own.weight
        sums = sum_terms(padded(values.flatten(0, 1)), self.sources, self.owned, *layers)
        return (sums[..., :rows] + (self.output.bias + self.own.bias)).transpose(1, 2)

    def _plain_sums(self, x: Tensor) -> Tensor:
        values, layers = self.column_values(x), self.layer_weights()
        hidden = self.hidden_values(self.field_values(values), layers)
        sums = torch.baddbmm(
            self.output.bias, layers[2], hidden.view(self.members, layers[2].shape[2], x.size(0))
        )
        own = torch.baddbmm(self.own.bias, layers[3], values.transpose(0, 1).flatten(1, 2))
        return (sums + own).transpose(1, 2)

    def layer_weights(self) -> list[Tensor]:
        """Give the weights of the bundles' three layers, and of the columns' own terms."""
        layers = self.first, self.second, self.output, self.own
        weights: list[Tensor] = [layer.weight for layer in layers]
        return self.constraints.constrain_layers(*weights) if self.constraints else weights

    def input_weights(self) -> tuple[Tensor, Tensor | None]:
        """Give the embedding weights of the inputs, and those of their piecewise-linear curves."""
        curves: Tensor | None = None if self.curves is None else self.curves.weight
        if not self.constraints:
            return self.encoding, curves
        if self.curves is not None:
            curves = self.constraints.constrain_inputs(self.curves.weight, self.curves.places)
        return self.constraints.constrain_inputs(self.encoding, slice(None)), curves

    def direct_weight(self) -> Tensor:
        """Give the `(in_features, out_features)` weights from the inputs directly to outputs."""
        assert self.direct is not None
        if not self.constraints:
            return self.direct.weight
        return self.direct.weight * (1 - self.constraints.in_columns[self.owners, None])

    def column_values(self, x: Tensor) -> Tensor:
        """Compute each column's embedding, `(columns, members, values, rows)`.

        Args:
            x: `(rows, in_features)`, dense or torch sparse.
        """
        x = self.constraints.restore_outliers(x) if self.constraints else x
        # Rows come last throughout, so that a field gathers contiguous blocks of memory.
        values = self.after_curves(self._column_values(x).permute(2, 0, 1))
        return values.permute(1, 2, 0).unflatten(1, (self.members, self.values))

    def field_values(self, values: Tensor) -> Tensor:
        """Gather what each field reads, `(members * fields, field_size * values, rows)`.

        Args:
            values: From `column_values`.
        """
        fields = values.flatten(0, 1).contiguous().index_select(0, self.reads)
        return fields.view(*self.first.weight.shape[::2], values.shape[-1])

    def hidden_values(self, fields: Tensor, layers: list[Tensor]) -> Tensor:
        """Run each bundle's two hidden layers, and give `(members * fields, width, rows)`.

        Args:
            fields, layers: From `field_values`, and from `layer_weights`.
        """
        activate = rising_activation if self.constraints else F.silu
        hidden = activate(torch.baddbmm(self.first.bias, layers[0], fields))
        return activate(torch.baddbmm(self.second.bias, layers[1], hidden))

    def _column_values(self, x: Tensor) -> Tensor:
        """Compute the embeddings as `(columns, members * values, rows)`."""
        encoding, curve_weights = self.input_weights()
        rows, count = x.size(0), self.encoding.shape[1]
        if is_sparse(x):
            x = x.to_sparse_coo().coalesce()
            (row, source), entries = x.indices(), soft_clip(x.values())[:, None]
            values = entries.new_zeros(self.columns * rows, count).index_add(
                0, self.owners[source] * rows + row, entries * encoding[source, :, 0]
            )
            values = values.view(self.columns, rows, count).transpose(1, 2)
        else:
            parts = encoding * soft_clip(x.T.contiguous())[:, None]
            values = parts.new_zeros(self.columns, count, rows).index_add(0, self.owners, parts)
        if self.curves is None or curve_weights is None:
            return values
        from_curves = curve_weights @ self.curves.ramps(_select_inputs(x, self.curves.places))
        return values.index_add(0, self.owners[self.curves.places], from_curves.to(values.dtype))


def _directions(task: Task | None, positive: str | None, outputs: int) -> list[int]:
    """Give 1 for each output that rises with a column of sign 1, and -1 for each that falls."""
    if task is None:
        raise InputError("monotone needs the task, to know what the outputs are. Pass it as task.")
    if not task.has_classes:
        return [1] * outputs
    require(outputs == 2, "The number of classes", outputs, "2, with monotone")
    require_choice("positive", positive or task.outputs[1], task.outputs)
    return [1, -1] if positive == task.outputs[0] else [-1, 1]


def _select_inputs(x: Tensor, places: Tensor) -> Tensor:
    """Return the inputs at `places` as a dense `(places, rows)`."""
    if not x.is_sparse:
        return x.index_select(1, places).T.contiguous()
    # torch has no gradient for selecting from a sparse tensor. All other entries go to a spare row.
    slots = places.new_full(x.shape[1:], len(places))
    slots[places], (row, source) = torch.arange(len(places)).to(places), x.indices()
    picked = x.values().new_zeros(len(places) + 1, len(x))
    return picked.index_put((slots[source], row), x.values())[:-1]


class _BatchedLinear(nn.Module):
    """The weights and biases of several linear layers that run side by side."""

    def __init__(self, layers: int, sources: int, units: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(layers, units, sources) * gain / sources**0.5)
        self.bias = nn.Parameter(torch.zeros(layers, units, 1))
