"""What a typical training row is like, for the reasons and the terms to be measured from."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.privacy import MIN_ROWS_PER_STATISTIC, rounded
from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.core.tasks import Task
from gnn_pl.methods.base import terms_of

_MOST_REFERENCES, _STEPS, _TERM_ROWS = 20, 12, 2048


@dataclass
class Typical:
    """Means over training rows.

    Args:
        prediction: `(outputs,)`, the mean probability or encoded number.
        rows: For dense inputs and few outputs, `(outputs, inputs)`: for each output, a mean of
            many rows whose own prediction is that mean. The plain mean of all rows can be far
            from it, since it has a bit of every category and no extreme value.
        terms: For an additive network, `(terms, outputs)`, the mean of each of its terms.
    """

    prediction: Tensor
    rows: Tensor | None = None
    terms: Tensor | None = None

    @classmethod
    @torch.no_grad()
    def of(
        cls, network: nn.Module, task: Task, x: Tensor, outputs: Tensor, average: Tensor | None
    ) -> "Typical":
        """Measure encoded training rows, given the network's `outputs` and the rows' `average`."""
        predictions = task.activate(outputs)
        found = cls(predictions.mean(0))
        if average is not None and predictions.shape[1] <= _MOST_REFERENCES:
            rows = []
            for place, own in enumerate(predictions.T):
                candidates = _towards_extremes(x.float(), own, average)
                misses = task.activate(network(candidates))[:, place] - found.prediction[place]
                rows.append(candidates[misses.abs().argmin()])
            found.rows = torch.stack(rows)
        if terms := terms_of(network):
            some = x.index_select(0, torch.arange(0, len(x), -(-len(x) // _TERM_ROWS)))
            reference = reference_row(x, average)
            each = (
                torch.stack([*terms.values(batch, reference).values()]).sum(1)
                for batch in row_slices(some.coalesce() if some.is_sparse else some, 128)
            )
            found.terms = torch.stack([*each]).sum(0) / len(some)
        return found


def reference_row(x: Tensor, average: Tensor | None) -> Tensor:
    """Give the `(inputs,)` from which terms are measured: the average row, or one of zeros."""
    return torch.zeros(x.shape[1]) if average is None else average


def _towards_extremes(x: Tensor, predictions: Tensor, average: Tensor) -> Tensor:
    """Points on the lines from the average to the means of the lowest and the highest fifth."""
    order, count = predictions.argsort(), max(len(x) // 5, 2 * MIN_ROWS_PER_STATISTIC)
    ends = torch.stack([x[order[:count]].mean(0), x[order[-count:]].mean(0)])
    ends = torch.from_numpy(rounded(ends.numpy(), 1 / 16).astype(np.float32))
    shares = torch.linspace(0, 1, 2 * _STEPS).view(-1, *[1] * ends.ndim)
    return (average + shares * (ends - average)).flatten(0, 1)
