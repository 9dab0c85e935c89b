"""Where bundles stand in for the swarm, if the user has chosen no search."""

from contextlib import suppress
from pathlib import Path

from gnn_pl.core.errors import InputError
from gnn_pl.core.structure import Structure
from gnn_pl.runs.folder import RunFolder

_WON_BY_BUNDLES = ("cifar10", "mnist", "mnist_bg_rand", "images")


def bundles_are_usual(
    model: str | None, data: str | None, structure: Path | str | None, resumed: RunFolder | None
) -> bool:
    """The search also picks the recipe, so a given structure or an earlier run has the last word.

    Args:
        model, data: Their options.
    """
    if model != "gnn" or data not in _WON_BY_BUNDLES:
        return False
    with suppress(InputError):  # The run will say what is wrong with either.
        if resumed and ((earlier := resumed.latest()).settings or earlier.rows):
            return earlier.choices.get("search") == "bundles"
    with suppress(InputError):
        if structure:
            return Structure.load(str(structure)).kind == "bundles"
    return True
