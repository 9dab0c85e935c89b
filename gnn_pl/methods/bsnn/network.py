"""The Backbone-Skippath network."""

import math
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_pl.core.errors import (
    require_choice,
    require_count,
    require_flag,
    require_number,
)
from gnn_pl.core.structure import Structure
from gnn_pl.nn.adapted import Adapted
from gnn_pl.nn.layers import DenseLinear, StructureLinear, check_weight_count, relu_dropout
from gnn_pl.nn.network import LayeredNetwork, RateFactors, as_rows

_FEW_UNITS = 16
# A backbone that starts from means gets this share of the learning rate, or less with fewer labels.
_BACKBONE_RATE, _MANY_LABELS = 0.1, 40_000


class BSNN(Adapted, LayeredNetwork):
    """Sparse layers wired by PSA, with a narrow dense head from the input and from each layer.

    Args:
        structure: The backbone's wiring, of kind `tree`.
        head_width: The units in each head. The output layer reads all heads. With 0, each head
            gives the outputs directly, and they are summed.
        skip_paths: If false, only the top layer has a head: the paper's "backbone only".
        dense_backbone: Keep the widths and connect everything: the paper's BSNN-FC.
        compiled: Use compiled kernels for float32 on the CPU. Second derivatives need false.
        dropout: The share of each hidden layer's values that training drops.
        start: `random`, as in the paper. Or `mean`, for counts: each unit starts as the mean of its
            sources and changes slowly, and each level has length 1. By default a `Run` takes
            `mean` for text.
        leak: The negative slope of the leaky ReLU in layers of fewer than 16 units, where dead
            units would do most harm. A `Run` sets 0.1.

    Shape:
        `(rows, in_features)`, dense or torch sparse, to `(rows, out_features)`.

    >>> from gnn_pl import PSA, Digits, find_structure
    >>> structure = find_structure(PSA(), Digits().read()[0], progress=False)
    >>> BSNN(structure)(torch.ones(5, 64)).shape
    torch.Size([5, 10])
    """

    def __init__(
        self,
        structure: Structure,
        head_width: int = 100,
        dropout: float = 0.5,
        skip_paths: bool = True,
        dense_backbone: bool = False,
        compiled: bool = True,
        start: str | None = None,
        leak: float | None = None,
    ) -> None:
        super().__init__()
        structure.require_kind("tree", "A BSNN", "search=psa")
        require_count("head_width", head_width, least=0)
        require_number("dropout", dropout, most=0.95)
        require_flag("skip_paths", skip_paths)
        require_flag("dense_backbone", dense_backbone)
        self.structure, self.head_width, self.dropout = structure, head_width, dropout
        self.skip_paths, self.dense_backbone, self.compiled = skip_paths, dense_backbone, compiled
        self.in_features, self.out_features = len(structure.inputs), len(structure.outputs)
        blocks = structure.blocks.values()
        backbone = sum(math.prod(b.shape) if dense_backbone else b.nnz for b in blocks)
        units = self.in_features + sum(block.shape[0] for block in blocks)
        check_weight_count(backbone + units * head_width, "head_width, or the number of inputs")
        self.backbone = nn.ModuleList(
            DenseLinear(*block.shape[::-1]) if dense_backbone else StructureLinear(block, compiled)
            for block in blocks
        )
        widths = [self.in_features, *(block.shape[0] for block in blocks)]
        self.heads = nn.ModuleList(
            DenseLinear(width, head_width or self.out_features)
            for width in (widths if skip_paths else widths[-1:])
        )
        joined = len(self.heads) * head_width
        self.output = DenseLinear(joined, self.out_features) if head_width else None
        if start is not None:
            require_choice("start", start, ("random", "mean")[: 2 - dense_backbone])
        if leak is not None:
            require_number("leak", leak, most=1)
        self.start, self.leak, self._backbone_rate = start, leak, _BACKBONE_RATE
        if start == "mean":
            self._start_from_means()

    def prepare_backbone(self, rows: int, is_text: bool) -> None:
        """Choose `start` and the backbone's learning rate, before training. A `Run` calls this.

        Args:
            rows: The number of labelled training rows.
            is_text: Whether the inputs are words.
        """
        if self.start is None and is_text and not self.dense_backbone:
            self._start_from_means()
        if self.start == "mean":
            # With few labels, training would overwrite what the search learned from many rows.
            self._backbone_rate = _BACKBONE_RATE * min(rows / _MANY_LABELS, 1) ** 2

    def rate_factors(self) -> dict[nn.Module, RateFactors]:
        return {self.backbone: RateFactors(lr=self._backbone_rate)} if self.start == "mean" else {}

    @torch.no_grad()
    def _start_from_means(self) -> None:
        """Start each unit as a mean of its sources, in which widely read sources count less."""
        self.start, backbone = "mean", cast(Any, self.backbone)
        for layer in backbone:
            sources = layer.places // layer.out_features
            weight = sources.bincount()[sources].rsqrt()
            layer.weight.copy_(weight * layer.out_features**0.5 / weight.norm())
            layer.bias.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        levels = self._levels(x)[-len(self.heads) :]
        heads = [head(level) for head, level in zip(self.heads, levels, strict=True)]
        if self.output is None:
            return self._linked(torch.stack(heads).sum(0))
        return self._linked(self.output(self._activate(torch.cat(heads, dim=1))))

    def top_units(self, x: Tensor) -> Tensor:
        return self._levels(x)[-1]

    def leak_of(self, layer: Any) -> float:
        """Give the slope of a layer's activation below 0.

        Args:
            layer: A layer of `backbone`.
        """
        return float(self.leak or 0) * (layer.out_features < _FEW_UNITS)

    def connected_inputs(self) -> np.ndarray:
        if self.skip_paths or self.dense_backbone:
            return np.arange(self.in_features)
        return np.unique(next(iter(self.structure.blocks.values())).indices)

    def _levels(self, x: Tensor) -> list[Tensor]:
        levels = [self._encoded(as_rows(x, self.in_features))]
        for layer in self.backbone:
            sums = layer(levels[-1])
            if leak := self.leak_of(layer):
                sums = F.leaky_relu(sums, leak)
            if self.start == "mean":
                levels.append(F.normalize(sums if leak else sums.relu()))
            else:
                levels.append(
                    F.dropout(sums, self.dropout, self.training) if leak else self._activate(sums)
                )
        return levels

    def _activate(self, sums: Tensor) -> Tensor:
        return relu_dropout(sums, self.dropout, self.training)
