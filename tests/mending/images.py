"""Made-up images whose neighbouring pixels, and whose colours, go together."""

from functools import cache

import numpy as np
import torch
from scipy import ndimage

from gnn_pl import Mender


def smooth_images(count, side=12, seed=0):
    random = np.random.default_rng(seed)
    grey, tint = (random.normal(size=(count, channels, side, side)) for channels in (1, 3))
    images = ndimage.gaussian_filter(grey, (0, 0, 1.5, 1.5))
    images = images + ndimage.gaussian_filter(tint, (0, 0, 4, 4)) / 2
    images += 0.004 * random.normal(size=images.shape)
    return torch.from_numpy((0.5 + images).clip(0, 1).astype(np.float32))


def blobs(count, side=20, seed=0):
    """A bright blob on a black background. The corners are always black."""
    random, axis = np.random.default_rng(seed), np.arange(side)
    top, left = random.normal(side / 2, 1.2, (2, count, 1, 1))
    heights = 2 * np.exp(-((axis[:, None] - top) ** 2 + (axis - left) ** 2) / 12) - 0.3
    return torch.from_numpy(heights.clip(0, 1).astype(np.float32))[:, None]


@cache
def fitted(images=smooth_images):
    return Mender().fit(images(1500))


def noisy_versions(x):
    torch.manual_seed(1)
    draw, lines = torch.rand_like(x), torch.rand_like(x[:, :1, :, :1])
    return {
        "salt and pepper": torch.where(draw < 0.3, (draw < 0.15).float(), x),
        "gaussian": (x + 0.1 * torch.randn_like(x)).clamp(0, 1),
        "grey": (x + 0.1 * torch.randn_like(x[:, :1])).clamp(0, 1),
        "random values": torch.where(draw < 0.1, torch.rand_like(x), x),
        "black lines": x * (lines > 0.1),
        "background": x.maximum(draw),
        "blurred": torch.from_numpy(ndimage.gaussian_filter(x, (0, 0, 1, 1))),
        "gaps": torch.where(draw < 0.1, torch.nan, x),
    }
