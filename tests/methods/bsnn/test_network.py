from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.utils._python_dispatch import TorchDispatchMode

from gnn_pl import BP, BSNN, EDPM, InputError, Structure
from gnn_pl.core.inputs import Inputs, numbered
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.losses import cross_entropy
from gnn_pl.methods.baselines.mlp import MLP
from gnn_pl.methods.baselines.pruned import PrunableMLP
from gnn_pl.methods.catalog import count_connections
from tests.helpers import random_mask


def tree(widths, outputs):
    """Each unit reads 5% of the level below."""
    blocks = {}
    for below, width in pairwise(widths):
        count = below // 20
        columns = (np.arange(width)[:, None] + 20 * np.arange(count)) % below
        content = np.ones(width * count, bool), columns.ravel(), np.arange(width + 1) * count
        blocks[f"layer_{len(blocks) + 1}"] = sparse.csr_array(content, shape=(width, below))
    return Structure("tree", blocks, numbered("x", widths[0]), numbered("", outputs))


def problem(inputs, outputs):
    return Inputs(numbered("x", inputs)), Task("classes", numbered("", outputs))


@pytest.mark.parametrize(
    ("widths", "outputs", "whole", "backbone"),
    [((1644, 702, 335), 2, 337_989, 102_989), ((10_000, 1264, 279), 4, 1_805_077, 677_877)],
)
def test_the_papers_weight_counts(widths, outputs, whole, backbone):
    assert count_connections(BSNN(tree(widths, outputs))) == whole
    assert count_connections(BSNN(tree(widths, outputs), skip_paths=False)) == backbone


def test_a_dense_backbone_keeps_the_widths():
    network = BSNN(tree((60, 40, 20), 3), head_width=5, dense_backbone=True)
    assert count_connections(network) == 60 * 40 + 40 * 20 + 5 * 120 + 15 * 3


def test_the_output_reads_a_head_from_every_level():
    network, x = BSNN(tree((60, 40, 20), 3)).eval(), torch.randn(7, 60).relu()
    levels = [x]
    for layer in network.backbone:
        levels.append((levels[-1] @ layer.dense_weight() + layer.bias).relu())
    heads = [
        (h @ head.weight + head.bias).relu() for h, head in zip(levels, network.heads, strict=True)
    ]
    expected = torch.cat(heads, 1) @ network.output.weight + network.output.bias
    torch.testing.assert_close(network(x), expected)
    torch.testing.assert_close(network(x.to_sparse()), expected)
    torch.testing.assert_close(network.top_units(x), levels[-1])


@pytest.mark.parametrize("rule", [BP, EDPM])
def test_a_sparse_batch_is_never_made_dense(rule):
    shapes = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and not result.is_sparse:
                shapes.add(tuple(result.shape))
            return result

    network, x = BSNN(tree((500, 40), 3)), (torch.rand(7, 500) < 0.02).float().to_sparse()
    with Watch():
        rule()(network, cross_entropy, x, torch.arange(7) % 3)[0].backward()
    assert (7, 40) in shapes
    assert not shapes & {(7, 500), (500, 7), (500, 40), (40, 500)}


def test_a_group_structure_is_refused():
    with pytest.raises(InputError, match=r'kind "tree", not "group"\. Use search=psa'):
        BSNN(Structure.from_mask(random_mask(3, 3, 2), 3))


def test_the_grids_shapes():
    cone = MLP(*problem(1644, 2), width=512, depth=4, shape="cone")
    assert cone.hidden == [512, 128, 32, 8]
    assert round(count_connections(cone), -3) == 912_000  # The paper's network for NR.AhR.
    assert MLP(*problem(9, 2), width=64, depth=3).hidden == [64] * 3


def test_pruning_keeps_the_largest_weights_with_their_values():
    dense, x = PrunableMLP(*problem(12, 3), hidden=[9, 7], connections=80), torch.randn(5, 12)
    pruned = dense.pruned()
    smallest = (
        torch.cat([layer.weight.flatten() for layer in dense.layers]).abs().sort().values[-80]
    )
    for layer in dense.layers:
        layer.weight.data *= layer.weight.abs() >= smallest
    assert count_connections(pruned) == 80
    torch.testing.assert_close(pruned(x), dense(x))
