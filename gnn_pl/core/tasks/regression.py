"""Each row has a number for each target, or a gap."""

import torch.nn.functional as F
from torch import Tensor

from gnn_pl.core.tasks.base import Task


class Regression(Task):
    """Squared error on standardised targets, scored by R²."""

    kind = "regression"
    standardizes = True

    def target_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(outputs, y, reduction="none")
