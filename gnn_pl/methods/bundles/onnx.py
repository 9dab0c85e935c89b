"""A network of bundles as ONNX nodes."""

from typing import Any

from gnn_pl.methods.bundles.network import BundleNetwork
from gnn_pl.nn.onnx_graph import Graph


def add_bundles(network: BundleNetwork, graph: Graph, x: str) -> str:
    """Add each layer, with its batch norm and whitening folded into the weights."""
    x = graph.add("Transpose", x)
    layer: Any
    for layer in network.layers:
        (weight, bias), wiring = layer.folded(), layer.wiring
        sums = graph.add("MatMul", weight, graph.add("Gather", x, wiring.fields))
        x = graph.add(network.activation.capitalize(), graph.add("Add", sums, bias))
        if wiring.pools is not None:
            x = graph.mean(graph.add("Gather", x, wiring.pools), [1], wiring.pools.shape[1])
        x = graph.add("Flatten", x, axis=2)
    return graph.add("Gemm", x, network.output.weight, network.output.bias, transA=1, transB=1)
