"""How runs, reports and exports treat the baselines."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from gnn_pl.core.errors import InputError
from gnn_pl.methods.base import Method
from gnn_pl.methods.baselines.cnn import CNN
from gnn_pl.methods.baselines.fast_cnn import FastCNN
from gnn_pl.methods.baselines.mlp import MLP
from gnn_pl.methods.baselines.pruned import PrunableMLP, SparseMLP
from gnn_pl.methods.baselines.resnet import ResNet
from gnn_pl.methods.defaults import TrainingDefaults, batch_norm_defaults

if TYPE_CHECKING:
    from gnn_pl.data.module import DataModule

_VALUES_FOR_WHITENING = 3_000_000


class BaselinesMethod(Method):
    """The baselines train with the general defaults."""

    networks = (MLP, SparseMLP, CNN, ResNet)

    def to_onnx(self, network: Any, graph: Any, x: str) -> str:
        from gnn_pl.methods.baselines.onnx import add_baseline

        return add_baseline(network, graph, x)


class FastCNNMethod(BaselinesMethod):
    """The fast CNN trains with Muon, after its first layer is fitted to the training images."""

    networks = (FastCNN,)  # type: ignore[assignment]
    optimizer = "muon"

    def defaults(self, network: Any, data: "DataModule", optimizer: str) -> TrainingDefaults:
        return batch_norm_defaults(data, optimizer)

    def prepare(self, network: FastCNN, data: "DataModule") -> None:
        count = max(_VALUES_FOR_WHITENING // len(data.train.inputs), 1)
        rows = data.train.sample(count, np.random.default_rng(0))
        network.fit_whitening(data.preprocessor.scaling(rows.x))


class PruningMethod(BaselinesMethod):
    """A prunable MLP is trained, pruned, and trained again."""

    networks = (PrunableMLP,)  # type: ignore[assignment]

    def network_arguments(
        self, arguments: dict[str, Any], settings: Mapping[str, Any], data: "DataModule"
    ) -> dict[str, Any]:
        if (settings["ensemble"] or 1) > 1:
            raise InputError("An ensemble shares one structure, so it cannot be of pruned MLPs.")
        return arguments

    def second_stage(self, network: PrunableMLP) -> nn.Module:
        return network.pruned()
