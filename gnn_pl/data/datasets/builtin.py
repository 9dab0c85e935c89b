"""Data sets that need no download."""

from dataclasses import dataclass

import numpy as np
from sklearn.datasets import load_digits

from gnn_pl.core.inputs import numbered
from gnn_pl.data.images import ImageData, image_rows
from gnn_pl.data.module import DataModule
from gnn_pl.data.rows import Rows


@dataclass(kw_only=True, eq=False)
class Digits(ImageData):
    """scikit-learn's 1,797 handwritten digits of 8 by 8 pixels.

    Args:
        standardize, shift, flip, train_noise, corruptions: As for `ImageData`.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> data = Digits()
    >>> data.setup()
    >>> data.train.x.shape
    (1294, 64)
    """

    batch_size: int = 64

    def read(self) -> tuple[Rows, None]:
        digits = load_digits()
        images = (digits.images[:, None] / 16).astype(np.float32)
        return image_rows(images, digits.target, numbered("", 10)), None


@dataclass(kw_only=True, eq=False)
class Toy(DataModule):
    """The paper's example: two Gaussian classes, and a third attribute that is pure noise.

    Args:
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> data = Toy()
    >>> data.setup()
    >>> data.train.x.shape
    (1440, 3)
    """

    batch_size: int = 64

    def read(self) -> tuple[Rows, None]:
        y = np.arange(2000) % 2
        means = np.array([[-1.5, -1.5, 0], [1.5, 1.5, 0]])
        deviations = np.array([[1.0, 0.8, 1.0], [0.8, 1.0, 1.0]])
        x = np.random.default_rng(0).normal(means[y], deviations[y])
        return Rows.from_arrays(x.astype(np.float32), y), None
