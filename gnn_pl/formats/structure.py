"""Migrating the arrays of a `structure.npz` to the current version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gnn_pl.formats.rules import Rules

STRUCTURE_VERSION = 2


def migrate_structure(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give a structure's arrays as the current version has them."""
    if int(arrays["format_version"]) > 1:
        return arrays
    return {**arrays, "screened_from": json.loads(str(arrays["settings"])).get("screened_from", 0)}


def rules_of_structure(path: Path | str) -> Rules | None:
    """Give the rules that named a structure file's inputs, or `None` if they are unknown."""
    with np.load(Path(path).expanduser()) as arrays:
        return Rules.of_revision(1) if arrays["format_version"] == 1 else None
