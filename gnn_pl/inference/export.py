"""A trained model as an ONNX graph."""

import json
import logging
from functools import partial, singledispatch
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from gnn_pl.core.errors import InputError, require_flag
from gnn_pl.core.files import write_whole
from gnn_pl.inference.graph import Graph
from gnn_pl.inference.model import TrainedModel, trained
from gnn_pl.inference.raw import RawColumns
from gnn_pl.nn.baselines import CNN, Layered
from gnn_pl.nn.bsnn import BSNN
from gnn_pl.nn.bundle_network import BundleNetwork
from gnn_pl.nn.group import GroupNetwork
from gnn_pl.nn.layers import SparseLinear
from gnn_pl.nn.resnet import ResNet
from gnn_pl.ops.group_pass import order_by_depth

_OPSET, _IR_VERSION = 17, 8  # Old enough for most runtimes in use.
_OPSET_FOR_TEXT = 20  # The first that can split a date.
log = logging.getLogger(__name__)


@torch.no_grad()
def export_onnx(model: TrainedModel | Any, path: Path | str, raw: bool = False) -> None:
    """Write an ONNX graph that reads `x`, the `(rows, inputs)` that `model.encode` gives.

    It gives `outputs`, the network's own values, and `probabilities` or, for regression,
    `predictions` in the targets' units. Its metadata names the inputs and outputs.
    A task of your own that has an `activate` must add it in its `to_onnx`.

    Args:
        model: From `load_model` or `Run.fit`, or a fitted estimator.
        path: An `.onnx` file.
        raw: In place of `x`, read each of the model's columns under its own name, as `(rows, 1)`:
            numbers as float64 with NaN for a gap, and categories, dates and times as strings. With
            categories there is one more output, `unseen`, which marks rows with a new level.

    >>> from gnn_pl import MLP, Run, Toy
    >>> model = Run(data=Toy(), progress=False).fit(MLP, max_epochs=1)
    >>> export_onnx(model, "model.onnx")
    >>> [output.name for output in onnx.load("model.onnx").graph.output]
    ['outputs', 'probabilities']
    """
    model = trained(model)
    require_flag("raw", raw)
    path, task, preprocessor = Path(path).expanduser(), model.task, model.preprocessor
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The name of the output, {path}, must end in .onnx.")
    names = preprocessor.inputs.names if preprocessor.inputs else ()
    graph = Graph(preprocessor.needed if raw else ())
    columns = RawColumns(graph, preprocessor)
    x = columns.encoded() if raw else "x"
    outputs = graph.add("Identity", translate(model.network, graph, x), name="outputs")
    if not (final := task.to_onnx(graph, outputs)):
        log.warning(
            "The %s task has no to_onnx, so the graph ends at the network's own values.", task.kind
        )
    widths = {name: len(task.outputs) for name in (outputs, final) if name}
    if columns.unseen:
        widths[graph.add("Identity", graph.any(columns.unseen), name="unseen")] = 1
    result = _model(graph, columns.inputs or [_matrix("x", len(names))], widths)
    about = {"inputs": names, "outputs": task.outputs, "task": task.kind}
    helper.set_model_props(result, {key: json.dumps(value) for key, value in about.items()})
    onnx.checker.check_model(result)
    with write_whole(path) as file:
        file.write(result.SerializeToString())


def _model(graph: Graph, inputs: list[Any], widths: dict[str, int]) -> Any:
    """With an output for each of `widths`."""
    splits = any(node.op_type == "StringSplit" for node in graph.nodes)
    versions = {"": _OPSET_FOR_TEXT if splits else _OPSET, "ai.onnx.ml": 3}
    domains = sorted({node.domain for node in graph.nodes})
    ends = [helper.make_empty_tensor_value_info(name) for name in widths]
    result = helper.make_model(
        helper.make_graph(graph.nodes, "gnn_pl", inputs, ends),
        producer_name="gnn_pl",
        opset_imports=[helper.make_opsetid(domain, versions[domain]) for domain in domains],
        ir_version=_IR_VERSION + splits,
    )
    inferred = onnx.shape_inference.infer_shapes(result).graph.output
    for end, found in zip(result.graph.output, inferred, strict=True):
        kind, shape = found.type.tensor_type.elem_type, ["rows", widths[end.name] or None]
        end.CopyFrom(helper.make_tensor_value_info(end.name, kind, shape))
    return result


