"""Migrating the description of a model in a checkpoint to the current version."""

from collections.abc import Mapping
from typing import Any

CHECKPOINT_VERSION = 3
KEY = "gnn_pl"  # The checkpoint's entry that describes the model.

# Version 1 stored the names of classes. Later versions store the name of a kind.
_SCALINGS = {
    "ColumnFeatures": "StandardScaling",
    "CountFeatures": "CountScaling",
    "PixelFeatures": "PixelScaling",
    "PlainFeatures": "NoScaling",
}
_COLUMNS = {
    "Number": "numbers",
    "Flag": "yes or no",
    "Date": "dates",
    "Category": "categories",
    "Words": "English text",
    "Molecule": "molecules",
}


def migrate_description(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Give a checkpoint's description of its model as the current version has it."""
    about = dict(checkpoint[KEY])
    if about["format_version"] > 1:
        return about
    about["preprocessor"] = _preprocessor_of_version_1(about.pop("intake"))
    about["network"] = about["network"] or {"name": None, "settings": {}}
    about["training"] = _training_of_version_1(checkpoint)
    return about


def finished_in_version_1(last_checkpoint: Mapping[str, Any]) -> bool:
    """Tell whether a `last.ckpt` is of version 1, and its training reached the end.

    Release 0.1's `Run.fit` left no other sign of that than a learning rate that had fallen to 0.
    """
    rate = last_checkpoint["optimizer_states"][0]["param_groups"][0]["lr"]
    return bool(last_checkpoint[KEY]["format_version"] == 1 and rate < 1e-12)


def _preprocessor_of_version_1(intake: dict[str, Any]) -> dict[str, Any]:
    table, scaling = intake["encoder"] or {"columns": [], "kept": None}, intake["features"]
    columns = [dict(column) for column in table["columns"]]
    table_settings = "identifiers", "missing", "verbatim", "usual"
    return {
        **{key: intake[key] for key in ("inputs", "kept", "width")},
        **{key: table[key] for key in table_settings if key in table},
        "scaling": {
            "kind": _SCALINGS.get(scaling["name"], scaling["name"]),
            "fitted": scaling["settings"],
        },
        "columns": [
            {"kind": _COLUMNS.get(name := column.pop("type"), name), "fitted": column}
            for column in columns
        ],
        "columns_kept": table["kept"],
        "revision": 1,
    }


def _training_of_version_1(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    # The rule was not stored, but only EDPM keeps a running mean.
    rule = "EDPM" if "rule.mean_energy" in checkpoint["state_dict"] else "BP"
    training: dict[str, Any] = {"rule": {"name": rule, "settings": {}}}
    for optimizer in checkpoint.get("optimizer_states", [])[:1]:
        rates = optimizer["param_groups"][0]
        training["lr"] = rates.get("initial_lr", rates["lr"])
        training["weight_decay"] = rates.get("weight_decay", 0)
    return training
