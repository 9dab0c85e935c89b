"""What follows from the data and the network, where neither a recipe nor the user says."""

from typing import NamedTuple

import numpy as np
from torch import nn

from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.columns import MAX_DENSE_LEVELS
from gnn_pl.methods.additive.network import AdditiveNetwork
from gnn_pl.methods.bsnn.network import BSNN
from gnn_pl.methods.bundles.network import BundleNetwork
from gnn_pl.methods.catalog import NetworkFactory
from gnn_pl.nn.adapted import Adapted, Link

_MOST_CURVED, _SAMPLE = 1000, 20_000  # Inputs, and rows.
_SMALL = 50_000  # Rows.
_STEPS = 1200, 20_000  # The fewest and the most for a table.


class Suited(NamedTuple):
    lr: float
    weight_decay: float
    epochs: int


def is_table(data: DataModule) -> bool:
    """Whether it is a user's own table of measurements and categories, and not a very wide one."""
    inputs = data.train.inputs
    if not (data.is_user_data and inputs.kind == "numbers" and data.rules.adapts_to_tables):
        return False
    if not data.is_sparse:
        return len(inputs) <= _MOST_CURVED
    sizes = np.bincount(inputs.owners())  # Only a category's many levels can make it sparse.
    return bool(inputs.columns) and sizes[sizes <= MAX_DENSE_LEVELS].sum() <= _MOST_CURVED


def suited_ensemble(network: NetworkFactory, data: DataModule) -> int:
    """On a small table, which rows happen to be for validation decides much of the error."""
    additive = getattr(network, "func", network) is AdditiveNetwork
    return 3 if additive and is_table(data) and data.training_rows < _SMALL else 1


def prepare(network: nn.Module, data: DataModule) -> None:
    """Fit a new network to its data, and this training's own copy of the data to the network."""
    if not isinstance(network, Adapted):
        return
    if is_table(data) or isinstance(network, AdditiveNetwork):
        rows = data.train.sample(_SAMPLE, np.random.default_rng(0))
        network.adapt(data.preprocessor.scaling(rows.x), rows.y, rows.task)
    elif data.is_user_data and data.rules.adapts_to_tables:
        network.link = Link.fit(data.train.y, data.train.task)
    if is_table(data) and data.batch_size is None:
        data.batch_size = max(data.suited_batch_size(), min(len(data.train) // 4, 128))
    if isinstance(network, BSNN):
        if network.leak is None and data.rules.leaks_in_narrow_layers:
            network.leak = 0.1
        network.suit(
            len(data.train), data.train.inputs.kind == "words" and data.rules.starts_units_as_topics
        )


def suited(data: DataModule, network: nn.Module, optimizer: str) -> Suited:
    if isinstance(network, BundleNetwork):
        return _for_bundles(data, optimizer)
    if not (is_table(data) and isinstance(network, Adapted)):
        return Suited(data.suited_lr(), data.suited_weight_decay(), data.suited_epochs())
    batches = data.steps_per_epoch
    epochs = min(max(20, -(-_STEPS[0] // batches)), max(_STEPS[1] // batches, 2), 200)
    if isinstance(network, AdditiveNetwork):
        return Suited(0.015, 0.1, epochs)
    # Decay acts at each step, so a short training needs more of it.
    return Suited(data.suited_lr(), min(max(200 / (epochs * batches), 0.1), 1), epochs)


def _for_bundles(data: DataModule, optimizer: str) -> Suited:
    # Norms make the rate independent of the inputs' number. It follows the gradients' noise.
    lr = (0.016 if optimizer == "muon" else 0.008) * (data.suited_batch_size() / 512) ** 0.5
    epochs = max(30 if data.augmentation() else 15, min(1000 // data.steps_per_epoch, 100))
    # The decay forgets a weight in about a seventh of the training, however many rows there are.
    return Suited(lr, min(7 / (lr * data.steps_per_epoch * epochs), 1), epochs)
