"""Wirings that do not look at the data, to compare the searches with."""

from dataclasses import dataclass

import numpy as np

from gnn_pl.data.rows import Rows
from gnn_pl.errors import require_count
from gnn_pl.search.group.base import GroupSearch
from gnn_pl.search.group.budget import keep_highest, require_budget


@dataclass(kw_only=True, eq=False)
class DenseSearch(GroupSearch):
    """Every allowed connection."""

    def mask(self) -> np.ndarray:
        return self.allowed()

    def step(self, index: int) -> float:
        return self.score(self.mask())


@dataclass(kw_only=True, eq=False)
class RandomSearch(GroupSearch):
    """Connections drawn at random, at least one into each unit.

    Args:
        connections: How many. By default half of those allowed, where a swarm starts.
    """

    connections: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.connections is not None:
            require_count("connections", self.connections)

    def start(self, rows: Rows, seed: int) -> None:
        super().start(rows, seed)
        allowed = self.allowed()
        self.connections = self.connections or max(int(allowed.sum()) // 2, len(allowed))
        require_budget(self.connections, allowed)
        draws = np.random.default_rng(seed).random(allowed.shape)
        self._mask = keep_highest(draws, allowed, self.connections)

    def mask(self) -> np.ndarray:
        return self._mask

    def step(self, index: int) -> float:
        return self.score(self._mask)
