"""Batches cut from rows in memory, by index."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gnn_pl.data.features import Features
from gnn_pl.data.rows import Rows

Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass
class Batches:
    """An iterable of `(x, y)` that stands in for a `DataLoader`.

    Args:
        change: An augmentation or a corruption, applied before `features`.
        shuffle: Draw a new order and new changes in each epoch. Otherwise every pass is the same.
    """

    rows: Rows
    features: Features
    batch_size: int
    change: Change | None = None
    shuffle: bool = False
    seed: int = 0
    epoch: int = 0

    def __len__(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Any, torch.Tensor]]:
        random = np.random.default_rng([self.seed, self.epoch if self.shuffle else 0])
        order = random.permutation(len(self.rows)) if self.shuffle else np.arange(len(self.rows))
        for start in range(0, len(order), self.batch_size):
            index = order[start : start + self.batch_size]
            x = self.rows.x[index]
            if self.change:
                x = self.change(x, random)
            yield self.features(x), torch.from_numpy(self.rows.task.encode(self.rows.y[index]))
        self.epoch += 1

    @property
    def sampler(self) -> "Batches":
        """Lightning announces each epoch to the `set_epoch` of a loader's samplers."""
        return self

    batch_sampler = sampler

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
