"""Each of our networks as nodes of an ONNX graph."""

from functools import partial, singledispatch
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.data.preprocessing.numeric_columns import MAX_Z_SCORE
from gnn_pl.methods.additive.monotone import unit_mirrors
from gnn_pl.methods.additive.network import AdditiveNetwork
from gnn_pl.methods.baselines.mlp import CNN, Layered
from gnn_pl.methods.baselines.resnet import ResNet
from gnn_pl.methods.bsnn.network import BSNN
from gnn_pl.methods.bundles.network import BundleNetwork
from gnn_pl.methods.group.kernels.operators import order_by_depth
from gnn_pl.methods.group.network import GroupNetwork
from gnn_pl.nn.adapted import SOFT_LIMIT, Adapted, Curves
from gnn_pl.nn.ensemble import Ensemble
from gnn_pl.nn.layers import SparseLinear
from gnn_pl.nn.onnx_graph import Graph


def matrix_info(name: str, width: int = 0) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width or None])


@singledispatch
def translate(network: Any, graph: Graph, x: str) -> str:
    """Add the network's nodes to the graph, and return the name of its output."""
    raise InputError(f"{type(network).__name__} is a network of your own. Use torch.onnx for it.")


@translate.register
def _group(network: GroupNetwork, graph: Graph, x: str) -> str:
    """One loop over the depths, so the graph has the same few nodes for any group."""
    inputs, x = network.in_features, _encoded(network, graph, x)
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
    return _linked(network, graph, graph.add("Slice", sums, [neurons], [units], [1]))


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
            x = graph.mean(graph.add("Gather", x, wiring.pools), [1], wiring.pools.shape[1])
        x = graph.add("Flatten", x, axis=2)
    return graph.add("Gemm", x, network.output.weight, network.output.bias, transA=1, transB=1)


@translate.register
def _bsnn(network: BSNN, graph: Graph, x: str) -> str:
    levels = [_encoded(network, graph, x)]
    for layer in network.backbone:
        sums = _linear(layer, graph, levels[-1])
        leak = network.leak_of(layer)
        levels.append(graph.add("LeakyRelu", sums, alpha=leak) if leak else graph.add("Relu", sums))
        if network.start == "mean":
            squares = graph.add("ReduceSum", graph.add("Mul", levels[-1], levels[-1]), [1])
            length = graph.add("Max", graph.add("Sqrt", squares), np.float32(1e-12))
            levels[-1] = graph.add("Div", levels[-1], length)
    pairs = zip(network.heads, levels[-len(network.heads) :], strict=True)
    each = [_linear(head, graph, level) for head, level in pairs]
    if network.output is None:
        return _linked(network, graph, graph.add("Sum", *each))
    heads = graph.add("Concat", *each, axis=1)
    return _linked(network, graph, _linear(network.output, graph, graph.add("Relu", heads)))


@translate.register
def _layered(network: Layered, graph: Graph, x: str) -> str:
    x = _encoded(network, graph, x)
    for layer in list(network.layers)[:-1]:
        x = graph.add("Relu", _linear(layer, graph, x))
    return _linked(network, graph, _linear(network.layers[-1], graph, x))


@translate.register
def _ensemble(network: Ensemble, graph: Graph, x: str) -> str:
    return graph.add("Mean", *(translate(member, graph, x) for member in network.networks))


@translate.register
def _additive(network: AdditiveNetwork, graph: Graph, x: str) -> str:
    add, members, rows_last = graph.add, network.members, graph.add("Transpose", x)

    def shaped(values: str, *sizes: int) -> str:
        return add(
            "Reshape",
            values,
            add("Concat", list(sizes), add("Shape", x, end=1), axis=0),
            allowzero=1,
        )

    layers, (encoding, of_curves) = network.layer_weights(), network.input_weights()

    def products(number: int, values: str) -> str:
        layer = (network.first, network.second, network.output, network.own)[number]
        values = shaped(values, *layer.weight.shape[::2])
        return add("Add", add("MatMul", layers[number], values), layer.bias)

    def activated(values: str) -> str:
        if not network.constraints:
            return add("Mul", values, add("Sigmoid", values))
        mirrors = unit_mirrors(network.width)
        return add("Mul", add("Elu", add("Mul", values, mirrors)), mirrors)

    if network.constraints and len(marks := network.constraints.marks.numpy()):
        moves = np.zeros((network.in_features, len(marks)), np.float32)
        moves[network.constraints.marked, np.arange(len(marks))] = MAX_Z_SCORE
        rows_last = add("Add", rows_last, add("MatMul", moves, add("Gather", rows_last, marks)))
    sources, weight = _soft_clip(graph, rows_last), encoding[..., 0]
    owners = network.owners.numpy()
    if (curves := network.curves) is not None and of_curves is not None and len(curves.places):
        ramps = add("Flatten", _ramps(curves, graph, rows_last), axis=2)
        sources = add("Concat", sources, ramps, axis=0)
        weight = torch.cat([weight, of_curves.mT.flatten(0, 1)])
        owners = np.r_[owners, owners[curves.places.numpy()].repeat(curves.weight.shape[2])]
    values = _column_sums(graph, sources, weight, owners)
    fields = add(
        "Gather", shaped(values, network.columns * members, network.values), network.reads.numpy()
    )
    hidden = activated(products(1, activated(products(0, fields))))
    own = add(
        "Transpose", shaped(values, network.columns, members, network.values), perm=[1, 0, 2, 3]
    )
    sums = add("Add", products(2, hidden), products(3, own))
    sums = add("Transpose", sums, perm=[0, 2, 1])
    if network.direct is not None:
        direct = add("Gemm", x, graph.matrix(network.direct_weight()), network.direct.bias)
        sums = add("Add", sums, direct)
    return graph.mean(_linked(network, graph, sums), [0], members)


