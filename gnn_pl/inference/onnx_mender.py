"""A `Mender` as part of an ONNX graph."""

import logging
import warnings

import onnx
import torch

from gnn_pl.mending.mender import Mender
from gnn_pl.nn.onnx_graph import Graph

OPSET = 18  # The oldest that torch's exporter writes.


def add_mender(graph: Graph, mender: Mender, x: str) -> str:
    """Add the nodes that mend `x`, which is `(rows, inputs)` of float32, and return the result."""
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)  # It reports each optional library that it cannot find.
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                mender,
                (torch.zeros(2, len(mender.order)),),
                dynamic_shapes=[{0: "rows"}],
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        exporter_log.setLevel(level)
    assert program
    exported = onnx.compose.add_prefix_graph(program.model_proto.graph, graph.free("mender") + "/")
    graph.add("Identity", x, name=exported.input[0].name)
    for tensor in exported.initializer:
        graph.add("Constant", value=tensor, name=tensor.name)
    for node in exported.node:
        del node.metadata_props[:]  # Stack traces would reveal the user's file paths.
        graph.nodes.append(node)
    return str(exported.output[0].name)
