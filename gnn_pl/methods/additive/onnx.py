"""An additive network as ONNX nodes."""

import numpy as np
import torch
from torch import Tensor

from gnn_pl.data.preprocessing.numeric_columns import MAX_Z_SCORE
from gnn_pl.methods.additive.monotone import unit_mirrors
from gnn_pl.methods.additive.network import AdditiveNetwork
from gnn_pl.nn.onnx_graph import Graph
from gnn_pl.nn.onnx_layers import add_link, add_ramps, add_soft_clip


def add_additive(network: AdditiveNetwork, graph: Graph, x: str) -> str:
    """Add the network's nodes, and return the name of its output."""
    add, members, rows_last = graph.add, network.members, graph.add("Transpose", x)

    def reshape(values: str, *sizes: int) -> str:
        shape = add("Concat", list(sizes), add("Shape", x, end=1), axis=0)
        return add("Reshape", values, shape, allowzero=1)

    layers, (encoding, curve_weights) = network.layer_weights(), network.input_weights()

    def linear(number: int, values: str) -> str:
        layer = (network.first, network.second, network.output, network.own)[number]
        values = reshape(values, *layer.weight.shape[::2])
        return add("Add", add("MatMul", layers[number], values), layer.bias)

    def activate(values: str) -> str:
        if not network.constraints:
            return add("Mul", values, add("Sigmoid", values))
        mirrors = unit_mirrors(network.width)
        return add("Mul", add("Elu", add("Mul", values, mirrors)), mirrors)

    if network.constraints and len(marks := network.constraints.marks.numpy()):
        moves = np.zeros((network.in_features, len(marks)), np.float32)
        moves[network.constraints.marked, np.arange(len(marks))] = MAX_Z_SCORE
        rows_last = add("Add", rows_last, add("MatMul", moves, add("Gather", rows_last, marks)))
    sources, weight = add_soft_clip(graph, rows_last), encoding[..., 0]
    owners = network.owners.numpy()
    if (curves := network.curves) is not None and curve_weights is not None and len(curves.places):
        ramps = add("Flatten", add_ramps(curves, graph, rows_last), axis=2)
        sources = add("Concat", sources, ramps, axis=0)
        weight = torch.cat([weight, curve_weights.mT.flatten(0, 1)])
        owners = np.r_[owners, owners[curves.places.numpy()].repeat(curves.weight.shape[2])]
    values = _column_sums(graph, sources, weight, owners)
    fields = add(
        "Gather", reshape(values, network.columns * members, network.values), network.reads.numpy()
    )
    hidden = activate(linear(1, activate(linear(0, fields))))
    own = add(
        "Transpose", reshape(values, network.columns, members, network.values), perm=[1, 0, 2, 3]
    )
    sums = add("Add", linear(2, hidden), linear(3, own))
    sums = add("Transpose", sums, perm=[0, 2, 1])
    if network.direct is not None:
        direct = add("Gemm", x, graph.matrix(network.direct_weight()), network.direct.bias)
        sums = add("Add", sums, direct)
    return graph.mean(add_link(network, graph, sums), [0], members)


def _column_sums(graph: Graph, sources: str, weight: Tensor, owners: np.ndarray) -> str:
    """Sum each column's weighted `(sources, rows)`, which gives `(columns, values, rows)`.

    Columns with equally many sources share a batched product. `ScatterND` would be shorter, but
    ONNX Runtime's threads race where its indices repeat.
    """
    order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
    starts, sums = sizes.cumsum() - sizes, []
    for size in np.unique(sizes):
        places = order[starts[sizes == size, None] + np.arange(size)]
        sums.append(graph.add("MatMul", weight[places].mT, graph.add("Gather", sources, places)))
    columns = np.argsort(np.argsort(sizes, kind="stable"))
    return graph.add("Gather", graph.add("Concat", *sums, axis=0), columns)
