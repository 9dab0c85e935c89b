"""An additive network's prediction, taken apart into its terms and into exact effects of columns.

Both start from a reference row. A column's main effect is what changes when it alone moves from
there. A field's interaction is what its columns add together, beyond their main effects.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import comb

import numpy as np
import torch
from torch import Tensor

from gnn_pl.methods.additive.network import AdditiveNetwork
from gnn_pl.methods.base import Terms

Columns = tuple[int, ...]
_MOST_FOR_SHAPLEY = 8  # Columns in a field. Each subset of them costs one pass.


class AdditiveTerms(Terms):
    """The terms of the mean of some additive networks: one for each column and for each field."""

    def __init__(self, networks: Sequence[AdditiveNetwork]) -> None:
        self.networks, first = networks, networks[0]
        self.link, self.columns = first.link, first.owners
        self.positive = first.positive if first.monotone else None
        field_size = first.first.weight.shape[2] // first.values
        self.has_shapley_values = field_size <= _MOST_FOR_SHAPLEY and first.direct is None

    @torch.no_grad()
    def values(self, x: Tensor, reference: Tensor) -> dict[Columns, Tensor]:
        terms: dict[Columns, Tensor] = defaultdict(int)  # type: ignore[arg-type]
        for part in self.networks:
            passes, share = _Passes(part, x, reference), 1 / (len(self.networks) * part.members)
            alone = torch.stack([passes.fields(1 << slot) for slot in range(passes.size)])
            for column, effect in enumerate(passes.by_column(alone)):
                terms[column,] += share * effect
            together = passes.fields(2**passes.size - 1) - alone.sum(0)
            for field, effect in zip(passes.columns.tolist(), together, strict=True):
                if len(field) > 1:
                    terms[tuple(field)] += share * effect
        return dict(terms)

    @torch.no_grad()
    def shapley_values(self, x: Tensor, reference: Tensor) -> Tensor:
        each = []
        for part in self.networks:
            passes = _Passes(part, x, reference)
            size, by_slot = passes.size, torch.zeros(())
            for moved in range(1, 2**size):
                count = moved.bit_count()
                joining = 1 / (size * comb(size - 1, count - 1))
                leaving = -1 / (size * comb(size - 1, count)) if count < size else 0
                weights = x.new_tensor(
                    [joining if moved >> slot & 1 else leaving for slot in range(size)]
                )
                by_slot = by_slot + weights.view(-1, 1, 1, 1) * passes.fields(moved)
            each.append(passes.by_column(by_slot) / part.members)
        return torch.stack(each).mean(0)


class _Passes:
    """Runs one network's fields with some columns from `x`, and the others from the reference."""

    def __init__(self, network: AdditiveNetwork, x: Tensor, reference: Tensor) -> None:
        self.network, self.layers = network, network.layer_weights()
        self.columns = torch.from_numpy(np.concatenate(network.structure.terms()[1]))
        self.size, start = self.columns.shape[1], reference.to(x.dtype)[None]
        self._moves = x.to_dense().flatten(1) - start if network.direct is not None else None
        self._values, self._start = network.column_values(x), network.column_values(start)
        self._read = [network.field_values(values) for values in (self._values, self._start)]
        self._at_start = self._outputs(self._read[1])

    def fields(self, moved: int) -> Tensor:
        """Give `(fields, rows, outputs)`, with slot i from `x` if bit i of `moved` is set."""
        slots = torch.tensor([bool(moved >> slot & 1) for slot in range(self.size)])
        from_x = slots.repeat_interleave(self.network.values)[:, None]
        return self._outputs(torch.where(from_x, self._read[0], self._read[1])) - self._at_start

    def by_column(self, by_slot: Tensor) -> Tensor:
        """Sum `(slots, fields, rows, outputs)` by column, and add each column's own term."""
        network = self.network
        own = self.layers[3].unflatten(2, (network.columns, network.values))
        sums = torch.einsum("mocv,cmvr->cro", own, self._values - self._start)
        if self._moves is not None:
            direct = self._moves.T[:, :, None] * network.direct_weight()[:, None]
            sums.index_add_(0, network.owners, network.members * direct)
        return sums.index_add_(0, self.columns.T.flatten(), by_slot.flatten(0, 1))

    def _outputs(self, read: Tensor) -> Tensor:
        hidden, output = self.network.hidden_values(read, self.layers), self.layers[2]
        by_field = output.unflatten(2, (-1, self.network.width)).transpose(1, 2).flatten(0, 1)
        return (by_field @ hidden).transpose(1, 2)
