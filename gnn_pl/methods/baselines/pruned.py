"""The pruned MLP of Han et al. (2015): train, keep the largest weights, and train again."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import nn

from gnn_pl.core.errors import require, require_count
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks import Task
from gnn_pl.methods.baselines.mlp import MLP, Layered
from gnn_pl.nn.layers import StructureLinear


class SparseMLP(Layered):
    """Layers with ReLU that store only the connections of a structure of kind `layers`."""

    def __init__(self, structure: Structure, dropout: float = 0.0) -> None:
        structure.require_kind("layers", "A sparse MLP", "model=pruned_mlp")
        super().__init__([StructureLinear(block) for block in structure.blocks.values()], dropout)
        self.structure = structure

    def connected_inputs(self) -> np.ndarray:
        return np.unique(next(iter(self.structure.blocks.values())).indices)


class PrunableMLP(MLP):
    """An MLP that a run trains, prunes, and trains again.

    Args:
        inputs, task, hidden, dropout, width, depth, shape: As for `MLP`.
        connections: How many weights survive. By default a tenth.

    >>> from gnn_pl.core.inputs import numbered
    >>> inputs, task = Inputs(numbered("x", 4)), Task("classes", ("a", "b"))
    >>> PrunableMLP(inputs, task, hidden=[8], connections=10).pruned()(torch.ones(5, 4)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        inputs: Inputs,
        task: Task,
        hidden: Sequence[int] = (500, 300),
        dropout: float = 0.0,
        width: int | None = None,
        depth: int = 1,
        shape: str = "rectangle",
        connections: int | None = None,
    ) -> None:
        super().__init__(inputs, task, hidden, dropout, width, depth, shape)
        total = sum(layer.in_features * layer.out_features for layer in self.layers)
        self.connections = max(total // 10, 1) if connections is None else connections
        require_count("connections", self.connections)
        rule = f"at most the {total:,} weights of the dense network"
        require(self.connections <= total, "connections", self.connections, rule)
        self._names = inputs.names, task.outputs

    @torch.no_grad()
    def pruned(self) -> SparseMLP:
        """Build the sparse network that keeps the weights of largest magnitude over all layers."""
        weights = [layer.weight.cpu() for layer in self.layers]
        sizes = nn.utils.parameters_to_vector(weights).abs()
        kept = torch.zeros(len(sizes), dtype=torch.bool)
        kept[sizes.topk(self.connections, sorted=False).indices] = True
        masks = [
            m.view_as(w)
            for m, w in zip(kept.split([w.numel() for w in weights]), weights, strict=True)
        ]
        blocks = {
            f"layer_{i + 1}": sparse.csr_array(mask.T.numpy()) for i, mask in enumerate(masks)
        }
        network = SparseMLP(Structure("layers", blocks, *self._names), self.dropout)
        network.curves, network.link = self.curves, self.link
        for new, old, mask in zip(network.layers, self.layers, masks, strict=True):
            new.weight.copy_(old.weight[mask])
            new.bias.copy_(old.bias)
        return network
