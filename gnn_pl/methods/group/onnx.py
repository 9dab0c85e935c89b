"""A group network as ONNX nodes."""

from functools import partial

import numpy as np
from onnx import TensorProto, helper

from gnn_pl.methods.group.kernels.operators import order_by_depth
from gnn_pl.methods.group.network import GroupNetwork
from gnn_pl.nn.onnx_graph import Graph, matrix_info
from gnn_pl.nn.onnx_layers import add_curves, add_link


def add_group(network: GroupNetwork, graph: Graph, x: str) -> str:
    """Add one loop over the neurons' depths, so that any group takes the same few nodes."""
    inputs, x = network.in_features, add_curves(network, graph, x)
    order, widths = order_by_depth(network.structure.mask, inputs)
    units, neurons = len(order), len(order) - network.out_features
    weight = network.dense_weight()[order].T
    sums = graph.add("Gemm", x, graph.matrix(weight[:inputs]), network.bias[order])
    outgoing = graph.matrix(weight[inputs:][order[:neurons]])
    edges = np.cumsum([0, *widths[1:]])[:, None]

    body = graph.inner()
    depth, going, before = map(graph.free, ("depth", "going", "sums"))
    low, high = (body.add("Gather", bounds, depth) for bounds in (edges[:-1], edges[1:]))
    values = body.add(network.activation.capitalize(), body.add("Slice", before, low, high, [1]))
    sent = body.add("MatMul", values, body.add("Slice", outgoing, low, high, [0]))
    after, still_going = body.add("Add", before, sent), body.add("Identity", going)
    scalar = partial(helper.make_tensor_value_info, shape=[])
    starts = [
        scalar(depth, TensorProto.INT64),
        scalar(going, TensorProto.BOOL),
        matrix_info(before, units),
    ]
    ends = [scalar(still_going, TensorProto.BOOL), matrix_info(after, units)]
    if neurons:
        loop = helper.make_graph(body.nodes, "one_depth", starts, ends)
        sums = graph.add("Loop", len(widths) - 1, True, sums, body=loop)
    return add_link(network, graph, graph.add("Slice", sums, [neurons], [units], [1]))
