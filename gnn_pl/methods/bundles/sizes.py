"""How many layers, bundles and neurons suit a number of inputs and a budget of connections.

The proportions were chosen on CIFAR-10's validation rows, where accuracy hardly depends on them.
"""

from dataclasses import dataclass, replace

from gnn_pl.core.errors import require

_READERS = 2.25, 4.5  # The fewest and the most bundles that read a typical input.
_SOURCES = 6  # The pools that a later bundle reads.
_OVERLAP = 2.2  # The pools that a typical bundle is in.
_TOP = 24  # A layer with at most this many pools is followed by only one more.
_WIDENING = 2.3  # The factor by which the neurons in a bundle grow from layer to layer.


@dataclass(frozen=True)
class Size:
    """One layer's sizes. `sources` are inputs or lower pools. With 0 `members` it does not pool."""

    bundles: int
    sources: int
    pools: int
    members: int
    neurons: int = 1


def default_connections(inputs: int) -> int:
    """Return the default budget of connections for this number of inputs."""
    return min(max(400 * inputs, 50_000), 1_200_000)


def default_field(inputs: int) -> int:
    """Return the default field size: 9 inputs for a small image, and more for a larger one."""
    return min(max(int(inputs**0.5 / 2), 9), inputs)


def plan_layers(inputs: int, outputs: int, connections: int, field: int) -> list[Size]:
    """Choose the layers' sizes, with as many neurons as the budget of connections allows."""
    reads = min(max(connections / 86, _READERS[0] * inputs), _READERS[1] * inputs, connections / 16)
    bundles = 1 if field == inputs else min(max(round(reads / field), 1), inputs)
    layers = [_pooled(bundles, field, max(bundles // 8, min(bundles // 4, 64)))]
    while (below := layers[-1].pools) > _TOP:
        layers.append(_pooled(below, _SOURCES, below // 4))
    layers.append(_pooled(max(below // 4, 1), _SOURCES if below >= 8 else below, 1))
    least = count(layers, outputs)
    require(connections >= least, "connections", connections, f"at least {least:,} for this data")

    def widened(first: float) -> list[Size]:
        neurons = (_round_neurons(first * _WIDENING**depth) for depth in range(len(layers)))
        return [replace(size, neurons=n) for size, n in zip(layers, neurons, strict=True)]

    first = 0.01
    while count(widened(first * 1.02), outputs) <= connections:
        first *= 1.02
    *lower, top = widened(first)
    while count([*lower, wider := replace(top, neurons=top.neurons + 4)], outputs) <= connections:
        top = wider
    return [*lower, top]


def count(layers: list[Size], outputs: int) -> int:
    """Count all connections, including those into pools, which have no weight."""
    total, below = 0, 1
    for size in layers:
        total += (size.bundles * size.sources * below + size.pools * size.members) * size.neurons
        below = size.neurons
    return total + layers[-1].pools * below * outputs


def _pooled(bundles: int, sources: int, pools: int) -> Size:
    if bundles < 2 or not pools:
        return Size(bundles, sources, bundles, 0)
    return Size(bundles, sources, pools, min(round(_OVERLAP * bundles / pools), bundles))


def _round_neurons(neurons: float) -> int:
    """Round down, and from 12 on to a multiple of four, which the kernels process together."""
    return max(int(neurons), 1) if neurons < 12 else int(neurons) // 4 * 4
