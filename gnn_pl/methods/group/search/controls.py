"""Wirings that ignore the data, as controls for the searches."""

from dataclasses import dataclass

import numpy as np

from gnn_pl.core.errors import require_count
from gnn_pl.data.rows import Rows
from gnn_pl.methods.group.search.base import GroupSearch
from gnn_pl.methods.group.search.budget import keep_highest, require_budget


@dataclass(kw_only=True, eq=False)
class DenseSearch(GroupSearch):
    """Keeps every allowed connection.

    Args:
        neurons, density_penalty, bins, objective: As for `GroupSearch`.

    >>> from gnn_pl import Toy, find_structure
    >>> found = find_structure(DenseSearch(neurons=2), Toy().read()[0], progress=False)
    >>> found.connections
    17
    """

    def mask(self) -> np.ndarray:
        return self.allowed()


@dataclass(kw_only=True, eq=False)
class RandomSearch(GroupSearch):
    """Draws connections at random, at least one into each neuron and output.

    Args:
        connections: The number of connections. By default half of those allowed, as a swarm starts.
        neurons, density_penalty, bins, objective: As for `GroupSearch`.

    >>> from gnn_pl import Toy, find_structure
    >>> found = find_structure(RandomSearch(connections=50), Toy().read()[0], progress=False)
    >>> found.connections
    50
    """

    connections: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.connections is not None:
            require_count("connections", self.connections)

    def start(self, rows: Rows, seed: int) -> None:
        super().start(rows, seed)
        allowed = self.allowed()
        connections = self.choose_setting("connections", max(int(allowed.sum()) // 2, len(allowed)))
        require_budget(connections, allowed)
        draws = np.random.default_rng(seed).random(allowed.shape)
        self._mask = keep_highest(draws, allowed, connections)

    def mask(self) -> np.ndarray:
        return self._mask
