"""What the tasks' losses share."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Energy = Callable[[Tensor, Tensor], Tensor]
"""`(outputs, y)` to one loss for each row."""


def cross_entropy(outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    weights = None if weights is None else weights.to(outputs)
    return F.cross_entropy(outputs, y.long(), weights, reduction="none")


def full_precision(values: Tensor) -> torch.dtype:
    """At least float32. Mixed precision would round targets and sums to three digits."""
    return torch.promote_types(values.dtype, torch.float32)
