"""Constraints that make an additive network's prediction only rise, or only fall, with a column.

A constrained column's embedding rises with its input, or falls if its sign is -1. From there to an
output, every weight is positive and every activation function is increasing.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gnn_pl.core.errors import InputError, require, suggestion
from gnn_pl.core.indices import WithIndices
from gnn_pl.core.sparse_batch import is_sparse
from gnn_pl.data.preprocessing.numeric_columns import MAX_Z_SCORE, MISSING_SUFFIX, OUTLIER_SUFFIX


def validate_signs(monotone: Any) -> dict[str, int]:
    """Check that `monotone` maps names to -1, 0 or 1, and return the entries that are not 0."""
    signs = list(monotone.values()) if isinstance(monotone, Mapping) else [None]
    rule = "columns with a sign each, such as {income: -1, debt: 1}"
    require(all(sign in (-1, 0, 1) for sign in signs), "monotone", monotone, rule)
    return {str(name): int(sign) for name, sign in monotone.items() if sign}


class Constraints(WithIndices):
    """Turns an additive network's unconstrained weights into weights that obey its constraints.

    Args:
        signs: 1 or -1 for each constrained column, by the name of its first input.
        inputs, owners: The name of each input, and the index of its column.
        fields: `(members, fields, field_size)` of column indices.
        directions: For each output, 1 if it rises with a column of sign 1, or -1 if it falls.
    """

    input_signs: Tensor
    is_read: Tensor
    in_columns: Tensor
    in_fields: Tensor
    directions: Tensor
    marks: Tensor
    marked: Tensor

    def __init__(
        self,
        signs: Mapping[str, int],
        inputs: Sequence[str],
        owners: np.ndarray,
        fields: np.ndarray,
        directions: Sequence[int],
    ) -> None:
        super().__init__()
        places = {name: place for place, name in enumerate(inputs)}
        input_signs = np.zeros(len(inputs), int)
        for name, sign in signs.items():
            if name not in places:
                raise InputError(
                    f'monotone names "{name}", which is no input. {suggestion(name, inputs)}'
                )
            input_signs[places[name]] = sign
        in_columns = np.bincount(owners, input_signs != 0) > 0
        # A missing-value indicator stays unconstrained. A date's cyclic inputs are not read.
        is_missing = np.isin(inputs, [f"{name} {MISSING_SUFFIX}" for name in signs])
        with_outliers = [name for name in signs if f"{name} {OUTLIER_SUFFIX}" in places]
        for name, values in {
            "input_signs": input_signs,
            "is_read": ~in_columns[owners] | (input_signs != 0) | is_missing,
            "in_columns": in_columns,
            "in_fields": in_columns[fields],
            "directions": directions,
            "marks": [places[f"{name} {OUTLIER_SUFFIX}"] for name in with_outliers],
            "marked": [places[name] for name in with_outliers],
        }.items():
            self.register_indices(name, torch.tensor(np.asarray(values, int), device="cpu"))

    def restore_outliers(self, x: Tensor) -> Tensor:
        """Make outliers very high or very low again. The preprocessor set them to the mean."""
        if not len(self.marks):
            return x
        if not is_sparse(x):
            return x.index_add(1, self.marked, MAX_Z_SCORE * x[:, self.marks])
        x = x.to_sparse_coo().coalesce()
        targets = torch.arange(x.shape[1], device=x.device).index_put((self.marks,), self.marked)
        (rows, sources), values = x.indices(), x.values()
        values = torch.where(targets[sources] == sources, values, MAX_Z_SCORE * values)
        return torch.sparse_coo_tensor(
            torch.stack([rows, targets[sources]]), values, x.shape, check_invariants=False
        ).coalesce()

    def constrain_inputs(self, weight: Tensor, places: Tensor | slice) -> Tensor:
        """Constrain the `(inputs, ...)` embedding weights of the inputs at `places`."""
        signs, is_read = (part[places].view(-1, 1, 1) for part in (self.input_signs, self.is_read))
        return torch.where(signs != 0, _positive(weight) * signs, weight * is_read)

    def constrain_layers(
        self, first: Tensor, second: Tensor, output: Tensor, own: Tensor
    ) -> list[Tensor]:
        """Constrain the weights of the bundles' three layers, and of the columns' own terms."""
        members, fields, size = self.in_fields.shape
        width, directions = second.shape[1], self.directions[:, None]
        sources = self.in_fields.view(-1, 1, size).repeat_interleave(first.shape[2] // size, 2) != 0
        terms = self.in_fields.any(2)
        hidden = terms.view(members, 1, fields).repeat_interleave(width, 2)
        values = self.in_columns.repeat_interleave(own.shape[2] // len(self.in_columns)) != 0
        damping = 2 / width**0.5  # Weights of one sign add up instead of cancelling.
        return [
            torch.where(sources, _positive(first), first),
            torch.where(terms.view(-1, 1, 1), damping * _positive(second), second),
            torch.where(hidden, damping * _positive(output) * directions, output),
            torch.where(values, _positive(own) * directions, own),
        ]


def rising_activation(sums: Tensor) -> Tensor:
    """Apply ELU to `(terms, units, rows)`, mirrored in every other unit to bend both ways."""
    mirrors = unit_mirrors(sums.shape[1]).to(sums)
    return mirrors * F.elu(mirrors * sums)


def unit_mirrors(units: int) -> Tensor:
    """Give `(units, 1)` of alternating 1 and -1."""
    return 1.0 - 2 * (torch.arange(units)[:, None] % 2)


def _positive(weight: Tensor) -> Tensor:
    return torch.where(weight < 0, -weight, weight)  # Unlike abs, it has a gradient at 0.
