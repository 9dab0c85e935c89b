"""The scalings, which turn a data set's raw values into a network's inputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from gnn_pl.core.privacy import MIN_ROWS_PER_STATISTIC, rounded, safe_moments
from gnn_pl.core.registry import Registry
from gnn_pl.core.sparse_batch import as_batch, with_values
from gnn_pl.data.disk import column_counts
from gnn_pl.formats.rules import CURRENT_RULES, Rules

SCALINGS: Registry["Scaling"] = Registry("scaling")
MAX_DENSIFIED = 20_000_000  # The largest sparse matrix of measurements that is made dense.


class Scaling(ABC):
    """The part of a `Preprocessor` that turns a batch of raw values into a tensor.

    A checkpoint holds its class's name and its attributes, so keep those to numbers, text, arrays
    and tensors, or lists and dictionaries of them.

    >>> class Halved(Scaling):
    ...     def __call__(self, x):
    ...         return torch.tensor(x, dtype=torch.float32) / 2
    >>> Halved()(np.array([[1, 4]]))
    tensor([[0.5000, 2.0000]])
    """

    def __init_subclass__(cls) -> None:
        SCALINGS.add(cls)

    @abstractmethod
    def __call__(self, x: Any) -> Tensor:
        """Return the scaled batch as `(rows, inputs)` of float32, dense or torch sparse.

        Args:
            x: `(rows, inputs)`, a NumPy array or a SciPy CSR array.
        """


@dataclass
class NoScaling(Scaling):
    """Passes on values that are already the network's inputs."""

    def __call__(self, x: Any) -> Tensor:
        return as_batch(x)


@dataclass
class PixelScaling(Scaling):
    """Standardises each image, of bytes or pixels from 0 to 1, by its own mean and deviation.

    Args:
        deviation: Each image's deviation afterwards. `None` leaves pixels from 0 to 1.
    """

    deviation: float | None

    def __call__(self, x: np.ndarray | Tensor) -> Tensor:
        if isinstance(x, np.ndarray) and x.dtype == np.uint8 and self.deviation is not None:
            from gnn_pl.kernels.images import standardized

            return torch.from_numpy(standardized(x, self.deviation))
        if isinstance(x, Tensor):
            pixels = x * (1 / 255) if x.dtype == torch.uint8 else x.float()
        elif x.dtype == np.float32 and x.flags.carray and self.deviation is not None:
            pixels = torch.from_numpy(x)  # `layer_norm` below makes the copy.
        else:
            pixels = torch.from_numpy(unit_pixels(x))
        if self.deviation is None:
            return pixels
        return F.layer_norm(pixels, pixels.shape[1:]).mul_(self.deviation)


@dataclass
class StandardScaling(Scaling):
    """Standardises each column by its mean and deviation in the training rows.

    Args:
        squash: Whether to apply tanh afterwards.
    """

    mean: Tensor
    scale: Tensor
    squash: bool = False

    @classmethod
    def fit(cls, x: np.ndarray) -> "StandardScaling":
        """Measure each column's mean and standard deviation."""
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler().fit(x)
        return cls(torch.from_numpy(scaler.mean_), torch.from_numpy(scaler.scale_))

    def made_safe(self, x: np.ndarray) -> "StandardScaling":
        """Return a copy with rounded statistics where exact ones would reveal a few rows of `x`."""
        mean, scale = safe_moments(x, self.mean.numpy(), self.scale.numpy())
        return replace(self, mean=torch.from_numpy(mean), scale=torch.from_numpy(scale))

    def __call__(self, x: Any) -> Tensor:
        x = x.toarray() if sparse.issparse(x) else x
        values = torch.tensor(x, dtype=torch.float64).sub_(self.mean).div_(self.scale).float()
        return values.tanh_() if self.squash else values


@dataclass
class CountScaling(Scaling):
    """Applies TF-IDF: log counts times `rarity`, the IDF, with rows scaled to unit length."""

    rarity: Tensor

    @classmethod
    def fit(cls, x: sparse.csr_array) -> "CountScaling":
        """Measure each column's smoothed inverse document frequency."""
        rows = column_counts(x)
        return cls(torch.from_numpy(np.log((1 + x.shape[0]) / (1 + rows)) + 1))

    def __call__(self, x: Any) -> Tensor:
        batch = as_batch(sparse.csr_array(x))
        rows, columns = batch.indices().numpy()
        values = signed_log(batch.values().numpy()) * self.rarity.numpy()[columns]
        lengths = np.sqrt(np.bincount(rows, values**2))[rows].clip(min=1e-30)
        return with_values(batch, torch.from_numpy(values / lengths).float())


@dataclass
class SparseScaling(Scaling):
    """Divides each column of sparse measurements by its typical size, so that zeros stay zeros."""

    factor: Tensor

    @classmethod
    def fit(cls, x: sparse.csr_array, rules: Rules = CURRENT_RULES) -> "SparseScaling":
        """Choose each column's factor from the root mean square of its non-zero values."""
        rows = column_counts(x)
        squares = np.bincount(x.indices, x.data.astype(np.float64) ** 2, x.shape[1])
        # A typical row then has length 1, as after TF-IDF.
        factor = np.sqrt(rows / np.where(squares > 0, squares, 1) * x.shape[0] / max(x.nnz, 1))
        # The exact factor of a column with few values would reveal them.
        few = (rows < MIN_ROWS_PER_STATISTIC) & rules.hides_rare_values
        return cls(torch.from_numpy(np.where(few, rounded(factor, 4 * factor), factor)))

    def __call__(self, x: Any) -> Tensor:
        batch = as_batch(sparse.csr_array(x))
        return with_values(batch, (batch.values() * self.factor[batch.indices()[1]]).float())


def are_counts(x: sparse.csr_array, rules: Rules = CURRENT_RULES) -> bool:
    """Tell whether a sparse matrix holds counts, such as of words, rather than a table.

    Counts are non-negative integers. A table shows itself by rows with about equally many
    non-zeros, as one-hot columns give, or by a common column whose large values do not grow with
    the row.
    """
    if not rules.detects_sparse_measurements:
        return True
    if not ((x.data >= 0) & (x.data % 1 == 0)).all():
        return False
    if not rules.detects_sparse_tables:
        return True
    lengths, rows = np.diff(x.indptr), column_counts(x)
    sums = np.bincount(x.indices, x.data, x.shape[1])
    for column in np.flatnonzero((rows > x.shape[0] / 2) & (sums > 3 * rows))[:100]:
        values = x[:, [column]].toarray().ravel()
        if np.cov(values, lengths)[0, 1] <= 0.2 * values.std() * lengths.std():
            return False  # A word's count would grow with the length of the text.
    rare = rows <= x.shape[0] / 2
    repeated = np.count_nonzero((sums > rows) & rare) > 0.01 * np.count_nonzero(rows * rare)
    return bool(repeated or lengths.std() > 0.2 * lengths.mean())


def signed_log(values: np.ndarray) -> np.ndarray:
    """Compute `log(1 + |x|)` with the sign of `x`."""
    return np.sign(values) * np.log1p(np.abs(values))


def unit_pixels(x: np.ndarray) -> np.ndarray:
    """Convert pixels to floats from 0 to 1."""
    return np.multiply(x, 1 / 255 if x.dtype == np.uint8 else 1, dtype=np.float32)
