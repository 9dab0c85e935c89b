"""The base of image data sets: standardising, flips and shifts, and tests under noise."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gnn_pl.core.errors import require, require_choice, require_count, require_flag, require_number
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import Task
from gnn_pl.data.augmentation import ShiftAndFlip
from gnn_pl.data.batches import Batches, Transform
from gnn_pl.data.corruptions import CORRUPTION_SEED, CORRUPTIONS
from gnn_pl.data.module import EVALUATION_BATCH, DataModule
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.scaling import PixelScaling, unit_pixels
from gnn_pl.data.rows import Rows

DEVIATION = 0.3


@dataclass(kw_only=True, eq=False)
class ImageData(DataModule):
    """A data set of images, stored as bytes or as floats from 0 to 1.

    Args:
        standardize: Standardise each image by its own mean and standard deviation.
        shift: Move each training image by up to this many pixels along each axis.
        flip: Mirror half of the training images.
        train_noise: The largest standard deviation of Gaussian noise on a training image, for
            pixels from 0 to 1. Each image gets this times the square of a uniform number.
        corruptions: The level of each kind of noise under which to test, or `None` to skip it.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> class Squares(ImageData):
    ...     def read(self):
    ...         images = np.random.default_rng(0).random((50, 1, 4, 4), np.float32)
    ...         return Rows.from_arrays(images, np.arange(50) % 2), None
    >>> data = Squares(shift=1)
    >>> data.setup()
    >>> list(data.variants("test"))
    ['bg_rand', 'salt_pepper', 'gaussian']
    """

    standardize: bool = True
    shift: int = 0
    flip: bool = False
    train_noise: float = 0.0
    corruptions: dict[str, float | None] = field(
        default_factory=lambda: {"bg_rand": 1.0, "salt_pepper": 0.1, "gaussian": 0.1}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_flag("standardize", self.standardize)
        require_flag("flip", self.flip)
        require_count("shift", self.shift, least=0)
        require_number("train_noise", self.train_noise, most=1)
        rule = "names with their levels, such as {gaussian: 0.1}"
        require(isinstance(self.corruptions, dict), "corruptions", self.corruptions, rule)
        for name, level in self.corruptions.items():
            require_choice("corruptions key", name, CORRUPTIONS)
            if level is not None:
                require_number(f"corruptions.{name}", level, most=1)

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        side = min((train.inputs.image_shape or ())[1:])
        require(self.shift < side, "shift", self.shift, f"less than the image's {side} pixels")
        return Preprocessor(scaling=PixelScaling(DEVIATION if self.standardize else None))

    def augmentation(self) -> Transform | None:
        if not (self.shift or self.flip or self.train_noise):
            return None
        shape = self.train.inputs.image_shape or ()
        return ShiftAndFlip(shape, self.shift, self.flip, self.train_noise)

    def variants(self, split: str) -> dict[str, Batches]:
        rows = getattr(self, split)
        return {
            name: Batches(
                rows,
                self.preprocessor.scaling,
                EVALUATION_BATCH,
                partial(corrupt, name=name, level=level),
                seed=CORRUPTION_SEED,
            )
            for name, level in self.corruptions.items()
            if level is not None
        }


def image_rows(
    images: Any, labels: np.ndarray, classes: tuple[str, ...], shape: tuple[int, ...] = ()
) -> Rows:
    """Make rows from images, with inputs named by their position.

    Args:
        images: `(rows, channels, height, width)` or, with `shape`, `(rows, inputs)`.
    """
    x, shape = (images, shape) if shape else (images.reshape(len(images), -1), images.shape[1:])
    planes = ("r", "g", "b") if shape[0] == 3 else ("pixel",)
    names = tuple(f"{planes[c]}_{row}_{column}" for c, row, column in np.ndindex(shape))
    return Rows(
        x, labels.astype(np.int64), Inputs(names, "pixels", shape), Task("classes", classes)
    )


def corrupt(x: np.ndarray, random: np.random.Generator, name: str, level: float) -> np.ndarray:
    """Scale pixels to the range from 0 to 1, and add the named kind of noise."""
    return CORRUPTIONS[name](unit_pixels(x), random, level)
