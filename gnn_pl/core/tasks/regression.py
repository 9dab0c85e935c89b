"""Each row has a number for each target, or a gap."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch.nn.functional as F
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from gnn_pl.core.tasks.base import Task


class Regression(Task):
    """Squared error on standardised targets, scored by R²."""

    kind = "regression"

    def fitted(self, y: np.ndarray, class_weights: bool) -> Self:
        if not self.outputs:
            return self
        task, scaler = super().fitted(y, class_weights), StandardScaler().fit(y)
        center, scale = np.nan_to_num(scaler.mean_), np.nan_to_num(scaler.scale_, nan=1)
        return replace(task, center=tuple(center.tolist()), scale=tuple(scale.tolist()))

    def target_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(outputs, y, reduction="none")

    def to_onnx(self, graph: Any, outputs: str) -> str:
        scaled = graph.add("Mul", outputs, np.array(self.scale or 1, np.float32))
        center = np.array(self.center or 0, np.float32)
        return str(graph.add("Add", scaled, center, name="predictions"))
