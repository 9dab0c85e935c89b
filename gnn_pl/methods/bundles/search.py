"""`BundleSearch`: layers of bundles, each of which reads a set of correlated signals."""

from dataclasses import dataclass, replace

import numpy as np

from gnn_pl.core.errors import require, require_count, require_flag
from gnn_pl.core.structure import Structure
from gnn_pl.data.rows import Rows
from gnn_pl.methods.bundles.signals import importance, input_signals, neighbourhoods, target_signals
from gnn_pl.methods.bundles.sizes import default_connections, default_field, plan_layers
from gnn_pl.methods.bundles.structure import Bundles, BundleStructure, units_of
from gnn_pl.methods.search import Search, require_memory

MAX_CONNECTIONS = 200_000_000
_MAX_ROWS, _MIN_ROWS, _MAX_VALUES = 12_000, 3000, 60_000_000  # The sample's size.


@dataclass(kw_only=True, eq=False)
class BundleSearch(Search):
    """Finds layers of bundles. A bundle's neurons all read one field of correlated signals.

    Seed inputs are spread evenly over the relevant inputs, and each bundle reads those most
    correlated with its seed. Pools of similar bundles, and each further layer, are found in the
    same way from the fields' means. The depth and the sizes follow from the data and `connections`.

    Args:
        connections: The most connections in total. By default 400 for each input that is kept, from
            50,000 to 1,200,000.
        field_size: How many inputs a bundle of the first layer reads. By default half the square
            root of the number that are kept, and at least 9.
        relevance: Drop inputs that correlate with neither the target nor an input that does.

    >>> from gnn_pl import Digits, find_structure
    >>> found = find_structure(BundleSearch(connections=20_000), Digits().read()[0], progress=False)
    >>> found.connections <= 20_000, found.layers()[0].fields.shape[1]
    (True, 9)
    """

    kind = "bundles"
    reads_from_disk = True
    reads_extra_words = False

    connections: int | None = None
    field_size: int | None = None
    relevance: bool = True

    def __post_init__(self) -> None:
        for name in ("connections", "field_size"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        most = f"at most {MAX_CONNECTIONS:,}"
        require((self.connections or 0) <= MAX_CONNECTIONS, "connections", self.connections, most)
        require_flag("relevance", self.relevance)

    def start(self, rows: Rows, seed: int) -> None:
        random, inputs = np.random.default_rng(seed), len(rows.inputs)
        count = min(max(_MAX_VALUES // inputs, _MIN_ROWS), _MAX_ROWS)
        sample = rows.take(np.sort(random.permutation(len(rows))[:count]))
        require_memory(12 * inputs * (len(sample) + 2000), f"Use fewer inputs ({inputs:,}).")
        signals = input_signals(sample.x)
        self._weights = importance(signals, target_signals(sample) if self.relevance else None)
        kept = np.flatnonzero(self._weights)
        signals, weights = signals[kept], self._weights[kept]
        budget = self.choose_setting("connections", default_connections(len(kept)))
        field = min(self.choose_setting("field_size", default_field(len(kept))), len(kept))
        self._shape, self._layers = (inputs, len(rows.task.outputs)), list[Bundles]()
        for size in plan_layers(len(kept), self._shape[1], budget, field):
            read, signals = neighbourhoods(signals, weights, size.bundles, size.sources, random)
            fields = units_of(read, self._layers[-1].neurons) if self._layers else kept[read]
            pools, uniform = None, np.ones(size.bundles)
            if size.members:
                pools, signals = neighbourhoods(signals, uniform, size.pools, size.members, random)
            self._layers.append(Bundles(fields, size.neurons, pools))
            weights = np.ones(size.pools)

    def step(self, index: int) -> None:
        """Do nothing, since `start` builds every layer."""

    def result(self) -> Structure:
        found = BundleStructure.from_layers(self._layers, *self._shape)
        return replace(found, findings={"worth": self._weights})
