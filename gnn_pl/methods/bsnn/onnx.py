"""A BSNN as ONNX nodes."""

import numpy as np

from gnn_pl.methods.bsnn.network import BSNN
from gnn_pl.nn.onnx_graph import Graph
from gnn_pl.nn.onnx_layers import add_curves, add_linear, add_link


def add_bsnn(network: BSNN, graph: Graph, x: str) -> str:
    """Add the backbone and the heads, and return the name of the network's output."""
    levels = [add_curves(network, graph, x)]
    for layer in network.backbone:
        sums = add_linear(layer, graph, levels[-1])
        leak = network.leak_of(layer)
        levels.append(graph.add("LeakyRelu", sums, alpha=leak) if leak else graph.add("Relu", sums))
        if network.start == "mean":
            squares = graph.add("ReduceSum", graph.add("Mul", levels[-1], levels[-1]), [1])
            length = graph.add("Max", graph.add("Sqrt", squares), np.float32(1e-12))
            levels[-1] = graph.add("Div", levels[-1], length)
    pairs = zip(network.heads, levels[-len(network.heads) :], strict=True)
    each = [add_linear(head, graph, level) for head, level in pairs]
    if network.output is None:
        return add_link(network, graph, graph.add("Sum", *each))
    heads = graph.add("Concat", *each, axis=1)
    return add_link(network, graph, add_linear(network.output, graph, graph.add("Relu", heads)))
