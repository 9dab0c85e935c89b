"""A checkpoint's file, and the description of its model that makes it self-contained."""

import io
import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from torch import nn

from gnn_pl.data.intake import Intake
from gnn_pl.errors import require_format
from gnn_pl.files import write_whole
from gnn_pl.networks.catalog import describe_network
from gnn_pl.schema import Task
from gnn_pl.structure import Structure

FORMAT_VERSION = 1
KEY = "gnn_pl"
DAMAGE = (
    pickle.UnpicklingError,
    BadZipFile,
    OSError,
    EOFError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
)


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    # Given the file itself, torch would turn a full disk into an error about its own offsets.
    torch.save(content, buffer := io.BytesIO())
    with write_whole(path) as file:
        file.write(buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Runs no code from the file. A damaged one raises one of `DAMAGE`."""
    # torch does not look at the archive's checksums, and would load a changed weight.
    with ZipFile(path) as archive:
        if archive.testzip():
            raise BadZipFile
    return dict(torch.load(path, map_location="cpu", weights_only=True))


def stored_structure(about: dict[str, Any]) -> Structure | None:
    require_format(about["format_version"], FORMAT_VERSION)
    stored = about["structure"]
    return None if stored is None else Structure.from_bytes(stored.numpy().tobytes())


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
