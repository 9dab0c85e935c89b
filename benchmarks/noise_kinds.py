"""Kinds of noise for images of shape `(images, channels, height, width)`, from 0 to 1."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage

from gnn_pl import TrainedModel
from gnn_pl.data.corruptions import gaussian, salt_pepper
from gnn_pl.data.preprocessing.mender_scaling import without_mender

Noise = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _draw(x: np.ndarray, draw: Callable[..., np.ndarray], shared: tuple[int, ...]) -> np.ndarray:
    """Draw one number for each value, repeated along the `shared` axes."""
    return draw([1 if axis in shared else size for axis, size in enumerate(x.shape)])


def additive_gaussian(x, random, level, shared):
    """Add Gaussian noise that is the same along the `shared` axes."""
    return x + level * _draw(x, random.standard_normal, shared)


def stuck(x, random, level, shared, value=0.0):
    """Set a share `level` of the values to `value`, the same ones along the `shared` axes."""
    return np.where(_draw(x, random.random, shared) < level, value, x)


def random_values(x, random, level):
    """Replace a share `level` of the values by uniform random ones."""
    return np.where(random.random(x.shape) < level, random.random(x.shape), x)


def shot(x, random, level):
    """Apply Poisson noise, with `level` photons at full brightness."""
    return random.poisson(x * level) / level


def speckle(x, random, level):
    """Apply multiplicative Gaussian noise."""
    return x * (1 + level * random.standard_normal(x.shape))


def patch(x, random, side):
    """Fill a random square of each image with uniform noise."""
    x = x.copy()
    corners = random.integers(x.shape[2] - side + 1, size=(len(x), 2))
    for image, (top, left) in zip(x, corners, strict=True):
        image[:, top : top + side, left : left + side] = random.random((len(image), side, side))
    return x


def blur(x, random, level):
    """Apply a Gaussian blur."""
    return ndimage.gaussian_filter(x, (0, 0, level, level))


# The mender's and non-local means' constants were chosen on validation rows with these.
TUNED: dict[str, Noise] = {
    "Salt and pepper 0.1": partial(salt_pepper, level=0.1),
    "Salt and pepper 0.3": partial(salt_pepper, level=0.3),
    "Gaussian 0.1": partial(gaussian, level=0.1),
    "Gaussian 0.2": partial(gaussian, level=0.2),
    "Gaussian 0.1, the same in all colours": partial(additive_gaussian, level=0.1, shared=(1,)),
    "A tenth of the values random": partial(random_values, level=0.1),
    "A tenth of the lines black": partial(stuck, level=0.1, shared=(1, 3)),
    "Gaussian blur 0.8": partial(blur, level=0.8),
}
HELD_OUT: dict[str, Noise] = {
    "Shot noise, 60 photons": partial(shot, level=60),
    "Speckle 0.2": partial(speckle, level=0.2),
    "A tenth of the pixels black": partial(stuck, level=0.1, shared=(1,)),
    "An offset of deviation 0.1 on each line": partial(additive_gaussian, level=0.1, shared=(1, 3)),
    "A random patch of 8 by 8": partial(patch, side=8),
}
# The levels of CIFAR-10-C's severities 1 to 5 (Hendrycks and Dietterich 2019).
CIFAR_10_C: dict[str, list[Noise]] = {
    name: [partial(noise, level=level) for level in levels]
    for name, noise, levels in (
        ("Gaussian", gaussian, (0.04, 0.06, 0.08, 0.09, 0.10)),
        ("Shot", shot, (500, 250, 100, 75, 50)),
        ("Salt and pepper", salt_pepper, (0.01, 0.02, 0.03, 0.05, 0.07)),
        ("Speckle", speckle, (0.06, 0.10, 0.12, 0.16, 0.20)),
    )
}


def corrupted(images: np.ndarray, noise: Noise) -> np.ndarray:
    """Apply the noise with a fixed seed, and clip to the range of pixels."""
    return noise(images, np.random.default_rng(0)).clip(0, 1).astype(np.float32)


def accuracy(models: list[TrainedModel], images: np.ndarray, y: np.ndarray) -> float:
    """Return the models' mean accuracy in percent, without their own menders."""
    x = without_mender(models[0].preprocessor.scaling)(images.reshape(len(images), -1))
    return 100 * float(np.mean([model.apply(x).argmax(1).numpy() == y for model in models]))
