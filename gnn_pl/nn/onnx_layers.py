"""The layers that several networks share, as ONNX nodes."""

from typing import Any

import numpy as np

from gnn_pl.nn.adapted import SOFT_LIMIT, Adapted, Curves
from gnn_pl.nn.layers import SparseLinear
from gnn_pl.nn.onnx_graph import Graph


def add_linear(layer: Any, graph: Graph, x: str) -> str:
    """Add a `DenseLinear` or a `SparseLinear`, and return the name of its output."""
    weight = layer.dense_weight() if isinstance(layer, SparseLinear) else layer.weight
    return graph.add("Gemm", x, graph.matrix(weight), layer.bias)


def add_soft_clip(graph: Graph, x: str) -> str:
    """Add `soft_clip`, and return the name of its output."""
    square = graph.add("Mul", graph.add("Mul", x, x), np.float32(SOFT_LIMIT**-2))
    return graph.add("Div", x, graph.add("Sqrt", graph.add("Add", square, np.float32(1))))


def add_ramps(curves: Curves, graph: Graph, rows_last: str) -> str:
    """Add `Curves.ramps`, from `(inputs, rows)` to `(numbers, pieces, rows)`."""
    add, numbers = graph.add, graph.add("Gather", rows_last, curves.places.numpy()[:, None])
    ramps = add("Mul", add("Sub", numbers, curves.middles), curves.slopes)
    return add("Clip", ramps, np.float32(-1), np.float32(1))


def add_curves(network: Adapted, graph: Graph, x: str) -> str:
    """Add the network's curves, if it has any, and return the name of the encoded inputs."""
    if network.curves is None:
        return x
    if not len(network.curves.places):
        return add_soft_clip(graph, x)
    rows_last = graph.add("Transpose", x)
    bent = graph.add("MatMul", network.curves.weight, add_ramps(network.curves, graph, rows_last))
    clipped, places = add_soft_clip(graph, rows_last), network.curves.places.numpy()
    bent = graph.add("Add", graph.add("Squeeze", bent, [1]), graph.add("Gather", clipped, places))
    return graph.add("Transpose", graph.add("ScatterND", clipped, places[:, None], bent))


def add_link(network: Adapted, graph: Graph, sums: str) -> str:
    """Add the network's link function, if it has one, and return the name of its output."""
    if (link := network.link) is None:
        return sums
    add, below = graph.add, graph.add("Min", sums, link.limits)
    growth = add("Exp", add("Mul", below, link.bends))
    bent = add("Div", add("Sub", growth, np.float32(1)), link.bends.clamp(min=1e-12))
    bent = add("Add", bent, add("Mul", growth, add("Sub", sums, below)))
    return add("Where", link.bends.numpy() > 0, add("Mul", bent, link.gains), sums)
