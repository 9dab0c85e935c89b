"""Splitting an additive network's prediction into its terms, or into exact Shapley values.

Both start from a reference row. A column's main effect is the change when only that column
differs from it. A field's interaction is its columns' joint effect, minus their main effects.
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
_MAX_SHAPLEY_COLUMNS = 8  # Each subset of a field's columns costs one forward pass.


class AdditiveTerms(Terms):
    """The terms of the mean of some additive networks: one for each column and for each field."""

    def __init__(self, networks: Sequence[AdditiveNetwork]) -> None:
        self.networks, first = networks, networks[0]
        self.link, self.columns = first.link, first.owners
        self.positive = first.positive if first.monotone else None
        field_size = first.first.weight.shape[2] // first.values
        self.has_shapley_values = field_size <= _MAX_SHAPLEY_COLUMNS and first.direct is None

    @torch.no_grad()
    def values(self, x: Tensor, reference: Tensor) -> dict[Columns, Tensor]:
        terms: dict[Columns, Tensor] = defaultdict(int)  # type: ignore[arg-type]
        for network in self.networks:
            evaluator = _FieldEvaluator(network, x, reference)
            share = 1 / (len(self.networks) * network.members)
            alone = torch.stack([evaluator.fields(1 << slot) for slot in range(evaluator.size)])
            for column, effect in enumerate(evaluator.by_column(alone)):
                terms[column,] += share * effect
            together = evaluator.fields(2**evaluator.size - 1) - alone.sum(0)
            for field, effect in zip(evaluator.columns.tolist(), together, strict=True):
                if len(field) > 1:
                    terms[tuple(field)] += share * effect
        return dict(terms)

    @torch.no_grad()
    def shapley_values(self, x: Tensor, reference: Tensor) -> Tensor:
        each = []
        for network in self.networks:
            evaluator = _FieldEvaluator(network, x, reference)
            size, by_slot = evaluator.size, torch.zeros(())
            for moved in range(1, 2**size):
                count = moved.bit_count()
                joining = 1 / (size * comb(size - 1, count - 1))
                leaving = -1 / (size * comb(size - 1, count)) if count < size else 0
                weights = x.new_tensor(
                    [joining if moved >> slot & 1 else leaving for slot in range(size)]
                )
                by_slot = by_slot + weights.view(-1, 1, 1, 1) * evaluator.fields(moved)
            each.append(evaluator.by_column(by_slot) / network.members)
        return torch.stack(each).mean(0)


class _FieldEvaluator:
    """Runs one network's fields with some columns from `x`, and the others from the reference."""

    def __init__(self, network: AdditiveNetwork, x: Tensor, reference: Tensor) -> None:
        self.network, self.layers = network, network.layer_weights()
        self.columns = torch.from_numpy(np.concatenate(network.structure.terms()[1]))
        self.size, start = self.columns.shape[1], reference.to(x.dtype)[None]
        self._differences = x.to_dense().flatten(1) - start if network.direct is not None else None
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
        if self._differences is not None:
            direct = self._differences.T[:, :, None] * network.direct_weight()[:, None]
            sums.index_add_(0, network.owners, network.members * direct)
        return sums.index_add_(0, self.columns.T.flatten(), by_slot.flatten(0, 1))

    def _outputs(self, read: Tensor) -> Tensor:
        hidden, output = self.network.hidden_values(read, self.layers), self.layers[2]
        by_field = output.unflatten(2, (-1, self.network.width)).transpose(1, 2).flatten(0, 1)
        return (by_field @ hidden).transpose(1, 2)
