"""The rate, the decay and the epochs that apply where neither a recipe nor the user gives any."""

from typing import NamedTuple

from torch import nn

from gnn_pl.data.module import DataModule
from gnn_pl.nn.bundle_network import BundleNetwork


class Suited(NamedTuple):
    lr: float
    weight_decay: float
    epochs: int


def suited(data: DataModule, network: nn.Module, optimizer: str) -> Suited:
    if not isinstance(network, BundleNetwork):
        return Suited(data.suited_lr(), data.suited_weight_decay(), data.suited_epochs())
    # Norms make the rate independent of the inputs' number. It follows the gradients' noise.
    lr = (0.016 if optimizer == "muon" else 0.008) * (data.suited_batch_size() / 512) ** 0.5
    epochs = max(30 if data.augmentation() else 15, min(1000 // data.steps_per_epoch, 100))
    # The decay forgets a weight in about a seventh of the training, however many rows there are.
    return Suited(lr, min(7 / (lr * data.steps_per_epoch * epochs), 1), epochs)
