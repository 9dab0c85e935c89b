"""The baselines as ONNX nodes."""

from functools import singledispatch
from typing import Any

import numpy as np

from gnn_pl.methods.baselines.cnn import CNN
from gnn_pl.methods.baselines.fast_cnn import OUTPUT_SCALE, FastCNN
from gnn_pl.methods.baselines.resnet import ResNet
from gnn_pl.nn.onnx_graph import Graph
from gnn_pl.nn.onnx_layers import add_curves, add_linear, add_link


@singledispatch
def add_baseline(network: Any, graph: Graph, x: str) -> str:
    """Add an MLP's layers, or those of a class registered below. Returns the output's name."""
    x = add_curves(network, graph, x)
    for layer in list(network.layers)[:-1]:
        x = graph.add("Relu", add_linear(layer, graph, x))
    return add_link(network, graph, add_linear(network.layers[-1], graph, x))


@add_baseline.register
def _cnn(network: CNN, graph: Graph, x: str) -> str:
    x = graph.add("Reshape", x, [-1, *network.image_shape])
    for layer in list(network.convolutions)[::3]:
        x = graph.add("Conv", x, layer.weight, layer.bias, pads=[2] * 4)
        x = graph.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
        x = graph.add("Relu", x)
    return add_baseline(network.head, graph, graph.add("Flatten", x))


@add_baseline.register
def _fast_cnn(network: FastCNN, graph: Graph, x: str) -> str:
    x = graph.add("Reshape", x, [-1, *network.image_shape])
    x = graph.add("Relu", graph.add("Conv", x, network.whitening))
    stage: Any
    for stage in network.stages:
        first, _, first_norm, _, second, second_norm, _ = stage
        x = graph.add("Conv", x, first.weight, pads=[1] * 4)
        x = graph.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
        x = graph.add("Relu", _batch_norm(first_norm, graph, x))
        x = graph.add("Relu", _normalized_convolution((second, second_norm), graph, x))
    x = add_linear(network.output, graph, graph.add("Flatten", graph.add("GlobalMaxPool", x)))
    return graph.add("Mul", x, np.float32(OUTPUT_SCALE))


@add_baseline.register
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
    return add_linear(
        network.output, graph, graph.add("Flatten", graph.add("GlobalAveragePool", x))
    )


def _normalized_convolution(layers: Any, graph: Graph, x: str) -> str:
    convolution, norm = layers
    x = graph.add("Conv", x, convolution.weight, pads=[1] * 4, strides=convolution.stride)
    return _batch_norm(norm, graph, x)


def _batch_norm(norm: Any, graph: Graph, x: str) -> str:
    statistics = norm.weight, norm.bias, norm.running_mean, norm.running_var
    return graph.add("BatchNormalization", x, *statistics, epsilon=norm.eps)
