import torch

from gnn_pl.core.inputs import Inputs, numbered
from gnn_pl.core.tasks import Task
from gnn_pl.methods.baselines.resnet import ResNet
from gnn_pl.methods.catalog import count_connections


def test_resnet_20_has_twenty_layers_and_the_published_size():
    inputs = Inputs(numbered("x", 3072), "pixels", (3, 32, 32))
    network = ResNet(inputs, Task("classes", numbered("y", 10)))
    assert sum(parameter.ndim > 1 for parameter in network.parameters()) == 20
    # He et al. give 0.27 million.
    planes = 3 * 16 + 6 * 16**2 + 16 * 32 + 5 * 32**2 + 32 * 64 + 5 * 64**2
    assert count_connections(network) == 9 * planes + 640 == 268_336
    assert network(torch.randn(2, 3072)).shape == (2, 10)
