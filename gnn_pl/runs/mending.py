"""Fitting a run's mender."""

import logging
import time

import numpy as np

from gnn_pl.core.errors import InputError, short_list
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.mender_scaling import mender_input
from gnn_pl.data.preprocessing.numeric_columns import Number
from gnn_pl.mending.fitting import MAX_FIT_ROWS
from gnn_pl.mending.mender import Mender

log = logging.getLogger(__name__)


def require_mendable(data: DataModule) -> None:
    """Raise if the data is not a dense block of measurements."""
    others = [column.name for column in data.preprocessor.columns if type(column) is not Number]
    if data.is_sparse or others:
        found = (
            f"these columns hold no numbers: {short_list(others)}" if others else "this is sparse"
        )
        raise InputError(f"mend=true needs images or dense measurements, but {found}.")


def fit_mender(data: DataModule, is_required: bool) -> tuple[Mender | None, float]:
    """Fit a mender to the training rows. Returns it, and the seconds that this took.

    If the rows do not allow a mender and it is not required, warn and return `None` in its place.
    """
    began, rows = time.perf_counter(), data.train.without_copies()
    sample = rows.x[np.random.default_rng(0).permutation(len(rows))[:MAX_FIT_ROWS]]
    try:
        mender = Mender().fit(mender_input(data.preprocessor.scaling, sample))
    except InputError as error:
        if is_required:
            raise
        log.warning("This run has no mender. %s", error)
        return None, 0
    return mender, time.perf_counter() - began
