"""Where bundles stand in for the swarm, if the user has chosen no search."""

from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

from numpy.lib import format as npy

from gnn_pl.core.errors import InputError
from gnn_pl.core.structure import Structure
from gnn_pl.runs.folder import RunFolder

_WON_BY_BUNDLES = ("cifar10", "mnist", "mnist_bg_rand", "images")


def bundles_are_usual(
    model: str | None,
    data: str | None,
    path: Path | str | None,
    structure: Path | str | None,
    resumed: RunFolder | None,
) -> bool:
    """The search also picks the recipe, so a given structure or an earlier run has the last word.

    Args:
        model, data: Their options.
        path: The data's file, if it has one.
    """
    if model != "gnn" or not (data in _WON_BY_BUNDLES or (data == "array" and _of_images(path))):
        return False
    with suppress(InputError):  # The run will say what is wrong with either.
        if resumed and ((earlier := resumed.latest()).settings or earlier.rows):
            return earlier.choices.get("search") == "bundles"
    with suppress(InputError):
        if structure:
            return Structure.load(str(structure)).kind == "bundles"
    return True


def _of_images(path: Path | str | None) -> bool:
    """Whether each row of an `.npz` file's `x` has two dimensions or more, by its header."""
    with suppress(Exception), ZipFile(Path(path or "").expanduser()) as file:  # Reading names it.
        array = file.open(next(name for name in file.namelist() if name.lower() == "x.npy"))
        npy.read_magic(array)
        return sum(side > 1 for side in npy.read_array_header_1_0(array)[0][1:]) > 1
    return False
