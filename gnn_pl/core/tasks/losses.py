"""What the tasks' losses share."""

from collections.abc import Callable
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

Energy = Callable[[Tensor, Tensor], Tensor]
"""`(outputs, y)` to one loss for each row."""


def cross_entropy(outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    return F.cross_entropy(outputs, y.long(), weights, reduction="none")


def on_device(weights: tuple[float, ...], like: Tensor) -> Tensor | None:
    """Class weights with the device and type of `like`, or `None` if there are none."""
    return _copied(tuple(weights), like.device, like.dtype) if weights else None


@lru_cache(maxsize=16)  # A copy in every step would make a GPU wait for the host.
def _copied(weights: tuple[float, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(weights, dtype=dtype, device=device)


def full_precision(values: Tensor) -> torch.dtype:
    """At least float32. Mixed precision would round targets and sums to three digits."""
    return torch.promote_types(values.dtype, torch.float32)
