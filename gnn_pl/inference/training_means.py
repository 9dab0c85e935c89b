"""Means over the training rows, which are the baselines of explanations and of terms."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.privacy import MIN_ROWS_PER_STATISTIC, rounded
from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.core.tasks import Task
from gnn_pl.methods.base import terms_of

_MAX_REFERENCES, _STEPS, _TERM_ROWS = 20, 12, 2048


@dataclass
class TrainingMeans:
    """What the network does on average on its training rows.

    Args:
        prediction: `(outputs,)`, the mean probability or encoded number.
        rows: For dense inputs and few outputs, `(outputs, inputs)`: for each output, a blend of
            many rows for which the network predicts `prediction`. For the plain mean row it may
            predict something far off, since that has a bit of every category and no extreme value.
        terms: For an additive network, `(terms, outputs)`, the mean of each of its terms.
    """

    prediction: Tensor
    rows: Tensor | None = None
    terms: Tensor | None = None

    @classmethod
    @torch.no_grad()
    def of(
        cls, network: nn.Module, task: Task, x: Tensor, outputs: Tensor, average: Tensor | None
    ) -> "TrainingMeans":
        """Measure encoded training rows, given the network's `outputs` and the rows' `average`."""
        predictions = task.activate(outputs)
        means = cls(predictions.mean(0))
        if average is not None and predictions.shape[1] <= _MAX_REFERENCES:
            rows = []
            for index, column in enumerate(predictions.T):
                candidates = _towards_extremes(x.float(), column, average)
                errors = task.activate(network(candidates))[:, index] - means.prediction[index]
                rows.append(candidates[errors.abs().argmin()])
            means.rows = torch.stack(rows)
        if terms := terms_of(network):
            sample = x.index_select(0, torch.arange(0, len(x), -(-len(x) // _TERM_ROWS)))
            reference = reference_row(x, average)
            each = (
                torch.stack([*terms.values(batch, reference).values()]).sum(1)
                for batch in row_slices(sample.coalesce() if sample.is_sparse else sample, 128)
            )
            means.terms = torch.stack([*each]).sum(0) / len(sample)
        return means


def reference_row(x: Tensor, average: Tensor | None) -> Tensor:
    """Return the `(inputs,)` from which terms are measured: the average row, or one of zeros."""
    return torch.zeros(x.shape[1]) if average is None else average


def _towards_extremes(x: Tensor, predictions: Tensor, average: Tensor) -> Tensor:
    """Return points between the average row and the means of the lowest and highest quintile."""
    order, count = predictions.argsort(), max(len(x) // 5, 2 * MIN_ROWS_PER_STATISTIC)
    ends = torch.stack([x[order[:count]].mean(0), x[order[-count:]].mean(0)])
    ends = torch.from_numpy(rounded(ends.numpy(), 1 / 16).astype(np.float32))
    shares = torch.linspace(0, 1, 2 * _STEPS).view(-1, *[1] * ends.ndim)
    return (average + shares * (ends - average)).flatten(0, 1)