def _matrix(name: str, width: int = 0) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width or None])


@singledispatch
def translate(network: Any, graph: Graph, x: str) -> str:
    """Add the network's nodes to the graph, and return the name of its output."""
    raise InputError(f"{type(network).__name__} is a network of your own. Use torch.onnx for it.")


@translate.register
def _group(network: GroupNetwork, graph: Graph, x: str) -> str:
    """One loop over the depths, so the graph has the same few nodes for any group."""
    inputs = network.in_features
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
        _matrix(before, units),
    ]
    ends = [scalar(still_going, TensorProto.BOOL), _matrix(after, units)]
    if neurons:
        loop = helper.make_graph(body.nodes, "one_depth", starts, ends)
        sums = graph.add("Loop", len(widths) - 1, True, sums, body=loop)
    return graph.add("Slice", sums, [neurons], [units], [1])


@translate.register
def _bundles(network: BundleNetwork, graph: Graph, x: str) -> str:
    """The norms and the whitening are folded into the weights."""
    x = graph.add("Transpose", x)
    layer: Any
    for layer in network.layers:
        (weight, bias), wiring = layer.folded(), layer.wiring
        sums = graph.add("MatMul", weight, graph.add("Gather", x, wiring.fields))
        x = graph.add(network.activation.capitalize(), graph.add("Add", sums, bias))
        if wiring.pools is not None:
            x = graph.add("ReduceMean", graph.add("Gather", x, wiring.pools), axes=[1], keepdims=0)
        x = graph.add("Flatten", x, axis=2)
    return graph.add("Gemm", x, network.output.weight, network.output.bias, transA=1, transB=1)


@translate.register
def _bsnn(network: BSNN, graph: Graph, x: str) -> str:
    levels = [x]
    for layer in network.backbone:
        levels.append(graph.add("Relu", _linear(layer, graph, levels[-1])))
    pairs = zip(network.heads, levels[-len(network.heads) :], strict=True)
    heads = graph.add("Concat", *(_linear(head, graph, level) for head, level in pairs), axis=1)
    return _linear(network.output, graph, graph.add("Relu", heads))


@translate.register
def _layered(network: Layered, graph: Graph, x: str) -> str:
    for layer in list(network.layers)[:-1]:
        x = graph.add("Relu", _linear(layer, graph, x))
    return _linear(network.layers[-1], graph, x)


@translate.register
def _cnn(network: CNN, graph: Graph, x: str) -> str:
    x = graph.add("Reshape", x, [-1, *network.image_shape])
    for layer in list(network.convolutions)[::3]:
        x = graph.add("Conv", x, layer.weight, layer.bias, pads=[2] * 4)
        x = graph.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
        x = graph.add("Relu", x)
    return translate(network.head, graph, graph.add("Flatten", x))


@translate.register
def _resnet(network: ResNet, graph: Graph, x: str) -> str:
    x = graph.add("Reshape", x, [-1, *network.image_shape])
    x = graph.add("Relu", _normalized_convolution(network.stem, graph, x))
    block: Any
    for block in network.body:
        inner = graph.add("Relu", _normalized_convolution(block.first, graph, x))
        if block.added:
            x = graph.add("MaxPool", x, kernel_shape=[1, 1], strides=[block.stride] * 2)
            x = graph.add("Pad", x, [0, 0, 0, 0, 0, block.added, 0, 0])
        x = graph.add("Add", x, _normalized_convolution(block.second, graph, inner))
        x = graph.add("Relu", x)
    return _linear(network.output, graph, graph.add("ReduceMean", x, axes=[2, 3], keepdims=0))


def _normalized_convolution(layers: Any, graph: Graph, x: str) -> str:
    convolution, norm = layers
    x = graph.add("Conv", x, convolution.weight, pads=[1] * 4, strides=convolution.stride)
    statistics = norm.weight, norm.bias, norm.running_mean, norm.running_var
    return graph.add("BatchNormalization", x, *statistics, epsilon=norm.eps)


def _linear(layer: Any, graph: Graph, x: str) -> str:
    weight = layer.dense_weight() if isinstance(layer, SparseLinear) else layer.weight
    return graph.add("Gemm", x, graph.matrix(weight), layer.bias)
