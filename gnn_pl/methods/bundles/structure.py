"""The structure of bundles: each layer's fields and pools, and the blocks that store them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from gnn_pl.core.errors import InputError
from gnn_pl.core.inputs import numbered
from gnn_pl.core.structure import Structure

Blocks = Mapping[str, sparse.csr_array]


@dataclass(frozen=True, eq=False)
class Bundles:
    """Bundles of neurons that share a field, and the pools that average them.

    Args:
        fields: `(bundles, sources)`, the units below that each bundle reads, in rising order.
        neurons: The number of neurons in each bundle.
        pools: `(pools, members)`, the bundles that each pool averages neuron by neuron, in rising
            order. The next layer reads the pools or, if this is `None`, the bundles.
    """

    fields: np.ndarray
    neurons: int
    pools: np.ndarray | None = None

    @property
    def width(self) -> int:
        """The number of units that the next layer sees."""
        return len(self.fields if self.pools is None else self.pools) * self.neurons


class BundleStructure(Structure, kind="bundles"):
    """Has the blocks `bundles_1`, `pools_1` and so on, and `outputs`, which read the top layer."""

    @classmethod
    def from_layers(cls, layers: Sequence[Bundles], inputs: int, outputs: int) -> Self:
        """Build a structure with this many numbered inputs and outputs, from the inputs up."""
        blocks, neurons = _to_blocks(layers, inputs, outputs), tuple(x.neurons for x in layers)
        return cls("bundles", blocks, numbered("x", inputs), numbered("", outputs), neurons=neurons)

    def layers(self) -> list[Bundles]:
        """Give each layer's fields, neurons and pools, from the inputs up."""
        return _from_blocks(self.blocks, self.neurons)

    def _validate(self) -> None:
        super()._validate()
        self.layers()

    def _shuffled_blocks(self, random: np.random.Generator) -> dict[str, sparse.csr_array]:
        def drawn(rows: np.ndarray, among: int) -> np.ndarray:
            return np.sort([random.choice(among, len(row), replace=False) for row in rows])

        layers, width, neurons = [], len(self.inputs), 1  # Of the layer below.
        for layer in self.layers():
            fields = units_of(drawn(layer.fields[:, ::neurons], width // neurons), neurons)
            pools = None if layer.pools is None else drawn(layer.pools, len(fields))
            layers.append(Bundles(fields, layer.neurons, pools))
            width, neurons = layer.width, layer.neurons
        return _to_blocks(layers, len(self.inputs), len(self.outputs))


def units_of(bundles: np.ndarray, neurons: int) -> np.ndarray:
    """Turn each row of bundle numbers into the numbers of all their neurons.

    >>> units_of(np.array([[0, 2]]), 2)
    array([[0, 1, 4, 5]])
    """
    return (bundles[..., None] * neurons + np.arange(neurons)).reshape(len(bundles), -1)


def _to_blocks(layers: Sequence[Bundles], inputs: int, outputs: int) -> dict[str, sparse.csr_array]:
    blocks, below = {}, inputs
    for number, layer in enumerate(layers, 1):
        blocks[f"bundles_{number}"] = _block(layer.fields.repeat(layer.neurons, axis=0), below)
        if layer.pools is not None:
            members = layer.pools[:, None] * layer.neurons + np.arange(layer.neurons)[:, None]
            units = len(layer.fields) * layer.neurons
            blocks[f"pools_{number}"] = _block(members.reshape(layer.width, -1), units)
        below = layer.width
    return blocks | {"outputs": _block(np.tile(np.arange(below), (outputs, 1)), below)}


def _from_blocks(blocks: Blocks, neurons: Sequence[int]) -> list[Bundles]:
    """Undo `_to_blocks`, and raise for blocks that it would not have made."""
    try:
        layers = []
        for number, count in enumerate(neurons, 1):
            pooled = blocks.get(f"pools_{number}")
            pools = None if pooled is None else _sources(pooled)[::count] // count
            layers.append(Bundles(_sources(blocks[f"bundles_{number}"])[::count], count, pools))
        again = _to_blocks(layers, blocks["bundles_1"].shape[1], blocks["outputs"].shape[0])
        if list(again) == list(blocks) and not any((blocks[k] != again[k]).nnz for k in again):
            return layers
    except (AttributeError, KeyError, ValueError):
        pass
    raise InputError("The connections do not form bundles, whose neurons share their sources.")


def _block(sources: np.ndarray, below: int) -> sparse.csr_array:
    starts = np.arange(len(sources) + 1, dtype=np.int32) * sources.shape[1]
    content = np.ones(sources.size, bool), sources.ravel().astype(np.int32), starts
    return sparse.csr_array(content, shape=(len(sources), below))


def _sources(block: sparse.csr_array) -> np.ndarray:
    return block.indices.reshape(block.shape[0], -1)
