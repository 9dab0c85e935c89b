"""Noise for pixels from 0 to 1.

Each corruption draws one number for each value, in order, so the noisy images are the same
whatever the batch size.
"""

import numpy as np

# Apart from every other seed, so that all models are tested on the same images.
CORRUPTION_SEED = 20_200_921


def bg_rand(x: np.ndarray, random: np.random.Generator, level: float) -> np.ndarray:
    """The brighter of each pixel and uniform noise from 0 to `level`."""
    return np.maximum(x, level * random.random(x.shape, np.float32))


def salt_pepper(x: np.ndarray, random: np.random.Generator, level: float) -> np.ndarray:
    """A share `level` of the values set to 0 or 1."""
    draw = random.random(x.shape, np.float32)
    return np.where(draw < level, draw < level / 2, x)


def gaussian(x: np.ndarray, random: np.random.Generator, level: float) -> np.ndarray:
    """Added noise of deviation `level`, clipped."""
    return np.clip(x + level * random.standard_normal(x.shape, np.float32), 0, 1)


CORRUPTIONS = {"bg_rand": bg_rand, "salt_pepper": salt_pepper, "gaussian": gaussian}
