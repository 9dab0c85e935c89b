"""Wiring from relevance and dependence: each neuron reads a field of inputs that go together."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gnn_pl.core.errors import require, require_count, require_number
from gnn_pl.data.rows import Rows
from gnn_pl.methods.bsnn.search.binary import binarize
from gnn_pl.methods.bsnn.search.information import mutual_information
from gnn_pl.methods.group.search.base import GroupSearch
from gnn_pl.methods.search import require_memory

_ROWS = 12_000  # Enough to rank an input's partners.
_NARROWING = 3  # Each layer is a third as wide as the one below.
_FLOOR = 1e-3  # Of relevance, as a share of the highest: an interaction has none of its own.


@dataclass(kw_only=True, eq=False)
class FieldSearch(GroupSearch):
    """Relevance says where neurons look, and dependence between inputs what they see together.

    Every neuron has a seed among the inputs. One in the first layer reads the inputs that tell
    most about its seed, and a later one the neurons below whose seeds do. Outputs read all neurons.

    Args:
        connections: The most in all. The layers share equally what the outputs leave. By default
            each layer has as many as the first.
        layers: They share the neurons, and each is a third as wide as the one below.
        field_size: The inputs that a neuron of the first layer reads. By default its layer's share
            of `connections` or, without those, twice the root of their number and at least 16.
        focus: The power of relevance by which seeds are drawn. Members are weighed by its root.
        jitter: Noise in the choice of members, so that neurons with one seed differ.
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
        weights = (relevance / (relevance.max() or 1) + _FLOOR) ** self.focus
        seeds = [draw_seeds(weights, width, random) for width in widths]

        used = np.unique(np.concatenate(seeds))
        require_memory(4 * len(used) * self.in_features, "Lower search.neurons.")
        sample = rows.x[np.sort(random.permutation(len(rows))[:_ROWS])]
        information = mutual_information(binarize(sample), used)
        chance = 1 / sample.shape[0]  # Independent inputs show about this much.

        self._mask = np.zeros_like(self.allowed())
        below, first_source, first_unit = np.arange(self.in_features), 0, 0
        for own, size in zip(seeds, sizes, strict=True):
            scores = np.log(information[np.ix_(used.searchsorted(own), below)] + chance)
            scores += self.jitter * random.gumbel(size=scores.shape)
            if not first_unit:
                scores += np.log(weights) / 2
            members = np.argpartition(scores, -size, axis=1)[:, -size:]
            np.put_along_axis(self._mask[first_unit:][: len(own)], first_source + members, True, 1)
            below, first_source, first_unit = own, first_source + len(below), first_unit + len(own)
        self._mask[self.size :, self.in_features :] = True

    def _widths(self) -> list[int]:
        shares = np.cumsum(float(_NARROWING) ** -np.arange(self.layers))
        edges = np.round(self.size * shares / shares[-1]).astype(int).tolist()
        return [high - low for low, high in pairwise([0, *edges]) if high > low]

    def _field_sizes(self, widths: list[int]) -> list[int]:
        """How many sources a neuron of each layer reads."""
        inputs, to_outputs = self.in_features, self.size * self.out_features
        if self.connections is None:
            first = min(self.field_size or max(round(2 * inputs**0.5), 16), inputs)
            left = first * widths[0] * (len(widths) - 1)
        else:
            least = to_outputs + self.size + widths[0] * (min(self.field_size or 1, inputs) - 1)
            rule = f"at least {least:,} for these neurons, fields and outputs"
            require(self.connections >= least, "connections", self.connections, rule)
            left = self.connections - to_outputs
            first = min(self.field_size or max(left // len(widths) // widths[0], 1), inputs)
            left -= first * widths[0]
        # One source each, and then from the top, which is the first to be fully wired.
        sizes: list[int] = []
        left -= sum(widths[1:])
        for layer in range(len(widths) - 1, 0, -1):
            more = min(left // layer // widths[layer], widths[layer - 1] - 1)
            sizes, left = [1 + more, *sizes], left - more * widths[layer]
        self.choose_setting("field_size", first)
        return [first, *sizes]

    def mask(self) -> np.ndarray:
        return self._mask

    def step(self, index: int) -> None:
        """`start` has done it all."""


def draw_seeds(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Each input as often as its weight deserves, give or take one, whatever the inputs' order.

    They come sorted, so that neurons with related fields lie together in the kernels' blocks.

    >>> draw_seeds(np.array([1.0, 0, 3]), 4, np.random.default_rng(0))
    array([0, 2, 2, 2])
    """
    order = random.permutation(len(weights))
    edges = weights[order].cumsum()
    places = (np.arange(count) + random.random()) * edges[-1] / count
    return np.sort(order[edges[:-1].searchsorted(places, "right")])
