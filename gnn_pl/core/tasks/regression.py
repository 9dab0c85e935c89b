"""Each row has a number for each target, or a gap."""

from functools import partial

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from gnn_pl.core.tasks.base import Task
from gnn_pl.core.tasks.ranking import Weights


class Regression(Task):
    """Squared error on standardised targets, scored by R²."""

    kind = "regression"
    standardizes = True

    def target_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(outputs, y, reduction="none")

    def scores(
        self, outputs: Tensor, y: Tensor, detailed: bool, weights: Weights = None
    ) -> dict[str, float]:
        """In detail also each target's `mae` and `rmse`, in its own units."""
        scores = super().scores(outputs, y, detailed, weights)
        if not detailed or y.numel() != outputs.numel():
            return scores
        errors = (self.activate(outputs).double() - y.reshape(outputs.shape)).numpy() * (
            self.scale or 1
        )
        for place, each in enumerate(errors.T):
            prefix = f"{self.outputs[place] if self.outputs else place}/" * (errors.shape[1] > 1)
            if (known := ~np.isnan(each)).any():
                mean = partial(np.average, weights=None if weights is None else weights[known])
                scores[f"{prefix}mae"] = float(mean(np.abs(each[known])))
                scores[f"{prefix}rmse"] = float(np.sqrt(mean(np.square(each[known]))))
        return scores
