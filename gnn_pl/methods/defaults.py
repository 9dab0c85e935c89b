"""The training settings that follow from the data, for any method that has no rules of its own."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from gnn_pl.data.preprocessing.columns import MAX_DENSE_LEVELS
from gnn_pl.nn.adapted import Adapted, Link

if TYPE_CHECKING:
    from gnn_pl.data.module import DataModule

_MOST_TABLE_INPUTS = 1000
_ROWS_FOR_CURVES = 20_000
_MOST_STEPS = 20_000  # On a user's own data.


@dataclass(frozen=True)
class TrainingDefaults:
    """A method's values for the settings that a run's config leaves at null.

    Args:
        lr: The peak learning rate.
        weight_decay: The weight decay, as AdamW applies it.
        max_epochs: The number of epochs.
        batch_size: The rows in a training step.
        ensemble: How many networks are trained and averaged.
        mend: Whether a `Mender` goes in front of the network.
        patience: Training stops after this many epochs with no better validation score, if given.
    """

    lr: float
    weight_decay: float
    max_epochs: int
    batch_size: int
    ensemble: int = 1
    mend: bool = False
    patience: int | None = None


def general_defaults(network: nn.Module, data: "DataModule") -> TrainingDefaults:
    """Choose settings from the size and kind of the data."""
    batch_size, has_curves = data.training_batch_size(), _gets_curves(network, data)
    if has_curves and data.batch_size is None:
        if data.rules.equalizes_batches:
            batch_size = equal_batch_size(data, 128)
        else:
            batch_size = max(batch_size, min(len(data.train) // 4, 128))
    batches = -(-data.training_rows // batch_size)
    if not data.is_user_data:
        epochs = data.epochs or min(max(2000 // batches, 20), 100)
        epochs = max(epochs, min(data.fewest_steps // batches, 100))
        return TrainingDefaults(default_lr(data), 0.1, epochs, batch_size)
    fewest_steps, most_epochs, total_decay = (1200, 200, 200) if has_curves else (400, 100, 400)
    # A network memorises words within a few epochs.
    epochs = 3 if data.is_sparse and data.train.inputs.kind != "numbers" else 20
    epochs = max(epochs, -(-fewest_steps // batches))
    epochs = min(epochs, max(_MOST_STEPS // batches, 2), most_epochs)
    # Weight decay acts at each step, so a short training needs more of it.
    weight_decay = min(max(total_decay / (epochs * batches), 0.1), 1)
    return TrainingDefaults(default_lr(data), weight_decay, epochs, batch_size)


def equal_batch_size(data: "DataModule", usual: int) -> int:
    """Choose a table's batch size: a quarter of its rows, or about `usual` if that is less.

    The batches are made equal, since a last one of a few rows would have a noisy gradient.
    """
    rows = data.training_rows
    largest = max(data.training_batch_size(), min(math.ceil(rows / 4), usual))
    return math.ceil(rows / math.ceil(rows / largest))


def batch_norm_defaults(data: "DataModule", optimizer: str) -> TrainingDefaults:
    """Choose settings for a network in which batch norm follows each hidden layer."""
    batch_size, batches = data.training_batch_size(), data.steps_per_epoch
    # With batch norm, the best rate depends on the gradients' noise and not on the inputs.
    lr = (0.016 if optimizer == "muon" else 0.008) * (batch_size / 512) ** 0.5
    epochs = max(30 if data.augmentation() else 15, min(1000 // batches, 100))
    # This decay forgets a weight in about a seventh of the training, however long that is.
    return TrainingDefaults(lr, min(7 / (lr * batches * epochs), 1), epochs, batch_size)


def default_lr(data: "DataModule") -> float:
    """Give AdamW's peak learning rate for a network that reads all of the data's inputs."""
    # Adam moves every weight alike, so the more inputs a unit has, the further its sum moves.
    return 0.003 if data.is_sparse else min(0.064 / len(data.train.inputs) ** 0.5, 0.008)


def is_table(data: "DataModule") -> bool:
    """Tell whether the data is a user's own table of numbers and categories, and not very wide."""
    inputs = data.train.inputs
    if not (data.is_user_data and inputs.kind == "numbers" and data.rules.adapts_to_tables):
        return False
    if not data.is_sparse:
        return len(inputs) <= _MOST_TABLE_INPUTS
    sizes = np.bincount(inputs.owners())  # Only a category's many levels can make a table sparse.
    return bool(inputs.columns) and sizes[sizes <= MAX_DENSE_LEVELS].sum() <= _MOST_TABLE_INPUTS


def adapt_to_data(network: nn.Module, data: "DataModule") -> None:
    """On a user's own data, give the network a link function and, on a table, its curves."""
    if not isinstance(network, Adapted):
        return
    if is_table(data):
        fit_curves_and_link(network, data)
    elif data.is_user_data and data.rules.adapts_to_tables:
        network.link = Link.fit(data.train.y, data.train.task)


def fit_curves_and_link(network: Adapted, data: "DataModule") -> None:
    """Call the network's `adapt` on a sample of the training rows."""
    rows = data.train.sample(_ROWS_FOR_CURVES, np.random.default_rng(0))
    network.adapt(data.preprocessor.scaling(rows.x), rows.y, rows.task)


def _gets_curves(network: nn.Module, data: "DataModule") -> bool:
    return isinstance(network, Adapted) and is_table(data)
