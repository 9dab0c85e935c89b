"""What makes a checkpoint self-contained: a description of its model, in plain values."""

from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from gnn_pl.data.features import Features
from gnn_pl.networks.catalog import describe_network
from gnn_pl.schema import Inputs, Task
from gnn_pl.structure import Structure

FORMAT_VERSION = 1
KEY = "gnn_pl"


def describe_model(
    network: nn.Module, task: Task, inputs: Inputs | None, features: Features | None
) -> dict[str, Any]:
    """`inputs` and `features` are unknown when the data came from a loader of the user's own."""
    structure = getattr(network, "structure", None)
    stored = structure.to_bytes() if isinstance(structure, Structure) else None
    return {
        "format_version": FORMAT_VERSION,
        "network": describe_network(network),
        "structure": stored and torch.frombuffer(bytearray(stored), dtype=torch.uint8),
        "task": asdict(task),
        "inputs": inputs and asdict(inputs),
        "features": features and features.describe(),
    }
