"""A `Mender` as a step of a `Preprocessor`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from gnn_pl.data.preprocessing.row_checks import WHOLE_ROW, Doubt
from gnn_pl.data.preprocessing.scaling import PixelScaling, Scaling, unit_pixels
from gnn_pl.mending.mender import Mender

MENDED = "mended"  # The column of predictions that says how much of a row was repaired.
_UNFAMILIAR_BY_CHANCE = 1e-3  # The expected share of clean rows that are called unfamiliar.


@dataclass
class MendedScaling(Scaling):
    """Repairs raw values with `mender`, and scales the result with `then`."""

    mender: Mender
    then: Scaling

    def __call__(self, x: Any) -> Tensor:
        return self.then(self.mender(mender_input(self.then, x)))

    def checked(self, x: Any) -> tuple[Tensor, np.ndarray, list[tuple[str, Doubt]]]:
        """Return the scaled batch, each row's mended share, and the doubts about whole rows."""
        found = self.mender.inspect(mender_input(self.then, x))
        doubts = [
            (WHOLE_ROW, Doubt(reason, found.unfamiliar == reason, _UNFAMILIAR_BY_CHANCE))
            for reason in sorted(set(found.unfamiliar.tolist()) - {""})
        ]
        return self.then(found.mended.numpy()), found.share, doubts


def mender_input(scaling: Scaling, x: Any) -> np.ndarray:
    """Convert raw values to what a mender reads: a dense array, with pixels from 0 to 1."""
    x = x.toarray() if sparse.issparse(x) else np.asarray(x)
    return unit_pixels(x) if isinstance(scaling, PixelScaling) else x


def without_mender(scaling: Scaling) -> Scaling:
    """Return the scaling that follows the mender, or the scaling itself if it has no mender."""
    return scaling.then if isinstance(scaling, MendedScaling) else scaling
