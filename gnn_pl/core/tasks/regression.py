"""Each row has a number for each target, or a gap."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from gnn_pl.core.tasks.base import Task


class Regression(Task):
    """Squared error on standardised targets, scored by R²."""

    kind = "regression"
    standardizes = True

    def target_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(outputs, y, reduction="none")

    def scores(self, outputs: Tensor, y: Tensor, detailed: bool) -> dict[str, float]:
        """In detail also each target's `mae` and `rmse`, in its own units."""
        scores = super().scores(outputs, y, detailed)
        if not detailed or y.numel() != outputs.numel():
            return scores
        errors = (self.activate(outputs).double() - y.reshape(outputs.shape)).numpy() * (
            self.scale or 1
        )
        for place, each in enumerate(errors.T):
            prefix = f"{self.outputs[place] if self.outputs else place}/" * (errors.shape[1] > 1)
            if len(known := each[~np.isnan(each)]):
                scores[f"{prefix}mae"] = float(np.abs(known).mean())
                scores[f"{prefix}rmse"] = float(np.sqrt(np.square(known).mean()))
        return scores
