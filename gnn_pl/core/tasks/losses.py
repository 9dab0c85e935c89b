"""What the tasks' losses share."""

from collections.abc import Callable
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

Energy = Callable[[Tensor, Tensor], Tensor]
"""A function from `(outputs, y)` to one loss for each row."""


def cross_entropy(outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """Compute the `(rows,)` cross entropy, with optional class weights."""
    return F.cross_entropy(outputs, y.long(), weights, reduction="none")


def with_label_smoothing(loss: Energy, share: float) -> Energy:
    """Mix a loss for classes with the cross entropy against equal probabilities for all of them."""

    def smoothed(outputs: Tensor, y: Tensor) -> Tensor:
        uniform = -outputs.log_softmax(1, dtype=full_precision(outputs)).mean(1)
        return (1 - share) * loss(outputs, y) + share * uniform

    return smoothed if share else loss


def on_device(weights: tuple[float, ...], like: Tensor) -> Tensor | None:
    """Return class weights with the device and dtype of `like`, or `None` if there are none."""
    return _copied(tuple(weights), like.device, like.dtype) if weights else None


@lru_cache(maxsize=16)  # A copy in every step would make a GPU wait for the host.
def _copied(weights: tuple[float, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(weights, dtype=dtype, device=device)


def full_precision(values: Tensor) -> torch.dtype:
    """Return a dtype of at least float32. Half precision would round targets to three digits."""
    return torch.promote_types(values.dtype, torch.float32)
