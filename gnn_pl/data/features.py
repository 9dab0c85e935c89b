"""Turning stored values into what a network reads. Each transform is a few plain values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.preprocessing import StandardScaler
from torch import Tensor


class Features(ABC):
    @abstractmethod
    def __call__(self, x: Any) -> Any:
        """Encode `(rows, inputs)` of stored values."""

    def describe(self) -> dict[str, Any]:
        return {"name": type(self).__name__, "settings": dict(vars(self))}


@dataclass
class PixelFeatures(Features):
    """Pixels from 0 to 1, or bytes, with each image standardised by its own mean and deviation.

    Args:
        deviation: Each image's deviation afterwards. `None` leaves pixels from 0 to 1.
    """

    deviation: float | None

    def __call__(self, x: np.ndarray) -> Tensor:
        pixels = torch.from_numpy(unit_pixels(x))
        if self.deviation is None:
            return pixels
        return F.layer_norm(pixels, pixels.shape[1:]).mul_(self.deviation)


@dataclass
class ColumnFeatures(Features):
    """Each column standardised as in the training rows."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, x: np.ndarray) -> "ColumnFeatures":
        scaler = StandardScaler().fit(x)
        return cls(torch.from_numpy(scaler.mean_), torch.from_numpy(scaler.scale_))

    def __call__(self, x: np.ndarray) -> Tensor:
        return ((torch.tensor(x) - self.mean) / self.scale).float()


def unit_pixels(x: np.ndarray) -> np.ndarray:
    """Pixels as floats from 0 to 1."""
    return np.multiply(x, 1 / 255 if x.dtype == np.uint8 else 1, dtype=np.float32)


FEATURES = {kind.__name__: kind for kind in (PixelFeatures, ColumnFeatures)}
