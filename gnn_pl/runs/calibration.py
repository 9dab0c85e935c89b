"""The end of a training: fitting, on validation rows, what turns outputs into decisions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.data.module import EVALUATION_BATCH, DataModule
from gnn_pl.data.rows import Rows
from gnn_pl.inference.checkpoint import add_to_checkpoint
from gnn_pl.inference.held_out import HeldOut, Seen
from gnn_pl.inference.model import TrainedModel

_ROWS = 1000, 20_000  # The fewest and the most that are looked at, if there are that many.
_MOST_INPUTS, _MOST_OUTPUTS = 10_000_000, 1_000_000  # Values in memory, and in the checkpoint.


def calibrated_model(
    network: nn.Module,
    data: DataModule,
    path: Path | None,
    members: Sequence[tuple[nn.Module, DataModule]] = (),
) -> TrainedModel:
    """The model with its calibration and its validation rows, which the checkpoint gets too.

    Of an ensemble, each of the `members` predicts its own validation rows.
    """
    network, task = network.cpu().eval(), data.train.task
    width = 1 if data.is_sparse else len(data.train.inputs)
    count = int(np.clip(min(_MOST_INPUTS // width, _MOST_OUTPUTS // len(task.outputs)), *_ROWS))
    parts = members or [(network, data)]
    each = [_seen(part, own, own.val, count // len(parts)) for part, own in parts]
    x, outputs, y = map(torch.cat, zip(*each, strict=True))
    val = x.coalesce() if x.is_sparse else x, outputs, y
    if data.rules_revision > 1:  # A run of release 0.1 ends with the probabilities that it had.
        task = task.calibrated(*val[1:])
    held_out = HeldOut.of(task, _seen(network, data, data.train, count), val)
    if path and path.exists():
        add_to_checkpoint(path, task, held_out)
    return TrainedModel(network, task, data.preprocessor, held_out)


@torch.no_grad()
def _seen(network: nn.Module, data: DataModule, rows: Rows, count: int) -> Seen:
    rows = rows.take(np.sort(rows.order(np.random.default_rng(0))[:count]))
    x = data.preprocessor.scaling(rows.x)
    outputs = torch.cat([network(batch) for batch in row_slices(x, EVALUATION_BATCH)])
    return x, outputs, torch.from_numpy(rows.task.encode(rows.y))
