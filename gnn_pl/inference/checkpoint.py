"""Reading and writing checkpoints, and the model description that makes one self-contained."""

import io
import pickle
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import torch
from torch import nn

from gnn_pl.core.errors import InputError, require_format
from gnn_pl.core.files import atomic_write
from gnn_pl.core.serialization import to_stored
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks import Task
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.formats.checkpoint import CHECKPOINT_VERSION, KEY, migrate_description
from gnn_pl.inference.held_out_summary import HeldOutSummary
from gnn_pl.methods.catalog import describe_network

_READ_ERRORS = OSError, EOFError, BadZipFile, zlib.error, pickle.UnpicklingError
CORRUPTION_ERRORS = *_READ_ERRORS, RuntimeError, LookupError, TypeError, ValueError


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    """Write a checkpoint atomically."""
    # Given the file itself, torch would report a full disk as an error about its own offsets.
    torch.save(content, buffer := io.BytesIO())
    with atomic_write(path) as file:
        file.write(buffer.getbuffer())


def read_checkpoint(source: Path | IO[bytes], safe: bool = True) -> dict[str, Any]:
    """Read a checkpoint, or raise one of `CORRUPTION_ERRORS`. If `safe`, no code in it is run."""
    # torch does not look at the archive's checksums, and would load a changed weight.
    with ZipFile(source) as archive:
        if archive.testzip():
            raise BadZipFile
    if not isinstance(source, Path):
        source.seek(0)
    return dict(torch.load(source, map_location="cpu", weights_only=safe))


@contextmanager
def checkpoint_errors(path: object) -> Iterator[None]:
    """Turn any error from reading a checkpoint into an `InputError` that names the file."""
    advice = "Give the model.ckpt of a run."
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. {advice}") from error
    except PermissionError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its rights.") from error
    except InputError as error:
        raise InputError(f"{path} cannot be used. {error}") from error
    except CORRUPTION_ERRORS as error:
        raise InputError(f"{path} is damaged, or is not a gnn_pl model. {advice}") from error


def describe_model(
    network: nn.Module,
    task: Task,
    preprocessor: Preprocessor,
    structure: Structure | None,
    settings: dict[str, Any],
) -> dict[str, Any]:
    """Describe a model for a checkpoint. `structure` and `settings` rebuild a user's network."""
    stored = None
    if isinstance(structure := getattr(network, "structure", structure), Structure):
        stored = torch.frombuffer(bytearray(structure.to_bytes()), dtype=torch.uint8)
    return {
        "format_version": CHECKPOINT_VERSION,
        "network": describe_network(network, settings),
        "structure": stored,
        "task": to_stored(asdict(task)),
        "preprocessor": preprocessor.describe(),
    }


def write_finished(
    path: Path,
    base: Path,
    state: dict[str, Any],
    task: Task,
    preprocessor: Preprocessor,
    held_out: HeldOutSummary,
    members: int = 0,
) -> None:
    """Write a finished model, in the current format.

    Args:
        base: A checkpoint of the same training, or of an ensemble's first member.
        state: The weights that are scored. They replace those of `base`.
        members: For an ensemble, their number. The training state is then left out.
    """
    checkpoint = read_checkpoint(base)
    description: dict[str, Any] = model_description(checkpoint) | {
        "format_version": CHECKPOINT_VERSION,
        "task": to_stored(asdict(task)),
        "preprocessor": preprocessor.describe(),
        "held_out": held_out.describe(),
    }
    if members:
        description["network"]["ensemble"] = members
        checkpoint = {"pytorch-lightning_version": checkpoint["pytorch-lightning_version"]}
    write_checkpoint(path, checkpoint | {KEY: description, "state_dict": state})


def model_description(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return what `describe_model` wrote, in the current format."""
    require_format(checkpoint[KEY]["format_version"], CHECKPOINT_VERSION)
    return migrate_description(checkpoint)


def stored_structure(description: dict[str, Any]) -> Structure | None:
    """Return the structure in a model description, if it has one."""
    stored = description["structure"]
    return None if stored is None else Structure.from_bytes(stored.numpy().tobytes())
