"""Detecting out-of-distribution rows, whose predictions no mending can make trustworthy."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gnn_pl.mending.model import CleanModel

_REASONS = (
    "no detail, unlike any training row",
    "no more structure than pure noise",
    "values far from those of any training row",
)


def measures(clean: CleanModel, x: Tensor) -> Tensor:
    """Compute three statistics of each of `(rows, inputs)`. Low values mean an unfamiliar row.

    Returns:
        `(rows, 3)`: how much inputs differ from their nearest neighbours, how strongly they are
        correlated with their neighbours' mean, and minus the squared distance from the clean mean.
    """
    n = len(clean.mean)
    scaled = (x.T[clean.order[:n]] - clean.origin[:n, None]) / clean.span[:n, None]
    is_known = scaled.isfinite()
    scaled = torch.where(is_known, scaled, clean.mean[:, None])
    steps = torch.stack([(scaled - scaled[near]).abs() for near in clean.neighbours.T[:4]])
    centred, near = scaled - scaled.mean(0), clean.neighbours[:, : clean.closeness.shape[1]]
    around = F.embedding_bag(near, centred, per_sample_weights=clean.closeness, mode="sum")
    correlation = (centred * around).sum(0) / (centred.norm(dim=0) * around.norm(dim=0) + 1e-12)
    distance = (scaled - clean.mean[:, None]).square().mean(0)
    detail = torch.where(is_known.float().mean(0) > 0.1, steps.amin(0).mean(0), -1)
    return torch.stack([detail, correlation, -distance], 1)


def limits(clean_measures: Tensor, inputs: int) -> Tensor:
    """Compute `(3,)` of lower limits, well below the lowest `measures` of clean rows."""
    detail, correlation, distance = clean_measures.amin(0)
    by_chance = 4 / inputs**0.5  # Pure noise stays below this, and a noisy image far above it.
    correlation = (correlation - correlation.abs() / 2).clamp(max=by_chance)
    return torch.stack([detail / 4, correlation, 2 * distance])


def reasons(clean: CleanModel, x: Tensor) -> np.ndarray:
    """Return the reason why each of `(rows, inputs)` is unfamiliar, or an empty string."""
    unfamiliar = (measures(clean, x) < clean.familiar).cpu().numpy()
    return np.select(list(unfamiliar.T), _REASONS, "")
