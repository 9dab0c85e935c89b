"""`FieldSearch`: each neuron reads a field, a set of inputs that depend on each other."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gnn_pl.core.errors import require, require_count, require_number
from gnn_pl.data.rows import Rows
from gnn_pl.methods.bsnn.search.binary import binarize
from gnn_pl.methods.bsnn.search.information import mutual_information
from gnn_pl.methods.group.search.base import GroupSearch
from gnn_pl.methods.search import require_memory

_SAMPLE_ROWS = 12_000  # Enough to rank the inputs by mutual information.
_NARROWING = 3  # Each layer is a third as wide as the one below.
_RELEVANCE_FLOOR = 1e-3  # Keeps inputs that matter only through an interaction.


@dataclass(kw_only=True, eq=False)
class FieldSearch(GroupSearch):
    """Places neurons on relevant inputs, and wires each to a field of mutually dependent inputs.

    Every neuron has a seed input. A neuron of the first layer reads the inputs that have the most
    mutual information with its seed, and a later neuron reads the neurons below whose seeds do. The
    outputs read all neurons.

    Args:
        connections: The most connections in total. The layers share equally those that the outputs
            do not need. By default each layer has as many as the first.
        layers: The number of layers that share the neurons. Each is a third as wide as the last.
        field_size: How many inputs a first-layer neuron reads. By default it follows from
            `connections`, or else is twice the square root of the number of inputs, at least 16.
        focus: Seeds are drawn in proportion to their relevance to this power.
        jitter: The scale of the noise in choosing fields, so that neurons with one seed differ.
        neurons, density_penalty, bins, objective: As for `GroupSearch`.

    >>> from gnn_pl import Toy, find_structure
    >>> found = find_structure(FieldSearch(neurons=8), Toy().read()[0], progress=False)
    >>> found.mask.shape
    (10, 11)
    """

    connections: int | None = None
    layers: int = 2
    field_size: int | None = None
    focus: float = 1.0
    jitter: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("connections", "field_size"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        require_count("layers", self.layers)
        require(self.layers <= 8, "layers", self.layers, "at most 8")
        require_number("focus", self.focus, most=10)
        require_number("jitter", self.jitter)

    def start(self, rows: Rows, seed: int) -> None:
        super().start(rows, seed)
        widths, random = self._widths(), np.random.default_rng(seed)
        sizes = self._field_sizes(widths)
        relevance = self.relevance.overall.sum(axis=0, dtype=np.float64)
        weights = (relevance / (relevance.max() or 1) + _RELEVANCE_FLOOR) ** self.focus
        seeds = [draw_seeds(weights, width, random) for width in widths]

        used = np.unique(np.concatenate(seeds))
        require_memory(4 * len(used) * self.in_features, "Lower search.neurons.")
        sample = rows.x[np.sort(random.permutation(len(rows))[:_SAMPLE_ROWS])]
        information = mutual_information(binarize(sample), used)
        noise_level = 1 / sample.shape[0]  # The mutual information of independent inputs.

        self._mask = np.zeros_like(self.allowed())
        below, first_source, first_unit = np.arange(self.in_features), 0, 0
        for layer_seeds, size in zip(seeds, sizes, strict=True):
            shared = information[np.ix_(used.searchsorted(layer_seeds), below)]
            scores = np.log(shared + noise_level)
            scores += self.jitter * random.gumbel(size=scores.shape)
            if not first_unit:
                scores += np.log(weights) / 2
            members = np.argpartition(scores, -size, axis=1)[:, -size:]
            units = self._mask[first_unit:][: len(layer_seeds)]
            np.put_along_axis(units, first_source + members, True, 1)
            first_source, first_unit = first_source + len(below), first_unit + len(units)
            below = layer_seeds
        self._mask[self.size :, self.in_features :] = True

    def _widths(self) -> list[int]:
        shares = np.cumsum(float(_NARROWING) ** -np.arange(self.layers))
        edges = np.round(self.size * shares / shares[-1]).astype(int).tolist()
        return [high - low for low, high in pairwise([0, *edges]) if high > low]

    def _field_sizes(self, widths: list[int]) -> list[int]:
        """Return the number of sources that a neuron of each layer reads."""
        inputs, to_outputs = self.in_features, self.size * self.out_features
        if self.connections is None:
            first = min(self.field_size or max(round(2 * inputs**0.5), 16), inputs)
            remaining = first * widths[0] * (len(widths) - 1)
        else:
            least = to_outputs + self.size + widths[0] * (min(self.field_size or 1, inputs) - 1)
            rule = f"at least {least:,} for these neurons, fields and outputs"
            require(self.connections >= least, "connections", self.connections, rule)
            remaining = self.connections - to_outputs
            first = min(self.field_size or max(remaining // len(widths) // widths[0], 1), inputs)
            remaining -= first * widths[0]
        # Give each later neuron one source. Then share the rest, from the narrowest layer down.
        sizes: list[int] = []
        remaining -= sum(widths[1:])
        for layer in range(len(widths) - 1, 0, -1):
            extra = min(remaining // layer // widths[layer], widths[layer - 1] - 1)
            sizes, remaining = [1 + extra, *sizes], remaining - extra * widths[layer]
        self.choose_setting("field_size", first)
        return [first, *sizes]

    def mask(self) -> np.ndarray:
        return self._mask

    def step(self, index: int) -> None:
        """Do nothing, since `start` builds the whole mask."""


def draw_seeds(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Draw `count` inputs by systematic sampling, each within one of its expected count.

    They are sorted, so that neurons with related fields lie together in the kernels' blocks.

    >>> draw_seeds(np.array([1.0, 0, 3]), 4, np.random.default_rng(0))
    array([0, 2, 2, 2])
    """
    order = random.permutation(len(weights))
    edges = weights[order].cumsum()
    places = (np.arange(count) + random.random()) * edges[-1] / count
    return np.sort(order[edges[:-1].searchsorted(places, "right")])
