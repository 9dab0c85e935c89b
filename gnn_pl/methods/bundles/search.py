"""Wiring in layers of bundles, each of which reads signals that go together."""

from dataclasses import dataclass, replace

import numpy as np

from gnn_pl.core.errors import require, require_count, require_flag
from gnn_pl.core.structure import Structure
from gnn_pl.data.rows import Rows
from gnn_pl.methods.bundles.signals import input_signals, neighbourhoods, target_signals, worth
from gnn_pl.methods.bundles.sizes import plan_layers, suited_connections, suited_field
from gnn_pl.methods.bundles.structure import Bundles, BundleStructure, units_of
from gnn_pl.methods.search import Search, require_memory

MOST_CONNECTIONS = 200_000_000
_ROWS, _FEWEST_ROWS, _VALUES = 12_000, 3000, 60_000_000  # Enough to rank an input's partners.


@dataclass(kw_only=True, eq=False)
class BundleSearch(Search):
    """Layers of bundles: neurons that share a field of inputs, or of bundles, that go together.

    Seeds spread evenly over the relevant inputs, and each bundle reads those that are most
    correlated with its seed. Pools of alike bundles, and each further layer, are found in the same
    way from the fields' means. Depth and sizes follow from the data and `connections`.

    Args:
        connections: The most in all. By default 400 for each input that is kept, from 50,000 to
            1,200,000.
        field_size: The inputs that a bundle of the first layer reads. By default half the root of
            the number that are kept, and at least 9.
        relevance: Leave out inputs that tell nothing of the target, alone or through a neighbour.

    >>> from gnn_pl import Digits, find_structure
    >>> found = find_structure(BundleSearch(connections=20_000), Digits().read()[0], progress=False)
    >>> found.connections <= 20_000, found.layers()[0].fields.shape[1]
    (True, 9)
    """

    kind = "bundles"
    reads_extra_words = False

    connections: int | None = None
    field_size: int | None = None
    relevance: bool = True

    def __post_init__(self) -> None:
        for name in ("connections", "field_size"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        most = f"at most {MOST_CONNECTIONS:,}"
        require((self.connections or 0) <= MOST_CONNECTIONS, "connections", self.connections, most)
        require_flag("relevance", self.relevance)

    def start(self, rows: Rows, seed: int) -> None:
        random, inputs = np.random.default_rng(seed), len(rows.inputs)
        count = min(max(_VALUES // inputs, _FEWEST_ROWS), _ROWS)
        sample = rows.take(np.sort(random.permutation(len(rows))[:count]))
        require_memory(12 * inputs * (len(sample) + 2000), f"Use fewer inputs ({inputs:,}).")
        signals = input_signals(sample.x)
        self._worth = worth(signals, target_signals(sample) if self.relevance else None)
        kept = np.flatnonzero(self._worth)
        signals, weights = signals[kept], self._worth[kept]
        budget = self.choose_setting("connections", suited_connections(len(kept)))
        field = min(self.choose_setting("field_size", suited_field(len(kept))), len(kept))
        self._shape, self._layers = (inputs, len(rows.task.outputs)), list[Bundles]()
        for size in plan_layers(len(kept), self._shape[1], budget, field):
            read, signals = neighbourhoods(signals, weights, size.bundles, size.sources, random)
            fields = units_of(read, self._layers[-1].neurons) if self._layers else kept[read]
            pools, alike = None, np.ones(size.bundles)
            if size.members:
                pools, signals = neighbourhoods(signals, alike, size.pools, size.members, random)
            self._layers.append(Bundles(fields, size.neurons, pools))
            weights = np.ones(size.pools)

    def step(self, index: int) -> None:
        """`start` has done it all."""

    def result(self) -> Structure:
        found = BundleStructure.from_layers(self._layers, *self._shape)
        return replace(found, findings={"worth": self._worth})
