"""Calibrating a trained network on validation rows, for its probabilities and intervals."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.core.tasks.scoring import systematic_sample
from gnn_pl.data.module import EVALUATION_BATCH, DataModule
from gnn_pl.data.rows import Rows
from gnn_pl.inference.drift import Distributions
from gnn_pl.inference.error_scale import possible_range
from gnn_pl.inference.held_out_summary import HeldOutSummary, PredictedRows
from gnn_pl.inference.model import TrainedModel
from gnn_pl.inference.training_means import TrainingMeans
from gnn_pl.methods.base import terms_of

_ROWS = 1000, 20_000  # The lower and upper limit on the size of a sample.
_MAX_INPUTS, _MAX_OUTPUTS = 10_000_000, 1_000_000  # Values in memory.


def calibrated_model(
    network: nn.Module, data: DataModule, members: Sequence[tuple[nn.Module, DataModule]] = ()
) -> tuple[TrainedModel, PredictedRows]:
    """Return the calibrated model, and the validation rows that it was calibrated on.

    In an ensemble, each of the `members` predicts its own validation rows.
    """
    network, task = network.cpu().eval(), data.train.task
    width = 1 if data.is_sparse else len(data.train.inputs)
    count = int(np.clip(min(_MAX_INPUTS // width, _MAX_OUTPUTS // len(task.outputs)), *_ROWS))
    parts = members or [(network, data)]
    val = _concatenate(
        [_predict_sample(part, own, own.val, count // len(parts)) for part, own in parts]
    )
    if data.rules.calibrates:
        rows = slice(None) if val.weights is None else systematic_sample(val.weights, len(val.y))
        task = task.calibrated(val.outputs[rows], val.y[rows])
    train = _predict_sample(network, data, data.train.resampled(), count)
    held_out = HeldOutSummary.of(task, train, val)
    held_out.typical = TrainingMeans.of(network, task, train.x, train.outputs, held_out.average)
    # New files are counted row by row, so for drift the training rows have no weights either.
    unweighted = (
        train if data.train.weights is None else _predict_sample(network, data, data.train, count)
    )
    held_out.distributions = Distributions.of(unweighted.x, data.train.inputs)
    if (terms := terms_of(network)) and terms.positive in task.outputs:
        held_out.positive = task.outputs.index(terms.positive)
    if held_out.spread:
        targets = np.r_[data.train.y, data.val.y].reshape(len(data.train) + len(data.val), -1)
        held_out.possible = np.array([possible_range(own) for own in targets.T]).T
    return TrainedModel(network, task, data.preprocessor, held_out), val


@torch.no_grad()
def _predict_sample(network: nn.Module, data: DataModule, rows: Rows, count: int) -> PredictedRows:
    rows = rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:count]))
    x = data.preprocessor.scaling(rows.x)
    outputs = torch.cat([network(batch) for batch in row_slices(x, EVALUATION_BATCH)])
    return PredictedRows(x, outputs, torch.from_numpy(rows.task.encode(rows.y)), rows.weights)


def _concatenate(parts: Sequence[PredictedRows]) -> PredictedRows:
    x, outputs, y = (torch.cat([part[place] for part in parts]) for place in range(3))  # type: ignore[misc]
    weights = [part.weights for part in parts if part.weights is not None]
    x = x.coalesce() if x.is_sparse else x
    return PredictedRows(x, outputs, y, np.concatenate(weights) if weights else None)
