"""Deciding a run's settings. The stages that follow only read them.

From weakest to strongest, a setting comes from its method's rule for the data, the YAML files, a
recipe, and the user. `resolve_config` applies the last three, before any data is read. It leaves a
setting null if that depends on the data, and `fill_nulls` sets those once the search has finished.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser

from gnn_pl.core.errors import InputError
from gnn_pl.runs.config import Settings, compose, merged, read_file
from gnn_pl.runs.folder import RunFolder
from gnn_pl.runs.spec import RunSpec

if TYPE_CHECKING:  # A command resolves its config before it imports torch.
    from torch import nn

    from gnn_pl.data.module import DataModule
    from gnn_pl.methods.base import Method


def resolve_config(
    command: str,
    overrides: Sequence[str],
    values: Mapping[str, Any] | None = None,
    resumed: RunFolder | None = None,
    loader: ConfigLoader | None = None,
) -> RunSpec:
    """Turn what a command, a `Run` or an estimator asks for into the run's whole config.

    Args:
        command: `train` or `search`.
        overrides: Choices and settings, as on the command line.
        values: More settings, from Python, under keys such as `seed` or `data.path`.
        resumed: The run's folder, if the run there is to be resumed.
        loader: A running command's config loader.
    """
    parsed, values = parse_overrides(overrides), dict(values or {})
    turned_on = {key: value for key, value in values.items() if value is not False}
    added = default_search(command, parsed | turned_on, resumed)
    settings, choices = compose(command, [*added, *overrides], loader)
    for key, value in values.items():
        group, _, name = key.rpartition(".")
        (settings.setdefault(group, {}) if group else settings)[name] = value
    typed = [key for key in parsed | values if not key.startswith(("hydra.", "hydra/", "recipe"))]
    return RunSpec(command, settings, choices, typed, str(Path.cwd()))


def fill_nulls(
    settings: Settings, method: "Method", network: "nn.Module", data: "DataModule"
) -> Settings:
    """Give the config with each null training setting replaced by the method's value for the data.

    Args:
        settings: The run's config.
        method: The method of `network`, which is built but not yet trained.
        data: The data set, with only the inputs that the network reads.
    """
    optimizer = settings["optimizer"]["name"] or method.optimizer_for(network, data)
    found = method.defaults(network, data, optimizer)

    def filled(given: Settings, *names: str) -> Settings:
        return {name: getattr(found, name) for name in names if given.get(name) is None}

    changes = {
        "optimizer": filled(settings["optimizer"], "lr", "weight_decay") | {"name": optimizer},
        "trainer": filled(settings["trainer"], "max_epochs"),
        "data": {"batch_size": data.batch_size or found.batch_size},
    }
    if settings["trainer"].get("max_epochs") is None:  # Whoever sets the epochs gets all of them.
        changes |= filled(settings, "patience")
    return merged(settings, changes | filled(settings, "ensemble", "mend"))


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Give each override's value under its key."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return {override.key_or_group: override.value() for override in parsed}


def default_search(
    command: str, asked: Mapping[str, Any], resumed: RunFolder | None = None
) -> list[str]:
    """Give the override that `conf/default_search.yaml` adds to what the user `asked` for, if any.

    Hydra's own defaults list cannot do this, since it does not know which keys the user set.
    """
    listed = (entry for entry in read_file("train")["defaults"] if isinstance(entry, dict))
    model = asked.get("model") or next(entry["model"] for entry in listed if "model" in entry)
    for entry in read_file("default_search") if command == "train" else ():
        own_keys = {f"search.{key}" for key in read_file(f"search/{entry['search']}")}
        other_keys = {key for key in asked if key.startswith("search.")} - own_keys
        if other_keys or asked.keys() & {"search", *entry["unless_set"]}:
            continue
        if model == entry["model"] and _applies(entry, asked, resumed):
            return [f"search={entry['search']}"]
    return []


def _applies(entry: Settings, asked: Mapping[str, Any], resumed: RunFolder | None) -> bool:
    is_array = asked.get("data") == "array" and entry.get("image_arrays")
    if not (asked.get("data") in entry["data"] or (is_array and _holds_images(asked))):
        return False
    # The search also selects a recipe, so it must agree with an earlier run or a given structure.
    with suppress(InputError):  # If either cannot be read, the run reports that later.
        if resumed and ((earlier := resumed.latest()).settings or earlier.rows):
            return bool(earlier.choices.get("search") == entry["search"])
    with suppress(InputError):
        if structure := asked.get("structure"):
            from gnn_pl.core.structure import Structure  # SciPy would slow down --help.

            return bool(Structure.load(str(structure)).kind == entry["structure_kind"])
    return True


def _holds_images(asked: Mapping[str, Any]) -> bool:
    """Tell from its header whether each row of an `.npz` file's `x` has two dimensions or more."""
    from numpy.lib import format as npy

    with suppress(Exception), ZipFile(Path(asked["data.path"]).expanduser()) as file:
        array = file.open(next(name for name in file.namelist() if name.lower() == "x.npy"))
        npy.read_magic(array)
        return sum(side > 1 for side in npy.read_array_header_1_0(array)[0][1:]) > 1
    return False  # The run says what is wrong with the file when it reads it.
