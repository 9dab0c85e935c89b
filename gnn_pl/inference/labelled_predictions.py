"""Out-of-sample predictions beside their targets, from which every score is computed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.tasks.ranking import Weights

_MAX_SEGMENTS, _MAX_FRACTIONS = 50, 12  # More distinct values than this are grouped.
MISSING, OTHERS = "(missing)", "(others)"


class LabelledPredictions(NamedTuple):
    """The network's outputs and any `Intervals.coverage`, beside the fields of a `Batch`."""

    outputs: Tensor
    y: Tensor
    weights: Weights = None
    coverage: np.ndarray | None = None
    segments: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def concatenate(cls, parts: Sequence["LabelledPredictions"]) -> "LabelledPredictions":
        """Join the predictions of several batches."""
        outputs, y, *arrays = zip(*parts, strict=True)
        joined = (None if column[0] is None else np.concatenate(column) for column in arrays)
        return cls(torch.cat(outputs), torch.cat(y), *joined)

    def take(self, rows: np.ndarray) -> "LabelledPredictions":
        """Select rows by their indices."""
        return LabelledPredictions(*(None if column is None else column[rows] for column in self))  # type: ignore[arg-type]


def rows_by_segment(segments: np.ndarray) -> dict[str, np.ndarray]:
    """Group row indices by their text. Many distinct numbers or dates are grouped by quintile.

    >>> rows_by_segment(np.array(["b", "", "b"]))
    {'b': array([0, 2]), '(missing)': array([1])}
    """
    texts, codes, counts = np.unique(segments.astype(str), return_inverse=True, return_counts=True)
    numbers = _as_numbers(texts)
    if len(numbers) > (_MAX_FRACTIONS if (numbers % 1 > 0).any() else _MAX_SEGMENTS):
        values = numbers[codes]
        parts = {}
        for rows in quintiles(values):
            first, last = segments[rows[[values[rows].argmin(), values[rows].argmax()]]]
            parts[f"{first} to {last}"] = rows
        missing = np.flatnonzero(np.isnan(values))
        return parts | ({MISSING: missing} if len(missing) else {})
    order = np.argsort(numbers if len(numbers) else -counts, kind="stable")
    parts = {str(texts[i]) or MISSING: np.flatnonzero(codes == i) for i in order[:_MAX_SEGMENTS]}
    rest = np.flatnonzero(np.isin(codes, order[_MAX_SEGMENTS:]))
    return parts | ({OTHERS: rest} if len(rest) else {})


def _as_numbers(texts: np.ndarray) -> np.ndarray:
    """Parse numbers or dates, with NaN for a missing value. Other text gives an empty array."""
    with suppress(ValueError):
        return np.array([float(text or "nan") for text in texts])
    with suppress(ValueError):
        return (texts.astype("datetime64[D]") - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    return np.zeros(0)


def quintiles(values: np.ndarray) -> list[np.ndarray]:
    """Split row indices into up to five parts by their values. Equal values stay together."""
    cuts = np.unique(np.nanquantile(values, [0.2, 0.4, 0.6, 0.8]))
    part = np.where(np.isnan(values), -1, cuts.searchsorted(values))
    return [rows for number in range(5) if len(rows := np.flatnonzero(part == number))]
