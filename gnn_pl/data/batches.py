"""Making batches from rows by index, without a `DataLoader`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gnn_pl.data.augmentation import ShiftAndFlip
from gnn_pl.data.disk import release_free_memory
from gnn_pl.data.preprocessing.scaling import Scaling
from gnn_pl.data.rows import Rows

Transform = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass
class Batches:
    """An iterable of `(x, y)` that stands in for a `DataLoader`.

    Args:
        transform: An augmentation or a corruption, applied before `scaling`.
        shuffle: Draw a new order and new transforms in each epoch. Otherwise each pass is alike.
        rank, ranks: This process's rank, and the number of processes that share each batch.
        evens_last_batches: If the last batch is less than half full, divide the rows of the last
            two equally. A step on a few rows has a noisy gradient, yet counts as much as any other.
    """

    rows: Rows
    scaling: Scaling
    batch_size: int
    transform: Transform | None = None
    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    rank: int = 0
    ranks: int = 1
    evens_last_batches: bool = False

    def __len__(self) -> int:
        # A last batch without a row for each process is left out.
        return (len(self.rows) - self.ranks) // self.batch_size + 1

    @property
    def share(self) -> slice:
        """This process's rows within each batch."""
        return slice(self.rank, None, self.ranks)

    def plan_epoch(self) -> tuple[np.random.Generator, list[np.ndarray]]:
        """Return this epoch's generator for `transform`, and the row indices of each batch."""
        random = np.random.default_rng([self.seed, self.epoch if self.shuffle else 0])
        order = self.rows.epoch_order(random) if self.shuffle else np.arange(len(self.rows))
        indices = [order[i * self.batch_size :][: self.batch_size] for i in range(len(self))]
        if self.evens_last_batches and len(indices) > 1 and len(indices[-1]) < self.batch_size / 2:
            indices[-2:] = np.array_split(np.concatenate(indices[-2:]), 2)
        return random, indices

    def __iter__(self) -> Iterator[tuple[Any, torch.Tensor]]:
        random, indices = self.plan_epoch()
        for number, index in enumerate(indices):
            if self.rows.on_disk and not self.shuffle and number % 4 == 3:
                release_free_memory()
            yield self.make_batch(self.rows, index, random)
        self.epoch += 1

    def with_weights(self) -> Iterator[tuple[Any, torch.Tensor, np.ndarray | None]]:
        """Yield each batch with its sample weights, or with `None` if there are none."""
        weights = self.rows.weights
        for index, (x, y) in zip(self.plan_epoch()[1], self, strict=True):
            yield x, y, None if weights is None else weights[index[self.share]]

    def make_batch(self, rows: Rows, index: np.ndarray, random: Any) -> tuple[Any, torch.Tensor]:
        """Return this process's share of the batch that has these row indices."""
        own = index[self.share]
        # Random numbers are drawn for the whole batch, so the number of processes changes nothing.
        if isinstance(shift := self.transform, ShiftAndFlip):
            x = shift.apply(rows.x[own], shift.draw(len(index), random)[:, self.share])
        else:
            x = self.transform(rows.x[index], random)[self.share] if self.transform else rows.x[own]
        return self.scaling(x), torch.from_numpy(rows.task.encode(rows.y[own]))

    @property
    def sampler(self) -> "Batches":
        """Lightning announces each epoch to the `set_epoch` of a loader's samplers."""
        return self

    batch_sampler = sampler

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch that seeds the next pass."""
        self.epoch = epoch
