"""Noise for pixels from 0 to 1.

Each corruption draws one number for each value, in order, so the noisy images are the same
whatever the batch size.
"""

import numpy as np

# Independent of every other seed, so that all models are tested on the same images.
CORRUPTION_SEED = 20_200_921


def bg_rand(x: np.ndarray, random: np.random.Generator, level: float) -> np.ndarray:
    """Replace each pixel by uniform noise from 0 to `level`, where that is brighter."""
    return np.maximum(x, level * random.random(x.shape, np.float32))


def salt_pepper(x: np.ndarray, random: np.random.Generator, level: float) -> np.ndarray:
    """Set a share `level` of the values to 0 or 1."""
    draw = random.random(x.shape, np.float32)
    return np.where(draw < level, draw < level / 2, x)


def gaussian(x: np.ndarray, random: np.random.Generator, level: float) -> np.ndarray:
    """Add noise with standard deviation `level`, and clip the result."""
    return np.clip(x + level * random.standard_normal(x.shape, np.float32), 0, 1)


CORRUPTIONS = {"bg_rand": bg_rand, "salt_pepper": salt_pepper, "gaussian": gaussian}
