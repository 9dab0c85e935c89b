"""Each row has a number for each target, or a missing value."""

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
        """Compute R², and if `detailed`, each target's `mae` and `rmse` in its original units."""
        scores = super().scores(outputs, y, detailed, weights)
        if not detailed or y.numel() != outputs.numel():
            return scores
        encoded_errors = (self.activate(outputs).double() - y.reshape(outputs.shape)).numpy()
        errors = encoded_errors * (self.scale or 1)
        for index, error in enumerate(errors.T):
            prefix = f"{self.outputs[index] if self.outputs else index}/" * (errors.shape[1] > 1)
            if (known := ~np.isnan(error)).any():
                mean = partial(np.average, weights=None if weights is None else weights[known])
                scores[f"{prefix}mae"] = float(mean(np.abs(error[known])))
                scores[f"{prefix}rmse"] = float(np.sqrt(mean(np.square(error[known]))))
        return scores
