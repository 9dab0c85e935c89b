"""Whether a run has a mender, and fitting it to the run's training rows."""

import logging
import time

import numpy as np

from gnn_pl.core.errors import InputError, short_list
from gnn_pl.core.structure import Structure
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.mender_scaling import mender_input
from gnn_pl.data.preprocessing.numeric_columns import Number
from gnn_pl.mending.fitting import MOST_FITTED
from gnn_pl.mending.mender import Mender

log = logging.getLogger(__name__)


def require_mendable(data: DataModule) -> None:
    """Refuse `mend=true` for data that is not a dense block of measurements."""
    others = [column.name for column in data.preprocessor.columns if type(column) is not Number]
    if data.is_sparse or others:
        found = (
            f"these columns hold no numbers: {short_list(others)}" if others else "this is sparse"
        )
        raise InputError(f"mend=true needs images or dense measurements, but {found}.")


def fit_mender(
    data: DataModule, structure: Structure | None, asked: bool | None
) -> tuple[Mender | None, float]:
    """Fit a mender if it is `asked` for or is the default, and return it with its seconds.

    It is the default for bundles on images, except in a run that was begun before it existed.
    """
    is_default = bool(structure and structure.kind == "bundles" and data.train.inputs.image_shape)
    if asked is False or not (asked or (is_default and data.rules.mends_by_default)):
        return None, 0
    began, rows = time.perf_counter(), data.train.without_copies()
    sample = rows.x[np.random.default_rng(0).permutation(len(rows))[:MOST_FITTED]]
    try:
        mender = Mender().fit(mender_input(data.preprocessor.scaling, sample))
    except InputError as error:
        if asked:
            raise
        log.warning("This run has no mender. %s", error)
        return None, 0
    return mender, time.perf_counter() - began
