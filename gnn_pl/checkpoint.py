"""What makes a checkpoint self-contained: a description of its model, in plain values."""

from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from gnn_pl.data.intake import Intake
from gnn_pl.networks.catalog import describe_network
from gnn_pl.schema import Task
from gnn_pl.structure import Structure

FORMAT_VERSION = 1
KEY = "gnn_pl"


def describe_model(network: nn.Module, task: Task, intake: Intake) -> dict[str, Any]:
    structure = getattr(network, "structure", None)
    stored = structure.to_bytes() if isinstance(structure, Structure) else None
    return {
        "format_version": FORMAT_VERSION,
        "network": describe_network(network),
        "structure": stored and torch.frombuffer(bytearray(stored), dtype=torch.uint8),
        "task": asdict(task),
        "intake": intake.describe(),
    }
