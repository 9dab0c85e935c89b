"""Making batches on a device from rows that stay there, so that a GPU never waits for the CPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnn_pl.core.sparse_batch import coalesced, entries
from gnn_pl.data.augmentation import ShiftAndFlip
from gnn_pl.data.batches import Batches
from gnn_pl.data.preprocessing.scaling import PixelScaling

_CHUNK = 4096
_MAX_BYTES_FROM_DISK = 1_000_000_000


@dataclass
class DeviceBatches(Batches):
    """The same batches as `Batches`. Only an epoch's order and shifts are sent from the host."""

    device: Any = "cpu"

    @classmethod
    def of(cls, batches: Batches, device: Any) -> Batches:
        """Move batches to a device, unless they are too large or have a custom augmentation."""
        built_in = (
            isinstance(batches.transform, ShiftAndFlip) and type(batches.scaling) is PixelScaling
        )
        fits = type(batches) is Batches and (built_in or not batches.transform)
        if not fits or (batches.rows.on_disk and batches.rows.x.nbytes > _MAX_BYTES_FROM_DISK):
            return batches
        return cls(**vars(replace(batches, rows=batches.rows.in_memory())), device=device)

    def __iter__(self) -> Iterator[tuple[Any, Tensor]]:
        random, indices = self.plan_epoch()
        shares = [index[self.share] for index in indices]
        order, edges = np.concatenate(shares), np.cumsum([0, *map(len, shares)])
        sent = self._send(order)
        y = self._targets[sent]
        if sparse.issparse(self.rows.x):
            inputs = self._sparse_inputs(order, edges)
        elif isinstance(self.transform, ShiftAndFlip):
            draws = np.hstack([self.transform.draw(len(i), random)[:, self.share] for i in indices])
            moves, move = self._send(draws), self.transform.on_device
            images = (move(self._images[sent[a:b]], moves[:, a:b]) for a, b in pairwise(edges))
            inputs = map(self.scaling, images)
        else:
            inputs = (self._dense[sent[a:b]] for a, b in pairwise(edges))
        yield from zip(inputs, (y[a:b] for a, b in pairwise(edges)), strict=True)
        self.epoch += 1

    def _sparse_inputs(self, order: np.ndarray, edges: np.ndarray) -> Iterator[Tensor]:
        """Put the entries in the epoch's order once, so that each batch is a slice of them."""
        starts, columns, values = self._entries
        lengths = np.diff(starts)[order]
        ends = np.r_[0, lengths.cumsum()]
        rows = torch.repeat_interleave(self._send(lengths), output_size=int(ends[-1]))
        places = self._send(starts[order] - ends[:-1])[rows]
        places += torch.arange(len(rows), device=self.device)
        columns, values = columns[places], values[places]
        for top, bottom in pairwise(edges.tolist()):
            part, shape = slice(ends[top], ends[bottom]), (bottom - top, len(self.rows.inputs))
            yield coalesced(torch.stack([rows[part] - top, columns[part]]), values[part], shape)

    @cached_property
    def _targets(self) -> Tensor:
        return self._send(self.rows.task.encode(self.rows.y))

    @cached_property
    def _images(self) -> Tensor:
        return self._send(self.rows.x)

    @cached_property
    def _dense(self) -> Tensor:
        in_order = replace(self, shuffle=False, batch_size=_CHUNK, rank=0, ranks=1)
        return torch.cat([x.to(self.device) for x, _ in Batches.__iter__(in_order)])

    @cached_property
    def _entries(self) -> tuple[np.ndarray, Tensor, Tensor]:
        starts, columns, values = entries(self.scaling(self.rows.x))
        return starts.numpy(), columns.to(self.device), values.to(self.device)

    def _send(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)
