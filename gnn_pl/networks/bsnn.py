"""The Backbone-Skippath network."""

import torch
from torch import Tensor, nn

from gnn_pl.errors import InputError, require_count, require_flag, require_number
from gnn_pl.networks.layers import DenseLinear, SparseLinear, relu_dropout
from gnn_pl.structure import Structure


class BSNN(nn.Module):
    """Sparse layers wired by PSA, with a narrow dense head from the input and from each layer.

    Args:
        structure: The backbone's wiring, of kind `tree`.
        head_width: The units in each head. The output layer reads all heads.
        skip_paths: Without them, only the top layer has a head: the paper's "backbone only".
        dense_backbone: Keep the widths and connect everything: the paper's BSNN-FC.
        compiled: Use the kernels for float32 on the CPU. Turn it off for second derivatives.

    Shape:
        `(rows, in_features)`, dense or torch sparse, to `(rows, out_features)`.
    """

    structure_kind = "tree"

    def __init__(
        self,
        structure: Structure,
        head_width: int = 100,
        dropout: float = 0.5,
        skip_paths: bool = True,
        dense_backbone: bool = False,
        compiled: bool = True,
    ) -> None:
        super().__init__()
        structure.require_kind("tree", "A BSNN", "search=psa")
        require_count("head_width", head_width)
        require_number("dropout", dropout, most=0.95)
        require_flag("skip_paths", skip_paths)
        require_flag("dense_backbone", dense_backbone)
        self.structure, self.head_width, self.dropout = structure, head_width, dropout
        self.skip_paths, self.dense_backbone, self.compiled = skip_paths, dense_backbone, compiled
        self.in_features, self.out_features = len(structure.inputs), len(structure.outputs)
        blocks = structure.blocks.values()
        self.backbone = nn.ModuleList(
            DenseLinear(*block.shape[::-1]) if dense_backbone else SparseLinear(block, compiled)
            for block in blocks
        )
        widths = [self.in_features, *(block.shape[0] for block in blocks)]
        self.heads = nn.ModuleList(
            DenseLinear(width, head_width) for width in (widths if skip_paths else widths[-1:])
        )
        self.output = DenseLinear(len(self.heads) * head_width, self.out_features)

    def forward(self, x: Tensor) -> Tensor:
        levels = self._levels(x)[-len(self.heads) :]
        heads = [head(level) for head, level in zip(self.heads, levels, strict=True)]
        return self.output(self._activate(torch.cat(heads, dim=1)))

    def top_units(self, x: Tensor) -> Tensor:
        """The values of the backbone's last layer."""
        return self._levels(x)[-1]

    def _levels(self, x: Tensor) -> list[Tensor]:
        if x.ndim < 2 or x.shape[1:].numel() != self.in_features:
            raise InputError(f"x must be (rows, {self.in_features}), but is {tuple(x.shape)}.")
        levels = [x.flatten(1)]
        for layer in self.backbone:
            levels.append(self._activate(layer(levels[-1])))
        return levels

    def _activate(self, sums: Tensor) -> Tensor:
        return relu_dropout(sums, self.dropout, self.training)