def _column_sums(graph: Graph, sources: str, weight: Tensor, owners: np.ndarray) -> str:
    """`(columns, values, rows)`: the weighted sums of each column's `(sources, rows)`.

    Columns with equally many sources share a batched product. `ScatterND` would be shorter, but
    ONNX Runtime's threads race where its indices repeat.
    """
    order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
    starts, products = sizes.cumsum() - sizes, []
    for size in np.unique(sizes):
        places = order[starts[sizes == size, None] + np.arange(size)]
        products.append(
            graph.add("MatMul", weight[places].mT, graph.add("Gather", sources, places))
        )
    columns = np.argsort(np.argsort(sizes, kind="stable"))
    return graph.add("Gather", graph.add("Concat", *products, axis=0), columns)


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
    return _linear(network.output, graph, graph.add("Flatten", graph.add("GlobalAveragePool", x)))


def _normalized_convolution(layers: Any, graph: Graph, x: str) -> str:
    convolution, norm = layers
    x = graph.add("Conv", x, convolution.weight, pads=[1] * 4, strides=convolution.stride)
    statistics = norm.weight, norm.bias, norm.running_mean, norm.running_var
    return graph.add("BatchNormalization", x, *statistics, epsilon=norm.eps)


def _soft_clip(graph: Graph, x: str) -> str:
    square = graph.add("Mul", graph.add("Mul", x, x), np.float32(SOFT_LIMIT**-2))
    return graph.add("Div", x, graph.add("Sqrt", graph.add("Add", square, np.float32(1))))


def _ramps(curves: Curves, graph: Graph, rows_last: str) -> str:
    """`(numbers, pieces, rows)`, from `(inputs, rows)`."""
    add, numbers = graph.add, graph.add("Gather", rows_last, curves.places.numpy()[:, None])
    ramps = add("Mul", add("Sub", numbers, curves.middles), curves.slopes)
    return add("Clip", ramps, np.float32(-1), np.float32(1))


def _encoded(network: Adapted, graph: Graph, x: str) -> str:
    if network.curves is None:
        return x
    if not len(network.curves.places):
        return _soft_clip(graph, x)
    rows_last = graph.add("Transpose", x)
    bent = graph.add("MatMul", network.curves.weight, _ramps(network.curves, graph, rows_last))
    clipped, places = _soft_clip(graph, rows_last), network.curves.places.numpy()
    bent = graph.add("Add", graph.add("Squeeze", bent, [1]), graph.add("Gather", clipped, places))
    return graph.add("Transpose", graph.add("ScatterND", clipped, places[:, None], bent))


def _linked(network: Adapted, graph: Graph, sums: str) -> str:
    if (link := network.link) is None:
        return sums
    add, below = graph.add, graph.add("Min", sums, link.limits)
    growth = add("Exp", add("Mul", below, link.bends))
    bent = add("Div", add("Sub", growth, np.float32(1)), link.bends.clamp(min=1e-12))
    bent = add("Add", bent, add("Mul", growth, add("Sub", sums, below)))
    return add("Where", link.bends.numpy() > 0, add("Mul", bent, link.gains), sums)


def _linear(layer: Any, graph: Graph, x: str) -> str:
    weight = layer.dense_weight() if isinstance(layer, SparseLinear) else layer.weight
    return graph.add("Gemm", x, graph.matrix(weight), layer.bias)
